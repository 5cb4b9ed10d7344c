//! Checks that a change of the voters' client addresses changes nothing else.

use std::collections::BTreeSet;

use zabra_wire::{Member, Membership, ServerId};

use super::refusal::Refusal;

/// Returns the `server.N` lines that take `current` to the addresses in `voters`, separated by commas.
///
/// Unless the operator writes zoo.cfg, a server writes its line there, and listens on that line's port after a restart.
/// Only with `is_managed` is a client address a mere advertisement, which may name any port.
pub fn lines_for(voters: &[zabra_admin::Member], current: &Membership, is_managed: bool) -> Result<String, Refusal> {
    let named: BTreeSet<_> = voters.iter().map(|voter| ServerId(voter.id)).collect();
    if named.len() != voters.len() || !named.into_iter().eq(current.voters()) {
        let ids: Vec<_> = current.voters().map(|id| id.0).collect();
        return Err(Refusal::bad_request(format!("the call must name each of the voters {ids:?} once")));
    }
    let mut lines = Vec::new();
    for zabra_admin::Member { id, address } in voters {
        let refusal = |cause: &str| Refusal::bad_request(format!("server.{id}: {cause}"));
        let new = address.parse::<Member>().map_err(|cause| refusal(&cause.to_string()))?;
        let old = &current.members[&ServerId(*id)];
        if new != (Member { client: new.client.clone(), ..old.clone() }) {
            return Err(refusal(&format!("only the client address may differ from {old}")));
        }
        if let (Some(old), Some(new)) = (&old.client, &new.client)
            && old.port != new.port
            && !is_managed
        {
            return Err(refusal(&format!("the server listens on {}, and does not move while it runs", old.port)));
        }
        lines.push(format!("server.{id}={new}"));
    }
    Ok(lines.join(","))
}
