//! The servers, as far as the planner can tell: elections, catching up, and changes of membership.

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use zabra_admin::{Change, ChangeMembers, HandOver, Learner, Role, Status};

use super::kubernetes::Kubernetes;
use crate::names::Group;
use crate::record::majority;

#[derive(Debug, Default)]
pub struct Ensemble {
    pub voters: u16,
    /// Zero until the first leader.
    pub version: u64,
    /// Logged and not committed. Until then, every decision needs a majority of both memberships.
    pub proposed: Option<u16>,
    pub leader: Option<u16>,
    epoch: u32,
}

impl Ensemble {
    pub fn is_quorum(&self, counts: impl Fn(u16) -> bool) -> bool {
        [self.voters].into_iter().chain(self.proposed).all(|voters| is_majority(voters, &counts))
    }

    pub fn most_voters(&self) -> u16 {
        self.voters.max(self.proposed.unwrap_or_default())
    }

    pub fn tick(&mut self, kubernetes: &mut Kubernetes, rng: &mut SmallRng, now: u64) {
        self.check_leader(kubernetes, rng);
        if self.leader.is_none() && self.is_quorum(|myid| can_vote(kubernetes, myid)) && rng.random_bool(0.4) {
            let winner = (1..=self.voters).filter(|&myid| can_vote(kubernetes, myid)).choose(rng);
            self.crown(winner.unwrap(), kubernetes);
        } else if let Some(next) = self.proposed.filter(|_| self.leader.is_some() && rng.random_bool(0.4)) {
            (self.voters, self.proposed, self.version) = (next, None, self.version + 1);
        }
        for (myid, pod) in &mut kubernetes.pods {
            if self.leader.is_some() && pod.it.is_up() && !pod.it.is_in_step && rng.random_bool(0.3) {
                pod.it.is_in_step = true;
                kubernetes.claims.get_mut(myid).unwrap().it.has_data = true;
            }
            // Probes run behind, in both directions.
            let serves = pod.it.is_in_step && (*myid <= self.voters || *myid >= Group::Observers.myid(0));
            if serves != pod.it.unready_since.is_none() && rng.random_bool(if serves { 0.3 } else { 0.05 }) {
                pod.edit().unready_since = (!serves).then_some(now);
            }
        }
    }

    pub fn check_leader(&mut self, kubernetes: &mut Kubernetes, rng: &mut SmallRng) {
        let is_in_step = |myid| is_in_step(kubernetes, myid);
        if self.leader.is_some_and(|leader| leader > self.voters || !is_in_step(leader) || !self.is_quorum(is_in_step))
        {
            self.leader = None;
            self.proposed = self.proposed.filter(|_| rng.random_bool(0.5));
            kubernetes.pods.values_mut().for_each(|pod| pod.it.is_in_step = false);
        }
    }

    fn crown(&mut self, leader: u16, kubernetes: &mut Kubernetes) {
        (self.leader, self.epoch, self.version) = (Some(leader), self.epoch + 1, self.version.max(1));
        let able: Vec<_> = (1..=self.most_voters()).filter(|&myid| can_vote(kubernetes, myid)).collect();
        kubernetes.pods.iter_mut().for_each(|(myid, pod)| pod.it.is_in_step = able.contains(myid));
    }

    pub fn hand_over(&mut self, asked: u16, call: &HandOver, kubernetes: &mut Kubernetes) -> bool {
        let successor = call.successor.unwrap() as u16;
        let is_due = self.leader == Some(asked) && call.epoch == self.epoch;
        let is_possible = is_due && successor <= self.voters && is_in_step(kubernetes, successor);
        if is_possible {
            self.crown(successor, kubernetes);
        }
        is_possible
    }

    pub fn change(&mut self, asked: u16, call: &ChangeMembers, kubernetes: &Kubernetes) -> bool {
        if self.leader != Some(asked) || self.proposed.is_some() || call.from_version != self.version {
            return false;
        }
        let next = match call.change {
            Change::Add { id, .. } if id <= u64::from(self.voters) + 1 => self.voters.max(id as u16),
            Change::Remove { id } if id == u64::from(self.voters) => self.voters - 1,
            _ => panic!("{call:?} would leave a gap in {} voters", self.voters),
        };
        self.proposed = is_majority(next, |myid| is_in_step(kubernetes, myid)).then_some(next);
        self.proposed.is_some()
    }

    pub fn report(&self, myid: u16, kubernetes: &Kubernetes) -> Status {
        let (pod, claim) = (&kubernetes.pods[&myid].it, &kubernetes.claims[&myid]);
        let role = match myid {
            _ if !claim.it.has_data => Role::Empty,
            _ if !pod.is_in_step => Role::Electing,
            _ if self.leader == Some(myid) => Role::Leader,
            _ if myid <= self.voters => Role::Follower,
            _ if myid >= Group::Observers.myid(0) => Role::Observer,
            _ => Role::Standby,
        };
        let learners =
            kubernetes.pods.iter().filter(|(id, pod)| role == Role::Leader && **id != myid && pod.it.is_in_step);
        Status {
            id: myid.into(),
            volume_id: claim.uid.to_string(),
            role,
            leader: self.leader.filter(|_| role.is_serving()).map(u64::from),
            epoch: self.epoch,
            voters: (1..=self.voters.into()).collect(),
            membership_version: self.version,
            reconfiguring: self.proposed.is_some(),
            learners: learners.map(|(&id, _)| Learner { id: id.into(), observer: false, lag: 0 }).collect(),
            draining: pod.is_terminating,
            generation: pod.generation,
            min_session_timeout_ms: 4000,
            max_session_timeout_ms: pod.max_session_ms,
            ..Status::default()
        }
    }
}

pub fn can_vote(kubernetes: &Kubernetes, myid: u16) -> bool {
    kubernetes.pods.get(&myid).is_some_and(|pod| pod.it.is_up() && kubernetes.claims[&myid].it.has_data)
}

fn is_in_step(kubernetes: &Kubernetes, myid: u16) -> bool {
    kubernetes.pods.get(&myid).is_some_and(|pod| pod.it.is_in_step)
}

fn is_majority(voters: u16, counts: impl Fn(u16) -> bool) -> bool {
    (1..=voters).filter(|&myid| counts(myid)).count() >= majority(voters)
}
