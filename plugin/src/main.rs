//! `kubectl zabra`: the server's command line for a whole cluster, from outside its pods.
//!
//! Each module imports only the modules that follow it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`commands`] | What each command does |
//! | [`command_line`] | The server's commands and flags, adapted to a plugin |
//! | [`wait`] | Waiting for the cluster, with progress and a time limit |
//! | [`transport`] | Reaching a server through the API server, by exec or port-forward |
//! | [`cluster`] | Finding a cluster and its members |
//! | [`kubernetes`] | The kubeconfig, and the API server's errors |

// These macros panic when the write fails. `zabra::cli::output` does not.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod cluster;
mod command_line;
mod commands;
mod kubernetes;
mod transport;
mod wait;

use std::process::ExitCode;

use anyhow::Result;

use self::command_line::Invocation;

fn main() -> ExitCode {
    let invocation = Invocation::parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    zabra::cli::report(run(&invocation))
}

fn run(invocation: &Invocation) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(commands::run(invocation));
    // Dropping the runtime would wait for any lookup or read that a timeout has abandoned.
    runtime.shutdown_background();
    outcome
}
