//! Whether this server can rely on its own files, and what it does with them if it cannot.
//!
//! A vote is a statement about a disk: "all that I ever acknowledged is in this history". A server that cannot be sure
//! of that must not vote, or a quorum could elect a leader that lacks a committed write. This file records the reasons
//! to be unsure. The `rejoin` module decides when each of them has been dispelled.

use std::time::Duration;

use zabra_wire::{Epoch, Incarnation, Lineage, Membership, Mismatch, Voters, Zxid};

use super::{Context, DurableState};
use crate::{Action, DataState, DiskWrite};

/// Why a server does not vote although its history seems to be intact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// The server's tree has not matched the digests since this transaction.
    Tree(Zxid),
    /// The server did not store its epochs itself, so they may claim more than it has.
    Epochs,
    /// The files are a copy, of this server's or of another's, and may lack writes that this server acknowledged.
    Copy,
}

/// How another server's history relates to ours. See the `comparison` module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HistoryMatch {
    /// One history is a prefix of the other, apart from transactions that were never committed.
    Compatible,
    /// The other server can show no part of its history that overlaps ours.
    Unknown,
    /// One of the two servers has left the other's quorum behind. The other server has not been seen to lack anything
    /// that we know to be committed.
    OtherBranch,
    /// The other history has different transactions under the same zxids, or skips one that we know to be committed.
    Conflicting,
}

#[derive(Debug)]
pub(crate) struct Trust {
    data_state: DataState,
    /// The gravest doubt. The next two fields hold the lesser ones, which take its place once it is dispelled.
    doubt: Option<Doubt>,
    epochs_are_confirmed: bool,
    is_copy: bool,
    holds_damage: bool,
    tree_is_tainted: bool,
    /// Whether this process has already set a history aside.
    has_set_aside: bool,
    remembers_since: Duration,
    // The three fields below are kept until the server next serves, because other servers' decisions depend on them.
    mismatch: Option<Mismatch>,
    started_from_a_copy: bool,
    refused_leader: Option<(Incarnation, HistoryMatch)>,
}

impl Trust {
    pub(super) fn new(state: &DurableState, is_copy: bool, now: Duration) -> Self {
        let is_intact = state.data_state == DataState::Intact;
        let mut trust = Self {
            data_state: state.data_state,
            doubt: None,
            epochs_are_confirmed: state.epochs_are_confirmed,
            is_copy,
            holds_damage: state.is_damaged,
            tree_is_tainted: false,
            has_set_aside: false,
            remembers_since: now,
            mismatch: state.mismatch,
            started_from_a_copy: is_copy && is_intact,
            refused_leader: None,
        };
        if is_intact {
            trust.doubt = state.mismatch.map(|mismatch| Doubt::Tree(mismatch.zxid)).or(trust.doubt_about_files());
        }
        trust
    }

    fn doubt_about_files(&self) -> Option<Doubt> {
        if !self.epochs_are_confirmed {
            Some(Doubt::Epochs)
        } else if self.is_copy {
            Some(Doubt::Copy)
        } else {
            None
        }
    }

    pub fn data_state(&self) -> DataState {
        self.data_state
    }

    pub fn is_intact(&self) -> bool {
        self.data_state == DataState::Intact
    }

    pub fn doubt(&self) -> Option<Doubt> {
        self.doubt
    }

    /// Keeps the invariant *only intact disks vote*.
    pub fn may_vote(&self) -> bool {
        self.is_intact() && self.doubt.is_none()
    }

    /// Whether damaged files are still as the server found them. They stay so until it joins a leader.
    pub fn holds_damage(&self) -> bool {
        self.holds_damage
    }

    /// Whether the tree holds a transaction that a leader has told this server to drop. Only a snapshot of Apache's
    /// brings that about, and only another snapshot mends it.
    pub fn tree_is_tainted(&self) -> bool {
        self.tree_is_tainted
    }

    pub fn note_tree_is_tainted(&mut self) {
        self.tree_is_tainted = true;
    }

    /// Before this time, the server may have made promises that it has lost with its data.
    pub fn remembers_since(&self) -> Duration {
        self.remembers_since
    }

    /// Where the tree first differed from the digests. Other servers look for the same mismatch in their own trees.
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.mismatch
    }

    pub fn note_mismatch(&mut self, mismatch: Mismatch) {
        self.doubt = Some(Doubt::Tree(mismatch.zxid));
        self.mismatch = Some(mismatch);
    }

    pub fn started_from_a_copy(&self) -> bool {
        self.started_from_a_copy
    }

    /// Discovery has shown that this leader's history is not as compatible as its votes made it seem.
    pub fn refuse_leader(&mut self, leader: Incarnation, found: HistoryMatch) {
        self.refused_leader = Some((leader, found));
    }

    /// What discovery found, if it refused this run of a server.
    pub fn refusal_of(&self, server: Incarnation) -> Option<HistoryMatch> {
        let (refused, found) = self.refused_leader?;
        (refused == server).then_some(found)
    }

    pub(super) fn note_joining_a_leader(&mut self) {
        self.holds_damage = false;
    }

    pub(super) fn note_tree_replaced(&mut self) {
        self.tree_is_tainted = false;
    }

    pub(super) fn note_serving(&mut self) {
        self.mismatch = None;
        self.started_from_a_copy = false;
        self.refused_leader = None;
    }
}

impl Context {
    /// Records that the server is about to copy a leader's history, and must not vote if it restarts halfway.
    pub fn begin_recovery(&mut self) {
        if self.trust.data_state != DataState::Recovering {
            self.trust.data_state = DataState::Recovering;
            self.outbox.store(DiskWrite::Recovering(true));
        }
    }

    /// Gives the server its vote.
    pub fn become_intact(&mut self) {
        if self.trust.is_intact() {
            return;
        }
        self.trust.data_state = DataState::Intact;
        self.trust.is_copy = false;
        // The membership goes to disk first. Otherwise a crash could leave a server that may vote and has no record of
        // its voters, so that an edit of zoo.cfg before the next start would pass unnoticed.
        self.members.take_ownership();
        self.members.give_seed_a_version(&mut self.outbox);
        self.members.store(&mut self.outbox);
        self.outbox.store(DiskWrite::Recovering(false));
    }

    /// Gives a server without data a vote, which counts only together with a majority of the `previous` voters.
    pub fn join_as_new_voter(&mut self, previous: Voters) {
        // A copy that was cut short may lack some of what the leader of its epoch inherited, so the server claims only
        // the epoch of its last transaction.
        self.set_current_epoch(self.history.last().epoch());
        self.members.require_majority_of(previous);
        self.become_intact();
    }

    /// Takes the epoch away from a server that has only ever led itself, and has logged nothing.
    ///
    /// An epoch shows that a server once took a leader's history, and so gives it a full vote. But this server may be a
    /// wiped member that was started alone by mistake. Among other voters it must therefore count as one that has just
    /// been bootstrapped. Nothing is lost, because no write depends on the epoch of an empty history.
    pub(super) fn forget_epoch_led_alone(&mut self) {
        let was_only_voter = self.quorums().previous.as_ref().is_some_and(|voters| voters.is_only(self.id()));
        let has_only_an_epoch = self.epochs.current() > Epoch(0) && self.history.last() == Zxid::ZERO;
        if was_only_voter && has_only_an_epoch && self.trust.epochs_are_confirmed {
            self.set_current_epoch(Epoch(0));
        }
    }

    /// Dispels [`Doubt::Tree`].
    pub fn trust_tree(&mut self) {
        self.trust.doubt = self.trust.doubt_about_files();
        self.outbox.push(Action::TrustTree);
    }

    /// Dispels [`Doubt::Epochs`]. Storing the epochs makes them this server's own.
    pub fn confirm_epochs(&mut self) {
        self.trust.epochs_are_confirmed = true;
        self.trust.doubt = self.trust.doubt_about_files();
        self.store_info_and_epochs();
    }

    /// Dispels [`Doubt::Copy`].
    pub fn accept_copy(&mut self) {
        self.trust.is_copy = false;
        self.trust.doubt = None;
        self.members.take_ownership();
        self.members.store(&mut self.outbox);
        self.outbox.store(DiskWrite::AcceptCopy);
    }

    /// Gives up this server's history, to join a leader as one that has lost its data. The files are set aside unless
    /// they can hold nothing that exists nowhere else.
    pub fn start_over(&mut self, leaders_membership: Option<&Membership>, leaders_history: HistoryMatch) {
        let holds_nothing_unique = match self.trust.doubt {
            Some(Doubt::Copy) => leaders_history == HistoryMatch::Compatible,
            // A tree that differs for a second time came from a leader. Keeping each such tree would fill the disk.
            Some(Doubt::Tree(_)) => self.trust.has_set_aside,
            Some(Doubt::Epochs) | None => false,
        };
        if holds_nothing_unique {
            self.begin_recovery();
        } else {
            self.set_aside();
        }
        self.trust.doubt = None;
        self.trust.mismatch = None;
        self.trust.epochs_are_confirmed = true;
        self.trust.is_copy = false;
        self.trust.started_from_a_copy = false;
        self.members.start_over(&mut self.outbox, leaders_membership);
    }

    /// Keeps the history's files under other names, and goes on as a recovering server without a history.
    pub fn set_aside(&mut self) {
        let is_damaged = matches!(self.trust.doubt, Some(Doubt::Tree(_) | Doubt::Epochs));
        self.outbox.store(DiskWrite::SetAside { is_damaged });
        self.trust.data_state = DataState::Recovering;
        self.trust.remembers_since = self.now;
        self.trust.has_set_aside = true;
        self.trust.tree_is_tainted = false;
        self.trust.refused_leader = None;
        self.history.restart_at(Zxid::ZERO, Lineage::default());
        self.members.note_history_replaced();
    }

    /// Lets a recovering server without a history forget its promises.
    ///
    /// That leaves it exactly like a server whose disk was wiped, and the same rules then keep it from voting until no
    /// forgotten promise can matter.
    pub fn forget_epochs(&mut self) {
        assert!(!self.trust.is_intact() && self.history.last() == Zxid::ZERO, "a voter never forgets a promise");
        self.trust.remembers_since = self.now;
        self.set_current_epoch(Epoch(0));
        self.set_accepted_epoch(Epoch(0));
    }
}
