//! `zabra handover`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use zabra_admin::{HandOver, Role, Status};

use super::admin_port::AdminPort;
use super::exit::Exit;
use super::output::{self, FormatArgs};
use super::target::AdminArgs;

/// A leader gives a handover up after a second. The rest of this time is for an election that has gone wrong.
const TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Handover {
    /// The myid of the next leader [default: the first voter that has every write]
    #[arg(long, value_name = "MYID")]
    to: Option<u64>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    target: AdminArgs,
}

impl Handover {
    pub fn run(self) -> Result<()> {
        let port = self.target.port()?;
        let before = port.status()?;
        let Some(previous) = before.leader else {
            return Err(Exit::Unavailable.because("this server has no leader"));
        };
        let leader = if self.to == Some(previous) { previous } else { self.hand_over(&port, &before, previous)? };
        if self.format.json {
            output::json(&json!({ "leader": leader, "previous": previous }))
        } else {
            output::line(format_args!("Server {leader} leads."))
        }
    }

    /// Returns the new leader.
    fn hand_over(&self, port: &AdminPort, before: &Status, previous: u64) -> Result<u64> {
        // The call is not passed on to the leader, because the token would then cross the network unasked.
        if before.role != Role::Leader {
            return Err(Exit::Conflict.because(format!("server {previous} leads: run the command there")));
        }
        if let Some(successor) = self.to.filter(|id| !before.voters.contains(id)) {
            return Err(Exit::Usage.because(format!("server {successor} is not a voter")));
        }
        port.hand_over(&HandOver { epoch: before.epoch, successor: self.to })?;
        let leader = wait_for_next_leader(port, before)?;
        if leader == previous || self.to.is_some_and(|successor| successor != leader) {
            bail!("the election that followed has chosen server {leader}: try again");
        }
        Ok(leader)
    }
}

/// Waits until the former leader serves in a later epoch, which it can only under a leader that has a quorum.
fn wait_for_next_leader(port: &AdminPort, before: &Status) -> Result<u64> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let now = port.status()?;
        let is_late = Instant::now() > deadline;
        match now.leader {
            Some(leader) if now.epoch > before.epoch => return Ok(leader),
            Some(leader) if is_late => bail!("server {leader} still leads, because no successor caught up in time"),
            None if is_late => return Err(Exit::Unavailable.because("the ensemble has not found a new leader")),
            _ => std::thread::sleep(POLL_INTERVAL),
        }
    }
}
