//! Reading files again while the server runs.
//!
//! The files are polled, and not watched. Kubernetes replaces a mounted Secret by swapping a link to a directory above
//! the file, which a watch on the file would miss.

use std::time::Duration;

use anyhow::Result;
use tracing::warn;

const INTERVAL: Duration = Duration::from_secs(1);

/// Calls `reload` on a blocking thread, again and again. `what` names the things that stay in use if it fails.
///
/// A failure is normal for a moment, as when one of two files has been replaced. So each error is logged once, and the
/// next round tries again.
pub async fn periodically(what: &str, reload: impl Fn() -> Result<()> + Clone + Send + 'static) {
    let mut last_error = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let outcome = tokio::task::spawn_blocking(reload.clone()).await.unwrap_or(Ok(()));
        let error = outcome.err().map(|error| format!("{error:#}"));
        if error != last_error
            && let Some(error) = &error
        {
            warn!("keeping the {what} that are in use: {error}");
        }
        last_error = error;
    }
}
