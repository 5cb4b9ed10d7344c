//! The API server, the StatefulSet controller and the kubelets, as far as the planner can tell.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::SmallRng;
use serde::{Deserialize, Serialize};

use crate::names::Group;
use crate::observe::Identity;
use crate::record::Record;

pub const CRASHING_IMAGE: &str = "crashing";
pub const UNSCHEDULABLE_IMAGE: &str = "unschedulable";

#[derive(Debug, Default)]
pub struct Kubernetes {
    last_version: u64,
    pub secret: Option<Stored<Record>>,
    pub budget: Option<Stored<BudgetSpec>>,
    pub sets: BTreeMap<Group, Stored<SetSpec>>,
    pub pods: BTreeMap<u16, Stored<Pod>>,
    pub claims: BTreeMap<u16, Stored<Claim>>,
}

#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub uid: u64,
    pub version: u64,
    pub it: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetSpec {
    pub voters: u16,
    pub min_available: u16,
    pub stamp: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetSpec {
    pub replicas: u16,
    /// As the operator last wrote it, which the hash remembers.
    pub applied_replicas: u16,
    pub image: String,
    /// The voters that zoo.cfg lists.
    pub seed: u16,
    pub stamp: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub image: String,
    pub phase: Phase,
    pub is_terminating: bool,
    pub terminating_since: Option<u64>,
    /// `None` while it is ready.
    pub unready_since: Option<u64>,
    pub is_cut_off: bool,
    pub is_in_step: bool,
    pub max_session_ms: u64,
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    Running,
    Crashed,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub has_data: bool,
    pub is_terminating: bool,
    pub stamp: u64,
}

impl<T> Stored<T> {
    pub fn identity(&self, myid: u16) -> Identity {
        Identity { name: myid.to_string(), uid: self.uid.to_string(), version: self.version.to_string() }
    }

    pub fn is(&self, seen: &Identity) -> bool {
        seen.uid == self.uid.to_string() && seen.version == self.version.to_string()
    }

    pub fn edit(&mut self) -> &mut T {
        self.version += 1;
        &mut self.it
    }
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.unready_since.is_none() && !self.is_terminating
    }

    pub fn is_up(&self) -> bool {
        self.phase == Phase::Running && !self.is_cut_off
    }

    pub fn has_bad_image(&self) -> bool {
        [CRASHING_IMAGE, UNSCHEDULABLE_IMAGE].contains(&&*self.image)
    }
}

impl Kubernetes {
    /// Versions are far enough apart that no edit reaches another object's.
    pub fn store<T>(&mut self, it: T) -> Stored<T> {
        self.last_version += 1_000_000;
        Stored { uid: self.last_version, version: self.last_version, it }
    }

    pub fn applied_replicas(&self, group: Group) -> u16 {
        self.sets.get(&group).map_or(0, |set| set.it.applied_replicas)
    }

    /// `kubectl scale statefulset`.
    pub fn scale(&mut self, group: Group, replicas: u16, now: u64) {
        self.sets.entry(group).and_modify(|set| set.edit().replicas = replicas);
        self.keep_replicas(group, now);
    }

    /// The eviction API, with the default policy for pods that are not ready.
    pub fn evict(&mut self, myid: u16) -> bool {
        if let Some(budget) = self.budget.as_ref().map(|budget| &budget.it).filter(|budget| myid <= budget.voters) {
            let others = self.pods.range(..=budget.voters).filter(|(id, pod)| **id != myid && pod.it.is_ready());
            if others.count() < budget.min_available.into() {
                return false;
            }
        }
        self.delete_pod(myid);
        true
    }

    pub fn delete_pod(&mut self, myid: u16) {
        self.pods.entry(myid).and_modify(|pod| pod.edit().is_terminating = true);
    }

    pub fn tick(&mut self, rng: &mut SmallRng, now: u64) {
        self.pods.retain(|_, pod| !(pod.it.is_terminating && !pod.it.is_cut_off && rng.random_bool(0.2)));
        self.claims
            .retain(|myid, claim| !claim.it.is_terminating || self.pods.contains_key(myid) || rng.random_bool(0.8));
        for group in Group::ALL {
            if rng.random_bool(0.4) {
                self.keep_replicas(group, now);
            }
        }
        for pod in self.pods.values_mut() {
            if pod.it.is_terminating {
                pod.it.terminating_since.get_or_insert(now);
            }
            let next = match (pod.it.phase, &*pod.it.image) {
                (Phase::Running, _) | (_, UNSCHEDULABLE_IMAGE) => continue,
                (_, CRASHING_IMAGE) => Phase::Crashed,
                _ => Phase::Running,
            };
            if next != pod.it.phase && !pod.it.is_terminating && rng.random_bool(0.25) {
                let started = pod.edit();
                // As if from a ConfigMap that is far behind.
                (started.phase, started.max_session_ms, started.generation) = (next, 40_000, 1);
            }
        }
    }

    fn keep_replicas(&mut self, group: Group, now: u64) {
        let Some(set) = self.sets.get(&group).map(|set| set.it.clone()) else { return };
        for (_, surplus) in self.pods.range_mut(group.myid(set.replicas)..group.myid(99)) {
            surplus.edit().is_terminating = true;
        }
        for myid in group.myid(0)..group.myid(set.replicas) {
            match self.claims.get(&myid) {
                None => {
                    let claim = self.store(Claim::default());
                    self.claims.insert(myid, claim);
                }
                Some(claim) if !claim.it.is_terminating && !self.pods.contains_key(&myid) => {
                    let pod = self.store(Pod { image: set.image.clone(), unready_since: Some(now), ..Pod::default() });
                    self.pods.insert(myid, pod);
                }
                Some(_) => {}
            }
        }
    }
}
