//! Takes the operator's requests, suffers faults, and checks what must always hold.

use std::collections::BTreeMap;
use std::rc::Rc;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use serde::Deserialize;

use super::ensemble::{Ensemble, can_vote};
use super::kubernetes::{BudgetSpec, Kubernetes, Phase, SetSpec, Stored};
use crate::api::Retention;
use crate::cluster::Cluster;
use crate::fixtures::record;
use crate::names::Group;
use crate::observe::Identity;
use crate::plan::{Step, Write};
use crate::record::{MIN_REDUNDANT_VOTERS, Record};
use crate::resources::Kind;

#[derive(Debug)]
pub struct World {
    pub now: u64,
    pub cluster: Rc<Cluster>,
    pub kubernetes: Kubernetes,
    pub ensemble: Ensemble,
    /// How often each kind of step has taken effect.
    pub taken: BTreeMap<&'static str, u64>,
    last_fault: Option<u64>,
    healed_at: Option<u64>,
    was_drained: bool,
}

impl World {
    pub fn new(cluster: Cluster) -> Self {
        let (kubernetes, ensemble, taken) = Default::default();
        Self {
            now: 0,
            cluster: cluster.into(),
            kubernetes,
            ensemble,
            taken,
            last_fault: None,
            healed_at: None,
            was_drained: false,
        }
    }

    pub fn tick(&mut self, rng: &mut SmallRng) {
        self.now += 1;
        self.kubernetes.tick(rng, self.now);
        self.ensemble.tick(&mut self.kubernetes, rng, self.now);
        let members = || self.kubernetes.pods.range(..=self.ensemble.voters);
        assert!(
            self.last_fault.is_some()
                || self.was_drained
                || members().filter(|(_, pod)| pod.it.has_bad_image()).count() <= 1,
            "a bad image has spread: {self:#?}"
        );
    }

    /// Returns whether the request took effect.
    pub fn receive(&mut self, step: &Step, planned_at: u64) -> bool {
        let had_quorum = self.will_have_quorum();
        if !self.carry_out(step) {
            return false;
        }
        *self.taken.entry(step.name()).or_default() += 1;
        // No planner can foresee a fault or a silent pod's return, nor restart one of two voters without an outage.
        let healed_at = self.healed_at.filter(|_| matches!(step, Step::Replace(_)));
        let is_unforeseen = self.last_fault.max(healed_at).is_some_and(|tick| tick >= planned_at);
        let is_inevitable = matches!(step, Step::Evict(_) | Step::Replace(_)) && self.is_fragile();
        assert!(
            !had_quorum || self.will_have_quorum() || is_unforeseen || is_inevitable,
            "the quorum was lost to the step '{step}': {self:#?}"
        );
        let members = self.ensemble.most_voters();
        assert!(
            self.kubernetes.applied_replicas(Group::Voters) >= members,
            "'{step}' left a voter without a pod: {self:#?}"
        );
        let loses_claim = self.kubernetes.claims.range(..=members).any(|(_, claim)| claim.it.is_terminating);
        assert!(!loses_claim, "'{step}' left a voter with a deleted claim: {self:#?}");
        true
    }

    /// Asks to evict every pod at once, or some of them.
    pub fn drain(&mut self, rng: &mut SmallRng) {
        if self.is_fragile() || self.ensemble.version == 0 {
            return;
        }
        let (had_quorum, share) = (self.will_have_quorum(), rng.random_range(0.0..1.0));
        let victims: Vec<_> = self.kubernetes.pods.keys().copied().filter(|_| rng.random_bool(share)).collect();
        victims.into_iter().for_each(|myid| self.was_drained |= self.kubernetes.evict(myid));
        assert!(!had_quorum || self.will_have_quorum(), "the budget let a drain take the quorum: {self:#?}");
    }

    /// Crashes a server, cuts it off or lets it back, deletes its pod, or wipes its volume.
    pub fn strike(&mut self, rng: &mut SmallRng) {
        let Some(&myid) = self.kubernetes.pods.keys().choose(rng) else { return };
        let has_data = |myid| self.kubernetes.claims.get(&myid).is_some_and(|claim| claim.it.has_data);
        let can_lose_data = !self.is_fragile()
            && self.ensemble.version > 0
            && self.ensemble.proposed.is_none()
            && (1..=self.ensemble.voters).all(has_data);
        let pod = self.kubernetes.pods.get_mut(&myid).unwrap().edit();
        pod.is_in_step = false;
        pod.unready_since.get_or_insert(self.now);
        match rng.random_range(0..4) {
            0 if pod.phase == Phase::Running => pod.phase = Phase::Crashed,
            1 => pod.is_cut_off = !pod.is_cut_off,
            2 if can_lose_data => {
                self.kubernetes.pods.remove(&myid);
                self.kubernetes.claims.remove(&myid);
            }
            _ => pod.is_terminating = true,
        }
        self.ensemble.check_leader(&mut self.kubernetes, rng);
        self.last_fault = Some(self.now);
    }

    /// Somebody pauses the cluster and scales one of its StatefulSets.
    pub fn scale_astray(&mut self, rng: &mut SmallRng) {
        if self.ensemble.version > 0 {
            self.set_paused(true);
            let group = Group::ALL[rng.random_range(0..Group::ALL.len())];
            self.kubernetes.scale(group, rng.random_range(0..=self.ensemble.voters + 1), self.now);
            self.last_fault = Some(self.now);
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        Rc::make_mut(&mut self.cluster).spec.paused = paused;
    }

    pub fn heal(&mut self) {
        self.healed_at = self.kubernetes.pods.values().any(|pod| pod.it.is_cut_off).then_some(self.now);
        self.kubernetes.pods.values_mut().for_each(|pod| pod.it.is_cut_off = false);
    }

    pub fn has_reached_spec(&self) -> bool {
        let (cluster, kubernetes) = (&self.cluster, &self.kubernetes);
        let voters = cluster.wanted_voters;
        let myids = || (1..=voters).chain((0..cluster.observers).map(|ordinal| Group::Observers.myid(ordinal)));
        let budget = (voters >= MIN_REDUNDANT_VOTERS).then_some((voters, voters - 1));
        (self.ensemble.voters, self.ensemble.proposed) == (voters, None)
            && self.ensemble.leader.is_some()
            && kubernetes.pods.keys().copied().eq(myids())
            && kubernetes.pods.values().all(|Stored { it: pod, .. }| {
                pod.is_ready()
                    && Some(&pod.image) == cluster.spec.image.as_ref()
                    && pod.max_session_ms == cluster.timing.max_session_ms
            })
            && kubernetes.budget.as_ref().map(|budget| (budget.it.voters, budget.it.min_available)) == budget
            && (cluster.spec.storage.when_scaled == Retention::Retain || kubernetes.claims.keys().copied().eq(myids()))
    }

    fn is_fragile(&self) -> bool {
        self.ensemble.voters < MIN_REDUNDANT_VOTERS
    }

    /// Whether a quorum is left once the pods that are going have gone.
    fn will_have_quorum(&self) -> bool {
        let kubernetes = &self.kubernetes;
        self.ensemble.is_quorum(|myid| can_vote(kubernetes, myid) && !kubernetes.pods[&myid].it.is_terminating)
    }

    fn carry_out(&mut self, step: &Step) -> bool {
        let Self { kubernetes, ensemble, .. } = self;
        let myid = |name: &str| name.parse::<u16>().unwrap();
        let live = |pod: &Identity| kubernetes.pods.get(&myid(&pod.name));
        match step {
            Step::CreateRecord { voters } if kubernetes.secret.is_none() => {
                kubernetes.secret = Some(kubernetes.store(record(*voters)));
                true
            }
            Step::CreateRecord { .. } => false,
            Step::RecordFounders { founders, version } => {
                self.edit_record(version, |record| record.founders = Some(founders.clone()))
            }
            Step::RecordMembership { membership, version } => {
                self.edit_record(version, |record| record.membership = *membership)
            }
            Step::Apply(writes) => writes.iter().all(|write| self.apply(write)),
            Step::Repair(write) => self.apply(write),
            Step::Delete(_, seen) => kubernetes.budget.take_if(|budget| budget.is(seen)).is_some(),
            Step::Found(founder) => {
                let claim = kubernetes.claims.get_mut(&founder.myid);
                claim
                    .filter(|it| it.uid.to_string() == founder.volume_id)
                    .map(|claim| claim.it.has_data = true)
                    .is_some()
            }
            Step::ChangeMembers(call) | Step::CancelChange(call) => {
                ensemble.change(myid(&call.pod), &call.body, kubernetes)
            }
            Step::HandOver { call, .. } => ensemble.hand_over(myid(&call.pod), &call.body, kubernetes),
            Step::Evict(pod) => {
                live(pod).is_some_and(|it| it.uid.to_string() == pod.uid) && kubernetes.evict(myid(&pod.name))
            }
            Step::Replace(pod) => {
                live(pod).is_some_and(|it| it.is(pod)).then(|| kubernetes.delete_pod(myid(&pod.name))).is_some()
            }
            Step::SetSessionBounds(calls) => {
                for call in calls {
                    let pod = kubernetes.pods.get_mut(&myid(&call.pod)).map(|pod| &mut pod.it);
                    if let Some(pod) = pod.filter(|pod| pod.is_up() && pod.generation < call.body.generation) {
                        (pod.generation, pod.max_session_ms) = (call.body.generation, call.body.max_ms.into());
                    }
                }
                true
            }
            Step::ReserveClaim { claim, .. } | Step::DeleteClaim(claim) => {
                let live = kubernetes.claims.get_mut(&myid(&claim.name)).filter(|live| live.is(claim));
                let Some(live) = live.map(Stored::edit) else { return false };
                match step {
                    Step::ReserveClaim { stamp, .. } => live.stamp = *stamp,
                    _ => live.is_terminating = true,
                }
                true
            }
            Step::CreateKeyring
            | Step::ExcludeKeyring { .. }
            | Step::Renew { .. }
            | Step::RecordMove { .. }
            | Step::TakeOver { .. }
            | Step::TakeOverKeyring(_)
            | Step::StopCopy(_)
            | Step::GuardClaim { .. }
            | Step::GuardRecord { .. }
            | Step::GrowClaim { .. }
            | Step::SetClaimOwners { .. }
            | Step::SetRecordOwners { .. } => {
                panic!("nothing in the model calls for '{step}'")
            }
        }
    }

    fn edit_record(&mut self, version: &str, edit: impl FnOnce(&mut Record)) -> bool {
        let secret = self.kubernetes.secret.as_mut().filter(|secret| secret.version.to_string() == version);
        secret.map(Stored::edit).map(edit).is_some()
    }

    /// Server-side apply heeds the version only if the object exists.
    fn apply(&mut self, Write { object, replaces }: &Write) -> bool {
        let kubernetes = &mut self.kubernetes;
        let is_expected = |version: Option<u64>| version.is_none_or(|it| Some(it.to_string()) == *replaces);
        if object.key.kind == Kind::PodDisruptionBudget {
            let is_due = is_expected(kubernetes.budget.as_ref().map(|budget| budget.version));
            if is_due {
                kubernetes.budget = Some(kubernetes.store(BudgetSpec::deserialize(&object.body).unwrap()));
            }
            return is_due;
        }
        let group = if object.key.name == self.cluster.names.cluster { Group::Voters } else { Group::Observers };
        if !is_expected(kubernetes.sets.get(&group).map(|set| set.version)) {
            return false;
        }
        let set = kubernetes.store(SetSpec::deserialize(&object.body).unwrap());
        if group == Group::Voters && self.ensemble.version == 0 {
            assert!([0, set.it.seed].contains(&self.ensemble.voters), "the founders were given two lists of voters");
            self.ensemble.voters = set.it.seed;
        }
        kubernetes.sets.insert(group, set);
        true
    }
}
