//! The operator: turns each `ZookeeperCluster` into a running ensemble.
//!
//! A pass over one resource goes [`api`] -> [`observe`] -> [`plan`] -> [`act`] -> [`status`]. Only `observe` and `act`
//! do I/O, and nothing is remembered between passes.

mod act;
mod admin;
mod api;
mod cluster;
mod controller;
#[cfg(test)]
mod fixtures;
mod health;
mod names;
mod observe;
mod plan;
mod record;
mod resources;
mod status;

use std::io::{IsTerminal, stderr};

use anyhow::{Context as _, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Manage every ZookeeperCluster in the Kubernetes cluster
    Run {
        /// The server image of new clusters that set no spec.image
        #[arg(long, value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new())]
        server_image: String,
        /// The port of /livez and /readyz
        #[arg(long, value_name = "PORT", default_value_t = 8080)]
        health_port: u16,
    },
    /// Print the CustomResourceDefinition
    Crd,
}

fn main() -> Result<()> {
    match Arguments::parse().command {
        Command::Run { server_image, health_port } => run(server_image, health_port),
        Command::Crd => {
            print!("{}", api::crd_yaml());
            Ok(())
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(server_image: String, health_port: u16) -> Result<()> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_ansi(stderr().is_terminal()).init();

    let client = kube::Client::try_default().await.context("cannot configure a Kubernetes client")?;
    let controller = controller::watch(&client);
    let listed = controller.store();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server_image, "starting");
    tokio::select! {
        () = controller::run(controller, client, server_image) => Ok(()),
        result = health::serve(health_port, listed) => result.context("cannot serve health probes"),
    }
}
