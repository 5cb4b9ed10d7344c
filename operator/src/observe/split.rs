//! A voter that leads a history of its own beside the others, as after a restore or a rebuild on it alone.

use zabra_admin::Role;

use super::{Observed, Quorum, Server};
use crate::names::Group;

#[derive(Clone, Copy)]
pub struct Split<'a> {
    /// It serves and is ready, although its history is not the ensemble's.
    pub leader: &'a Server,
    /// A voter that is seen to keep the ensemble's history: its leader, if it has one.
    pub loyal: &'a Server,
}

impl<'a> Split<'a> {
    /// While no other voter is seen to have a history, clients have nowhere better to go, and there is no split.
    pub fn of(observed: &'a Observed) -> Option<Self> {
        let apart = Quorum::apart(observed)?;
        let is_loyal = |voter: &&Server| {
            let has_history = matches!(voter.role(), Some(Role::Electing | Role::Leader | Role::Follower));
            has_history && apart.may_have_other_history(voter.myid)
        };
        let loyal = match Quorum::of(observed) {
            Some(quorum) => quorum.leader,
            None => observed.group(Group::Voters).find(is_loyal)?,
        };
        Some(Self { leader: apart.leader, loyal })
    }
}
