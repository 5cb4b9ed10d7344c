//! Puts load on a ZooKeeper ensemble from one thread, and prints what it measured as JSON.

mod echo;
mod fan_out;
mod load;
mod nodes;
mod sessions;

use std::net::SocketAddr;

use anyhow::Result;
use clap::{Parser, Subcommand};
use rustix::process::{Resource, getrlimit, setrlimit};

use self::load::Load;
use self::nodes::Nodes;

/// Measures a ZooKeeper ensemble. It writes only below --root, and only `clean` deletes.
#[derive(Parser)]
struct Cli {
    /// Connections are dealt out to these in turn
    #[arg(long, global = true, value_delimiter = ',', default_value = "127.0.0.1:2181")]
    servers: Vec<String>,
    #[command(flatten)]
    nodes: Nodes,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create the nodes. Those that exist stay as they are
    Create(Load),
    /// Read and update nodes that `create` made, at random
    Mix {
        /// The share of reads
        #[arg(long, value_parser = clap::value_parser!(u64).range(..=100))]
        percent_reads: u64,
        /// Each read sets a watch
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        load: Load,
    },
    /// Time one change of the root until every watching connection has heard of it
    FanOut {
        #[arg(long, default_value_t = 1000)]
        connections: usize,
        #[arg(long, default_value_t = 9)]
        rounds: usize,
    },
    /// Delete what `create` made
    Clean(Load),
    /// Answer every request with one canned reply, to show what the machine and this program can carry
    Echo { address: SocketAddr },
}

fn main() -> Result<()> {
    let Cli { servers, nodes, command } = Cli::parse();
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    let report = match command {
        Command::Create(load) => {
            Load::ONE_BY_ONE.run(&servers, nodes.create_parents())?;
            load.run(&servers, nodes.create())?
        }
        Command::Mix { percent_reads, watch, load } => load.run(&servers, nodes.mix(percent_reads, watch))?,
        Command::FanOut { connections, rounds } => fan_out::run(&servers, &nodes, connections, rounds)?,
        Command::Clean(load) => {
            let report = load.run(&servers, nodes.delete())?;
            Load::ONE_BY_ONE.run(&servers, nodes.delete_parents())?;
            report
        }
        Command::Echo { address } => return echo::run(address, nodes.size),
    };
    println!("{report}");
    Ok(())
}
