//! Finds the ensemble's leader among the servers' reports, and says which servers are in step with it.

use std::fmt;
use std::net::IpAddr;

use zabra_admin::{Member, Role, Status};
use zabra_api::MAX_VOTERS;
use zabra_api::names::{ClientAddresses, Group};

use super::observation::Observed;
use super::server::Server;
use crate::record::majority;

/// Under load every follower trails the leader a little. A follower catches up on this many transactions in a moment.
pub const TOLERATED_LAG: u64 = 1000;

/// A leader that a majority of its own voters names as their leader.
#[derive(Clone, Copy)]
pub struct Quorum<'a> {
    pub leader: &'a Server,
    /// Where the leader answered.
    pub address: IpAddr,
    /// The leader's report.
    pub report: &'a Status,
    observed: &'a Observed,
}

/// Why a server cannot be relied on for a quorum. It displays as a phrase that follows the pod's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unhealthy {
    NoPod,
    NoReport,
    /// The server or the leader says that the server does not follow this leader in this epoch.
    NotFollowing,
    /// The server has been told to stop.
    Stopping,
    /// The server is a thousand transactions behind, or more.
    Lagging,
    /// The server has caught up, but the disruption budget does not count its pod.
    NotReady,
}

impl<'a> Quorum<'a> {
    /// The ensemble's leader.
    pub fn of(observed: &'a Observed) -> Option<Self> {
        Self::all(observed).find(|quorum| !quorum.is_rival())
    }

    /// A leader that must not be taken for the ensemble's, however high its epoch and its membership's version are.
    pub fn rival(observed: &'a Observed) -> Option<Self> {
        Self::all(observed).find(Self::is_rival)
    }

    /// A claim to lead is not enough, because a deposed leader may go on claiming the role for a moment.
    fn all(observed: &'a Observed) -> impl Iterator<Item = Self> {
        observed.group(Group::Voters).filter_map(move |server| Self::led_by(server, observed))
    }

    fn led_by(leader: &'a Server, observed: &'a Observed) -> Option<Self> {
        let (address, report) = leader.answer()?;
        if report.role != Role::Leader {
            return None;
        }
        let backs_leader = |other: &&Status| {
            report.voters.contains(&other.id) && other.role.is_serving() && other.leader == Some(report.id)
        };
        let backers = observed.group(Group::Voters).filter_map(Server::report).filter(backs_leader).count();
        (2 * backers > report.voters.len()).then_some(Self { leader, address, report, observed })
    }

    /// Whether the recorded voters may be going on without this leader.
    ///
    /// A restore or a rebuild forces a new cluster, in which one voter leads by itself. If a person does that to one
    /// voter of a working ensemble, the other voters keep taking writes, whether or not the operator can see them.
    /// Believing the new leader would make the operator remove those voters and lose their writes. So a leader with
    /// unexpected voters counts as the ensemble's only once the recorded voters that may have another history are too
    /// few for a quorum of their own.
    fn is_rival(&self) -> bool {
        let Some(record) = self.observed.record() else { return false };
        let recorded = record.membership;
        if self.voters().is_some_and(|count| count == recorded.voters || Some(count) == recorded.next) {
            return false;
        }
        let outsiders = (1..=recorded.voters).filter(|&myid| self.may_have_other_history(myid)).count();
        outsiders >= majority(recorded.voters)
    }

    /// Whether the voter neither follows this leader nor is known to have no vote for lack of data.
    pub fn may_have_other_history(&self, myid: u16) -> bool {
        let role = self.observed.servers.get(&myid).and_then(Server::role);
        self.lag(myid).is_none() && !matches!(role, Some(Role::Empty | Role::Recovering))
    }

    /// How many voters the leader has. `None` unless they have the myids from 1 up, as the operator's voters do.
    pub fn voters(&self) -> Option<u16> {
        let count = u16::try_from(self.report.voters.len()).ok().filter(|&count| count <= MAX_VOTERS)?;
        (1..=count).all(|myid| self.report.voters.contains(&myid.into())).then_some(count)
    }

    /// The voters, each with the value of its `server.N` line.
    pub fn voter_lines(&self) -> impl Iterator<Item = &'a Member> + use<'a> {
        let report = self.report;
        report.members.iter().filter(|member| report.voters.contains(&member.id))
    }

    /// Whether every voter's line advertises a client address, or every line hides it.
    pub fn has_everywhere(&self, client_addresses: ClientAddresses) -> bool {
        self.voter_lines().all(|voter| ClientAddresses::of(&voter.address) == client_addresses)
    }

    /// The transactions by which the server trails the leader, or `None` if the leader does not list the server.
    ///
    /// The figure is rounded down to thousands, so that ordinary traffic does not change the status.
    pub fn lag(&self, myid: u16) -> Option<u64> {
        if myid == self.leader.myid {
            return Some(0);
        }
        let learner = self.report.learners.iter().find(|learner| learner.id == u64::from(myid))?;
        Some(learner.lag - learner.lag % TOLERATED_LAG)
    }

    /// Succeeds if both the server and the leader say that the server has the whole history, and it is not stopping.
    pub fn check_caught_up(&self, myid: u16) -> Result<(), Unhealthy> {
        let server = self.observed.servers.get(&myid).ok_or(Unhealthy::NoPod)?;
        let report = server.report().ok_or(Unhealthy::NoReport)?;
        if !matches!(report.role, Role::Leader | Role::Follower | Role::Standby) || report.epoch != self.report.epoch {
            return Err(Unhealthy::NotFollowing);
        }
        if report.draining {
            return Err(Unhealthy::Stopping);
        }
        match self.lag(myid) {
            None => Err(Unhealthy::NotFollowing),
            Some(0) => Ok(()),
            Some(_) => Err(Unhealthy::Lagging),
        }
    }

    /// Succeeds if a quorum can rely on the voter: the voter is caught up, and the disruption budget counts its pod.
    pub fn check_healthy(&self, myid: u16) -> Result<(), Unhealthy> {
        self.check_caught_up(myid)?;
        if self.observed.servers[&myid].is_in_service() { Ok(()) } else { Err(Unhealthy::NotReady) }
    }

    pub fn is_healthy(&self, myid: u16) -> bool {
        self.check_healthy(myid).is_ok()
    }

    /// How many of the myids from 1 to `voters` are healthy.
    pub fn healthy_among(&self, voters: u16) -> usize {
        (1..=voters).filter(|&myid| self.is_healthy(myid)).count()
    }

    pub fn has_healthy_majority_of(&self, voters: u16) -> bool {
        self.healthy_among(voters) >= majority(voters)
    }
}

impl fmt::Display for Unhealthy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoPod => "has no pod",
            Self::NoReport => "gives no report",
            Self::NotFollowing => "does not follow the leader",
            Self::Stopping => "is stopping",
            Self::Lagging => "trails the leader",
            Self::NotReady => "is not ready",
        })
    }
}
