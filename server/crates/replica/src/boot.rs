//! From a data directory to the state that a core starts with.

use tracing::{error, info};
use zabra_storage::{Directory, Error, Recovered, Replay, State, Store};
use zabra_tree::{ImageReader, Tree};
use zabra_wire::txn::Record;
use zabra_wire::{DecodeError, Fed, Stat, Unframed, Zxid};
use zabra_zab::{Membership, Standing, Stored};

use crate::Settings;
use crate::core::{Backlog, transaction_of};

#[derive(Debug)]
pub struct Booted {
    pub(crate) tree: Tree,
    pub(crate) stored: Stored,
    pub(crate) has_snapshot: bool,
    pub(crate) replayed: Backlog,
}

/// A snapshot being read, and then the committed part of the log on top of it.
struct Loader {
    image: ImageReader,
    replayed: Backlog,
    stats: Vec<Stat>,
}

impl Unframed for Loader {
    fn feed(&mut self, bytes: &[u8]) -> Result<Fed, DecodeError> {
        self.image.feed(bytes)
    }
}

impl Loader {
    fn apply(&mut self, record: &Record) {
        let tree = self.image.tree_mut().expect("the log follows a whole snapshot");
        tree.apply(&transaction_of(record), &mut self.stats, |_| ());
        self.replayed.note(record);
    }
}

/// A damaged history is set aside where there are peers to copy from. Alone, the damage is the error.
pub fn boot<D: Directory>(store: &Store<D>, settings: &Settings) -> Result<Booted, Error> {
    let recorded =
        store.membership()?.and_then(|text| text.parse::<Membership>().ok()).filter(|_| settings.zab.reconfig);
    let has_peers = recorded.as_ref().unwrap_or(&settings.zab.seed).voters().any(|id| id != settings.zab.id);
    let loader =
        |zxid| Loader { image: ImageReader::new(zxid, usize::MAX), replayed: Backlog::default(), stats: Vec::new() };
    // What is held is what a peer that is only a little behind will need.
    let recover =
        || store.recover_with(loader, &Replay { held_bytes: settings.zab.history_bytes / 2, apply: Loader::apply });
    let Recovered { state, recovering, accepted_epoch, current_epoch } = match recover() {
        Err(damage @ Error::Damaged { .. }) if has_peers => {
            error!("{damage}; setting the files aside as damaged.*, and copying from the other servers");
            store.set_aside().and_then(|()| recover())?
        }
        recovered => recovered?,
    };
    let has_snapshot = state.is_some();
    let loaded =
        state.and_then(|State { image, log }| Some((image.image.tree()?.clone(), image.replayed, Vec::from(log))));
    let (tree, replayed, log) = loaded.unwrap_or_default();
    let standing = match (recovering, has_snapshot) {
        (true, _) => Standing::Recovering,
        (false, true) => Standing::Whole,
        (false, false) => Standing::Empty,
    };
    // The tree is the later of the two after Apache has used the directory.
    let in_tree = tree.config().parse::<Membership>().ok().filter(|membership| membership.version > Zxid::ZERO);
    let membership = in_tree.into_iter().chain(recorded).max_by_key(|membership| membership.version);
    info!(zxid = %tree.zxid(), nodes = tree.node_count(), unapplied = log.len(), epoch = %current_epoch, "data loaded");
    let stored = Stored { standing, accepted_epoch, current_epoch, snapshot: tree.zxid(), log, membership };
    Ok(Booted { tree, stored, has_snapshot, replayed })
}
