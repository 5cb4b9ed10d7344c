//! `kubectl zabra backup`: the pod's `zabra backup` reads, and the same command's code on this machine writes.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use zabra::cli::{ChunkReader, Exit, output, write_backup};

use crate::cluster::Cluster;
use crate::command_line::Invocation;
use crate::transport::exec::{Exec, Notes};

const CHUNKS_IN_FLIGHT: usize = 8;

/// Where a server takes its backup from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The tree that it serves, which needs a quorum.
    Tree,
    /// Its volume.
    Files,
}

pub async fn run(cluster: &Cluster, invocation: &Invocation) -> Result<()> {
    let source = if invocation.is_set("offline") { Source::Files } else { Source::Tree };
    if source == Source::Files && invocation.pod().is_none() {
        return Err(Exit::Usage.because("--offline needs --pod, because the members' files may differ"));
    }
    let pod = cluster.choose_pod(invocation.pod()).await?;
    download(cluster, &pod, source, invocation.value::<PathBuf>("file").cloned()).await
}

/// Writes a verified backup to `file`, or else to standard output.
pub async fn download(cluster: &Cluster, pod: &str, source: Source, file: Option<PathBuf>) -> Result<()> {
    let (sender, mut chunks) = mpsc::channel::<io::Result<Vec<u8>>>(CHUNKS_IN_FLIGHT);
    let reader = ChunkReader::new(std::iter::from_fn(move || chunks.blocking_recv()));
    let writer = tokio::task::spawn_blocking(move || write_backup(file.as_deref(), || Ok(reader)));

    let mut arguments = vec!["backup".into()];
    if source == Source::Files {
        arguments.push("--offline".into());
        output::note(format_args!("Reading the files of {pod}, which may lack recent writes."));
    }
    let exec = Exec { notes: Notes::Hide, ..Exec::new(cluster, pod, arguments) };
    let transfer = exec.stream(async |chunk| sender.send(Ok(chunk)).await.context("the writer has failed")).await;

    match transfer {
        Err(error) if !sender.is_closed() => {
            // The writer is waited for, so that it removes its draft.
            let _ = sender.send(Err(io::ErrorKind::ConnectionAborted.into())).await;
            let _ = writer.await;
            Err(error.context("the backup did not finish"))
        }
        _ => {
            drop(sender);
            writer.await?
        }
    }
}
