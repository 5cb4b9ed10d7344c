//! A pass of the operator, one read or write at a time, in the order of `observe` and `act`.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::json;
use zabra_admin::{Certificates, Status};

use super::kubernetes::{BudgetSpec, Phase, SetSpec, Stored};
use super::world::World;
use crate::cluster::Cluster;
use crate::fixtures::{VERSION, credentials, nothing};
use crate::names::Group;
use crate::observe::{Claim, Observed, Server, ServerState, Set, StoredKeyring, StoredRecord};
use crate::plan::{Step, Write, plan_with};
use crate::record::Record;
use crate::resources::{Kind, Object, Part};
use crate::tls::{Keyring, fingerprints};

const GRACE_TICKS: u64 = 80;
/// Every server has loaded it from the start.
static KEYRING: LazyLock<Keyring> = LazyLock::new(|| Keyring::settled(credentials()));
static LOADED: LazyLock<Certificates> = LazyLock::new(|| Certificates {
    own: KEYRING.current.fingerprint(),
    trusted: fingerprints(&KEYRING.trusted()).collect(),
});
const READS: [fn(&mut View, &World); 9] = [
    View::read_record,
    View::read_budget,
    |view, world| view.read_set(world, Group::Voters),
    |view, world| view.read_set(world, Group::Observers),
    View::read_pods,
    View::read_claims,
    |view, world| view.ask(world, 0),
    |view, world| view.ask(world, 1),
    |view, world| view.ask(world, 2),
];

#[derive(Default)]
pub struct Operator {
    view: Option<View>,
    began_at: u64,
    reads_done: usize,
    /// Each step is one request, or several that stop at the first failure.
    steps: VecDeque<VecDeque<Step>>,
}

struct View {
    cluster: Rc<Cluster>,
    observed: Observed,
    budget: Option<Stored<BudgetSpec>>,
    sets: BTreeMap<Group, Stored<SetSpec>>,
}

impl Operator {
    /// Makes the next read, or returns the next request with the tick at which its pass began.
    pub fn advance(&mut self, world: &World) -> Option<(Step, u64)> {
        self.steps.retain(|requests| !requests.is_empty());
        if let Some(requests) = self.steps.front_mut() {
            return Some((requests.pop_front()?, self.began_at));
        }
        let Some(view) = &mut self.view else {
            *self = Self { view: Some(View::new(world)), began_at: world.now, ..Self::default() };
            return None;
        };
        READS[self.reads_done](view, world);
        self.reads_done += 1;
        if self.reads_done == READS.len() {
            let requests = |step| match step {
                Step::Apply(writes) => writes.into_iter().map(|write| Step::Apply(vec![write])).collect(),
                step => [step].into(),
            };
            self.steps = self.view.take()?.plan().into_iter().map(requests).collect();
        }
        None
    }

    pub fn learn_of_failure(&mut self) {
        self.steps.pop_front();
    }

    pub fn sees_nothing_to_do(world: &World) -> bool {
        let mut view = View::new(world);
        READS.iter().for_each(|read| read(&mut view, world));
        view.plan().is_empty()
    }
}

impl View {
    fn new(world: &World) -> Self {
        let mut observed = nothing();
        observed.secrets.keyring = StoredKeyring::Present { keyring: KEYRING.clone().into(), version: VERSION.into() };
        Self { cluster: world.cluster.clone(), observed, budget: None, sets: BTreeMap::new() }
    }

    fn read_record(&mut self, world: &World) {
        if let Some(Stored { it, version, .. }) = &world.kubernetes.secret {
            let version = version.to_string();
            self.observed.record = StoredRecord::Present { record: it.clone(), version, owners: Vec::new() };
        }
    }

    fn read_budget(&mut self, world: &World) {
        self.budget = world.kubernetes.budget.clone();
        self.observed.stamp = self.budget.as_ref().map_or(0, |budget| budget.it.stamp);
    }

    fn read_set(&mut self, world: &World, group: Group) {
        let Some(set) = world.kubernetes.sets.get(&group) else { return };
        let summary = Set {
            replicas: set.it.replicas,
            revision: Some(set.it.image.clone()),
            claim_template: None,
            client_ports: Vec::new(),
        };
        self.observed.sets.insert(group, summary);
        self.observed.stamp = self.observed.stamp.max(set.it.stamp);
        self.sets.insert(group, set.clone());
    }

    fn read_pods(&mut self, world: &World) {
        for (&myid, stored) in &world.kubernetes.pods {
            let pod = &stored.it;
            let state = match pod.phase {
                _ if pod.is_terminating => ServerState::Waiting(String::new()),
                Phase::Starting => ServerState::Waiting(String::new()),
                Phase::Crashed => ServerState::Failing(String::new()),
                Phase::Running => ServerState::Silent(String::new()),
            };
            let out_since = if pod.is_terminating { pod.terminating_since } else { pod.unready_since };
            let server = Server {
                pod: stored.identity(myid),
                group: group_of(myid),
                myid,
                node: None,
                revision: Some(pod.image.clone()),
                is_ready: pod.is_ready(),
                is_overdue: out_since.is_some_and(|since| world.now > since + GRACE_TICKS),
                was_oom_killed: false,
                is_terminating: pod.is_terminating,
                awaits_velero: false,
                config_key: None,
                client_ports: Vec::new(),
                state,
            };
            self.observed.servers.insert(myid, server);
        }
    }

    fn read_claims(&mut self, world: &World) {
        for (&myid, stored) in &world.kubernetes.claims {
            let claim = Claim {
                identity: stored.identity(myid),
                group: group_of(myid),
                requested_bytes: self.cluster.volume_bytes,
                capacity_bytes: Some(self.cluster.volume_bytes),
                is_terminating: stored.it.is_terminating,
                owners: Vec::new(),
                stamp: stored.it.stamp,
                guard: BTreeMap::new(),
            };
            self.observed.claims.insert(myid, claim);
        }
    }

    /// Servers answer at different moments.
    fn ask(&mut self, world: &World, third: u16) {
        for (&myid, server) in self.observed.servers.iter_mut().filter(|(myid, _)| *myid % 3 == third) {
            let pod = world.kubernetes.pods.get(&myid).filter(|pod| pod.uid.to_string() == server.pod.uid);
            if matches!(server.state, ServerState::Silent(_)) && pod.is_some_and(|pod| pod.it.is_up()) {
                let report = world.ensemble.report(myid, &world.kubernetes);
                let report = Status { peer_certificates: Some(LOADED.clone()), ..report }.into();
                server.state = ServerState::Reporting { address: IpAddr::V4(Ipv4Addr::LOCALHOST), report };
            }
        }
    }

    fn plan(&self) -> Vec<Step> {
        plan_with(&self.cluster, &self.observed, |record| self.writes(record)).unwrap_or_default()
    }

    /// Stands in for `objects::steps`, with only the fields that the model heeds.
    fn writes(&self, Record { membership, .. }: &Record) -> Vec<Step> {
        let (image, stamp) = (self.cluster.spec.image.clone().unwrap(), membership.stamp());
        let replicas = membership.pods(self.cluster.wanted_voters);
        let set =
            |replicas, seed, stamp| SetSpec { replicas, applied_replicas: replicas, image: image.clone(), seed, stamp };
        let budget =
            membership.budget().map(|it| BudgetSpec { voters: it.voters, min_available: it.min_available, stamp });
        let surplus = self
            .budget
            .as_ref()
            .filter(|_| budget.is_none())
            .map(|it| Step::Delete(Kind::PodDisruptionBudget, it.identity(0)));
        let budget = budget.and_then(|budget| self.write(Part::DisruptionBudget, budget, self.budget.as_ref()));
        let (mut writes, mut repairs) = (Vec::from_iter(budget), Vec::new());
        let sets = [set(replicas, membership.voters, stamp), set(self.cluster.observers, 0, 0)];
        for (group, wanted) in Group::ALL.into_iter().zip(sets) {
            let live = self.sets.get(&group);
            let was_applied =
                live.is_some_and(|live| SetSpec { replicas: wanted.replicas, ..live.it.clone() } == wanted);
            let write = self.write(Part::StatefulSet(group), wanted, live);
            if was_applied { repairs.extend(write.map(Step::Repair)) } else { writes.extend(write) }
        }
        repairs.into_iter().chain((!writes.is_empty()).then_some(Step::Apply(writes))).chain(surplus).collect()
    }

    fn write<T: PartialEq + Serialize>(&self, part: Part, wanted: T, live: Option<&Stored<T>>) -> Option<Write> {
        live.is_none_or(|live| live.it != wanted).then(|| Write {
            object: Object { key: part.key(&self.cluster.names), body: json!(wanted) },
            replaces: live.map(|live| live.version.to_string()),
        })
    }
}

fn group_of(myid: u16) -> Group {
    if myid < Group::Observers.myid(0) { Group::Voters } else { Group::Observers }
}
