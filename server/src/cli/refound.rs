//! `zabra restore` and `zabra rebuild`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use zabra_admin::{Role, Status};
use zabra_wire::{ServerId, Zxid};
use zabra_zab::Membership;

use super::api::Api;
use super::exit::Exit;
use super::members::{self, Members};
use super::progress::Progress;
use super::{output, target};
use crate::config::Config;
use crate::history::History;
use crate::refound::{self, Order};
use crate::volume::Volume;

/// How long a server may show no sign of the restart, or be silent. Loading may take any time.
const RESTART_TIME: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Restore {
    /// From `zabra backup` [default: standard input]
    file: Option<PathBuf>,
    /// Go on although another member still has data, which it then loses
    #[arg(long)]
    accept_data_loss: bool,
    /// Write the data directory of a stopped server
    #[arg(long, conflicts_with = "admin")]
    offline: bool,
    #[command(flatten)]
    target: target::Admin,
}

#[derive(Args)]
pub struct Rebuild {
    /// Give up the writes that only the other voters held. Without this nothing is changed
    #[arg(long)]
    accept_data_loss: bool,
    /// Rewrite the data directory of a stopped server
    #[arg(long, conflicts_with = "admin")]
    offline: bool,
    #[command(flatten)]
    target: target::Admin,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let backup: Box<dyn Read> = match self.file.filter(|path| *path != *"-") {
            Some(path) => Box::new(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?),
            None if io::stdin().is_terminal() => {
                return Err(Exit::Usage.because("a terminal would damage the backup: name a file, or use no `exec -t`"));
            }
            None => Box::new(io::stdin()),
        };
        let progress = Progress::start("restoring", "bytes");
        let subject = Subject::find(&self.target, self.offline, |_| Order::Restore)?;
        if subject.others_have_more && !self.accept_data_loss {
            return Err(Exit::Conflict.because(
                "a restore would erase that data: keep it with `zabra rebuild` there, or add --accept-data-loss",
            ));
        }
        match &subject.reach {
            Reach::Running(api, _) => api.restore(progress.reading(backup))?,
            Reach::Stopped(_, volume) => refound::receive(volume, progress.reading(backup)).map_err(Exit::if_damage)?,
        }
        subject.finish()
    }
}

impl Rebuild {
    pub fn run(self) -> Result<()> {
        let _progress = Progress::start("rebuilding", "");
        let subject = Subject::find(&self.target, self.offline, |last| Order::Rebuild { last_logged: last.0 })?;
        if !self.accept_data_loss {
            return Err(Exit::Usage.because(format!(
                "this would keep all up to zxid {}, lose any later write, and end every session. \
                 If a majority of the voters' data is gone for good, add --accept-data-loss",
                subject.last
            )));
        }
        if let Reach::Running(api, status) = &subject.reach {
            api.rebuild(&zabra_admin::Rebuild { volume_id: status.volume_id.clone(), last_logged: subject.last.0 })?;
        }
        subject.finish()
    }
}

enum Reach {
    Running(Api, Box<Status>),
    Stopped(Box<Config>, Volume),
}

/// A server that is fit to found the ensemble again, as far as it and the other members can tell.
struct Subject {
    reach: Reach,
    order: Order,
    last: Zxid,
    others_have_more: bool,
}

impl Subject {
    fn find(target: &target::Admin, offline: bool, order: impl Fn(Zxid) -> Order) -> Result<Self> {
        let (id, last, members, admin_port, reach) = if offline {
            let config = target.local.config()?;
            let volume = Volume::claim(&config)?;
            let history = History::read(&volume.snapshots, &volume.logs).map_err(Exit::if_damage)?;
            let zab = &config.replica.zab;
            let stored = history.membership.filter(|_| zab.reconfig).unwrap_or_default();
            let members: Members = zab.seed.members.clone().into_iter().chain(stored.members).collect();
            let admin_port = config.admin.address.as_ref().map(|address| address.port);
            (zab.id, history.tree.zxid(), members, admin_port, Reach::Stopped(config.into(), volume))
        } else {
            let api = target.api()?;
            let status = api.status()?;
            if status.role == Role::Loading {
                return Err(Exit::Unavailable.because("the server is still loading its data"));
            }
            if status.role.is_serving() {
                return Err(has_a_quorum(ServerId(status.id)));
            }
            let (id, last, port) = (ServerId(status.id), Zxid(status.last_logged), Some(api.address.port));
            (id, last, members::listed_in(&status), port, Reach::Running(api, status.into()))
        };
        let order = order(last);
        refound::check(order, last).map_err(|cause| Exit::Conflict.because(cause))?;
        let others = members::survey(&members, id, admin_port);
        for silent in members.keys().filter(|member| **member != id && !others.contains_key(member)) {
            output::note(format_args!("Server {silent} does not answer. Any data that it has will be replaced."));
        }
        let others_have_more = others.values().any(|other| Zxid(other.last_logged) > last);
        for (id, other) in others {
            if other.role.is_serving() {
                return Err(has_a_quorum(id));
            }
            if Zxid(other.last_logged) > last {
                output::note(format_args!("Server {id} has more data, up to zxid {}.", Zxid(other.last_logged)));
            }
        }
        Ok(Self { reach, order, last, others_have_more })
    }

    fn finish(self) -> Result<()> {
        let (zxid, voters) = match self.reach {
            Reach::Running(api, before) => {
                let after = await_restart(&api, &before)?;
                (Zxid(after.last_logged), after.voters.len())
            }
            Reach::Stopped(config, volume) => {
                let tree = refound::prepare(&config, &volume, self.order).inspect_err(|_| refound::discard(&volume))?;
                let voters = tree.config().parse::<Membership>().map_or(1, |members| members.voters().count());
                let zxid = tree.zxid();
                refound::install(&volume, tree)?;
                (zxid, voters)
            }
        };
        output::note(format_args!("The ensemble starts again at zxid {zxid}."));
        match voters / 2 {
            0 => output::note("This server is its only voter."),
            more => output::note(format_args!(
                "For a quorum, empty the other voters, and start exactly {more} of them with an `initialize` file."
            )),
        }
        Ok(())
    }
}

fn has_a_quorum(serving: ServerId) -> anyhow::Error {
    Exit::Conflict.because(format!("server {serving} serves, so the ensemble has a quorum"))
}

fn await_restart(api: &Api, before: &Status) -> Result<Status> {
    let is_done = |now: &Status| {
        let is_new = now.epoch >= before.epoch + refound::LEAST_EPOCH_JUMP && now.last_logged > before.last_logged;
        is_new && (now.voters.len() > 1 || now.role.is_serving())
    };
    let mut deadline = Instant::now() + RESTART_TIME;
    while Instant::now() < deadline {
        match api.status() {
            Ok(status) if status.role == Role::Loading => deadline = Instant::now() + RESTART_TIME,
            Ok(status) if is_done(&status) => return Ok(status),
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    bail!("the server did not found the ensemble again: its log says why")
}
