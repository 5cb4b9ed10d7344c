//! Keeping Apache's dynamic configuration file in step with the membership, so that Apache can take over again.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tracing::{info, warn};
use zabra_config::{record_membership, remove_proposal};
use zabra_replica::Consensus;
use zabra_wire::{Membership, Zxid};

use crate::admin::ServerHandle;

/// Rewrites the files at the first quorum, and after each change of membership. Zabra's own record is in the data
/// directory, so a failure is only logged.
pub async fn keep_up_to_date(server: Arc<ServerHandle>, mut reports: watch::Receiver<Option<Consensus>>) {
    let zab = &server.config.replica.zab;
    let Some(zoo_cfg) = &server.config.path else { return };
    // An operator writes zoo.cfg itself.
    if !zab.reconfig || zab.standalone || server.config.ensemble_id.is_some() {
        return;
    }
    let mut recorded = zab.seed.clone();
    let mut has_proposal = zab.proposed.is_some();
    while reports.changed().await.is_ok() {
        let Some(consensus) = server.consensus() else { continue };
        let has_quorum = consensus.leader.is_some() && consensus.membership_is_settled;
        let current = consensus.membership;
        // Apache moves the members out of zoo.cfg at its first quorum, so scripts look for them in a dynamic file.
        let is_split_due = has_quorum && !server.config.has_dynamic_file && current.version > recorded.version;
        // A server that has been removed keeps its old files. It needs its own line to start, and to be added again.
        if (is_split_due || is_outdated(&recorded, &current))
            && let Some(own) = current.members.get(&zab.id).cloned()
        {
            let listed_client = recorded.members.get(&zab.id).and_then(|listed| listed.client.clone());
            recorded = current.clone();
            let zoo_cfg = zoo_cfg.clone();
            match on_disk(move || record_membership(&zoo_cfg, &current, &own, listed_client.as_ref())).await {
                Ok(()) => info!(version = %recorded.version, "zoo.cfg now names the current membership"),
                Err(cause) => {
                    warn!("zoo.cfg could not be rewritten, which matters only if Apache is to use it: {cause:#}");
                }
            }
        }
        // A leader has by now carried out the reconfig that Apache left unfinished, or has gone on without it.
        if has_proposal && has_quorum {
            has_proposal = false;
            let zoo_cfg = zoo_cfg.clone();
            if let Err(cause) = on_disk(move || remove_proposal(&zoo_cfg)).await {
                warn!("remove this file, or the next start may take its reconfig up again: {cause:#}");
            }
        }
    }
}

async fn on_disk(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    tokio::task::spawn_blocking(work).await?
}

/// A dynamic file without a version stays in use while it names the right members. Apache replaces it at once, and a
/// person's later edit of it then has no effect. A file that has a version must have the current version, or else an
/// edit of that file would pass for an old list.
fn is_outdated(recorded: &Membership, current: &Membership) -> bool {
    current.version > recorded.version && (!current.has_same_lines(recorded) || recorded.version != Zxid::ZERO)
}
