//! The operator: turns each `ZookeeperCluster` into a running ensemble.
//!
//! This binary does the I/O. The resource's types are in [`zabra_api`], and every decision is made in
//! [`zabra_planner`], whose documentation explains a pass.

mod api_client;
mod controllers;
mod health;
mod leader_election;
mod metrics;

use std::io::{IsTerminal, stderr};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use zabra_api::names;

use crate::controllers::cluster::{self, AdminApi, Context};
use crate::metrics::Metrics;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Manage ZookeeperClusters
    Run(Options),
    /// Print the CustomResourceDefinition
    Crd,
}

#[derive(Args)]
struct Options {
    /// The server image of new clusters that set no spec.image
    #[arg(long, value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new())]
    server_image: String,
    /// Manage only this namespace. May be repeated
    #[arg(long = "namespace", value_name = "NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    namespaces: Vec<String>,
    /// The Lease, in the operator's own namespace, whose holder does the work
    #[arg(long, value_name = "NAME", default_value = names::OPERATOR)]
    lease: String,
    /// This operator's name in the Lease and in Events
    #[arg(long, value_name = "NAME", env = "HOSTNAME")]
    identity: String,
    /// The port of /livez, /readyz and /metrics
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    health_port: u16,
    /// The form of the log, on standard error. RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn main() -> Result<()> {
    match Arguments::parse().command {
        Command::Run(options) => run(options),
        Command::Crd => {
            print!("{}", zabra_api::crd_yaml());
            Ok(())
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(options: Options) -> Result<()> {
    start_log(options.log_format);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), options.server_image, ?options.namespaces, "starting");
    raise_open_files_limit();

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop = pin!(async {
        tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
    });
    let metrics = Arc::new(Metrics::new());
    let context = Arc::new(Context {
        client: api_client::connect().await.context("cannot configure a Kubernetes client")?,
        admin: AdminApi { port: names::ADMIN_PORT.number },
        default_image: options.server_image,
        identity: options.identity,
        namespaces: options.namespaces,
        metrics: metrics.clone(),
        is_open_shift: Default::default(),
    });
    tokio::select! {
        () = cluster::await_access(&context) => {}
        () = &mut stop => return Ok(()),
    }
    let work = cluster::run(&context);
    tokio::select! {
        result = leader_election::lead(context.client.clone(), &options.lease, &context.identity, work, stop) => result,
        result = health::serve(options.health_port, metrics) => result.context("cannot serve health probes"),
    }
}

fn start_log(format: LogFormat) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // By default the library reports a failed write with `eprintln!`, which panics when standard error is closed.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_env_filter(filter).with_writer(stderr);
    match format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// The operator keeps a connection to each cluster's leader, and some container runtimes start it with 1,024 files.
fn raise_open_files_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
