//! The two threads that write files. An error in either ends the server, so nothing is acknowledged after it.

use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::sleep;
use zabra_storage::{Op, OsDirectory, Snapshot, Store};
use zabra_zab::Ticket;

use crate::mailbox::Mailbox;
use crate::net::CoreMessage;
use crate::timings;

pub enum LogWork {
    Batch(Vec<Op>, Option<Ticket>),
    /// The answer comes once the ledger is durable.
    RenewLedger(oneshot::Sender<()>),
}

/// Each renewal costs two syncs. A copy that is younger than this when the server crashes can be put back unnoticed.
const RENEW_LEDGER_EVERY: Duration = Duration::from_secs(10);

pub async fn renew_ledger(log: &Sender<LogWork>) {
    let (done, answer) = oneshot::channel();
    // If the log's thread has ended, its error ends the server.
    let _ = log.send(LogWork::RenewLedger(done));
    let _ = answer.await;
}

pub async fn keep_ledger_fresh(log: Sender<LogWork>) {
    loop {
        sleep(RENEW_LEDGER_EVERY).await;
        renew_ledger(&log).await;
    }
}

/// One sync covers all that arrived during the one before. After a small one, this thread may take the core's turn.
pub fn write_log(
    mut store: Store<OsDirectory>,
    batches: Receiver<LogWork>,
    core: Mailbox<CoreMessage>,
) -> anyhow::Result<()> {
    while let Ok(first) = batches.recv() {
        let (mut latest, mut renewals) = (None, Vec::new());
        for work in [first].into_iter().chain(batches.try_iter()).collect::<Vec<_>>() {
            match work {
                LogWork::Batch(ops, ticket) => {
                    ops.into_iter().try_for_each(|op| store.perform(op))?;
                    latest = ticket.or(latest);
                }
                LogWork::RenewLedger(done) => renewals.push(done),
            }
        }
        let began = store.has_unflushed().then(Instant::now);
        store.flush()?;
        began.inspect(|began| timings::LOG_SYNCS.note(began.elapsed()));
        if let Some(ticket) = latest {
            core.post(CoreMessage::Stored(ticket));
            core.hurry();
        }
        for done in renewals {
            store.renew_ledger()?;
            let _ = done.send(());
        }
    }
    Ok(())
}

pub fn write_snapshots(
    directory: OsDirectory,
    snapshots: Receiver<Snapshot>,
    core: Mailbox<CoreMessage>,
) -> anyhow::Result<()> {
    for snapshot in snapshots {
        let (zxid, began) = (snapshot.zxid, Instant::now());
        snapshot.write_draft(&directory)?;
        timings::SNAPSHOTS.note(began.elapsed());
        tracing::info!(%zxid, "snapshot written");
        core.send(CoreMessage::SnapshotWritten);
    }
    Ok(())
}
