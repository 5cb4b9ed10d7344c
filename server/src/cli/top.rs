//! `zabra top`: the busiest sessions and paths. Each round is printed below the last, so it needs no terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use serde::Serialize;
use serde_json::json;
use zabra_admin::{BusyPath, BusySession, Top as Report, TopOrder, TopQuery, Workload};

use super::output::{self, FormatArgs};
use super::scope::{Answers, ScopeArgs};

/// Servers list more rows than this, so that a path which is fairly busy everywhere is not missed in the sum.
const MAX_LIMIT: i64 = Report::MAX_ROWS as i64 / 2;

#[derive(Args)]
pub struct Top {
    /// Count for this long in each round
    #[arg(long, short, value_name = "SECONDS", default_value_t = TopQuery::default().seconds)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(TopQuery::MAX_SECONDS)))]
    interval: u32,
    /// Stop after this many rounds
    #[arg(long, short = 'n', default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    count: u32,
    /// The figure to rank by
    #[arg(long, default_value = "requests", value_parser = order_parser())]
    sort: TopOrder,
    /// Add each path to its ancestor at this depth. With 1, /kafka/brokers/ids counts as /kafka
    #[arg(long, short, value_parser = value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Show this many sessions, and this many paths
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=MAX_LIMIT))]
    limit: u32,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

fn order_parser() -> impl TypedValueParser<Value = TopOrder> {
    PossibleValuesParser::new(TopOrder::ALL.map(TopOrder::name))
        .try_map(|name| TopOrder::ALL.into_iter().find(|order| order.name() == name).ok_or("no such order"))
}

/// The servers' reports of one interval, taken together.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Round {
    seconds: u32,
    servers: Vec<u64>,
    left_out: Vec<u64>,
    total: Workload,
    sessions: Vec<SessionRow>,
    paths: Vec<BusyPath>,
    sampled_one_in: u64,
}

#[derive(Serialize)]
struct SessionRow {
    server: u64,
    #[serde(flatten)]
    session: BusySession,
}

impl Top {
    pub fn run(self) -> Result<()> {
        self.run_with(|query| self.scope.ask(|port| port.top(query)))
    }

    /// Runs the command for a program that has its own way of asking the servers.
    pub fn run_with(&self, ask: impl Fn(TopQuery) -> Result<Answers<Report>>) -> Result<()> {
        let query = TopQuery { seconds: self.interval, sort: self.sort, depth: self.depth.unwrap_or(0) };
        let mut outcome = Ok(());
        for number in 0..self.count {
            let answers = ask(query)?;
            let round = self.merge(&answers);
            if self.format.json {
                output::json(&json!(round))?;
            } else {
                if number > 0 {
                    output::line("")?;
                }
                round.print(&answers.heading())?;
            }
            answers.note_left_out();
            outcome = outcome.and(answers.check_all_have_answered());
        }
        outcome
    }

    fn merge(&self, answers: &Answers<Report>) -> Round {
        let left_out = answers.left_out.iter().copied().collect();
        let mut round = Round { seconds: self.interval, left_out, ..Round::default() };
        let mut paths = BTreeMap::<&str, Workload>::new();
        for (&server, report) in &answers.by_server {
            round.servers.push(server);
            round.total += report.total;
            round.sampled_one_in = round.sampled_one_in.max(report.sampled_one_in);
            round
                .sessions
                .extend(report.sessions.iter().map(|session| SessionRow { server, session: session.clone() }));
            for busy in &report.paths {
                *paths.entry(&busy.path).or_default() += busy.workload;
            }
        }
        round.paths = paths.into_iter().map(|(path, workload)| BusyPath { path: path.to_owned(), workload }).collect();
        round.paths.sort_by_key(|row| Reverse(self.sort.weigh(&row.workload)));
        round.paths.truncate(self.limit as usize);
        round.sessions.sort_by_key(|row| Reverse(self.sort.weigh(&row.session.workload)));
        round.sessions.truncate(self.limit as usize);
        round
    }
}

impl Round {
    fn print(&self, servers: &str) -> Result<()> {
        let [reads, writes, bytes_in, bytes_out] = self.rates(self.total);
        output::line(format_args!(
            "{servers}, over {} s. Each second: {reads} reads, {writes} writes, {bytes_in} in, {bytes_out} out.\n",
            self.seconds
        ))?;

        let mut table = vec![
            ["READS/S", "WRITES/S", "IN/S", "OUT/S", "SERVER", "SESSION", "ADDRESS", "IDENTITY"].map(String::from),
        ];
        for SessionRow { server, session } in &self.sessions {
            let [reads, writes, bytes_in, bytes_out] = self.rates(session.workload);
            let BusySession { session, address, identities, .. } = session;
            let identity = output::list_cell(identities);
            table.push([
                reads,
                writes,
                bytes_in,
                bytes_out,
                server.to_string(),
                session.clone(),
                address.to_string(),
                identity,
            ]);
        }
        output::table(table)?;
        output::line("")?;

        let mut table = vec![["READS/S", "WRITES/S", "IN/S", "OUT/S", "PATH"].map(String::from)];
        for BusyPath { path, workload } in &self.paths {
            let [reads, writes, bytes_in, bytes_out] = self.rates(*workload);
            table.push([reads, writes, bytes_in, bytes_out, path.clone()]);
        }
        output::table(table)?;
        if self.sampled_one_in > 1 {
            output::line(format_args!(
                "The paths' figures are estimates, from as few as one request in {}. --depth adds small paths up.",
                self.sampled_one_in
            ))?;
        }
        Ok(())
    }

    /// The reads, the writes, and the bytes in and out, of one second.
    fn rates(&self, workload: Workload) -> [String; 4] {
        let seconds = f64::from(self.seconds);
        let requests = |count: u64| match count as f64 / seconds {
            0.0 => "0".to_owned(),
            rate @ ..0.1 => format!("{rate:.3}"),
            rate @ ..10.0 => format!("{rate:.1}"),
            rate => format!("{rate:.0}"),
        };
        let bytes = |count: u64| output::size(count.div_ceil(self.seconds.into()));
        [requests(workload.reads), requests(workload.writes), bytes(workload.bytes_in), bytes(workload.bytes_out)]
    }
}
