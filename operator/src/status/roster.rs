//! The members that a cluster should have, each with the server that was found in its place.

use zabra_admin::Role;

use crate::cluster::Cluster;
use crate::names::Group;
use crate::observe::{Observed, Quorum, Server, ServerState};
use crate::record::majority;

pub struct Roster<'a> {
    pub voters: u16,
    pub seats: Vec<Seat<'a>>,
    pub quorum: Option<Quorum<'a>>,
    /// The myid of a voter that serves a history which is not the ensemble's.
    leads_apart: Option<u16>,
}

pub struct Seat<'a> {
    pub name: String,
    pub group: Group,
    pub myid: u16,
    /// It is to be a voter, and is not one yet.
    pub is_joining: bool,
    pub server: Option<&'a Server>,
}

impl<'a> Roster<'a> {
    pub fn new(cluster: &Cluster, observed: &'a Observed) -> Self {
        let (voters, pods) = match (observed.record(), observed.sets.get(&Group::Voters)) {
            (Some(record), _) => (record.membership.voters, record.membership.pods(cluster.wanted_voters)),
            (None, Some(set)) => (set.replicas, set.replicas),
            (None, None) => (cluster.wanted_voters, cluster.wanted_voters),
        };
        let seat = |group: Group, ordinal| {
            let (name, myid) = (cluster.names.pod(group, ordinal), group.myid(ordinal));
            let is_joining = group == Group::Voters && myid > voters;
            Seat { name, group, myid, is_joining, server: observed.servers.get(&myid) }
        };
        let seats = (0..pods).map(|ordinal| seat(Group::Voters, ordinal));
        let seats = seats.chain((0..cluster.observers).map(|ordinal| seat(Group::Observers, ordinal)));
        let leads_apart = Quorum::apart(observed).map(|apart| apart.leader.myid);
        Self { voters, seats: seats.collect(), quorum: Quorum::of(observed), leads_apart }
    }

    pub fn members(&self, group: Group) -> impl Iterator<Item = &Seat<'a>> {
        self.seats.iter().filter(move |seat| seat.group == group && !seat.is_joining)
    }

    pub fn servers(&self, group: Group) -> impl Iterator<Item = &'a Server> {
        self.members(group).filter_map(|seat| seat.server)
    }

    pub fn in_service(&self, group: Group) -> u16 {
        let counts = |server: &Server| server.is_in_service() && Some(server.myid) != self.leads_apart;
        self.servers(group).map(|server| u16::from(counts(server))).sum()
    }

    /// How many voters can be lost without losing the quorum.
    pub fn spare_voters(&self) -> usize {
        usize::from(self.voters).saturating_sub(majority(self.voters))
    }

    pub fn leader(&self) -> Option<&'a Server> {
        self.quorum.map(|quorum| quorum.leader)
    }
}

impl Seat<'_> {
    pub fn is_failing(&self) -> bool {
        self.server.is_some_and(Server::is_failing)
    }

    /// Why the member is not in service, as a clause.
    pub fn trouble(&self) -> Option<String> {
        let why = match self.server.map(|server| (&server.state, server.is_ready)) {
            None => "has no pod",
            Some((ServerState::Waiting(why) | ServerState::Failing(why) | ServerState::Silent(why), _)) => why,
            Some((ServerState::Reporting { report, .. }, is_ready)) => match report.role {
                Role::Loading => "is loading its data",
                Role::Empty => "has an empty volume",
                Role::Recovering => "is copying from the leader",
                Role::Electing => "is looking for a leader",
                Role::Syncing => "is catching up",
                Role::Standby => "has caught up and waits to be added",
                Role::Leader | Role::Follower | Role::Observer if is_ready => return None,
                Role::Leader | Role::Follower | Role::Observer => "has yet to pass its readiness probe",
            },
        };
        Some(format!("{} {why}", self.name))
    }
}
