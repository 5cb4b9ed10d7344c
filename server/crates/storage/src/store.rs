//! Changing a data directory.

use zabra_wire::txn::Record;
use zabra_wire::{Epoch, Zxid};

use crate::error::At;
use crate::{Directory, Error, File, Snapshot, log, names};

pub enum Op {
    Append(Record),
    /// All that was appended up to this zxid is committed. It need not be durable.
    Committed(Zxid),
    /// Drop the log after this zxid.
    Truncate(Zxid),
    /// Start a new log file, so that the one before can be purged once a snapshot covers it.
    Roll,
    /// Make the finished draft the snapshot as of this zxid.
    Publish(Zxid),
    Discard(Zxid),
    /// Make this snapshot the whole history.
    Install(Snapshot),
    AcceptedEpoch(Epoch),
    CurrentEpoch(Epoch),
    Membership(String),
    Recovering(bool),
}

/// After any error the store must be dropped: what a failed sync has kept is unknown.
pub struct Store<D: Directory> {
    pub(crate) snapshots: D,
    pub(crate) logs: D,
    /// How many snapshots to keep, with the logs that follow them. `None` keeps all.
    retain: Option<usize>,
    writer: Option<log::Writer<D::File>>,
}

impl<D: Directory> Store<D> {
    /// The two directories may be the same.
    pub fn new(snapshots: D, logs: D, retain: Option<usize>) -> Self {
        Self { snapshots, logs, retain, writer: None }
    }

    pub fn perform(&mut self, op: Op) -> Result<(), Error> {
        if !matches!(op, Op::Append(_) | Op::Committed(_)) {
            self.flush()?;
        }
        match op {
            Op::Append(record) => self.append(&record),
            Op::Committed(zxid) => {
                self.writer.iter_mut().for_each(|writer| writer.committed = zxid);
                Ok(())
            }
            Op::Truncate(after) => self.truncate(after),
            Op::Roll => self.close_log(),
            Op::Publish(zxid) => {
                self.put_in_place(&names::snapshot_draft(zxid), &names::snapshot(zxid))?;
                self.retain.map_or(Ok(()), |count| self.purge(count))
            }
            Op::Discard(zxid) => names::remove(&self.snapshots, &names::snapshot_draft(zxid)),
            Op::Install(snapshot) => self.install(snapshot),
            Op::AcceptedEpoch(epoch) => self.replace(names::ACCEPTED_EPOCH, &epoch.to_string()),
            Op::CurrentEpoch(epoch) => self.replace(names::CURRENT_EPOCH, &epoch.to_string()),
            Op::Membership(text) => self.replace(names::MEMBERSHIP, &text),
            Op::Recovering(true) => self.replace(names::RECOVERING, ""),
            Op::Recovering(false) => names::remove(&self.snapshots, names::RECOVERING),
        }
    }

    pub fn has_unflushed(&self) -> bool {
        self.writer.as_ref().is_some_and(log::Writer::has_unflushed)
    }

    /// Makes every append so far durable, with one sync.
    pub fn flush(&mut self) -> Result<(), Error> {
        match self.writer.as_mut().filter(|writer| writer.has_unflushed()) {
            Some(writer) => writer.flush(&self.logs),
            None => Ok(()),
        }
    }

    fn append(&mut self, record: &Record) -> Result<(), Error> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(log::Writer::create(&self.logs, record.zxid)?),
        };
        writer.append(record);
        Ok(())
    }

    fn close_log(&mut self) -> Result<(), Error> {
        self.writer.take().map_or(Ok(()), |writer| writer.close(&self.logs))
    }

    /// Newest first, so that a crash leaves no hole.
    fn truncate(&mut self, after: Zxid) -> Result<(), Error> {
        self.close_log()?;
        for first in names::logs(&self.logs)?.into_iter().rev() {
            if first <= after {
                let length = log::scan(&self.logs, first, |record, _| Ok(record.zxid <= after))?;
                return log::cut(&self.logs, first, length);
            }
            log::remove(&self.logs, first)?;
        }
        Ok(())
    }

    /// Until the last step, a crash leaves the old history or a later part of it on top of the snapshot.
    /// That is sound, because a history that goes past the snapshot's zxid passes through it.
    fn install(&mut self, snapshot: Snapshot) -> Result<(), Error> {
        let (zxid, name) = (snapshot.zxid, names::snapshot(snapshot.zxid));
        snapshot.write(&self.snapshots, names::DRAFT)?;
        self.put_in_place(names::DRAFT, &name)?;
        for (other, other_name) in names::snapshots(&self.snapshots)?.into_iter().rev() {
            // What came before does not lead up to this snapshot, so it is of no use for recovery.
            if other_name != name && (other >= zxid || self.retain.is_some()) {
                names::remove(&self.snapshots, &other_name)?;
            }
        }
        self.truncate(if self.retain.is_some() { Zxid::ZERO } else { zxid })
    }

    fn purge(&self, retain: usize) -> Result<(), Error> {
        let snapshots = names::snapshots(&self.snapshots)?;
        let (old, kept) = snapshots.split_at(snapshots.len().saturating_sub(retain.max(1)));
        old.iter().try_for_each(|(_, name)| names::remove(&self.snapshots, name))?;
        let logs = names::logs(&self.logs)?;
        let needed_from = kept.first().map_or(0, |(oldest, _)| first_needed(&logs, *oldest));
        logs[..needed_from].iter().try_for_each(|first| log::remove(&self.logs, *first))
    }

    pub(crate) fn replace(&self, name: &str, text: &str) -> Result<(), Error> {
        let mut draft = self.snapshots.create(names::DRAFT).at(&self.snapshots, names::DRAFT)?;
        draft.write_at(0, text.as_bytes()).and_then(|()| draft.sync()).at(&self.snapshots, names::DRAFT)?;
        self.put_in_place(names::DRAFT, name)
    }

    fn put_in_place(&self, draft: &str, name: &str) -> Result<(), Error> {
        self.snapshots.rename(draft, name).and_then(|()| self.snapshots.sync()).at(&self.snapshots, name)
    }
}

/// The position of the first log that may hold a transaction after `snapshot`.
pub(crate) fn first_needed(logs: &[Zxid], snapshot: Zxid) -> usize {
    logs.partition_point(|first| first.0 <= snapshot.0.saturating_add(1)).saturating_sub(1)
}
