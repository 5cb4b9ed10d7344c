//! The members that a cluster should have, each with the server that was found in its place.

use zabra_admin::Role;

use crate::cluster::Cluster;
use crate::names::Group;
use crate::observe::{Observed, Server, ServerState};
use crate::record::majority;

pub struct Roster<'a> {
    pub voters: u16,
    pub seats: Vec<Seat<'a>>,
}

pub struct Seat<'a> {
    pub name: String,
    pub group: Group,
    pub myid: u16,
    pub server: Option<&'a Server>,
}

impl<'a> Roster<'a> {
    pub fn new(cluster: &Cluster, observed: &'a Observed) -> Self {
        let running = || observed.sets.get(&Group::Voters).map(|set| set.replicas);
        let voters = observed.record().map(|record| record.voters).or_else(running).unwrap_or(cluster.wanted_voters);
        let seat = |group: Group, ordinal| {
            let myid = group.myid(ordinal);
            Seat { name: cluster.names.pod(group, ordinal), group, myid, server: observed.servers.get(&myid) }
        };
        let seats = (0..voters).map(|ordinal| seat(Group::Voters, ordinal));
        let seats = seats.chain((0..cluster.observers).map(|ordinal| seat(Group::Observers, ordinal)));
        Self { voters, seats: seats.collect() }
    }

    pub fn servers(&self, group: Group) -> impl Iterator<Item = &'a Server> {
        self.seats.iter().filter(move |seat| seat.group == group).filter_map(|seat| seat.server)
    }

    pub fn in_service(&self, group: Group) -> u16 {
        self.servers(group).map(|server| u16::from(server.is_in_service())).sum()
    }

    /// How many voters can be lost without losing the quorum.
    pub fn spare_voters(&self) -> usize {
        usize::from(self.voters).saturating_sub(majority(self.voters))
    }

    /// The leader that a majority names. A deposed one may go on claiming the role for a moment.
    pub fn leader(&self) -> Option<&'a Server> {
        self.servers(Group::Voters).find(|server| {
            let reports = self.servers(Group::Voters).filter_map(Server::report);
            let backers = reports.filter(|r| r.role.is_serving() && r.leader == Some(server.myid.into())).count();
            server.role() == Some(Role::Leader) && backers >= majority(self.voters)
        })
    }
}

impl Seat<'_> {
    pub fn is_failing(&self) -> bool {
        self.server.is_some_and(|server| matches!(server.state, ServerState::Failing(_)))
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
                Role::Standby => "follows the leader without being a member",
                Role::Leader | Role::Follower | Role::Observer if is_ready => return None,
                Role::Leader | Role::Follower | Role::Observer => "has yet to pass its readiness probe",
            },
        };
        Some(format!("{} {why}", self.name))
    }
}
