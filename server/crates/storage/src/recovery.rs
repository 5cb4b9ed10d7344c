//! Reading a data directory, whether Zabra or Apache wrote it, and however that server stopped.
//!
//! Recovery loads the newest snapshot that is whole, and then the logs that follow it. The hard part is to notice what
//! is *not* there. A history that has lost its end or its middle looks complete, and a server that voted with such a
//! history would help to lose acknowledged writes. So each of these is [`Error::Damaged`]:
//!
//! | What has happened | What shows it |
//! | --- | --- |
//! | A record has rotted | Its checksum, and the synced length in the side file (see `log::reader`) |
//! | A log was cut between two records | The log is shorter than its side file says |
//! | A log was put back from before a truncation | The log is longer than its final side file says |
//! | A log in the middle is gone | A gap in the zxids, or the `previous` zxid in the next log's side file |
//! | The newest log is gone | Its side file is left, or the history ends before the ledger's `reaches` |
//! | The newest snapshot is bad or gone, and no logs lead up to it | Its checksum, or the ledger's `reaches` |
//!
//! Reading changes no file, so a person finds damaged files as they were. It returns the [`Repairs`] that `mending`
//! makes once the server is sure to start.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::path::PathBuf;

use tracing::warn;
use zabra_wire::txn::Record;
use zabra_wire::{Epoch, Unframed, Zxid};

use crate::epochs::LAST_EPOCH;
use crate::ledger::Ledger;
use crate::log::{self, ValidPrefix};
use crate::mending::{HistoryRepairs, LogRepair, Plan};
use crate::names::NumberedFile;
use crate::side_file::SideFile;
use crate::{Directory, Epochs, Error, Repairs, Snapshot, Store, names, snapshot};

/// What a data directory holds. `T` is the caller's reader of a snapshot, which builds the tree.
#[derive(Debug)]
pub struct Recovered<T> {
    /// The history, or `None` if the directory holds none.
    pub history: Option<RecoveredHistory<T>>,
    /// The server may have lost what it acknowledged, and must not vote until it has copied a leader's history.
    pub recovering: bool,
    /// The files are not the ones that the server wrote, so they may be from an earlier time.
    pub is_copy: bool,
    pub epochs: Epochs,
    /// The history is known to be committed up to this zxid.
    pub committed: Zxid,
}

/// A history as it was read from disk.
#[derive(Debug)]
pub struct RecoveredHistory<T> {
    /// Has been fed the whole of the newest usable snapshot, and then the records that a [`Replay`] applied.
    pub reader: T,
    /// The remaining records, which follow without a gap.
    pub log: VecDeque<Record>,
}

/// What the caller does with records while the log is being read, so that a long log need not be held in memory.
///
/// Only records that are known to be committed are applied, because a leader may yet truncate the others.
pub struct Replay<T> {
    /// About this many bytes at the end of the log are held and not applied, even if they are committed.
    pub held_bytes: usize,
    /// Sees every record of the history first. An error says why the caller could never apply the record.
    pub check: fn(&mut T, &Record) -> Result<(), String>,
    pub apply: fn(&mut T, &Record),
    /// Returns the empty tree, if this record is the first that was ever logged. See
    /// [`Assumptions::trusts_empty_snapshot`].
    pub empty_tree_before: fn(&Record) -> Option<EmptyTree<T>>,
}

/// Stands in for a first snapshot that was never written.
pub struct EmptyTree<T> {
    pub reader: T,
    pub snapshot: Snapshot,
}

/// What the caller knows, and the files do not show.
#[derive(Clone, Debug, Default)]
pub struct Assumptions {
    /// `snapshot.trust.empty`: a log needs no snapshot if it starts at the beginning of the history. Apache 3.4 wrote
    /// its first snapshot only after many transactions.
    pub trusts_empty_snapshot: bool,
    /// The directory reads as it will after [`Store::note_that_logs_are_lost`].
    pub logs_are_lost: bool,
    /// A running server is still writing this snapshot, so it is no part of the history yet.
    pub unfinished_snapshot: Option<PathBuf>,
}

impl<D: Directory> Store<D> {
    pub fn assume(&mut self, assumptions: Assumptions) {
        self.assumptions = assumptions;
    }

    /// Reads the directory and mends it. The whole log is held, and no record is looked into.
    pub fn recover<T: Unframed>(&mut self, new_reader: impl Fn(Zxid) -> T) -> Result<Recovered<T>, Error> {
        let replay =
            Replay { held_bytes: usize::MAX, check: |_, _| Ok(()), apply: |_, _| (), empty_tree_before: |_| None };
        let (recovered, repairs) = self.read(new_reader, &replay)?;
        self.mend(repairs)?;
        Ok(recovered)
    }

    /// Reads the directory, and changes no file. `new_reader` makes a reader for the snapshot at a zxid.
    ///
    /// What is read is durable only after [`Self::mend`].
    pub fn read<T: Unframed>(
        &mut self,
        new_reader: impl Fn(Zxid) -> T,
        replay: &Replay<T>,
    ) -> Result<(Recovered<T>, Repairs), Error> {
        self.ledger = Ledger::read(&self.snapshots)?;
        if names::read(&self.snapshots, names::RECOVERING)?.is_some() {
            self.ledger.recovering = true;
        }
        self.refuse_stray_files()?;
        // What is left of a history that is being set aside could pass for a whole, shorter history.
        let is_being_set_aside = self.ledger.set_aside_prefix.is_some();
        let files = if is_being_set_aside { HistoryFiles::default() } else { self.list_history()? };
        let committed = self.ledger.committed.max(files.committed());
        let (history, history_repairs) = self.read_history(&files, committed, new_reader, replay)?.unzip();
        let last = history_repairs.as_ref().map_or(Zxid::ZERO, |repairs| repairs.last);
        let (epochs, stale_epoch_files) = self.read_epochs(last.epoch())?;
        // A directory without a history is either new or has lost everything. An epoch, or a claim in the ledger, shows
        // that it is not new.
        if history.is_none() && (epochs.accepted > Epoch(0) || self.ledger.reaches > Zxid::ZERO) {
            self.ledger.recovering = true;
        }

        let committed = committed.min(last);
        let orphaned_side_files = files.orphaned_side_files().map(|(first, _)| first).collect();
        let plan = Plan { history: history_repairs, stale_epoch_files, committed, orphaned_side_files };
        let Ledger { recovering, is_copy, .. } = self.ledger;
        Ok((Recovered { history, recovering, is_copy, epochs, committed }, Repairs(Some(plan))))
    }

    /// The bytes of the last [`crate::Op::EnsembleInfo`], which are empty if there has been none.
    pub fn ensemble_info(&self) -> &[u8] {
        &self.ledger.ensemble_info
    }

    /// The text of `zabra.members`, which holds the membership until the first [`crate::Op::EnsembleInfo`].
    pub fn legacy_membership(&self) -> Result<Option<String>, Error> {
        let bytes = names::read(&self.snapshots, names::MEMBERSHIP)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    /// The order serves a tool that reads beside a running server. That server writes a log before the snapshot and
    /// the side file that depend on it, so listing the logs last finds every log that the other files call for.
    fn list_history(&self) -> Result<HistoryFiles, Error> {
        let mut snapshots = names::snapshots(&self.snapshots)?;
        let unfinished = self.assumptions.unfinished_snapshot.as_ref();
        snapshots.retain(|file| Some(&self.snapshots.path_of(&file.name)) != unfinished);
        let mut side_files = BTreeMap::new();
        for first in names::side_files(&self.logs)? {
            if let Some(side_file) = SideFile::read(&self.logs, first)? {
                side_files.insert(first, side_file);
            }
        }
        if self.assumptions.logs_are_lost {
            side_files.extend(self.mark_of_lost_logs()?);
        }
        Ok(HistoryFiles { snapshots, logs: names::logs(&self.logs)?, side_files })
    }

    /// Reads and checks the history.
    fn read_history<T: Unframed>(
        &self,
        files: &HistoryFiles,
        committed: Zxid,
        new_reader: impl Fn(Zxid) -> T,
        replay: &Replay<T>,
    ) -> Result<Option<(RecoveredHistory<T>, HistoryRepairs)>, Error> {
        let mut skipped = SkippedSnapshots::default();
        let mut missing_snapshot = None;
        let (snapshot, mut reader) =
            if let Some(found) = self.read_newest_good_snapshot(files, new_reader, &mut skipped)? {
                found
            } else if let Some(empty) = self.empty_tree_before_logs(files, replay)? {
                missing_snapshot = Some(empty.snapshot);
                (Zxid::ZERO, empty.reader)
            } else {
                skipped.require_all_covered()?;
                return match files.logs.first() {
                    Some(first) => Err(self.lack_of_snapshot(*first)),
                    None => Ok(None),
                };
            };

        skipped.note_reached(snapshot);
        let mut held = VecDeque::new();
        let mut held_bytes = 0;
        let scanned = self.read_logs(files, snapshot, |record| {
            if record.zxid.epoch() >= LAST_EPOCH {
                return Err(format!("no leader can be elected after transaction {}", record.zxid));
            }
            (replay.check)(&mut reader, &record)?;
            skipped.note_reached(record.zxid);
            held_bytes += record.bytes.len();
            held.push_back(record);
            while held_bytes > replay.held_bytes
                && let Some(oldest) = held.pop_front_if(|oldest| oldest.zxid <= committed)
            {
                held_bytes -= oldest.bytes.len();
                (replay.apply)(&mut reader, &oldest);
            }
            Ok(())
        });
        // A damaged snapshot that the logs do not lead up to also explains any gap in the logs, so it is the error.
        if matches!(scanned, Ok(_) | Err(Error::Damaged { .. })) {
            skipped.require_all_covered()?;
        }
        let scanned = scanned?;
        self.check_the_end_is_not_lost(files, snapshot, scanned.last, committed)?;

        let logs = files.log_repairs(&scanned);
        let repairs = HistoryRepairs { snapshot, last: scanned.last, missing_snapshot, logs };
        Ok(Some((RecoveredHistory { reader, log: held }, repairs)))
    }

    /// For logs without a snapshot. Apache trusts any such log, and so serves whatever part of the tree the log happens
    /// to mention. Here the log must hold the whole history.
    fn empty_tree_before_logs<T>(
        &self,
        files: &HistoryFiles,
        replay: &Replay<T>,
    ) -> Result<Option<EmptyTree<T>>, Error> {
        let Some(&first) = files.logs.first().filter(|_| self.assumptions.trusts_empty_snapshot) else {
            return Ok(None);
        };
        let mut empty = None;
        log::scan(&self.logs, first, files.side_files.get(&first).copied(), |record, _| {
            empty = (replay.empty_tree_before)(&record);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(empty)
    }

    /// Apache may have been given `snapshot.trust.empty` on its command line, so this never counts as stopping Apache.
    fn lack_of_snapshot(&self, first: Zxid) -> Error {
        let cause = if self.assumptions.trusts_empty_snapshot {
            "no snapshot precedes this log, and nothing shows that it starts at the beginning of the history"
        } else {
            "no snapshot precedes this log, and zoo.cfg does not set snapshot.trust.empty"
        };
        Error::damaged(&self.logs, &names::log(first), 0, cause)
    }

    /// Returns the zxid of the newest snapshot that is whole, and the reader that has been fed that snapshot.
    fn read_newest_good_snapshot<T: Unframed>(
        &self,
        files: &HistoryFiles,
        new_reader: impl Fn(Zxid) -> T,
        skipped: &mut SkippedSnapshots,
    ) -> Result<Option<(Zxid, T)>, Error> {
        for file in files.snapshots.iter().rev() {
            let mut reader = new_reader(file.zxid);
            let damage = match snapshot::read(&self.snapshots, &file.name, &mut reader) {
                // Apache writes a snapshot while its tree changes, so a snapshot can be ahead of its name. No snapshot
                // is behind its name.
                Ok(Some(reached)) if reached < file.zxid => {
                    let cause = format!("it holds the tree as of {reached}, so it has been renamed");
                    Error::damaged(&self.snapshots, &file.name, 0, cause)
                }
                Ok(_) if file.zxid.epoch() >= LAST_EPOCH => {
                    return Err(Error::unusable(
                        &self.snapshots,
                        &file.name,
                        "no leader can be elected after its epoch",
                    ));
                }
                Ok(_) => return Ok(Some((file.zxid, reader))),
                Err(damage @ Error::Damaged { .. }) => damage,
                Err(error) => return Err(error),
            };
            skipped.0.push(SkippedSnapshot { zxid: file.zxid, damage });
        }
        Ok(None)
    }

    /// Gives `take` each record after `snapshot`, and checks each log against its side file.
    fn read_logs(
        &self,
        files: &HistoryFiles,
        snapshot: Zxid,
        mut take: impl FnMut(Record) -> Result<(), String>,
    ) -> Result<ScannedLogs, Error> {
        let mut last = snapshot;
        let mut prefixes = BTreeMap::new();
        for &first in &files.logs[log::first_needed(&files.logs, snapshot)..] {
            let damaged = |offset, cause: String| Error::damaged(&self.logs, &names::log(first), offset, cause);
            let side_file = files.side_files.get(&first).copied();
            let before = last;
            let prefix = log::scan(&self.logs, first, side_file, |record, offset| {
                // A later log could be given this log's name, and would overwrite it.
                if record.zxid < first {
                    return Err(damaged(offset, format!("it holds {}, so it has been renamed", record.zxid)));
                }
                // A record at or before `last` is skipped, because the history already holds that much.
                if record.zxid.follows(last) {
                    last = record.zxid;
                    take(record).map_err(|cause| Error::unusable(&self.logs, &names::log(first), cause))?;
                } else if record.zxid > last {
                    return Err(damaged(offset, format!("{} follows {last}", record.zxid)));
                }
                Ok(ControlFlow::Continue(()))
            })?;

            let SideFile { synced_length, previous, is_final, .. } = side_file.unwrap_or_default();
            if let Some(previous) = previous
                && first > snapshot
                && previous.max(snapshot) != before
            {
                let cause = format!("it continues from {previous}, and the files before it end at {before}");
                return Err(damaged(0, cause));
            }
            let is_cut_short = prefix.length < synced_length && !files.has_apache_written_since();
            let is_from_before_a_cut = is_final && prefix.length > synced_length;
            if is_cut_short || is_from_before_a_cut {
                return Err(damaged(prefix.length, format!("it was {synced_length} bytes long")));
            }
            prefixes.insert(first, prefix);
        }
        Ok(ScannedLogs { last, prefixes })
    }

    /// Fails if a side file or the ledger shows that the history once reached further than `last`.
    fn check_the_end_is_not_lost(
        &self,
        files: &HistoryFiles,
        snapshot: Zxid,
        last: Zxid,
        committed: Zxid,
    ) -> Result<(), Error> {
        // Not even Apache may drop what was committed.
        let mut reached = committed;
        if !files.has_apache_written_since() {
            for (first, side_file) in files.orphaned_side_files() {
                if side_file.synced_length > 0 && side_file.last.max(first) > snapshot {
                    return Err(Error::damaged(&self.logs, &names::log(first), 0, "the file is gone"));
                }
            }
            reached = reached.max(self.ledger.reaches);
        }
        if last < reached {
            let cause = format!("the history ends at {last} and once reached {reached}, so a log or snapshot is gone");
            return Err(Error::damaged(&self.logs, "", 0, cause));
        }
        Ok(())
    }
}

/// The files that a directory holds when recovery begins.
#[derive(Default)]
struct HistoryFiles {
    /// Oldest first.
    snapshots: Vec<NumberedFile>,
    /// The first zxid of each log, oldest first.
    logs: Vec<Zxid>,
    /// Every side file, whether or not its log exists.
    side_files: BTreeMap<Zxid, SideFile>,
}

impl HistoryFiles {
    /// The newest log is made durable exactly as it was read, without its torn tail. The side file of each log that
    /// Apache has cut is brought up to date.
    fn log_repairs(&self, scanned: &ScannedLogs) -> Vec<LogRepair> {
        let mut repairs = Vec::new();
        for (&first, &kept) in &scanned.prefixes {
            let synced_length = self.side_files.get(&first).map_or(0, |side_file| side_file.synced_length);
            if self.logs.last() == Some(&first) || kept.length < synced_length {
                repairs.push(LogRepair { first, unsynced: synced_length..kept.length, kept });
            }
        }
        repairs
    }

    /// The latest zxid that any side file knows to be committed.
    fn committed(&self) -> Zxid {
        self.side_files.values().map(|side_file| side_file.committed).max().unwrap_or_default()
    }

    /// Whether the newest log is Apache's. Apache may then have cut or removed Zabra's logs on its leader's orders,
    /// and it tells neither the side files nor the ledger. So a log that is short or gone does not show damage.
    fn has_apache_written_since(&self) -> bool {
        self.logs.last().is_some_and(|newest| !self.side_files.contains_key(newest))
    }

    /// The side files whose logs do not exist.
    fn orphaned_side_files(&self) -> impl Iterator<Item = (Zxid, &SideFile)> {
        let all = self.side_files.iter().map(|(first, side_file)| (*first, side_file));
        all.filter(|(first, _)| !self.logs.contains(first))
    }
}

/// What reading the logs has found.
struct ScannedLogs {
    /// The history's last zxid.
    last: Zxid,
    /// The valid part of each log that was read.
    prefixes: BTreeMap<Zxid, ValidPrefix>,
}

/// The damaged snapshots that are newer than the one that was loaded, newest first.
///
/// An earlier snapshot may stand in for a damaged one only if the logs lead through the damaged snapshot's very zxid.
/// A snapshot from a leader has no logs before it, so without this rule its transactions would silently be missing.
#[derive(Default)]
struct SkippedSnapshots(Vec<SkippedSnapshot>);

struct SkippedSnapshot {
    zxid: Zxid,
    damage: Error,
}

impl SkippedSnapshots {
    /// The history that is being read has reached `zxid`, so a damaged snapshot at that zxid is not needed.
    fn note_reached(&mut self, zxid: Zxid) {
        for SkippedSnapshot { damage, .. } in self.0.extract_if(.., |skipped| skipped.zxid == zxid) {
            warn!("{damage}; an earlier snapshot and the log stand in for it");
        }
    }

    /// Fails with the damage of the newest snapshot that the history has not reached.
    fn require_all_covered(self) -> Result<(), Error> {
        match self.0.into_iter().next() {
            Some(skipped) => Err(skipped.damage),
            None => Ok(()),
        }
    }
}
