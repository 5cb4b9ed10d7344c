//! Changing a data directory so that a crash at any point leaves a history that recovery accepts.
//!
//! Two rules decide the order of the steps in every operation here:
//!
//! - A file that is replaced as a whole is written as a draft, synced, and renamed, and then the directory is synced.
//!   Without the first sync, a power cut could leave the new name on incomplete content. Without the second, a later
//!   change could be durable while the rename is not.
//! - The ledger's claims about the history are raised after the history has grown, and lowered before it shrinks.

use std::io;
use std::ops::ControlFlow;

use zabra_wire::Zxid;
use zabra_wire::txn::Record;

use crate::error::WithPath;
use crate::ledger::Ledger;
use crate::log::{self, LogWriter};
use crate::retention::Retention;
use crate::side_file::SideFile;
use crate::{Assumptions, Directory, Error, File, Op, SetAsideReason, Snapshot, names};

/// A server's data directory. One thread owns the store, and calls [`Store::recover`] before it changes anything.
///
/// After any error the store must be dropped, because nobody knows what a failed sync has kept.
pub struct Store<D: Directory> {
    /// Holds every file but the logs and their side files.
    pub(crate) snapshots: D,
    pub(crate) logs: D,
    pub(crate) retention: Retention,
    /// The log that takes appends. The first append after a start, a roll or a truncation creates it.
    open_log: Option<LogWriter<D::File>>,
    /// The ledger as it is on disk.
    pub(crate) ledger: Ledger,
    /// The history's last zxid, where that is known.
    pub(crate) last: Option<Zxid>,
    /// The files are a damaged history that has yet to be set aside. See [`Self::ignore_damaged_history`].
    pub(crate) holds_damage: bool,
    pub(crate) assumptions: Assumptions,
}

impl<D: Directory> Store<D> {
    /// The two directories may be the same. `retain` is how many snapshots to keep, and `None` turns purging off.
    pub fn new(snapshots: D, logs: D, retain: Option<usize>) -> Self {
        Self {
            snapshots,
            logs,
            retention: Retention::new(retain),
            open_log: None,
            ledger: Ledger::default(),
            last: None,
            holds_damage: false,
            assumptions: Assumptions::default(),
        }
    }

    /// Makes one change. [`Op`] says when each change is durable.
    pub fn perform(&mut self, op: Op) -> Result<(), Error> {
        let follows_appends_to_disk = !matches!(op, Op::Append(_) | Op::Committed(_) | Op::KeepLogsAfter(_));
        if follows_appends_to_disk {
            self.flush()?;
        }
        let begins_new_history = !matches!(op, Op::Committed(_) | Op::EnsembleInfo(_) | Op::SetAside(_));
        if self.holds_damage && begins_new_history {
            self.set_aside(SetAsideReason::Damaged)?;
        }
        match op {
            Op::Append(record) => self.append(&record),
            Op::Committed(zxid) => self.note_committed(zxid),
            Op::Truncate(after) => self.truncate(after),
            Op::Roll => self.close_log(),
            Op::Publish(zxid) => self.publish(zxid),
            Op::Discard(zxid) => {
                self.retention.draft = None;
                names::remove(&self.snapshots, &names::snapshot_draft(zxid))
            }
            Op::KeepLogsAfter(zxid) => {
                self.retention.learners_need_after = zxid;
                Ok(())
            }
            Op::Install(snapshot) => self.install(snapshot),
            Op::AcceptedEpoch(epoch) => {
                self.ledger.accepted_epoch = epoch;
                self.write_ledger_and_small_file(names::ACCEPTED_EPOCH, &epoch.to_string())
            }
            Op::CurrentEpoch(epoch) => {
                self.ledger.current_epoch = epoch;
                self.write_ledger_and_small_file(names::CURRENT_EPOCH, &epoch.to_string())
            }
            Op::EnsembleInfo(bytes) => {
                self.edit_ledger(|ledger| ledger.ensemble_info = bytes)?;
                names::remove(&self.snapshots, names::MEMBERSHIP)
            }
            // The mark is kept in two files. Either keeps the server from voting, so losing one file does no harm.
            Op::Recovering(true) => {
                self.ledger.recovering = true;
                self.write_ledger_and_small_file(names::RECOVERING, "")
            }
            Op::Recovering(false) => {
                self.edit_ledger(|ledger| {
                    ledger.recovering = false;
                    ledger.is_copy = false;
                })?;
                names::remove(&self.snapshots, names::RECOVERING)
            }
            Op::AcceptCopy => self.edit_ledger(|ledger| ledger.is_copy = false),
            Op::SetAside(reason) => self.set_aside(reason),
            Op::Replace(snapshot) => self.replace_history(snapshot),
        }
    }

    /// How much the next flush will write to the log.
    pub fn unflushed_bytes(&self) -> usize {
        self.open_log.as_ref().map_or(0, LogWriter::unflushed_bytes)
    }

    /// Makes every append so far durable, with one sync of the log. The caller may then acknowledge those appends.
    pub fn flush(&mut self) -> Result<(), Error> {
        let Some(open_log) = &mut self.open_log else { return Ok(()) };
        open_log.flush(&self.logs)?;
        // The ledger learns of a new log before anything in that log is acknowledged. Otherwise the log could be lost
        // together with its side file, and nothing would show that it had existed.
        let first = open_log.first();
        if self.ledger.reaches < first {
            self.edit_ledger(|ledger| ledger.reaches = first)?;
        }
        Ok(())
    }

    /// Records in the ledger how far the history has come. If the history has grown, this gives the ledger a new
    /// file, so no copy of the directory that was taken earlier can pass for the present one.
    pub fn renew_ledger(&mut self) -> Result<(), Error> {
        self.flush()?;
        let last = self.last.unwrap_or_default();
        self.edit_ledger(|ledger| ledger.reaches = ledger.reaches.max(last))
    }

    fn append(&mut self, record: &Record) -> Result<(), Error> {
        let open_log = match &mut self.open_log {
            Some(open_log) => open_log,
            None => self.open_log.insert(LogWriter::create(&self.logs, record.zxid, self.last)?),
        };
        open_log.append(record);
        self.last = Some(record.zxid);
        Ok(())
    }

    /// A commit usually goes to the side file of the open log, which costs no sync. Without an open log it goes to
    /// the ledger.
    fn note_committed(&mut self, zxid: Zxid) -> Result<(), Error> {
        if let Some(open_log) = &mut self.open_log {
            open_log.note_committed(zxid);
        }
        // The first commit goes to the ledger in any case. A power cut may take all that the side file says, and a
        // server that knows of no commit has nothing to compare another ensemble's history with.
        let is_first = self.ledger.committed == Zxid::ZERO;
        if zxid > self.ledger.committed && (is_first || self.open_log.is_none()) {
            self.flush()?;
            self.edit_ledger(|ledger| ledger.committed = zxid)?;
        }
        Ok(())
    }

    pub(crate) fn close_log(&mut self) -> Result<(), Error> {
        match self.open_log.take() {
            Some(open_log) => open_log.close(&self.logs),
            None => Ok(()),
        }
    }

    /// Drops every logged transaction after `after`. The newest log goes first, so that a crash leaves a prefix of
    /// the old history and never a history with a hole.
    fn truncate(&mut self, after: Zxid) -> Result<(), Error> {
        self.close_log()?;
        self.claim_no_more_than(after)?;
        self.last = None;
        for first in names::logs(&self.logs)?.into_iter().rev() {
            if first > after {
                log::remove(&self.logs, first)?;
                continue;
            }
            let side_file = SideFile::read(&self.logs, first)?;
            let kept = log::scan(&self.logs, first, side_file, |record, _| {
                Ok(if record.zxid <= after { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            if kept.last == after {
                self.last = Some(after);
            }
            return log::cut(&self.logs, first, kept);
        }
        Ok(())
    }

    /// Lowers the ledger's claims before the history is cut back on purpose, which would otherwise look like a loss.
    fn claim_no_more_than(&mut self, zxid: Zxid) -> Result<(), Error> {
        self.edit_ledger(|ledger| {
            ledger.reaches = ledger.reaches.min(zxid);
            ledger.committed = ledger.committed.min(zxid);
        })
    }

    /// Puts a finished draft in place. Nothing is purged until the new snapshot is durable.
    fn publish(&mut self, zxid: Zxid) -> Result<(), Error> {
        self.put_in_place(&names::snapshot_draft(zxid), &names::snapshot(zxid))?;
        self.edit_ledger(|ledger| {
            ledger.reaches = ledger.reaches.max(zxid);
            // A server takes snapshots only of what is committed.
            ledger.committed = ledger.committed.max(zxid);
        })?;
        self.retention.good_snapshot = zxid;
        self.retention.draft = None;
        self.purge()
    }

    /// Makes `snapshot` the whole history, although the old history may reach further.
    ///
    /// The snapshot is durable before any of the old history's end is removed. Until the logs are truncated, a crash
    /// therefore leaves the old history, or the snapshot with the old history's later transactions on top. The second
    /// case is sound, because a history that goes past the snapshot's zxid passes through that zxid.
    fn install(&mut self, snapshot: Snapshot) -> Result<(), Error> {
        let zxid = snapshot.zxid;
        self.claim_no_more_than(zxid)?;
        self.free_up_space(snapshot.length)?;
        self.write_snapshot(snapshot)?;

        // Later snapshots must go, or recovery would prefer them. Earlier files do not lead up to the new snapshot,
        // so recovery has no use for them. They stay only if purging is off.
        let purges = self.retention.purges();
        let name = names::snapshot(zxid);
        for other in names::snapshots(&self.snapshots)?.into_iter().rev() {
            if other.name != name && (other.zxid >= zxid || purges) {
                names::remove(&self.snapshots, &other.name)?;
            }
        }
        // Truncating lowers the ledger's claims, but the snapshot holds all that was known to be committed.
        let committed = self.ledger.committed;
        self.truncate(if purges { Zxid::ZERO } else { zxid })?;
        self.last = Some(zxid);
        self.edit_ledger(|ledger| {
            ledger.reaches = zxid;
            ledger.committed = committed;
        })
    }

    /// Makes `snapshot` the whole history, and sets the old history aside. The snapshot must be later than all of the
    /// old history, so recovery takes the snapshot from the moment that it is in place.
    fn replace_history(&mut self, snapshot: Snapshot) -> Result<(), Error> {
        let zxid = snapshot.zxid;
        self.close_log()?;
        self.write_snapshot(snapshot)?;
        self.rename_history(&self.unused_prefix(SetAsideReason::Replaced)?, Some(zxid))?;
        self.last = Some(zxid);
        self.edit_ledger(|ledger| {
            ledger.reaches = zxid;
            ledger.committed = zxid;
        })
    }

    /// Writes a snapshot on this thread, and puts it in place.
    pub(crate) fn write_snapshot(&mut self, snapshot: Snapshot) -> Result<(), Error> {
        let zxid = snapshot.zxid;
        snapshot.write(&self.snapshots, names::DRAFT)?;
        self.put_in_place(names::DRAFT, &names::snapshot(zxid))?;
        self.retention.good_snapshot = zxid;
        Ok(())
    }

    /// Applies `edit` to the ledger, and stores the ledger durably if that has changed it.
    pub(crate) fn edit_ledger(&mut self, edit: impl FnOnce(&mut Ledger)) -> Result<(), Error> {
        let before = self.ledger.clone();
        edit(&mut self.ledger);
        if self.ledger == before {
            return Ok(());
        }
        self.write_ledger()?;
        self.snapshots.sync().in_file(&self.snapshots, names::LEDGER)
    }

    /// Stores a value that both the ledger and a file of its own hold, with one sync of the directory. The ledger goes
    /// first, since recovery mends a file that is behind the ledger, and doubts a file that is ahead.
    fn write_ledger_and_small_file(&self, name: &str, text: &str) -> Result<(), Error> {
        self.write_ledger()?;
        self.write_small_file(name, text)
    }

    /// The ledger records the draft's identity, which the file keeps when it is renamed.
    fn write_ledger(&self) -> Result<(), Error> {
        self.replace_atomically(names::LEDGER, || Ok(self.ledger.encode(self.snapshots.identity_of(names::DRAFT)?)))
    }

    /// Replaces a small file atomically and durably.
    pub(crate) fn write_small_file(&self, name: &str, text: &str) -> Result<(), Error> {
        self.replace_atomically(name, || Ok(text.into()))?;
        self.snapshots.sync().in_file(&self.snapshots, name)
    }

    /// Replaces a small file, whole or not at all. The change is durable once the caller has synced the directory.
    /// `content` is called when the draft exists.
    fn replace_atomically(&self, name: &str, content: impl FnOnce() -> io::Result<Vec<u8>>) -> Result<(), Error> {
        let write = || {
            let mut draft = self.snapshots.create(names::DRAFT)?;
            draft.write_at(0, &content()?)?;
            draft.sync()?;
            self.snapshots.rename(names::DRAFT, name)
        };
        write().in_file(&self.snapshots, name)
    }

    /// Durably renames a draft that is already synced.
    fn put_in_place(&self, draft: &str, name: &str) -> Result<(), Error> {
        self.snapshots.rename(draft, name).in_file(&self.snapshots, name)?;
        self.snapshots.sync().in_file(&self.snapshots, name)
    }
}
