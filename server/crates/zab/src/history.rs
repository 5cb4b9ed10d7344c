//! The end of the log, in memory: all that is not yet committed, and as much before it as there is room for.

use std::collections::VecDeque;

use zabra_wire::txn::Record;
use zabra_wire::{Fingerprint, Lineage, Zxid};

#[derive(Debug)]
pub(crate) struct History {
    /// What precedes the first record held.
    floor: Zxid,
    committed: Zxid,
    records: VecDeque<Record>,
    /// Of the whole history, up to the last record.
    lineage: Lineage,
    committed_bytes: usize,
    uncommitted_bytes: usize,
}

/// With the allocation's overhead, so that a limit in bytes holds for tiny records too.
pub(crate) fn weight(record: &Record) -> usize {
    record.bytes.len() + 64
}

impl History {
    pub fn starting_at(snapshot: Zxid, lineage: Lineage) -> Self {
        Self {
            floor: snapshot,
            committed: snapshot,
            records: VecDeque::new(),
            lineage,
            committed_bytes: 0,
            uncommitted_bytes: 0,
        }
    }

    pub fn last(&self) -> Zxid {
        self.records.back().map_or(self.floor, |record| record.zxid)
    }

    /// What precedes the first record in memory.
    pub fn floor(&self) -> Zxid {
        self.floor
    }

    pub fn committed(&self) -> Zxid {
        self.committed
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    /// `None` unless that transaction is in memory.
    pub fn fingerprint_at(&self, zxid: Zxid) -> Option<Fingerprint> {
        let index = self.records.binary_search_by_key(&zxid, |record| record.zxid).ok()?;
        self.records[index].header().as_ref().map(Fingerprint::of)
    }

    pub fn uncommitted(&self) -> usize {
        self.records.len() - self.count_through(self.committed)
    }

    pub fn uncommitted_bytes(&self) -> usize {
        self.uncommitted_bytes
    }

    pub fn push(&mut self, record: Record) {
        debug_assert!(record.zxid.follows(self.last()));
        if record.zxid.counter() == 1
            && let Some(header) = record.header()
        {
            self.lineage.note(self.last(), &header);
        }
        self.uncommitted_bytes += weight(&record);
        self.records.push_back(record);
    }

    /// The records in `after < zxid <= through`.
    pub fn range(&self, after: Zxid, through: Zxid) -> impl Iterator<Item = &Record> {
        debug_assert!(after >= self.floor);
        self.records.range(self.count_through(after)..self.count_through(through.max(after)))
    }

    /// The last zxid here that is not after `zxid`, unless that is too far back to know.
    pub fn latest_through(&self, zxid: Zxid) -> Option<Zxid> {
        match self.count_through(zxid) {
            0 => (zxid >= self.floor).then_some(self.floor),
            count => Some(self.records[count - 1].zxid),
        }
    }

    /// Yields each record that this newly commits.
    pub fn commit(&mut self, through: Zxid, mut deliver: impl FnMut(&Record)) {
        let newly = self.count_through(self.committed)..self.count_through(through.max(self.committed));
        for record in self.records.range(newly) {
            self.committed = record.zxid;
            self.uncommitted_bytes -= weight(record);
            self.committed_bytes += weight(record);
            deliver(record);
        }
    }

    pub fn truncate(&mut self, after: Zxid) {
        assert!(after >= self.committed, "a committed transaction is never taken back");
        self.lineage.truncate(after);
        while let Some(record) = self.records.pop_back_if(|record| record.zxid > after) {
            self.uncommitted_bytes -= weight(&record);
        }
    }

    /// Forgets committed records, none after `through`, until those left fit in `bytes`.
    pub fn trim(&mut self, bytes: usize, through: Zxid) {
        while self.committed_bytes > bytes
            && let Some(record) = self.records.pop_front_if(|record| record.zxid <= through)
        {
            self.committed_bytes -= weight(&record);
            self.floor = record.zxid;
        }
        if self.records.len() < self.records.capacity() / 8 {
            self.records.shrink_to(self.records.len() * 2 + 1024);
        }
    }

    fn count_through(&self, zxid: Zxid) -> usize {
        // Within an epoch zxids have no gaps, which spares the usual case a search through cold memory.
        let behind = usize::try_from(self.last().0.saturating_sub(zxid.0)).unwrap_or(usize::MAX);
        match self.records.len().checked_sub(behind) {
            Some(count) if zxid.epoch() == self.last().epoch() && zxid.counter() > 0 => count,
            _ => self.records.partition_point(|record| record.zxid <= zxid),
        }
    }
}
