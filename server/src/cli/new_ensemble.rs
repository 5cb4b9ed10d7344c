//! `zabra restore` and `zabra rebuild`: the commands that force a new ensemble.
//!
//! Both first ask the other members, so that neither splits an ensemble that works, nor silently erases newer data.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use zabra_admin::{Role, Status};
use zabra_config::Config;
use zabra_wire::{Epoch, Membership, ServerId, Zxid};

use super::admin_port::AdminPort;
use super::backup::DAMAGED_BY_TERMINAL;
use super::exit::{Exit, mark_damage};
use super::members::{self, Members, OtherMembers, SharedPorts};
use super::output;
use super::progress::Progress;
use super::risks::{Risks, has_a_quorum};
use super::target::AdminArgs;
use crate::data::new_ensemble::{self, NewEnsembleRequest};
use crate::data::offline::read_history;
use crate::data::{Volume, new_epoch};

/// How long a server may be silent, or show no sign of its restart. The time in which it loads its data does not count.
const RESTART_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Restore {
    /// A file from `zabra backup` [default: standard input]
    file: Option<PathBuf>,
    /// Go on even if another member still has data, which it then loses, or is running and cannot be asked
    #[arg(long)]
    accept_data_loss: bool,
    #[command(flatten)]
    args: NewEnsembleArgs,
}

#[derive(Args)]
pub struct Rebuild {
    /// Give up the writes that only the other voters held. Without this flag, nothing is changed
    #[arg(long)]
    accept_data_loss: bool,
    #[command(flatten)]
    args: NewEnsembleArgs,
}

#[derive(Args)]
struct NewEnsembleArgs {
    /// Work on the data directory of a stopped server
    #[arg(long, conflicts_with = "admin")]
    offline: bool,
    /// Start past this zxid too. Use it if clients may have seen a later zxid than any member knows of
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid)]
    after_zxid: Option<Zxid>,
    #[command(flatten)]
    target: AdminArgs,
}

/// Logs show zxids in hexadecimal, while `/status` and most clients show them in decimal.
fn parse_zxid(text: &str) -> Result<Zxid> {
    Ok(Zxid(match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16)?,
        None => text.parse()?,
    }))
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let backup = self.open_backup()?;
        let progress = Progress::start("restoring", "bytes");
        let server = Server::find(&self.args)?;
        let risks = server.check(NewEnsembleRequest::Restore)?;
        if risks.another_has_more_data && !self.accept_data_loss {
            return Err(Exit::Conflict.because(
                "a restore would erase that data: keep it with `zabra rebuild` there, or add --accept-data-loss",
            ));
        }
        if risks.another_is_unknown && !self.accept_data_loss {
            return Err(Exit::Conflict.because(
                "the ensemble may still have its data, or even a quorum. If members are starting, try again later. \
                 Otherwise stop those that cannot be asked, or add --accept-data-loss",
            ));
        }
        let after = self.args.epoch_to_pass(&risks);
        let backup = progress.counting(backup);
        let cluster = match &server.access {
            Access::Running { port, status } => {
                port.restore(backup, after)?;
                wait_for_restart(port, status)?
            }
            Access::Stopped { config, volume } => {
                new_ensemble::store_upload(volume, backup).map_err(mark_damage)?;
                force_offline(config, volume, NewEnsembleRequest::Restore, after)?
            }
        };
        cluster.report(after)
    }

    fn open_backup(&self) -> Result<Box<dyn Read + Send>> {
        match self.file.as_deref().filter(|path| *path != "-") {
            Some(path) => Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?)),
            None if io::stdin().is_terminal() => Err(Exit::Usage.because(DAMAGED_BY_TERMINAL)),
            None => Ok(Box::new(io::stdin())),
        }
    }
}

impl Rebuild {
    pub fn run(self) -> Result<()> {
        let _progress = Progress::start("rebuilding", "");
        let server = Server::find(&self.args)?;
        let last_logged = server.last_logged.0;
        let request = NewEnsembleRequest::Rebuild { last_logged };
        let risks = server.check(request)?;
        if !self.accept_data_loss {
            return Err(Exit::Usage.because(format!(
                "this would keep all up to zxid {}, lose any later write, and end every session. \
                 If a majority of the voters' data is gone for good, add --accept-data-loss",
                server.last_logged
            )));
        }
        let after = self.args.epoch_to_pass(&risks);
        let cluster = match &server.access {
            Access::Running { port, status } => {
                port.rebuild(&zabra_admin::Rebuild { volume_id: status.volume_id.clone(), last_logged }, after)?;
                wait_for_restart(port, status)?
            }
            Access::Stopped { config, volume } => force_offline(config, volume, request, after)?,
        };
        cluster.report(after)
    }
}

impl NewEnsembleArgs {
    /// The new epoch must be past this epoch, which the server itself may not know of.
    fn epoch_to_pass(&self, risks: &Risks) -> Epoch {
        risks.latest_epoch.max(self.after_zxid.unwrap_or(Zxid::ZERO).epoch())
    }
}

/// The server on which the new ensemble is to start.
struct Server {
    id: ServerId,
    /// The end of the server's history.
    last_logged: Zxid,
    members: Members,
    ports: SharedPorts,
    access: Access,
}

/// How the command changes the server's data.
enum Access {
    /// By an admin call. `status` is the server's report from before the call.
    Running { port: Box<AdminPort>, status: Box<Status> },
    /// By writing the data directory, whose lock the command holds.
    Stopped { config: Box<Config>, volume: Volume },
}

impl Server {
    fn find(args: &NewEnsembleArgs) -> Result<Self> {
        if args.offline { Self::stopped(&args.target) } else { Self::running(args.target.port()?) }
    }

    fn running(port: AdminPort) -> Result<Self> {
        let status = port.status()?;
        if status.role == Role::Loading {
            return Err(Exit::Unavailable.because("the server is still loading its data"));
        }
        if status.role.is_serving() {
            return Err(has_a_quorum(ServerId(status.id)));
        }
        Ok(Self {
            id: ServerId(status.id),
            last_logged: Zxid(status.last_logged),
            members: members::listed_in(&status),
            ports: SharedPorts::like(&port, port.config().and_then(client_port)),
            access: Access::Running { port: port.into(), status: status.into() },
        })
    }

    fn stopped(target: &AdminArgs) -> Result<Self> {
        let loaded = target.local.load_with_stores()?;
        let admin_tls = target.tls_for(&loaded)?.for_status_of_others();
        let config = loaded.config;
        let volume = Volume::claim(&config)?;
        let history = read_history(&volume.snapshots, &volume.logs)
            .context("cannot read this server's files. For a restore, move its version-2 directory away first")
            .map_err(mark_damage)?;
        let zab = &config.replica.zab;
        // Any server that either list names may have data, so all of them are asked.
        let mut members = zab.seed.members.clone();
        if zab.reconfig
            && let Some(stored) = history.membership
        {
            members.extend(stored.members);
        }
        let admin_port = config.admin.address.as_ref().map(|address| address.port);
        Ok(Self {
            id: zab.id,
            last_logged: history.tree.zxid(),
            members,
            ports: SharedPorts { admin: admin_port, admin_tls, client: client_port(&config) },
            access: Access::Stopped { config: config.into(), volume },
        })
    }

    /// Fails if `request` does not suit this server's data, or if another member serves.
    fn check(&self, request: NewEnsembleRequest) -> Result<Risks> {
        request.check(self.last_logged).map_err(|cause| Exit::Conflict.because(cause))?;
        let answers = OtherMembers::new(&self.members, self.id, self.ports.clone()).search();
        Risks::assess(answers, self.last_logged)
    }
}

fn client_port(config: &Config) -> Option<u16> {
    config.client_ports.plain.as_ref().map(|address| address.port)
}

fn force_offline(config: &Config, volume: &Volume, request: NewEnsembleRequest, after: Epoch) -> Result<NewEnsemble> {
    let tree = match new_ensemble::prepare(config, volume, request, after) {
        Ok(tree) => tree,
        Err(error) => {
            new_ensemble::discard_upload(volume);
            return Err(error);
        }
    };
    new_ensemble::install(config, volume, &tree)?;
    let membership = tree.config().parse::<Membership>().unwrap_or_default();
    Ok(NewEnsemble {
        zxid: tree.zxid(),
        voters: membership.voters().count(),
        has_groups: !membership.groups.is_empty(),
    })
}

/// Waits until the server reports its new history. A server that is the only voter must also serve.
fn wait_for_restart(port: &AdminPort, before: &Status) -> Result<NewEnsemble> {
    let is_done = |now: &Status| {
        let has_new_history = now.epoch >= before.epoch + new_epoch::MIN_JUMP && now.last_logged > before.last_logged;
        has_new_history && (now.voters.len() > 1 || now.role.is_serving())
    };
    let mut deadline = Instant::now() + RESTART_TIMEOUT;
    while Instant::now() < deadline {
        match port.status() {
            Ok(status) if status.role == Role::Loading => deadline = Instant::now() + RESTART_TIMEOUT,
            Ok(status) if is_done(&status) => {
                return Ok(NewEnsemble {
                    zxid: Zxid(status.last_logged),
                    voters: status.voters.len(),
                    has_groups: status.has_groups,
                });
            }
            _ => {}
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    bail!("the server did not found the ensemble again: its log says why")
}

/// The result of a restore or a rebuild.
struct NewEnsemble {
    zxid: Zxid,
    voters: usize,
    has_groups: bool,
}

impl NewEnsemble {
    /// Tells the user what to do next. Fails if the cluster has not started past `after`.
    fn report(&self, after: Epoch) -> Result<()> {
        output::note(format_args!("The ensemble starts again at zxid {}.", self.zxid));
        ensure!(
            self.zxid.epoch() > after,
            "that is not past epoch {}: the server is too old to be told of it",
            after.0
        );
        if self.zxid.epoch() >= new_epoch::FIRST_INEXACT {
            output::note("Its zxids are above 2^53, so a program that holds them as doubles will round them.");
        }
        match self.voters / 2 {
            0 => output::note("This server is its only voter."),
            _ if self.has_groups => output::note(
                "For a quorum, empty the other voters. Once this server runs, start some with an `initialize` file: enough to make a quorum of the \
                 groups together with this server, and not without it.",
            ),
            more => output::note(format_args!(
                "For a quorum, empty the other voters, and start exactly {more} of them with an `initialize` file."
            )),
        }
        Ok(())
    }
}
