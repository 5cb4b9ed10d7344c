//! `zabra clients`: one row for each client connection.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use serde::Serialize;
use serde_json::json;
use zabra_admin::{ClientOrder, ClientsQuery, Connection};

use super::output::{self, FormatArgs};
use super::scope::{Answers, ScopeArgs};

#[derive(Args)]
pub struct Clients {
    /// The column to sort by. Of numbers, the greatest comes first
    #[arg(long, default_value = "address", value_parser = order_parser())]
    sort: ClientOrder,
    /// Show no more than this many connections
    #[arg(long, default_value_t = ClientsQuery::default().limit)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(ClientsQuery::MAX_LIMIT)))]
    limit: u32,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

fn order_parser() -> impl TypedValueParser<Value = ClientOrder> {
    PossibleValuesParser::new(ClientOrder::ALL.map(ClientOrder::name))
        .try_map(|name| ClientOrder::ALL.into_iter().find(|order| order.name() == name).ok_or("no such order"))
}

#[derive(Serialize)]
struct Row<'a> {
    server: u64,
    #[serde(flatten)]
    connection: &'a Connection,
}

impl Clients {
    pub fn run(self) -> Result<()> {
        self.run_with(|query| self.scope.ask(|port| port.clients(query)))
    }

    /// Runs the command for a program that has its own way of asking the servers.
    pub fn run_with(&self, ask: impl Fn(ClientsQuery) -> Result<Answers<zabra_admin::Clients>>) -> Result<()> {
        let answers = ask(ClientsQuery { sort: self.sort, limit: self.limit })?;
        let mut count = 0_u64;
        let mut rows = Vec::new();
        for (&server, clients) in &answers.by_server {
            count = count.saturating_add(clients.count);
            rows.extend(clients.connections.iter().map(|connection| Row { server, connection }));
        }
        rows.sort_by_key(|row| self.sort.key(row.connection));
        rows.truncate(self.limit as usize);

        if self.format.json {
            let servers = Vec::from_iter(answers.by_server.keys());
            output::json(
                &json!({ "servers": servers, "leftOut": answers.left_out, "count": count, "connections": rows }),
            )?;
        } else {
            print_table(&rows)?;
            output::note(format_args!("{}: {} of {count} connections shown.", answers.heading(), rows.len()));
        }
        answers.note_left_out();
        answers.check_all_have_answered()
    }
}

fn print_table(rows: &[Row<'_>]) -> Result<()> {
    let heading = [
        "SERVER",
        "ADDRESS",
        "SESSION",
        "TIMEOUT",
        "AGE",
        "SILENT",
        "READS",
        "WRITES",
        "QUEUED",
        "UNSENT",
        "WATCHES",
        "EPHEMERALS",
        "IDENTITY",
    ];
    let mut table = vec![heading.map(String::from)];
    for Row { server, connection } in rows {
        table.push([
            server.to_string(),
            connection.address.to_string(),
            output::cell(connection.session.as_ref()),
            output::cell(connection.timeout_ms.map(|timeout| format!("{}s", timeout as f64 / 1e3))),
            time_span(connection.age_ms),
            time_span(connection.silent_ms),
            connection.workload.reads.to_string(),
            connection.workload.writes.to_string(),
            connection.queued.to_string(),
            output::size(connection.unsent_bytes),
            connection.watches.to_string(),
            connection.ephemerals.to_string(),
            output::list_cell(&connection.identities),
        ]);
    }
    output::table(table)
}

/// In the largest unit of which there are at least two.
fn time_span(millis: u64) -> String {
    let seconds = millis / 1000;
    for (unit, length) in [("d", 86_400), ("h", 3_600), ("m", 60)] {
        if seconds >= 2 * length {
            return format!("{}{unit}", seconds / length);
        }
    }
    format!("{seconds}s")
}
