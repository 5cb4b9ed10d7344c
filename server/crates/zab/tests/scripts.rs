//! Runs the text traces in `scripts/`.
//!
//! A script is a series of blocks: commands, a line of `---`, and what the servers then did. A command in parentheses
//! prints nothing. To write a script, leave the outputs empty, run `UPDATE_GOLDENFILES=1 cargo test -p zabra-zab`, and
//! read what it has filled in.
//!
//! In the output, `1.3` is the third zxid of epoch 1, `epochs 2/1` are the accepted and the current epoch on disk, and
//! `[1, 2, 3]@1.3` is a membership with its version.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::time::Duration;

use zabra_wire::{Dialect, Epoch, Membership, Mismatch, ServerId, Zxid};
use zabra_zab::{Bootstrap, DataState, EnsembleInfo, Port, Settings};

use crate::ensemble::{Ensemble, Files, Host, Kind, members, millis};

#[derive(goldenscript::Command)]
enum Command {
    /// Begins anew, with empty servers that do not run yet: `ensemble "1 2 3 4o" reconfig=true`. An `o` marks an
    /// observer.
    Ensemble(String, #[arg(key, many, optional)] BTreeMap<String, String>),
    /// The same, with all servers serving in epoch 1 under the voter with the highest id.
    Serving(String, #[arg(key, many, optional)] BTreeMap<String, String>),
    /// Changes the zoo.cfg of these servers, or adds them: `configure 4 list="1 2 3 4"`. See [`configure`].
    Configure(Vec<Host>, BTreeMap<String, String>),
    /// Chooses the kinds of line to print: `show packets disk`.
    Show(#[arg(optional)] Vec<String>),
    /// Prints the state of every server.
    Status,

    Start(Vec<Host>),
    /// A power cut.
    Crash(Vec<Host>),
    /// A crash that also loses the disk.
    Wipe(Vec<Host>),
    Isolate(Vec<Host>),
    /// Holds up all that the first server sends to the second.
    Block(Host, Host),
    /// Delivers what `isolate` and `block` have held up.
    Heal,
    /// Breaks the connection between a learner and its leader.
    Disconnect(Host, Host),
    HoldDisk(Vec<Host>),
    ReleaseDisk(Vec<Host>),
    /// Keeps a copy of a server's directory under a name, also through `ensemble`.
    Save(Host, String),
    /// Puts such a copy in the place of a stopped server's directory. The server notices that it is a copy.
    PutBack(Host, String),
    /// Changes a stopped server's directory: `files 1 accepted=7`. See [`change_files`].
    Files(Host, BTreeMap<String, String>),
    /// From here on there may be two histories.
    AllowForks,

    /// Has this server propose so many transactions, and settles.
    Propose(Host, Option<usize>),
    Reconfig(Host, String),
    Sync(Host),
    HandOver(Host, Option<u64>),
    Bootstrap(Vec<Host>),
    /// These servers find that their trees have this digest, where the last transaction names another.
    Mismatch(Vec<Host>, #[arg(key = "digest")] u64),

    /// Runs until nothing more happens without time passing.
    Settle,
    /// Runs for so many milliseconds.
    Run(u64),
    /// Runs until a line contains this text.
    Until(String),
    /// Runs until every running server serves.
    UntilAllServe,
}

fn configure(settings: &mut Settings, changes: &BTreeMap<String, String>) {
    for (key, value) in changes {
        let number = || value.parse::<usize>().unwrap();
        let is_on = || value.parse::<bool>().unwrap();
        match key.as_str() {
            "list" => settings.seed = members(value),
            "version" => settings.seed.version = parse_zxid(value),
            "proposed" => {
                settings.proposed = Some(Membership { version: parse_zxid("1.9"), ..members(value) });
            }
            "id" => settings.id = ServerId(number() as u64),
            "reconfig" => settings.reconfig = is_on(),
            "standalone" => settings.standalone = is_on(),
            "managed" => settings.is_managed = is_on(),
            "observer" => settings.observer = is_on(),
            "apache" => settings.dialect = if is_on() { Dialect::Apache } else { Dialect::LATEST },
            "on_call" => settings.bootstrap = if is_on() { Bootstrap::OnCall } else { Bootstrap::Unanimous },
            "history_bytes" => settings.history_bytes = number(),
            "backlog_bytes" => settings.backlog_bytes = number(),
            "link_bytes" => settings.link_bytes = number(),
            "last_counter" => settings.last_counter = number() as u32,
            _ => panic!("no setting is called {key}"),
        }
    }
}

fn change_files(files: &mut Files, id: ServerId, changes: &BTreeMap<String, String>) {
    for (key, value) in changes {
        let epoch = || Epoch(value.parse().unwrap());
        match key.as_str() {
            "accepted" => files.accepted_epoch = epoch(),
            "current" => files.current_epoch = epoch(),
            "confirmed" => files.epochs_are_confirmed = value.parse().unwrap(),
            "copy" => files.is_copy = value.parse().unwrap(),
            "lineage" => files.has_lineage = value.parse().unwrap(),
            // The log goes into a snapshot, and is purged.
            "snapshot" => files.take_snapshot(),
            "damaged" => {
                files.is_damaged = true;
                files.data_state = DataState::Recovering;
            }
            // As Apache leaves a directory: without Zabra's ledger.
            "from_apache" => {
                files.info = None;
                files.epochs_are_confirmed = false;
            }
            // As `zabra rebuild` leaves it.
            "rebuilt_in" => {
                files.accepted_epoch = epoch();
                files.current_epoch = epoch();
                files.log.push(crate::ensemble::transaction(
                    Zxid::new(epoch(), 1),
                    0,
                    zabra_wire::OpCode::SET_DATA,
                    &[],
                ));
                files.committed = Zxid::new(epoch(), 1);
                files.take_snapshot();
                files.info = Some(EnsembleInfo::of_new_ensemble(id, 7, epoch(), None));
            }
            _ => panic!("no change is called {key}"),
        }
    }
}

fn parse_zxid(text: &str) -> Zxid {
    let (epoch, counter) = text.split_once('.').unwrap();
    Zxid::new(Epoch(epoch.parse().unwrap()), counter.parse().unwrap())
}

fn parse_kind(name: &str) -> Kind {
    let kinds = [Kind::Votes, Kind::Packets, Kind::Pings, Kind::Links, Kind::Disk, Kind::Owner, Kind::Log];
    kinds.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name)).expect("a kind of line")
}

#[derive(Default)]
struct Runner {
    ensemble: Option<Ensemble>,
    saved: BTreeMap<String, Files>,
    shown: Vec<Kind>,
}

impl Runner {
    /// Returns what the command itself has to say.
    fn execute(&mut self, command: &Command) -> String {
        if let Command::Ensemble(list, settings) | Command::Serving(list, settings) = command {
            // The old ensemble must let go of the log before the new one captures it.
            self.ensemble = None;
            let mut ensemble = Ensemble::new(list);
            for host in ensemble.hosts() {
                configure(&mut ensemble.server(host).settings, settings);
            }
            self.ensemble = Some(ensemble);
        }
        let ensemble = self.ensemble.as_mut().expect("a script begins with an ensemble");
        match command {
            Command::Ensemble(..) => {}
            Command::Serving(..) => {
                for_each(ensemble, &ensemble.hosts(), Ensemble::start);
                ensemble.run_until_all_serve();
                ensemble.trace.clear();
            }
            Command::Configure(hosts, settings) => for_each(ensemble, hosts, |ensemble, host| {
                if !ensemble.hosts().contains(&host) {
                    ensemble.add(host, "");
                }
                configure(&mut ensemble.server(host).settings, settings);
            }),
            Command::Show(kinds) => self.shown = kinds.iter().map(|name| parse_kind(name)).collect(),
            Command::Status => return ensemble.hosts().into_iter().map(|host| ensemble.status(host) + "\n").collect(),

            Command::Start(hosts) => for_each(ensemble, hosts, Ensemble::start),
            Command::Crash(hosts) => for_each(ensemble, hosts, Ensemble::crash),
            Command::Wipe(hosts) => for_each(ensemble, hosts, Ensemble::wipe),
            Command::Isolate(hosts) => for_each(ensemble, hosts, Ensemble::isolate),
            Command::Block(from, to) => ensemble.block(*from, *to),
            Command::Heal => ensemble.heal(),
            Command::Disconnect(one, other) => ensemble.disconnect(*one, *other, Port::Quorum),
            Command::HoldDisk(hosts) => for_each(ensemble, hosts, |all, host| all.server(host).disk_is_held = true),
            Command::ReleaseDisk(hosts) => for_each(ensemble, hosts, |all, host| all.server(host).disk_is_held = false),
            Command::Save(host, name) => {
                self.saved.insert(name.clone(), ensemble.files(*host).clone());
            }
            Command::PutBack(host, name) => {
                *ensemble.files(*host) = Files { is_copy: true, ..self.saved[name].clone() }
            }
            Command::Files(host, changes) => change_files(ensemble.files(*host), ServerId(*host), changes),
            Command::AllowForks => ensemble.allow_forks(),

            Command::Propose(host, count) => {
                for _ in 0..count.unwrap_or(1) {
                    ensemble.propose(*host);
                }
                ensemble.settle();
            }
            Command::Reconfig(host, list) => {
                ensemble.reconfigure(*host, list);
                ensemble.settle();
            }
            Command::Sync(host) => {
                ensemble.peer(*host).sync(Zxid::ZERO);
                ensemble.settle();
            }
            Command::HandOver(host, successor) => match ensemble.peer(*host).hand_over(successor.map(ServerId)) {
                Ok(()) => ensemble.settle(),
                Err(error) => return format!("refused: {error}\n"),
            },
            Command::Bootstrap(hosts) => for_each(ensemble, hosts, |ensemble, host| {
                ensemble.peer(host).bootstrap();
                ensemble.note_log(host);
            }),
            Command::Mismatch(hosts, found) => for_each(ensemble, hosts, |ensemble, host| {
                let zxid = ensemble.process(host).tree.zxid();
                ensemble.peer(host).distrust_tree(Mismatch { zxid, found: *found });
                ensemble.note_log(host);
            }),

            Command::Settle => ensemble.settle(),
            Command::Run(duration) => ensemble.run_for(millis(*duration)),
            Command::Until(text) => ensemble.run_until(text),
            Command::UntilAllServe => ensemble.run_until_all_serve(),
        }
        String::new()
    }
}

fn for_each(ensemble: &mut Ensemble, hosts: &[Host], mut action: impl FnMut(&mut Ensemble, Host)) {
    for host in hosts {
        action(ensemble, *host);
    }
}

impl goldenscript::Runner for Runner {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        let mut time = self.ensemble.as_ref().map_or(Duration::ZERO, Ensemble::now);
        let own_output = self.execute(command);
        let mut output = String::new();
        for line in std::mem::take(&mut self.ensemble.as_mut().unwrap().trace) {
            if !self.shown.contains(&line.kind) {
                continue;
            }
            if line.at > time {
                writeln!(output, "... {} ms pass", (line.at - time).as_millis())?;
                time = line.at;
            }
            writeln!(output, "{}", line.text)?;
        }
        Ok(output + &own_output)
    }
}

macro_rules! scripts {
    ($($name:ident)*) => {
        $(
            #[test]
            fn $name() {
                let path = concat!("tests/scripts/", stringify!($name), ".txt");
                goldenscript::run(&mut Runner::default(), path).unwrap();
            }
        )*

        #[test]
        fn every_script_is_run() {
            let listed = [$(concat!(stringify!($name), ".txt")),*];
            for file in std::fs::read_dir("tests/scripts").unwrap() {
                let name = file.unwrap().file_name();
                assert!(listed.contains(&name.to_str().unwrap()), "{name:?} is not in the list of scripts");
            }
        }
    };
}

scripts! {
    election discovery synchronisation broadcast leader_change sync heartbeats slow_disks catching_up
    handover reconfig edits bootstrap lost_disk copies doubtful_files other_histories apache groups unfinished_reconfig
}
