//! Founding happens once.
//!
//! "Every voter is empty" describes a new ensemble, and also one that has lost its volumes. Only the record tells
//! them apart: founders are stored before any is called, and a call names a volume, so it is void after a wipe.

use std::net::IpAddr;

use zabra_admin::Role;

use super::Step;
use crate::cluster::Cluster;
use crate::names::Group;
use crate::observe::{Observed, Server, ServerState};
use crate::record::{Founders, Record, majority};

#[derive(Clone, Debug, PartialEq)]
pub struct Founder {
    pub name: String,
    pub myid: u16,
    pub address: IpAddr,
    pub volume_id: String,
}

pub fn steps(cluster: &Cluster, record: &Record, version: &str, observed: &Observed) -> Vec<Step> {
    let voters: Vec<_> = observed.group(Group::Voters).filter(|voter| voter.myid <= record.membership.voters).collect();
    if record.founders.is_some() {
        let empty = voters.into_iter().filter_map(as_founder);
        return empty.filter(|voter| record.is_founder(voter.myid, &voter.volume_id)).map(Step::Found).collect();
    }
    let founders = choose(&voters, majority(record.membership.voters));
    let founders = founders.filter(|founders| founders.is_empty() || !cluster.spec.await_restore);
    founders.map(|founders| Step::RecordFounders { founders, version: version.to_owned() }).into_iter().collect()
}

fn choose(voters: &[&Server], majority: usize) -> Option<Founders> {
    // Data on any voter shows that founding is over: by a restore, or since this copy of the Secret was made.
    if voters.iter().any(|voter| voter.is_serving()) {
        return Some(Founders::new());
    }
    if voters.iter().filter_map(|voter| voter.role()).any(|role| role != Role::Empty) {
        return None;
    }
    let empty = voters.iter().copied().filter_map(as_founder);
    let founders: Founders = empty.map(|founder| (founder.myid, founder.volume_id)).collect();
    (founders.len() >= majority).then_some(founders)
}

fn as_founder(voter: &Server) -> Option<Founder> {
    match &voter.state {
        ServerState::Reporting { address, report } if report.role == Role::Empty => Some(Founder {
            name: voter.name().into(),
            myid: voter.myid,
            address: *address,
            volume_id: report.volume_id.clone(),
        }),
        _ => None,
    }
}
