//! Which membership a reconfig asks for, and whether the leader may propose it.

use zabra_wire::client::Reconfig;
use zabra_wire::{ErrorCode, Member, Membership, ServerId, Zxid};
use zabra_zab::{Peer, Settings};

/// The membership that takes effect if `change` is proposed at `zxid`. Only one change can be in flight at a time.
pub(super) fn decide(
    zab: &Peer,
    settings: &Settings,
    change: &Reconfig<'_>,
    zxid: Zxid,
) -> Result<Membership, ErrorCode> {
    let current = &zab.quorums().committed;
    if zab.quorums().pending.is_some() {
        return Err(ErrorCode::RECONFIG_IN_PROGRESS);
    }
    if change.from_version != Zxid::NONE && change.from_version != current.version {
        return Err(ErrorCode::BAD_VERSION);
    }
    let edited = edit(current, change, settings.is_managed).ok_or(ErrorCode::BAD_ARGUMENTS)?;
    let next = Membership { version: zxid, ..edited };
    if zab.could_switch_to(&next) { Ok(next) } else { Err(ErrorCode::NEW_CONFIG_NO_QUORUM) }
}

/// Applies a change to a membership. `None` if the change is malformed, or if the result could not run.
fn edit(current: &Membership, change: &Reconfig<'_>, is_managed: bool) -> Option<Membership> {
    let is_incremental = change.members.is_empty();
    let mut next = if is_incremental { current.clone() } else { Membership::default() };
    for id in items(change.leaving) {
        next.members.remove(&ServerId(id.parse().ok()?));
    }
    for line in items(if is_incremental { change.joining } else { change.members }) {
        next.read_line(line).ok()?;
    }
    // A running server does not move its listeners. To change its ports, it must be removed and added again.
    let keeps_ports = next
        .members
        .iter()
        .all(|(id, new)| current.members.get(id).is_none_or(|old| has_same_ports(old, new, is_managed)));
    (keeps_ports && next.validate().is_ok()).then_some(next)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A client port that only one of the two lines states is no difference. Nor is any client port under the
/// operator, whose servers listen where zoo.cfg says, whatever the membership advertises.
fn has_same_ports(old: &Member, new: &Member, is_managed: bool) -> bool {
    let same_client_port = old.client.as_ref().zip(new.client.as_ref()).is_none_or(|(old, new)| old.port == new.port);
    old.quorum.port == new.quorum.port && old.election_port == new.election_port && (same_client_port || is_managed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(joining: &str, leaving: &str, members: &str) -> Option<Vec<u64>> {
        let current = "server.1=a:1:2\nserver.2=b:1:2;2181".parse().unwrap();
        let next = edit(&current, &Reconfig { joining, leaving, members, from_version: Zxid::NONE }, false)?;
        Some(next.voters().map(|id| id.0).collect())
    }

    #[test]
    fn members_join_leave_and_are_replaced() {
        assert_eq!(edited("server.3=c:1:2;2181, server.4=d:1:2:observer", "1", ""), Some(vec![2, 3]));
        assert_eq!(edited("", "", "server.2=b:1:2,server.5=e:1:2"), Some(vec![2, 5]));
    }

    #[test]
    fn a_change_that_could_not_run_is_refused() {
        assert_eq!(edited("", "1,2", ""), None);
        assert_eq!(edited("", "one", ""), None);
        assert_eq!(edited("server.3=a:1:2", "", ""), None);
        assert_eq!(edited("server.2=b:7:8", "", ""), None);
        assert_eq!(edited("server.2=b:1:2;2182", "", ""), None);
    }
}
