//! From a data directory to the state that a core starts with.

use tracing::{error, info};
use zabra_storage::{Directory, Error, Recovered, Store};
use zabra_tree::{ImageReader, Tree};
use zabra_wire::Zxid;
use zabra_zab::{Membership, Standing, Stored};

use crate::Settings;

#[derive(Debug)]
pub struct Booted {
    pub(crate) tree: Tree,
    pub(crate) stored: Stored,
    pub(crate) has_snapshot: bool,
}

/// A damaged history is set aside where there are peers to copy from. Alone, the damage is the error.
pub fn boot<D: Directory>(store: &Store<D>, settings: &Settings) -> Result<Booted, Error> {
    let recorded =
        store.membership()?.and_then(|text| text.parse::<Membership>().ok()).filter(|_| settings.zab.reconfig);
    let has_peers = recorded.as_ref().unwrap_or(&settings.zab.seed).voters().any(|id| id != settings.zab.id);
    let recover = || store.recover(|zxid| ImageReader::new(zxid, usize::MAX));
    let Recovered { state, recovering, accepted_epoch, current_epoch } = match recover() {
        Err(damage @ Error::Damaged { .. }) if has_peers => {
            error!("{damage}; setting the files aside as damaged.*, and copying from the other servers");
            store.set_aside().and_then(|()| recover())?
        }
        recovered => recovered?,
    };
    let has_snapshot = state.is_some();
    let (tree, log) = state.and_then(|state| Some((state.image.tree()?.clone(), state.log))).unwrap_or_default();
    let standing = match (recovering, has_snapshot) {
        (true, _) => Standing::Recovering,
        (false, true) => Standing::Whole,
        (false, false) => Standing::Empty,
    };
    // The tree is the later of the two after Apache has used the directory.
    let in_tree = tree.config().parse::<Membership>().ok().filter(|membership| membership.version > Zxid::ZERO);
    let membership = in_tree.into_iter().chain(recorded).max_by_key(|membership| membership.version);
    info!(snapshot = %tree.zxid(), nodes = tree.node_count(), transactions = log.len(), epoch = %current_epoch, "data loaded");
    let stored = Stored { standing, accepted_epoch, current_epoch, snapshot: tree.zxid(), log, membership };
    Ok(Booted { tree, stored, has_snapshot })
}
