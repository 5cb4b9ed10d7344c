//! Recovery: from the files of a data directory to a tree.
//!
//! [`recover`] loads the latest snapshot and reads the log, and changes no file. What happens to the end of the log
//! depends on the caller. A server that starts ([`crate::boot()`]) must leave it unapplied, because a leader may yet
//! truncate it. A tool that inspects, backs up or rebuilds a directory wants everything, and calls
//! [`Recovery::contents`].

use std::collections::VecDeque;

use tracing::warn;
use zabra_storage::{Directory, EmptyTree, Error, Recovered, Repairs, Replay, Store};
use zabra_tree::{SnapshotReader, Tree};
use zabra_wire::txn::{Record, Txn};
use zabra_wire::{DecodeError, Epoch, Fed, Membership, Mismatch, Reader, ServerId, Stat, Unframed, Zxid};
use zabra_zab::{CommittedBy, DataState, DurableState, EnsembleInfo};

use crate::writer::{Digests, LogSinceSnapshot, snapshot_of, transaction_of};

/// What a data directory holds: a tree, and the end of the log that has not been applied to that tree.
pub struct Recovery {
    replayed: Replayed,
    /// The zxid of the snapshot that was loaded, unless the directory has none.
    snapshot: Option<Zxid>,
    /// Every record here has been found to be readable.
    unapplied: VecDeque<Record>,
    longest_transaction: usize,
    /// The damage that [`Self::for_start`] has passed over. The rest is then as for a server that has lost its data.
    pub damage: Option<Error>,
    pub(crate) repairs: Repairs,
    /// What the store found beside the history. Its `state` has been taken.
    stored: Recovered<Loader>,
    ensemble_info: Option<EnsembleInfo>,
    /// The membership in `zabra.members`, which a directory has only until its ledger first records one.
    legacy_membership: Option<Membership>,
}

/// All that a data directory holds, committed or not.
pub struct DirectoryContents {
    /// The tree after the whole log. It is at [`Zxid::ZERO`] if nothing was ever written.
    pub tree: Tree,
    /// The zxid of the snapshot that the tree was built on.
    pub snapshot: Option<Zxid>,
    /// How many transactions follow the snapshot.
    pub transactions: usize,
    /// The length of the longest of those, in bytes.
    pub longest_transaction: usize,
    pub current_epoch: Epoch,
    pub accepted_epoch: Epoch,
    /// Whether the server has lost data, and has not yet copied it back.
    pub recovering: bool,
    /// Whether the tree matches the digest in the last transaction that has one.
    pub matches_digests: bool,
    /// The latest membership that any file names.
    pub membership: Option<Membership>,
    /// The myid of the Zabra server that last used the directory, unless that server was standalone.
    pub owner: Option<ServerId>,
    /// The files are not the ones that that server wrote.
    pub is_copy: bool,
}

/// A record in the log has a valid checksum, but is not a transaction that this version can decode.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("transaction {zxid} has the right checksum, and cannot be decoded: {cause}")]
pub struct UnreadableTransaction {
    pub zxid: Zxid,
    pub cause: DecodeError,
}

/// Loads the latest usable snapshot, and applies the log as far as the log is known to be committed.
///
/// The last `held_bytes` of the log stay unapplied even if they are committed. `usize::MAX` holds the whole log.
pub fn recover<D: Directory>(store: &mut Store<D>, held_bytes: usize) -> Result<Recovery, Error> {
    let replay =
        Replay { held_bytes, check: Loader::check, apply: Loader::apply, empty_tree_before: Loader::empty_before };
    let (recovered, repairs) = store.read(Loader::new, &replay)?;
    Recovery::new(store, recovered, repairs)
}

impl Recovery {
    /// Treats a directory whose history is damaged as one that has lost its data.
    pub(crate) fn without_damaged_history<D: Directory>(store: &mut Store<D>, damage: Error) -> Result<Self, Error> {
        let recovered = store.ignore_damaged_history();
        Ok(Self { damage: Some(damage), ..Self::new(store, recovered, Repairs::default())? })
    }

    fn new<D: Directory>(store: &Store<D>, mut stored: Recovered<Loader>, repairs: Repairs) -> Result<Self, Error> {
        let mut replayed = Replayed::default();
        let mut snapshot = None;
        let mut unapplied = VecDeque::new();
        let mut longest_transaction = 0;
        if let Some(history) = stored.history.take() {
            let loader = history.reader;
            let tree = loader.snapshot.tree().expect("the store has fed the loader a whole snapshot").clone();
            replayed = Replayed { tree, digests: loader.digests, since_snapshot: loader.since_snapshot };
            snapshot = Some(loader.snapshot_zxid);
            unapplied = history.log;
            longest_transaction = loader.longest_transaction;
        }
        Ok(Self {
            replayed,
            snapshot,
            unapplied,
            longest_transaction,
            damage: None,
            repairs,
            stored,
            ensemble_info: ensemble_info(store),
            legacy_membership: legacy_membership(store)?,
        })
    }

    /// Applies the rest of the log to a copy of the tree, whether it is committed or not.
    pub fn contents(&self) -> DirectoryContents {
        let transactions = self.replayed.since_snapshot.transactions() as usize + self.unapplied.len();
        let (tree, digests) = self.at_end_of_log();
        if let Some(Mismatch { zxid, .. }) = digests.mismatch() {
            warn!("the tree does not match the digests in the log, from transaction {zxid} on");
        }
        // The caller wants the best record of where the servers are. So every source counts, including a membership
        // of version zero, which is a copy of zoo.cfg's list. Compare `into_booted`.
        let in_tree = tree.config().parse().ok();
        let in_ledger = self.ensemble_info.as_ref().and_then(|info| info.membership.clone());
        let in_an_ensemble = self.ensemble_info.as_ref().filter(|info| info.committed_by != CommittedBy::Standalone);
        DirectoryContents {
            membership: latest([in_tree, self.legacy_membership.clone(), in_ledger]),
            owner: in_an_ensemble.map(|info| info.id),
            is_copy: self.stored.is_copy,
            longest_transaction: self.longest_transaction,
            tree,
            snapshot: self.snapshot,
            transactions,
            current_epoch: self.stored.epochs.current,
            accepted_epoch: self.stored.epochs.accepted,
            recovering: self.stored.recovering,
            matches_digests: digests.mismatch().is_none(),
        }
    }

    fn at_end_of_log(&self) -> (Tree, Digests) {
        let mut tree = self.replayed.tree.clone();
        let mut digests = self.replayed.digests;
        let mut stats = Vec::new();
        for record in &self.unapplied {
            apply_and_compare(&transaction_of(record), &mut tree, &mut digests, &mut stats);
        }
        (tree, digests)
    }

    /// Keeps the tree as it is, and passes the rest of the log to ZAB. The result is not durable, so a server that
    /// will talk to others calls [`Self::mend_and_boot`] instead.
    pub fn into_booted(self) -> Booted {
        // Only the end counts, since a fuzzy snapshot of Apache's is ahead of the first transactions that follow it.
        let (_, digests_at_end) = self.at_end_of_log();
        let Replayed { tree, since_snapshot, .. } = self.replayed;
        let has_snapshot = self.snapshot.is_some();
        let data_state = if self.stored.recovering {
            DataState::Recovering
        } else if has_snapshot {
            DataState::Intact
        } else {
            DataState::Empty
        };
        // This membership decides who votes. One of version zero was only copied from zoo.cfg, which may have been
        // edited since, so it must not overrule that file. The tree still counts, because it is later than our own
        // files after Apache has used the directory. ZAB finds the ledger's membership in the `EnsembleInfo`.
        let in_tree = tree.config().parse::<Membership>().ok().filter(|membership| membership.version > Zxid::ZERO);
        let stored = DurableState {
            data_state,
            is_damaged: self.damage.is_some(),
            is_copy: self.stored.is_copy,
            accepted_epoch: self.stored.epochs.accepted,
            current_epoch: self.stored.epochs.current,
            epochs_are_confirmed: self.stored.epochs.are_confirmed,
            snapshot: tree.zxid(),
            lineage: tree.lineage().clone(),
            mismatch: digests_at_end.mismatch(),
            log: self.unapplied.into(),
            committed: self.stored.committed,
            membership: latest([in_tree, self.legacy_membership]),
            ensemble_info: self.ensemble_info,
        };
        Booted { tree, stored, has_snapshot, since_snapshot }
    }
}

/// The state that a [`crate::Writer`] starts with.
#[derive(Debug)]
pub struct Booted {
    /// Holds only committed transactions.
    pub(crate) tree: Tree,
    pub(crate) stored: DurableState,
    pub(crate) has_snapshot: bool,
    pub(crate) since_snapshot: LogSinceSnapshot,
}

/// A snapshot with the committed part of the log applied to it.
#[derive(Default)]
struct Replayed {
    tree: Tree,
    digests: Digests,
    since_snapshot: LogSinceSnapshot,
}

/// What the store feeds as it reads: first a snapshot, and then the committed part of the log.
struct Loader {
    snapshot_zxid: Zxid,
    snapshot: SnapshotReader,
    digests: Digests,
    since_snapshot: LogSinceSnapshot,
    longest_transaction: usize,
    /// Scratch space for [`Tree::apply`].
    stats: Vec<Stat>,
}

impl Loader {
    fn new(snapshot_zxid: Zxid) -> Self {
        Self {
            snapshot_zxid,
            snapshot: SnapshotReader::new(snapshot_zxid, usize::MAX),
            digests: Digests::default(),
            since_snapshot: LogSinceSnapshot::default(),
            longest_transaction: 0,
            stats: Vec::new(),
        }
    }

    /// Returns the empty tree if `first` is the first transaction of a history.
    ///
    /// A zxid does not show that. Every epoch's counter starts at 1, and a server begins a new log whenever it starts,
    /// so a log from the middle of a history may well begin an epoch. A digest does show it, because it covers every
    /// node. A log without digests is believed only in a standalone server's epoch 0 and an ensemble's epoch 1.
    fn empty_before(first: &Record) -> Option<EmptyTree<Self>> {
        let txn: Txn<'_> = Reader::new(&first.bytes).get().ok()?;
        let empty = Tree::default();
        let mut after = empty.clone();
        after.apply(&txn, &mut Vec::new(), |_change| ());
        let had_no_nodes = match txn.digest {
            Some(digest) => digest.value == after.digest(),
            None => first.zxid.epoch() <= Epoch(1),
        };
        if first.zxid.counter() != 1 || !had_no_nodes {
            return None;
        }
        let snapshot = snapshot_of(&empty);
        Some(EmptyTree { reader: Self { snapshot: SnapshotReader::holding(empty), ..Self::new(Zxid::ZERO) }, snapshot })
    }

    /// Even a record that is not committed must be readable, because a leader may commit it at any time.
    fn check(&mut self, record: &Record) -> Result<(), String> {
        self.longest_transaction = self.longest_transaction.max(record.bytes.len());
        match Reader::new(&record.bytes).get::<Txn<'_>>() {
            Ok(_) => Ok(()),
            Err(cause) => Err(UnreadableTransaction { zxid: record.zxid, cause }.to_string()),
        }
    }

    fn apply(&mut self, record: &Record) {
        let tree = self.snapshot.tree_mut().expect("the log follows a whole snapshot");
        apply_and_compare(&transaction_of(record), tree, &mut self.digests, &mut self.stats);
        self.since_snapshot.note(record);
    }
}

impl Unframed for Loader {
    fn feed(&mut self, bytes: &[u8]) -> Result<Fed, DecodeError> {
        self.snapshot.feed(bytes)
    }
}

fn apply_and_compare(txn: &Txn<'_>, tree: &mut Tree, digests: &mut Digests, stats: &mut Vec<Stat>) {
    tree.apply(txn, stats, |_change| ());
    digests.compare(txn, tree);
}

/// The latest membership that is stored beside the history. The store must have been through a recovery.
pub(crate) fn recorded_membership<D: Directory>(store: &Store<D>) -> Result<Option<Membership>, Error> {
    let in_ledger = ensemble_info(store).and_then(|info| info.membership);
    Ok(latest([legacy_membership(store)?, in_ledger]))
}

/// Of two candidates with the same version, the later in the list wins.
fn latest<const N: usize>(candidates: [Option<Membership>; N]) -> Option<Membership> {
    candidates.into_iter().flatten().max_by_key(|membership| membership.version)
}

fn ensemble_info<D: Directory>(store: &Store<D>) -> Option<EnsembleInfo> {
    Reader::new(store.ensemble_info()).get().ok()
}

fn legacy_membership<D: Directory>(store: &Store<D>) -> Result<Option<Membership>, Error> {
    Ok(store.legacy_membership()?.and_then(|text| text.parse().ok()))
}
