//! `zabra`: the server's command line, configuration, sockets, threads and HTTP.

mod admin;
mod clock;
mod config;
mod disk;
mod mailbox;
mod net;
mod serve;
mod volume;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// A ZooKeeper server.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server
    Serve {
        /// Apache ZooKeeper's configuration file. Without one: a single server on 127.0.0.1:2181, with its data in ./data
        zoo_cfg: Option<PathBuf>,
        /// Added to zoo.cfg's zabra.firstId, this gives the myid
        #[arg(long, env = "ZABRA_ORDINAL")]
        ordinal: Option<u32>,
    },
}

fn main() -> ExitCode {
    let Command::Serve { zoo_cfg, ordinal } = Cli::parse().command;
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).init();
    match config::load(zoo_cfg.as_deref(), ordinal).and_then(serve::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("zabra: {error:#}");
            ExitCode::FAILURE
        }
    }
}
