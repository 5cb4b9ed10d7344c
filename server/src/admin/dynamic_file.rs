//! Keeping Apache's dynamic configuration file in step with the membership.

use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};
use zabra_wire::Zxid;

use super::Server;
use crate::config;

const LOOK_EVERY: Duration = Duration::from_millis(200);

impl Server {
    /// Nothing of ours depends on the file, so a failure is only logged. An operator writes zoo.cfg itself.
    pub async fn keep_dynamic_file(self: Arc<Self>) {
        let zab = &self.config.replica.zab;
        let Some(zoo_cfg) = self.config.path.as_ref().filter(|_| zab.reconfig && self.config.ensemble_id.is_none())
        else {
            return;
        };
        let mut recorded = zab.seed.clone();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let Some(membership) = self.consensus().map(|consensus| consensus.membership) else { continue };
            // A file that has a version must have the current one, or a later edit of it would pass for an old list.
            let is_outdated = membership.members != recorded.members || recorded.version != Zxid::ZERO;
            let is_news = membership.version > recorded.version && is_outdated;
            // A server that has been removed keeps its line, which it needs in order to start and be added again.
            let Some(own) = membership.members.get(&zab.id).filter(|_| is_news).cloned() else { continue };
            recorded = membership.clone();
            let zoo_cfg = zoo_cfg.clone();
            match tokio::task::spawn_blocking(move || config::record_membership(&zoo_cfg, &membership, &own)).await {
                Ok(Ok(())) => info!(version = %recorded.version, "zoo.cfg now names the current membership"),
                Ok(Err(cause)) => {
                    warn!("zoo.cfg lists an old membership, which matters only if Apache is to use it: {cause:#}")
                }
                Err(_) => return,
            }
        }
    }
}
