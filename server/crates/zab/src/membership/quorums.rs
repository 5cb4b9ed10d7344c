//! The one place where votes are counted. It keeps the invariant *quorums intersect*.
//!
//! Two majorities of the same voters always share a voter. Majorities of two different memberships need not: {1, 2} of
//! voters 1 to 3 and {4, 5} of voters 3 to 5 could each commit a different write. So while it is open which of two
//! memberships is in force, a quorum is a majority of *both*. Such a quorum shares a voter with every quorum before the
//! change, and with every quorum after it.
//!
//! With [weighted groups](zabra_wire::Groups), a *majority* of a membership's voters means, here and throughout this
//! crate, any set that those groups make a quorum. Two such sets share a voter too.

use std::collections::BTreeSet;

use zabra_wire::{Membership, ServerId, Voters};

/// The sets of voters of which every decision needs a majority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quorums {
    pub committed: Membership,
    /// The membership of a reconfig that is logged and not yet committed.
    pub pending: Option<Membership>,
    /// The voters before the member list was edited, until a leader has carried the edit out.
    pub previous: Option<Voters>,
}

impl Quorums {
    pub(crate) fn of(membership: &Membership) -> Self {
        Self { committed: membership.clone(), pending: None, previous: None }
    }

    /// The highest value that a quorum has reached, given each voter's value.
    pub fn reached<T: Ord + Copy + Default>(&self, value_of: impl Fn(ServerId) -> T) -> T {
        let mut reached = self.committed.reached(&value_of);
        if let Some(pending) = &self.pending {
            reached = reached.min(pending.reached(&value_of));
        }
        if let Some(previous) = &self.previous {
            reached = reached.min(previous.reached(&value_of));
        }
        reached
    }

    /// Whether the voters that agree make a quorum.
    pub fn agree(&self, agrees: impl Fn(ServerId) -> bool) -> bool {
        self.reached(agrees)
    }

    /// The voters of the committed and of the pending membership.
    pub fn voters(&self) -> BTreeSet<ServerId> {
        self.memberships().flat_map(Membership::voters).collect()
    }

    /// The committed membership, and the pending one if there is one.
    pub(crate) fn memberships(&self) -> impl Iterator<Item = &Membership> {
        [&self.committed].into_iter().chain(&self.pending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn voters(ids: &[u64]) -> Membership {
        let lines: String = ids.iter().map(|id| format!("server.{id}=h{id}:1:2\n")).collect();
        format!("{lines}server.9=observer:1:2:observer").parse().unwrap()
    }

    #[test]
    fn a_majority_is_more_than_half_of_the_voters() {
        for (ids, expected) in [(&[1][..], 1), (&[1, 2], 1), (&[1, 2, 3], 2), (&[1, 2, 3, 4], 2), (&[1, 2, 3, 4, 5], 3)]
        {
            assert_eq!(Quorums::of(&voters(ids)).reached(|id| id.0), expected);
        }
    }

    #[test]
    fn a_pending_change_needs_both_majorities() {
        let joint = Quorums { pending: Some(voters(&[3, 4, 5])), ..Quorums::of(&voters(&[1, 2, 3])) };
        let agree = |ids: &[u64]| joint.agree(|id| ids.contains(&id.0));
        assert!(!agree(&[1, 2, 3, 9]));
        assert!(!agree(&[3, 4, 5]));
        assert!(agree(&[1, 3, 5]));
    }
}
