//! Starting a server: recovering its data directory, and deciding what to do if the files are damaged.

use tracing::{error, info};
use zabra_storage::{Directory, Error, Store};

use crate::Settings;
use crate::recovery::{Booted, Recovery, recorded_membership, recover};

/// Reads the state that a [`crate::Writer`] starts with, and mends the files.
pub fn boot<D: Directory>(store: &mut Store<D>, settings: &Settings) -> Result<Booted, Error> {
    Recovery::for_start(store, settings)?.mend_and_boot(store)
}

impl Recovery {
    /// The first half of [`boot`], which changes no file.
    ///
    /// A server that has peers to copy from passes over a damaged history, and starts as one that has lost its data.
    /// For a server without peers, the damage is an error.
    pub fn for_start<D: Directory>(store: &mut Store<D>, settings: &Settings) -> Result<Self, Error> {
        // The end of the log stays in memory, because a peer that is only a little behind will need it.
        let held_bytes = settings.zab.history_bytes / 2;
        match recover(store, held_bytes) {
            Err(damage @ Error::Damaged { .. }) if has_peers(store, settings)? => {
                Self::without_damaged_history(store, damage)
            }
            recovery => recovery,
        }
    }

    /// The second half of [`boot`], on the store that the first half has read.
    pub fn mend_and_boot<D: Directory>(mut self, store: &mut Store<D>) -> Result<Booted, Error> {
        if let Some(damage) = &self.damage {
            error!("{damage}; once there is a leader to copy from, the files are set aside as damaged.*");
        }
        store.mend(std::mem::take(&mut self.repairs))?;
        let booted = self.into_booted();
        let Booted { tree, stored, .. } = &booted;
        info!(
            zxid = %tree.zxid(),
            nodes = tree.node_count(),
            unapplied = stored.log.len(),
            epoch = %stored.current_epoch,
            "data loaded"
        );
        Ok(booted)
    }
}

impl Settings {
    /// Whether another server with these settings would accept a transaction of this length.
    pub fn accepts_transaction_of(&self, length: usize) -> bool {
        length <= self.max_txn()
    }
}

/// Whether the ensemble has a voter other than this server.
fn has_peers<D: Directory>(store: &Store<D>, settings: &Settings) -> Result<bool, Error> {
    let recorded = if settings.zab.reconfig { recorded_membership(store)? } else { None };
    let membership = recorded.as_ref().unwrap_or(&settings.zab.seed);
    Ok(membership.voters().any(|id| id != settings.zab.id))
}
