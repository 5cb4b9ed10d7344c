//! The servers, clients and disks of one run, and the loop that hands each event to its owner.
//!
//! Other modules add to [`World`] what can be done to it (`faults`, `mishaps`, `loads`) and seen of it (`inspect`).

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::Duration;

use tracing::{debug, info_span};
use zabra_replica::{Consensus, Settings};
use zabra_storage::Error;
use zabra_wire::Zxid;
use zabra_zab::Bootstrap;

use crate::checker::Checker;
use crate::client::Client;
use crate::disk::Disk;
use crate::guarantees::require;
use crate::mishaps::{BadMember, COPY_HOST_OFFSET, Trouble};
use crate::network::{Host, Network, Segment, Service, Socket};
use crate::plan::pick;
use crate::server::{DiskJournal, Exit, Process, Thread, WriterEvent};
use crate::timeline::{Event, NEVER, Timeline};
use crate::{Crash, Plan, Tally};

/// How long a run may wait for something that must happen in the end.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);
/// How often [`World::run_until`] tests its condition.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// All that a server or a client can touch beyond itself.
pub(crate) struct Environment {
    pub timeline: Timeline,
    pub network: Network,
    pub checker: Checker,
    /// By host. A journal outlives its server's process, and its disk too.
    pub disk_journals: BTreeMap<u64, DiskJournal>,
    /// Whether random faults are being injected. Clients then also close their sessions at random.
    pub has_random_faults: bool,
}

/// One run: an ensemble, its clients, and the network and disks that they use.
///
/// A server is named by a number that is both its id and its host. Only a running copy of a server has a host that
/// differs from its id.
pub struct World {
    pub(crate) plan: Plan,
    pub(crate) env: Environment,
    pub(crate) disks: BTreeMap<u64, Disk>,
    /// The servers that are running.
    pub(crate) processes: BTreeMap<u64, Process>,
    pub(crate) clients: Vec<Client>,
    /// The servers that are not known to have the whole history on disk: at first all, and later each that loses data.
    pub(crate) may_lack_data: BTreeSet<u64>,
    /// A member with too short a list may have led a few of the others. So few voters may be unable to spare a disk.
    pub(crate) may_have_shrunk: bool,
    /// The servers whose files have ever been tampered with, and which may therefore find damage.
    pub(crate) tampered_with: BTreeSet<u64>,
    /// The servers that are told at each start to bootstrap, as the operator or an `initialize` file tells them.
    pub(crate) told_to_bootstrap: BTreeSet<u64>,
    /// The voters that a server's zoo.cfg lists, for each server that does not list all of the plan's voters.
    pub(crate) member_lists: BTreeMap<u64, Vec<u64>>,
    /// Whether only the plan's first voters exist yet.
    pub(crate) is_yet_to_grow: bool,
    pub(crate) bad_member: Option<BadMember>,
    /// What [`World::copy_files`] has copied.
    pub(crate) older_copies: BTreeMap<u64, Disk>,
}

impl World {
    /// Starts the plan's servers on empty disks.
    pub fn new(plan: Plan) -> Self {
        let disks = (1..=plan.servers()).map(|id| (id, Disk::default())).collect();
        Self::on_disks(plan, disks)
    }

    pub(crate) fn on_disks(plan: Plan, disks: BTreeMap<u64, Disk>) -> Self {
        let mut env = Environment {
            timeline: Timeline::new(plan.seed),
            network: Network::new(plan.network_ms),
            checker: Checker::default(),
            disk_journals: (1..=plan.servers()).map(|id| (id, DiskJournal::default())).collect(),
            has_random_faults: false,
        };
        let is_yet_to_grow = plan.first_voters < plan.voters;
        let mut member_lists = BTreeMap::new();
        if is_yet_to_grow {
            for id in 1..=plan.first_voters {
                member_lists.insert(id, Vec::from_iter(1..=plan.first_voters));
            }
        }
        let mut told_to_bootstrap = BTreeSet::new();
        if plan.bootstrap == Bootstrap::OnCall {
            told_to_bootstrap.extend(1..=plan.voters);
        }
        let mut world = Self {
            disks,
            processes: BTreeMap::new(),
            clients: (0..plan.clients).map(|index| Client::new(index, &plan, &mut env)).collect(),
            may_lack_data: (1..=plan.servers()).collect(),
            may_have_shrunk: false,
            tampered_with: BTreeSet::new(),
            told_to_bootstrap,
            member_lists,
            is_yet_to_grow,
            bad_member: None,
            older_copies: BTreeMap::new(),
            env,
            plan,
        };
        for id in 1..=world.plan.servers() {
            world.start(id);
        }
        world
    }

    /// What the zoo.cfg on this host says.
    pub(crate) fn settings(&self, host: u64) -> Settings {
        let id = host % COPY_HOST_OFFSET;
        let Some(voters) = self.member_lists.get(&id) else { return self.plan.settings(id) };
        let mut settings = self.plan.settings_listing(id, voters);
        if let Some(Trouble::LeadsAloneInALateVersion) = self.trouble_of(id) {
            settings.zab.seed.version = Zxid(1 << 50);
        }
        settings
    }

    /// Starts a server, unless it is running or does not exist yet.
    pub fn start(&mut self, id: u64) {
        let exists = self.disks.contains_key(&id) && !(self.is_yet_to_grow && id > self.plan.first_voters);
        if self.processes.contains_key(&id) || !exists {
            return;
        }
        let _span = info_span!("", at = ?self.now(), server = id).entered();
        self.env.network.unpowered.remove(&Host::Server(id));
        match Process::start(id, &self.disks[&id], self.settings(id), &self.plan, &mut self.env) {
            Ok(mut process) => {
                process.is_bad_member = self.trouble_of(id).is_some();
                if self.told_to_bootstrap.contains(&id) {
                    process.tell_writer(WriterEvent::Call(Box::new(|writer| writer.bootstrap())), &mut self.env);
                }
                self.processes.insert(id, process);
            }
            Err(error) => self.exit_on_disk_error(id, error),
        }
    }

    /// A server exits on any error from its store. The error must be one that a fault explains.
    fn exit_on_disk_error(&mut self, id: u64, error: Error) {
        let (is_injected, path) = match &error {
            Error::Io { cause, path } => (cause.kind() == ErrorKind::StorageFull, path),
            Error::Unusable { path, .. } => (false, path),
            // A starting server deals with damage by itself. But rot in an old log shows only later, when a truncation
            // reads that log.
            Error::Damaged { path, .. } => (self.processes.contains_key(&id) && self.tampered_with.contains(&id), path),
        };
        require!(Recovery, is_injected, "server {id}: {error}");
        debug!("{error}");
        self.env.disk_journals.entry(id).or_default().failed_files.push(path.display().to_string());
        let how = pick(&mut self.env.timeline.rng, &[Crash::Kill, Crash::PowerCut]);
        self.crash_for_a_while(id, how);
    }

    pub fn run_for(&mut self, time: Duration) {
        self.watch_for(time, |_| ());
    }

    /// Runs for `time`, and shows the world to `watch` after every event.
    pub fn watch_for(&mut self, time: Duration, mut watch: impl FnMut(&Self)) {
        let end = self.now() + time;
        while let Some(event) = self.env.timeline.advance(end) {
            self.handle(event);
            watch(self);
        }
    }

    /// Runs until a condition holds, which it must within a minute. The condition is tested every 20 ms.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.now() + PROGRESS_TIMEOUT;
        while !holds(self) {
            require!(Liveness, self.now() < deadline, "still waiting until {what}{}", self.describe_servers());
            self.run_for(POLL_INTERVAL);
        }
    }

    /// As [`Self::run_until`], but stops at the very event after which the condition holds. This is slower.
    #[track_caller]
    pub fn run_exactly_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.now() + PROGRESS_TIMEOUT;
        while !holds(self) {
            require!(Liveness, self.now() < deadline, "still waiting until {what}{}", self.describe_servers());
            if let Some(event) = self.env.timeline.advance(deadline) {
                self.handle(event);
            }
        }
    }

    /// A line for each server that runs.
    fn describe_servers(&self) -> String {
        let line = |id: &u64| {
            let Consensus { activity, data_state, epoch, last_logged, membership, obstacle, .. } =
                self.consensus(*id)?;
            let voters: Vec<_> = membership.voters().map(|id| id.0).collect();
            Some(format!(
                "\nserver {id}: {activity:?}, {data_state:?}, epoch {epoch}, {last_logged}, {voters:?}, {obstacle:?}"
            ))
        };
        self.processes.keys().filter_map(line).collect()
    }

    fn handle(&mut self, event: Event) {
        let env = &mut self.env;
        match event {
            Event::RunThread(id, thread) => self.run_thread(id, thread),
            Event::RunClient(index) => self.clients[index].run(env),
            Event::Arrive(socket) => {
                if let Some((host, segment)) = env.network.arrive(&mut env.timeline, socket) {
                    self.deliver(host, socket, segment);
                }
            }
            Event::Reset(socket) => {
                if let Some(host) = env.network.host_of(socket) {
                    env.network.close_silently(&mut env.timeline, socket);
                    self.deliver(host, socket, Segment::End);
                }
            }
            Event::Restart(id) => self.start(id),
            Event::EndCut(from, to) => {
                env.network.cuts.remove(&(from, to));
            }
            Event::EndSlowness(host) => {
                env.network.slow.remove(&host);
            }
        }
    }

    fn run_thread(&mut self, id: u64, thread: Thread) {
        let _span = info_span!("", at = ?self.now(), server = id).entered();
        let Some(process) = self.processes.get_mut(&id) else { return };
        match process.run(thread, &mut self.env) {
            Ok(()) => {}
            Err(Exit::DiskFailed(error)) => self.exit_on_disk_error(id, error),
            Err(Exit::Restart) => {
                self.crash(id, Crash::Kill);
                self.start(id);
            }
        }
    }

    fn deliver(&mut self, host: Host, socket: Socket, segment: Segment) {
        match host {
            Host::Client(index) => self.clients[index].deliver(socket, segment, &mut self.env),
            Host::Server(id) => {
                // A member that leads alone is another ensemble, so this ensemble's clients are kept away from it.
                let is_refused = matches!(segment, Segment::Open(Service::Clients)) && self.leads_alone(id);
                match self.processes.get_mut(&id) {
                    Some(process) if !is_refused => process.deliver(socket, segment, &mut self.env),
                    _ => self.env.network.close(&mut self.env.timeline, socket),
                }
            }
        }
    }

    /// Runs until every running server is in step, and then until every client has had a new write acknowledged.
    #[track_caller]
    pub fn settle(&mut self) {
        self.run_until("every server is in step", |world| world.processes.keys().all(|id| world.is_in_step(*id)));
        let before: Vec<_> = self.clients.iter().map(|client| client.counts.acknowledged_writes).collect();
        self.run_until("every client writes", |world| {
            let mut clients = world.clients.iter().zip(&before);
            world.leader().is_some() && clients.all(|(client, before)| client.counts.acknowledged_writes > *before)
        });
    }

    /// The clients send nothing more, not even pings, so their sessions will expire.
    pub fn stop_clients(&mut self) {
        for client in &mut self.clients {
            client.frozen_until = NEVER;
        }
    }

    /// The clients go back to their usual workload.
    pub fn resume_clients(&mut self) {
        for client in &mut self.clients {
            client.resume(&mut self.env);
        }
    }

    /// Ends all faults, waits until the ensemble is whole and quiet, and checks the run against every guarantee.
    ///
    /// The world can still be inspected afterwards, but its clients have stopped.
    pub fn finish(&mut self) -> Tally {
        self.heal();
        self.run_until("the bad member reports its conflict", Self::has_bad_member_reported_or_rejoined);
        self.repair_bad_member();
        if self.is_yet_to_grow {
            self.settle();
            self.grow();
        }
        for id in Vec::from_iter(self.member_lists.keys().copied()) {
            self.restart_with_whole_list(id);
        }
        self.heal();
        self.settle();
        self.stop_clients();
        self.run_until("every session has expired and all trees are the same", Self::is_quiescent);
        for id in self.disks.keys() {
            let mismatches = self.consensus(*id).map(|report| report.digest_mismatches);
            require!(Agreement, mismatches == Some(0), "the tree of server {id} does not match its leader's digests");
        }
        let tree = self.tree(1).expect("every server runs");
        self.env.checker.check_against_final_tree(&tree)
    }

    /// Whether every server runs, has no session left, and has applied the same transactions.
    fn is_quiescent(&self) -> bool {
        let Some(first) = self.tree(1) else { return false };
        let is_level = |id: &u64| {
            self.tree(*id).is_some_and(|tree| tree.zxid() == first.zxid() && tree.sessions().next().is_none())
        };
        self.disks.keys().all(is_level)
    }
}
