//! Puts off a step that succeeds and does not last.
//!
//! An admission webhook may rewrite a field in every write, and another controller may undo each write at once. The
//! next pass then plans the same step again, and without this the operator would write and make Events without end.
//! Putting a step off is always safe, since any step may be lost.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use crate::object::short_hash;
use crate::observed::Observed;
use crate::plan::Step;

/// A step may well be needed in a few passes in a row, as when a server takes a moment to show that it has obeyed.
const PROMPT_ATTEMPTS: u32 = 3;
/// The wait after those attempts. It doubles with each further one.
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// The cluster may be unable to go on without the step.
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// A repair holds nothing up, and one webhook may rewrite the objects of every cluster.
const LONGEST_WAIT_OF_A_REPAIR: Duration = Duration::from_hours(24);

/// The steps that have been done, and that every pass since has planned again.
#[derive(Default)]
pub struct Repeats {
    generation: u64,
    /// By the step's description.
    runs: BTreeMap<String, Run>,
}

struct Run {
    times_done: u32,
    done_at: Timestamp,
    /// For a repair: a hash of the object as the first pass after the repair found it.
    left_behind: Option<String>,
}

/// Where a step that has just been done stands in its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    First,
    /// The first attempt after the prompt ones. By now it is plain that something keeps undoing the step.
    FirstLate,
    Other,
}

impl Repeats {
    /// Begins a pass. It forgets the steps that have lasted, and all steps if the spec has changed.
    pub fn keep_planned<'a>(&mut self, generation: u64, steps: impl Iterator<Item = &'a Step>) {
        let planned: Vec<_> = steps.map(Step::to_string).collect();
        self.runs.retain(|step, _| generation == self.generation && planned.contains(step));
        self.generation = generation;
    }

    /// Whether to attempt the step in this pass.
    pub fn is_due(&mut self, step: &Step, observed: &Observed) -> bool {
        let Some(run) = self.runs.get_mut(&step.to_string()) else { return true };
        let Some(doublings) = run.times_done.checked_sub(PROMPT_ATTEMPTS) else { return true };
        let mut longest_wait = LONGEST_WAIT;
        if let Some(object) = repaired_object(step, observed) {
            // A new edit, such as a StatefulSet that is scaled by hand, must not hide behind the one that keeps coming
            // back.
            if *run.left_behind.get_or_insert_with(|| object.clone()) != object {
                return true;
            }
            longest_wait = LONGEST_WAIT_OF_A_REPAIR;
        }
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(doublings)).min(longest_wait);
        observed.now.duration_since(run.done_at).unsigned_abs() >= wait
    }

    pub fn note_done(&mut self, step: &Step, now: Timestamp) -> Repeat {
        let description = step.to_string();
        let times_done = self.runs.get(&description).map_or(1, |run| run.times_done.saturating_add(1));
        self.runs.insert(description, Run { times_done, done_at: now, left_behind: None });
        match times_done {
            1 => Repeat::First,
            _ if times_done == PROMPT_ATTEMPTS + 1 => Repeat::FirstLate,
            _ => Repeat::Other,
        }
    }
}

/// A hash of all that people can edit in the object, if the step is a repair.
fn repaired_object(step: &Step, observed: &Observed) -> Option<String> {
    let Step::Repair(write) = step else { return None };
    let live = observed.objects.get(&write.object.key)?;
    let fields: Vec<_> = live.data.as_object()?.iter().filter(|(name, _)| *name != "status").collect();
    Some(short_hash(&json!([live.labels(), live.annotations(), fields]).to_string()))
}

#[cfg(test)]
mod tests {
    use zabra_admin::Role::{Follower, Leader};

    use super::*;
    use crate::fixtures::{NOW, bootstrapped, cluster};
    use crate::object::Kind;
    use crate::rules::plan;

    const DAY: u64 = 86_400;

    /// A cluster whose StatefulSet a webhook has rewritten.
    fn rewritten() -> Observed {
        let mut observed = bootstrapped(&cluster(json!({})), &[Follower, Leader, Follower]);
        let set = observed.object_mut(Kind::StatefulSet, "demo");
        set.data["spec"]["template"]["spec"]["containers"][0]["image"] = "mirror/zabra:1".into();
        observed
    }

    fn repair() -> Step {
        let plan = plan(&cluster(json!({})), &rewritten());
        plan.steps().find(|step| matches!(step, Step::Repair(_))).unwrap().clone()
    }

    /// One pass that plans the step. Returns `None` if the step is put off.
    fn pass(repeats: &mut Repeats, step: &Step, observed: &mut Observed, second: u64) -> Option<Repeat> {
        observed.now = NOW + Duration::from_secs(second);
        repeats.keep_planned(1, [step].into_iter());
        repeats.is_due(step, observed).then(|| repeats.note_done(step, observed.now))
    }

    fn put_off(observed: &mut Observed) -> Repeats {
        let mut repeats = Repeats::default();
        let step = repair();
        let passes = [0; 4].map(|second| pass(&mut repeats, &step, observed, second));
        assert_eq!(passes, [Some(Repeat::First), Some(Repeat::Other), Some(Repeat::Other), None]);
        repeats
    }

    #[test]
    fn a_repair_that_never_lasts_slows_to_one_a_day_and_another_step_to_one_a_minute() {
        let attempts_on_the_third_day = |step: Step| {
            let (mut repeats, mut observed) = (Repeats::default(), rewritten());
            let seconds = (0..3 * DAY).step_by(60);
            let done = seconds.filter(|&second| pass(&mut repeats, &step, &mut observed, second).is_some());
            done.filter(|&second| second >= 2 * DAY).count()
        };
        assert_eq!(attempts_on_the_third_day(repair()), 1);
        assert_eq!(attempts_on_the_third_day(Step::CreateKeyring), 24 * 60);
    }

    #[test]
    fn a_new_edit_is_undone_at_once_and_a_new_status_is_no_edit() {
        let mut observed = rewritten();
        let mut repeats = put_off(&mut observed);
        observed.object_mut(Kind::StatefulSet, "demo").data["status"] = json!({"readyReplicas": 2});
        assert_eq!(pass(&mut repeats, &repair(), &mut observed, 1), None);
        observed.object_mut(Kind::StatefulSet, "demo").data["spec"]["replicas"] = 0.into();
        assert_eq!(pass(&mut repeats, &repair(), &mut observed, 1), Some(Repeat::FirstLate));
    }

    #[test]
    fn a_webhook_that_writes_something_new_each_time_is_put_off_too() {
        let (mut repeats, mut observed) = (Repeats::default(), rewritten());
        let step = repair();
        let mut writes = 0;
        for _ in 0..10 {
            observed.object_mut(Kind::StatefulSet, "demo").annotations_mut().insert("n".into(), writes.to_string());
            writes += pass(&mut repeats, &step, &mut observed, 0).iter().count();
        }
        assert_eq!(writes, 3);
    }

    #[test]
    fn a_step_that_has_lasted_and_a_new_spec_each_start_afresh() {
        let mut observed = rewritten();
        let mut repeats = put_off(&mut observed);
        repeats.keep_planned(1, [].into_iter());
        assert!(repeats.is_due(&repair(), &observed));

        let mut repeats = put_off(&mut observed);
        repeats.keep_planned(2, [repair()].iter());
        assert!(repeats.is_due(&repair(), &observed));
    }
}
