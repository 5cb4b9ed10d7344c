//! Running the `zabra` of a pod.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Error, Result};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::AttachParams;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use zabra::cli::{Exit, output};
use zabra_api::names::SERVER_CONTAINER;

use crate::cluster::Cluster;
use crate::kubernetes::explain;

const BUFFER_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: u64 = 16 << 10;

/// Whether to pass on what the command says on standard error, other than its error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notes {
    Show,
    Hide,
}

/// One command. Its arguments reach the audit log, so they must hold no secret.
pub struct Exec<'a> {
    pub cluster: &'a Cluster,
    pub pod: &'a str,
    pub arguments: Vec<String>,
    pub input: Option<File>,
    pub notes: Notes,
}

impl<'a> Exec<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a str, arguments: Vec<String>) -> Self {
        Self { cluster, pod, arguments, input: None, notes: Notes::Show }
    }

    /// Runs the command as if it were this process's own.
    pub async fn run(self) -> Result<()> {
        self.stream(async |chunk| output::bytes(&chunk)).await
    }

    /// Runs a command that has `--json`, and returns its result.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        let pod = self.pod;
        let mut printed = Vec::new();
        let collect = async |chunk| {
            printed.extend(chunk);
            Ok(())
        };
        self.stream(collect).await?;
        serde_json::from_slice(&printed).with_context(|| format!("cannot read the answer of {pod}: try a newer plugin"))
    }

    /// Runs the command, and hands each piece of its standard output to `receive`.
    ///
    /// This succeeds only if Kubernetes reports that the command has. The end of the output proves nothing, because
    /// the output also ends when the connection is cut.
    pub async fn stream(self, receive: impl AsyncFnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let options = AttachParams::default()
            .container(SERVER_CONTAINER)
            .stdin(self.input.is_some())
            .max_stdin_buf_size(BUFFER_BYTES)
            .max_stdout_buf_size(BUFFER_BYTES);
        let command = [vec!["zabra".into()], self.arguments].concat();
        let started = self.cluster.api::<Pod>().exec(self.pod, command, &options).await;
        let mut process = started.map_err(explain).with_context(|| format!("cannot run a command in {}", self.pod))?;

        let status = process.take_status().expect("the status is taken once");
        let stdout = process.stdout().expect("standard output is attached by default");
        let stderr = process.stderr().expect("standard error is attached by default");
        let outputs = async { tokio::try_join!(read_output(stdout, receive), read_errors(stderr, self.notes)) };
        // A command may end without reading its input, so the end of the input is never waited for.
        let input = async {
            if let (Some(file), Some(stdin)) = (self.input, process.stdin()) {
                send_input(file, stdin).await?;
            }
            std::future::pending().await
        };
        let ((), complaint) = tokio::select! {
            outcome = outputs => outcome?,
            failure = input => return failure,
        };
        judge(status.await, complaint).with_context(|| self.pod.to_owned())
    }
}

async fn send_input(mut file: File, mut stdin: impl AsyncWrite + Unpin) -> Result<()> {
    let mut chunk = vec![0; BUFFER_BYTES];
    loop {
        match file.read(&mut chunk).context("cannot read the command's input")? {
            0 => return Ok(stdin.shutdown().await?),
            length => stdin.write_all(&chunk[..length]).await?,
        }
    }
}

async fn read_output(
    mut stdout: impl AsyncRead + Unpin,
    mut receive: impl AsyncFnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    loop {
        let mut chunk = Vec::with_capacity(BUFFER_BYTES);
        if stdout.read_buf(&mut chunk).await? == 0 {
            return Ok(());
        }
        receive(chunk).await?;
    }
}

/// Returns the command's error, if it has printed one. That is its last word, but for the usage that clap appends.
async fn read_errors(stderr: impl AsyncRead + Unpin, notes: Notes) -> Result<Option<String>> {
    let mut stderr = BufReader::new(stderr);
    let mut complaint = None;
    loop {
        let mut line = Vec::new();
        if (&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
            return Ok(complaint);
        }
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        if let Some(error) = line.strip_prefix("zabra: ") {
            complaint = Some(error.into());
        } else if let Some(error) = line.strip_prefix("error: ") {
            // The plugin has accepted these arguments by the same definition, so the server's is another version.
            complaint = Some(format!("its server is too old for this command ({error}): set a newer spec.image"));
        } else if complaint.is_none() && notes == Notes::Show {
            output::note(output::printable(&line));
        }
    }
}

fn judge(status: Option<Status>, complaint: Option<String>) -> Result<()> {
    let Some(status) = status else {
        let unknown = "the connection was cut, so the command may or may not have finished";
        return Err(Exit::Unavailable.because(complaint.as_deref().unwrap_or(unknown)));
    };
    if status.status.as_deref() == Some("Success") {
        return Ok(());
    }
    Err(failure(status, complaint))
}

fn failure(status: Status, complaint: Option<String>) -> Error {
    use Exit::{Conflict, Damaged, Degraded, Denied, Failed, NoNode, Unavailable, Usage};

    let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
    let code = causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode")).and_then(|it| it.message);
    let exits = [Failed, Usage, Unavailable, Denied, NoNode, Conflict, Damaged, Degraded];
    // With any other code, or with none, the process was killed or never began, as when its pod goes away.
    let exit = exits.into_iter().find(|exit| code == Some((*exit as u8).to_string())).unwrap_or(Unavailable);
    exit.because(complaint.or(status.message).unwrap_or_else(|| "the command failed".into()))
}
