//! The leader, and who is in step with it.

use std::net::IpAddr;

use zabra_admin::{Role, Status};

use super::{Observed, Server};
use crate::api::MAX_VOTERS;
use crate::names::Group;
use crate::record::majority;

/// Under load every follower trails a little. This many transactions take it a moment.
pub const TOLERATED_LAG: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Quorum<'a> {
    pub leader: &'a Server,
    pub address: IpAddr,
    pub report: &'a Status,
    observed: &'a Observed,
}

impl<'a> Quorum<'a> {
    /// The ensemble's leader.
    pub fn of(observed: &'a Observed) -> Option<Self> {
        Self::all(observed).find(|quorum| !quorum.is_apart())
    }

    /// A leader that must not be taken for the ensemble's, whatever its epoch and its membership's version.
    pub fn apart(observed: &'a Observed) -> Option<Self> {
        Self::all(observed).find(Self::is_apart)
    }

    /// Each leader that a majority of its own voters names. A deposed one may go on claiming the role for a moment.
    fn all(observed: &'a Observed) -> impl Iterator<Item = Self> {
        observed.group(Group::Voters).filter_map(move |leader| {
            let (address, report) = leader.answer().filter(|(_, report)| report.role == Role::Leader)?;
            let backs = |other: &&Status| {
                report.voters.contains(&other.id) && other.role.is_serving() && other.leader == Some(report.id)
            };
            let backers = observed.group(Group::Voters).filter_map(Server::report).filter(backs).count();
            (2 * backers > report.voters.len()).then_some(Self { leader, address, report, observed })
        })
    }

    /// A restore or a rebuild makes one voter a leader by itself. It is the ensemble's only once the recorded voters
    /// that are not with it are too few for a quorum of their own. Until then those may be taking writes, seen or not.
    fn is_apart(&self) -> bool {
        let Some(recorded) = self.observed.record().map(|record| record.membership) else { return false };
        let is_expected = self.voters().is_some_and(|count| count == recorded.voters || Some(count) == recorded.next);
        let outsiders = (1..=recorded.voters).filter(|&myid| self.may_have_other_history(myid)).count();
        !is_expected && outsiders >= majority(recorded.voters)
    }

    /// Whether the voter neither follows this leader nor is known to have no vote for lack of data.
    pub fn may_have_other_history(&self, myid: u16) -> bool {
        let role = self.observed.servers.get(&myid).and_then(Server::role);
        self.lag(myid).is_none() && !matches!(role, Some(Role::Empty | Role::Recovering))
    }

    /// How many voters the leader has, unless they are not the myids from 1 up, which is all that the operator makes.
    pub fn voters(&self) -> Option<u16> {
        let count = u16::try_from(self.report.voters.len()).ok().filter(|&count| count <= MAX_VOTERS)?;
        (1..=count).all(|myid| self.report.voters.contains(&myid.into())).then_some(count)
    }

    /// Rounded down to a multiple of [`TOLERATED_LAG`]. `None` for a server that does not follow the leader.
    pub fn lag(&self, myid: u16) -> Option<u64> {
        let learner = self.report.learners.iter().find(|learner| learner.id == u64::from(myid));
        let lag = if myid == self.leader.myid { 0 } else { learner?.lag };
        Some(lag - lag % TOLERATED_LAG)
    }

    /// Whether both the server and the leader say that it has the whole history, and it is not about to stop.
    pub fn is_caught_up(&self, myid: u16) -> bool {
        let report = self.observed.servers.get(&myid).and_then(Server::report);
        let is_in_step = |report: &Status| {
            matches!(report.role, Role::Leader | Role::Follower | Role::Standby)
                && report.epoch == self.report.epoch
                && !report.draining
        };
        report.is_some_and(is_in_step) && self.lag(myid) == Some(0)
    }

    /// Whether the voter can be relied on: it is caught up, and the disruption budget counts it.
    pub fn is_sound(&self, myid: u16) -> bool {
        self.is_caught_up(myid) && self.observed.servers.get(&myid).is_some_and(Server::is_in_service)
    }

    pub fn sound_among(&self, voters: u16) -> usize {
        (1..=voters).filter(|&myid| self.is_sound(myid)).count()
    }

    pub fn has_sound_majority_of(&self, voters: u16) -> bool {
        self.sound_among(voters) >= majority(voters)
    }
}
