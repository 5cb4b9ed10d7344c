//! Reading a data directory, whether we or Apache wrote it, and however the writer stopped.

use std::collections::VecDeque;

use tracing::warn;
use zabra_wire::txn::Record;
use zabra_wire::{Epoch, Unframed, Zxid};

use crate::error::At;
use crate::store::first_needed;
use crate::{Directory, Error, Store, log, names, snapshot};

/// All that is returned is durable.
#[derive(Debug)]
pub struct Recovered<I> {
    /// `None` in a directory that holds no history.
    pub state: Option<State<I>>,
    pub recovering: bool,
    pub accepted_epoch: Epoch,
    pub current_epoch: Epoch,
}

#[derive(Debug)]
pub struct State<I> {
    /// Has been fed the whole of the latest usable snapshot.
    pub image: I,
    /// What follows it and any replay, without a gap.
    pub log: VecDeque<Record>,
}

/// Takes the records that are known to be committed as the log is read, so that it need not be held whole.
pub struct Replay<I> {
    /// This much of the log's end is held all the same.
    pub held_bytes: usize,
    pub apply: fn(&mut I, &Record),
}

impl<D: Directory> Store<D> {
    pub fn recover<I: Unframed>(&self, new_image: impl Fn(Zxid) -> I) -> Result<Recovered<I>, Error> {
        self.recover_with(new_image, &Replay { held_bytes: usize::MAX, apply: |_, _| () })
    }

    pub fn recover_with<I: Unframed>(
        &self,
        new_image: impl Fn(Zxid) -> I,
        replay: &Replay<I>,
    ) -> Result<Recovered<I>, Error> {
        // A process that was killed may have left changes that only the page cache holds.
        self.snapshots.sync().at(&self.snapshots, "")?;
        self.logs.sync().at(&self.logs, "")?;
        names::remove_all(&self.snapshots, names::DRAFT)?;
        let recovering = names::read(&self.snapshots, names::RECOVERING)?.is_some();
        let (last, state) = self.read_state(new_image, replay)?.unzip();
        // History is stored before its epoch. Holding one of an epoch's transactions means holding all it inherited.
        let current_epoch = self.epoch_at_least(names::CURRENT_EPOCH, last.unwrap_or_default().epoch())?;
        let accepted_epoch = self.epoch_at_least(names::ACCEPTED_EPOCH, current_epoch)?;
        // Epochs without a history are what is left of one.
        let recovering = recovering || (state.is_none() && accepted_epoch > Epoch(0));
        Ok(Recovered { state, recovering, accepted_epoch, current_epoch })
    }

    /// The text of the last [`crate::Op::Membership`].
    pub fn membership(&self) -> Result<Option<String>, Error> {
        Ok(names::read(&self.snapshots, names::MEMBERSHIP)?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    /// Renames a damaged history out of the way, in place of any earlier one, and marks the server as recovering.
    pub fn set_aside(&self) -> Result<(), Error> {
        if names::read(&self.snapshots, names::RECOVERING)?.is_none() {
            names::remove_all(&self.snapshots, names::DAMAGED)?;
            names::remove_all(&self.logs, names::DAMAGED)?;
        }
        self.replace(names::RECOVERING, "")?;
        let set_aside = |directory: &D, name: &str| {
            directory
                .rename(name, &format!("{}{name}", names::DAMAGED))
                .and_then(|()| directory.sync())
                .at(directory, name)
        };
        for first in names::logs(&self.logs)? {
            set_aside(&self.logs, &names::log(first))?;
            names::remove(&self.logs, &names::synced_length(first))?;
        }
        for (_, name) in names::snapshots(&self.snapshots)? {
            set_aside(&self.snapshots, &name)?;
        }
        for name in [names::ACCEPTED_EPOCH, names::CURRENT_EPOCH] {
            if let Err(Error::Damaged { .. }) = self.epoch_at_least(name, Epoch(0)) {
                set_aside(&self.snapshots, name)?;
            }
        }
        Ok(())
    }

    fn read_state<I: Unframed>(
        &self,
        new_image: impl Fn(Zxid) -> I,
        replay: &Replay<I>,
    ) -> Result<Option<(Zxid, State<I>)>, Error> {
        let logs = names::logs(&self.logs)?;
        let mut skipped: Vec<(Zxid, Error)> = Vec::new();
        for (zxid, name) in names::snapshots(&self.snapshots)?.into_iter().rev() {
            let mut image = new_image(zxid);
            match snapshot::read(&self.snapshots, &name, &mut image) {
                Err(damage @ Error::Damaged { .. }) => skipped.push((zxid, damage)),
                Err(error) => return Err(error),
                Ok(()) => {
                    let mut committed = Zxid::ZERO;
                    for first in &logs[first_needed(&logs, zxid)..] {
                        committed = committed.max(log::read_note(&self.logs, *first)?.unwrap_or_default().committed);
                    }
                    let (mut log, mut bytes) = (VecDeque::new(), 0);
                    let mut cover = |zxid| {
                        for (_, damage) in skipped.extract_if(.., |(skipped, _)| *skipped == zxid) {
                            warn!("{damage}; an earlier snapshot and the log stand in for it");
                        }
                    };
                    cover(zxid);
                    let last = self.read_log(&logs, zxid, |record| {
                        cover(record.zxid);
                        bytes += record.bytes.len();
                        log.push_back(record);
                        while let Some(oldest) =
                            log.pop_front_if(|oldest| bytes > replay.held_bytes && oldest.zxid <= committed)
                        {
                            bytes -= oldest.bytes.len();
                            (replay.apply)(&mut image, &oldest);
                        }
                    })?;
                    return match skipped.into_iter().next() {
                        Some((_, damage)) => Err(damage),
                        None => Ok(Some((last, State { image, log }))),
                    };
                }
            }
        }
        match (skipped.into_iter().next(), logs.first()) {
            (Some((_, damage)), _) => Err(damage),
            (None, Some(first)) => {
                Err(Error::damaged(&self.logs, &names::log(*first), 0, "no snapshot precedes this log"))
            }
            (None, None) => Ok(None),
        }
    }

    /// Returns the history's last zxid.
    fn read_log(&self, logs: &[Zxid], snapshot: Zxid, mut take: impl FnMut(Record)) -> Result<Zxid, Error> {
        let mut last = snapshot;
        for &first in &logs[first_needed(logs, snapshot)..] {
            let length = log::scan(&self.logs, first, |record, offset| {
                if record.zxid.follows(last) {
                    last = record.zxid;
                    take(record);
                } else if record.zxid > last {
                    return Err(Error::damaged(
                        &self.logs,
                        &names::log(first),
                        offset,
                        format!("{} follows {last}", record.zxid),
                    ));
                }
                Ok(true)
            })?;
            if logs.last() == Some(&first) {
                log::cut(&self.logs, first, length)?;
            }
        }
        Ok(last)
    }

    fn epoch_at_least(&self, name: &str, floor: Epoch) -> Result<Epoch, Error> {
        let stored =
            names::read(&self.snapshots, name)?.map(|bytes| String::from_utf8_lossy(&bytes).trim().parse().map(Epoch));
        let stored =
            stored.transpose().map_err(|cause| Error::damaged(&self.snapshots, name, 0, cause))?.unwrap_or_default();
        if stored < floor {
            self.replace(name, &floor.to_string())?;
        }
        Ok(stored.max(floor))
    }
}
