//! The two threads that write files. An error in either ends the server, so nothing is acknowledged after it.

use std::sync::mpsc::Receiver;
use std::time::Instant;

use zabra_storage::{Op, OsDirectory, Snapshot, Store};
use zabra_zab::Ticket;

use crate::mailbox::Mailbox;
use crate::net::CoreMessage;
use crate::timings;

pub type Batch = (Vec<Op>, Option<Ticket>);

/// One sync covers all that arrived during the one before. After a small one, this thread may take the core's turn.
pub fn write_log(
    mut store: Store<OsDirectory>,
    batches: Receiver<Batch>,
    core: Mailbox<CoreMessage>,
) -> anyhow::Result<()> {
    while let Ok(first) = batches.recv() {
        let mut latest = None;
        for (ops, ticket) in [first].into_iter().chain(batches.try_iter()).collect::<Vec<_>>() {
            ops.into_iter().try_for_each(|op| store.perform(op))?;
            latest = ticket.or(latest);
        }
        let began = store.has_unflushed().then(Instant::now);
        store.flush()?;
        began.inspect(|began| timings::LOG_SYNCS.note(began.elapsed()));
        if let Some(ticket) = latest {
            core.post(CoreMessage::Stored(ticket));
            core.hurry();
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
