//! Changing the membership by a transaction.
//!
//! A reconfig takes effect in two steps. From the moment that a server logs it, the new membership is *pending*, and
//! every quorum on that server needs a majority of the old and of the new voters. Once it commits, the new membership
//! stands alone. The commit itself needed both majorities, so by then a majority of the new voters holds the whole
//! history, and a majority of the old voters knows that it can no longer decide by itself.
//!
//! A membership's version is the zxid of its reconfig. Committed memberships also spread with votes, so that a server
//! which has missed a reconfig can still find the voters.

use tracing::{error, info};
use zabra_wire::election::{Notification, Rank};
use zabra_wire::txn::Record;
use zabra_wire::{Membership, Zxid};

use super::{CommittedBy, Members, ids};
use crate::DataState;
use crate::outbox::Outbox;

impl Members {
    /// Makes the membership of a reconfig pending.
    pub fn note_logged(&mut self, outbox: &mut Outbox, record: &Record) {
        if !self.settings.reconfig {
            return;
        }
        let Some(text) = record.membership_change() else { return };
        self.forget_inherited_change();
        // A leader proposes a change only once the one before it is committed.
        if let Some(earlier) = self.quorums.pending.take() {
            self.adopt(outbox, earlier);
        }
        match text.parse::<Membership>() {
            Ok(next) if next.version > self.committed().version => {
                self.quorums.pending = Some(self.settings.relocate(next));
            }
            // The server has heard already, from a vote or from its ledger, that this change or a later one is
            // committed.
            Ok(_) => {}
            Err(cause) => error!(zxid = %record.zxid, "a reconfig holds an unusable membership: {cause}"),
        }
    }

    /// Puts the pending membership in force, if its reconfig is among the transactions up to `through`.
    pub fn note_committed(&mut self, outbox: &mut Outbox, through: Zxid) {
        if let Some(next) = self.logged_change().filter(|next| next.version <= through).cloned() {
            self.adopt(outbox, next);
        }
    }

    /// Drops the pending membership, if its reconfig was among the transactions that followed `after`.
    pub fn note_truncated(&mut self, after: Zxid) {
        if self.logged_change().is_some_and(|next| next.version > after) {
            self.quorums.pending = None;
        }
    }

    pub fn note_history_replaced(&mut self) {
        if !self.pending_is_inherited {
            self.quorums.pending = None;
        }
    }

    /// Takes the committed membership in a leader's snapshot, if it is newer than ours.
    pub fn learn_from_snapshot(&mut self, outbox: &mut Outbox, named: Option<&Membership>) {
        if let Some(newer) = self.read_if_newer(named) {
            self.adopt(outbox, newer);
        }
    }

    /// Takes the committed membership in another server's vote, if it is newer than ours and can be believed.
    ///
    /// A version is a zxid, so a version that lies beyond the sender's own history has not come from that history. It
    /// may come from a file that was meant for another ensemble. This server takes such a membership only if it has
    /// logged that very change, or has no history to lose.
    pub fn learn_from_vote(&mut self, outbox: &mut Outbox, theirs: &Notification, own: Rank, data_state: DataState) {
        let Some(newer) = self.read_if_newer(theirs.membership.as_ref()) else { return };
        let is_within_their_history = theirs.provenance.as_ref().is_none_or(|provenance| {
            newer.version <= provenance.last.max(Zxid::new(provenance.epoch, 0)).max(Membership::FIRST_VERSION)
        });
        let is_pending_here = self.quorums.pending.as_ref() == Some(&newer);
        if !(is_within_their_history || is_pending_here || own == Rank::BLANK) {
            return;
        }
        self.adopt(outbox, newer);
        // The sender may show an edit of that membership. Then this server needs the previous voters just as it does.
        if let Some(provenance) = &theirs.provenance
            && !provenance.previous_voters.is_empty()
            && data_state == DataState::Intact
        {
            self.require_majority_of(provenance.previous_voters.clone());
            self.store(outbox);
        }
    }

    /// Takes the membership of an established leader, even at the same version: two lists from zoo.cfg may differ and
    /// have one version.
    pub fn learn_from_leader(&mut self, outbox: &mut Outbox, named: Option<&Membership>) {
        self.forget_inherited_change();
        let Some(named) = self.read(named) else { return };
        // Apache: a leader names a change that it has only proposed.
        let is_pending = self.quorums.pending.as_ref() == Some(&named);
        if named.version >= self.committed().version && named != *self.committed() && !is_pending {
            self.adopt(outbox, named);
        }
    }

    /// The membership to show in votes as not yet committed.
    pub fn pending_anywhere(&self) -> Option<&Membership> {
        self.quorums.pending.as_ref().or(self.pending_elsewhere.as_ref())
    }

    /// Remembers the pending membership in another server's vote, if it is the newest so far.
    pub fn note_pending_elsewhere(&mut self, named: Option<&Membership>) {
        if let Some(pending) = self.read_if_newer(named)
            && self.pending_elsewhere.as_ref().is_none_or(|known| known.version < pending.version)
        {
            self.pending_elsewhere = Some(pending);
        }
    }

    /// For a server that has an established leader's history. A change that is not in that history will never commit.
    pub fn forget_pending_elsewhere(&mut self) {
        self.pending_elsewhere = None;
    }

    fn read_if_newer(&self, named: Option<&Membership>) -> Option<Membership> {
        self.read(named).filter(|membership| membership.version > self.committed().version)
    }

    /// Puts a committed membership in force. It supersedes every older change, and any edit.
    fn adopt(&mut self, outbox: &mut Outbox, membership: Membership) {
        info!(version = %membership.version, voters = ?ids(membership.voters()), "membership in force");
        let outdates_inherited =
            self.inherited_change().is_some_and(|inherited| inherited.version <= membership.version);
        if outdates_inherited || !membership.has_same_lines(self.committed()) {
            self.forget_inherited_change();
        }
        for pending in [&mut self.quorums.pending, &mut self.pending_elsewhere] {
            if pending.as_ref().is_some_and(|pending| pending.version <= membership.version) {
                *pending = None;
            }
        }
        self.info.committed_by = CommittedBy::voters_of(&membership);
        self.info.before_edit = None;
        self.info.needs_a_version = false;
        self.quorums.committed = membership;
        self.quorums.previous = None;
        self.store(outbox);
    }
}
