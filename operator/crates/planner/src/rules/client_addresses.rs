//! Keeps `/zookeeper/config` free of addresses that some client cannot use.
//!
//! Curator watches that node, and by default replaces its connection string with the client addresses there. Those can
//! name only one port, under the voters' names inside the Kubernetes cluster. A client that needs TLS, or that comes
//! from outside, would move to them at its next reconnection and stay down. With no address in the node, each client
//! keeps the connection string that it was given.

use zabra_admin::{Change, ChangeMembers, Member};
use zabra_api::names::{CLIENT_PORT, ClientAddresses};

use super::inputs::Inputs;
use crate::plan::{AdminRequest, Decision, Step};

/// Hides or advertises the client addresses of all voters in one transaction.
///
/// The rule comes before the roll, so the addresses go before the first pod closes its plain port. They come back only
/// after the last pod has opened that port again.
///
/// The request keeps the voters as they are, so it need not be recorded first. If it arrives late, it either finds
/// that the membership's version has moved on, or moves the version on and so cancels a recorded change, which is safe.
pub fn update(inputs: &Inputs) -> Vec<Decision> {
    let Ok(quorum) = inputs.confirmed_quorum() else { return Vec::new() };
    let (wanted, why) = wanted(inputs);
    // An older leader does not know the request. The roll that replaces the leader must not wait for this rule.
    if quorum.has_everywhere(wanted) || !quorum.report.sets_client_addresses {
        return Vec::new();
    }
    let voters = quorum.voter_lines().map(|voter| Member { id: voter.id, address: wanted.applied_to(&voter.address) });
    let change = Change::SetClientAddresses { voters: voters.collect() };
    let body = ChangeMembers { from_version: inputs.record.membership.version, change };
    vec![Decision::act(Step::SetClientAddresses { request: AdminRequest::to_leader(quorum, body), wanted }, why)]
}

fn wanted(inputs: &Inputs) -> (ClientAddresses, &'static str) {
    let mut pods = inputs.observed.servers.values();
    if inputs.cluster.client_addresses() == ClientAddresses::Hidden {
        (ClientAddresses::Hidden, "clients that use TLS or come from outside could not follow them")
    } else if pods.any(|pod| !pod.client_ports.contains(&CLIENT_PORT)) {
        (ClientAddresses::Hidden, "a pod has no plain client port")
    } else {
        (ClientAddresses::Advertised, "every client can use them")
    }
}
