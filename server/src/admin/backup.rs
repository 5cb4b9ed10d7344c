//! `GET /backup`: a snapshot that is encoded while it is sent.
//!
//! The snapshot comes straight from a clone of the tree, so it takes no room on the disk and holds up no write.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tracing::{info, warn};
use zabra_replica::{Baseline, SharedState, snapshot_of};

use super::handle::ServerHandle;
use super::refusal::Refusal;
use super::stats::NOT_SERVING;

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(50);

type Chunks = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// The rest of a backup that is being sent. It holds `None` once the download has been broken off.
struct PendingBackup(Mutex<Option<Chunks>>);

impl PendingBackup {
    /// Encodes the next piece, which may take a while. Returns `None` at the end.
    fn next_chunk(&self) -> Option<io::Result<Vec<u8>>> {
        match self.0.lock().as_mut() {
            Some(chunks) => chunks.next().map(Ok),
            None => Some(Err(io::ErrorKind::OutOfMemory.into())),
        }
    }

    /// Frees the clone of the tree, which may take a while.
    fn break_off(&self) {
        *self.0.lock() = None;
    }
}

pub async fn download(State(server): State<Arc<ServerHandle>>) -> Result<Response, Refusal> {
    let shared = match server.running() {
        Some(running) if server.role().is_serving() => &running.shared,
        _ => return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, NOT_SERVING)),
    };
    let tree = shared.tree();
    let snapshot = snapshot_of(&tree);
    let baseline = shared.resources().baseline(tree.footprint());
    let zxid = snapshot.zxid;
    info!(%zxid, "sending a backup");

    let backup = Arc::new(PendingBackup(Mutex::new(Some(Box::new(snapshot.into_chunks())))));
    tokio::spawn(break_off_if_memory_runs_out(Arc::downgrade(&backup), server.clone(), shared.clone(), baseline));
    let chunks = stream::unfold(backup, async |backup| {
        // Encoding runs on a blocking thread, because this thread also answers the probes.
        spawn_blocking(move || Some((backup.next_chunk()?, backup))).await.ok()?
    });
    let headers = [("content-type", "application/octet-stream".into()), ("last_zxid", zxid.to_string())];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// A download keeps the old version of every node that changes before that node is sent. A caller that reads slowly
/// could therefore make the server hold a second tree, and be killed for lack of memory.
async fn break_off_if_memory_runs_out(
    backup: Weak<PendingBackup>,
    server: Arc<ServerHandle>,
    shared: Arc<SharedState>,
    baseline: Baseline,
) {
    while backup.strong_count() > 0 && !shared.resources().have_run_out_since(baseline) {
        tokio::time::sleep(MEMORY_CHECK_INTERVAL).await;
    }
    if let Some(backup) = backup.upgrade() {
        warn!("breaking off a backup, since the nodes that it holds would take the last of this server's memory");
        server.failed_backups.add(1);
        spawn_blocking(move || backup.break_off());
    }
}
