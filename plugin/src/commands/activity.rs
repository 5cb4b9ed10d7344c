//! `kubectl zabra top` and `kubectl zabra clients`.
//!
//! A server knows only its own clients. So each pod's `zabra` asks its own server, and the same command's code on this
//! machine adds the answers up. Unlike `--all` in a pod, this reaches the observers, and sends the token nowhere.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use zabra::cli::{Answers, Exit, Tool};
use zabra_admin::{ClientsQuery, Top, TopQuery};

use crate::cluster::{Cluster, Member};
use crate::command_line::Invocation;
use crate::transport::exec::{Exec, Notes};

/// The most rows that `zabra top` prints. A path that is fairly busy everywhere must not be missed in the sum.
const MAX_TOP_ROWS: usize = Top::MAX_ROWS / 2;

pub async fn run(cluster: &Cluster, invocation: &Invocation) -> Result<()> {
    let tool = invocation.tool(&[])?;
    let servers = Servers { cluster: cluster.clone(), only_pod: invocation.pod().map(Into::into) };
    let runtime = Handle::current();
    let command = move || match tool {
        Tool::Top(top) => top.run_with(|query| runtime.block_on(servers.ask(top_arguments(query)))),
        Tool::Clients(clients) => clients.run_with(|query| runtime.block_on(servers.ask(clients_arguments(query)))),
        _ => unreachable!("only these two commands lead here"),
    };
    tokio::task::spawn_blocking(command).await?
}

fn top_arguments(query: TopQuery) -> Vec<String> {
    let mut arguments = vec![
        "top".into(),
        "--json".into(),
        format!("--interval={}", query.seconds),
        format!("--sort={}", query.sort.name()),
        format!("--limit={MAX_TOP_ROWS}"),
    ];
    if query.depth > 0 {
        arguments.push(format!("--depth={}", query.depth));
    }
    arguments
}

fn clients_arguments(query: ClientsQuery) -> Vec<String> {
    vec!["clients".into(), "--json".into(), format!("--sort={}", query.sort.name()), format!("--limit={}", query.limit)]
}

struct Servers {
    cluster: Cluster,
    only_pod: Option<String>,
}

impl Servers {
    /// Runs a command in every pod at once. Fails if no pod answers.
    async fn ask<T: DeserializeOwned>(&self, arguments: Vec<String>) -> Result<Answers<T>> {
        let members = self.cluster.pods().await?;
        let asked = match &self.only_pod {
            Some(name) => vec![self.cluster.member_named(&members, name)?],
            None => members.iter().collect(),
        };
        let outcomes = join_all(asked.iter().map(|member| self.ask_one(member, arguments.clone()))).await;

        let (mut answers, mut failures) = (BTreeMap::new(), BTreeMap::new());
        for (member, outcome) in asked.iter().zip(outcomes) {
            match outcome {
                Ok(answer) => drop(answers.insert(member.myid.into(), answer)),
                Err(error) => drop(failures.insert(member.myid.into(), error)),
            }
        }
        if answers.is_empty() {
            return Err(failures.into_values().next().unwrap_or_else(|| self.cluster.no_server_runs()));
        }
        Ok(Answers::of_all(answers, failures))
    }

    async fn ask_one<T: DeserializeOwned>(&self, member: &Member, arguments: Vec<String>) -> Result<T> {
        if !member.is_running() {
            return Err(Exit::Unavailable.because(format!("{} is {}", member.name, member.state())));
        }
        Exec { notes: Notes::Hide, ..Exec::new(&self.cluster, &member.name, arguments) }.json().await
    }
}
