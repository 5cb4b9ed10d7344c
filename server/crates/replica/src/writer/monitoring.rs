//! What the writer does with measurements of memory and volumes, and what it reports about itself.

use std::time::Duration;

use zabra_storage::Op;

use super::{Resources, Writer};
use crate::{Consensus, Sizes};

const REPORT_INTERVAL: Duration = Duration::from_millis(50);

impl Writer {
    /// Takes a new measurement, and adjusts every limit that depends on it.
    pub fn note_resources(&mut self, resources: Resources) {
        let now = self.now.monotonic;
        let view = self.shared.read();
        let footprint = view.tree.footprint();
        self.resources = resources;
        self.shared.report_resources(resources, resources.spare_memory(footprint));
        self.zab.limit_disk_backlog(resources.spaces.longest_backlog());
        self.compactor.consider(&view.tree, &resources, now);

        // A snapshot that is being sent to a learner holds old nodes too, and cannot be put off.
        self.snapshots_sent.retain(|link, _| self.links.is_open(*link));
        let snapshot_fills_memory = self.snapshots.check_memory(&resources, now, &mut self.output.garbage)
            || self.snapshots_sent.values().any(|before| resources.have_run_out_since(*before));
        // A leader is not throttled for that. It refuses to store data instead, and must go on with sessions and
        // deletes.
        self.throttle.note_resources(&resources, snapshot_fills_memory && self.leader.is_none(), now);
        // The leader drops a learner that reads nothing for `syncLimit`, so the snapshot gives way after half of that.
        if self.throttle.closed_for(now) > self.settings.zab.sync_limit / 2 {
            self.snapshots.put_off_to_follow_leader(now, &mut self.output.garbage);
        }

        let longest_snapshot = self.snapshot_room.steady(resources.spaces.longest_snapshot(), now);
        let capacity = resources.capacity(footprint, longest_snapshot, snapshot_fills_memory);
        self.fill_warnings.note(footprint, capacity, now);
        if capacity != self.capacity {
            self.capacity = capacity;
            self.zab.report_capacity(capacity);
        }
    }

    /// Brings the disk's notes and the shared report up to date, at intervals and whenever the server's activity or
    /// the membership changes.
    pub(super) fn report_if_due(&mut self) {
        let activity = self.zab.activity();
        let membership_version = self.zab.quorums().committed.version;
        let has_news = activity != self.reported_activity || membership_version != self.reported_membership_version;
        if self.now.monotonic < self.report_due && !has_news {
            return;
        }
        self.report_due = self.now.monotonic + REPORT_INTERVAL;
        self.reported_activity = activity;
        self.reported_membership_version = membership_version;
        self.update_disk_notes();
        self.report();
    }

    fn report(&mut self) {
        self.tally.count_learners(|link| self.links.is_open(link));
        self.tally.totals.dropped_requests = self.forwarder.dropped_count();
        self.tally.totals.unanswered_requests = self.forwarder.unanswered_count();
        self.shared.report_consensus(self.consensus(), &self.tally.totals);
    }

    /// Starts the sizes of proposals again, as Apache's `srst` does.
    pub fn reset_stats(&mut self) {
        self.tally.totals.proposal_sizes = Sizes::default();
        self.report();
    }

    fn update_disk_notes(&mut self) {
        // Otherwise a commit is noted only with the next write, which may never come.
        if self.zab.committed() > self.noted_commit {
            self.noted_commit = self.zab.committed();
            self.output.disk.push(Op::Committed(self.noted_commit));
        }
        if self.zab.needs_log_after() != self.noted_log_need {
            self.noted_log_need = self.zab.needs_log_after();
            self.output.disk.push(Op::KeepLogsAfter(self.noted_log_need));
        }
    }

    fn consensus(&self) -> Consensus {
        let footprint = self.shared.read().tree.footprint();
        let is_serving = self.leadership.is_some() && !self.zab.is_held_up_by_disk();
        Consensus {
            activity: self.zab.activity(),
            data_state: self.zab.data_state(),
            obstacle: self.zab.obstacle().cloned(),
            leader: self.leadership.map(|leadership| leadership.leader),
            leader_changed_at: self.leadership_changed_at,
            epoch: self.zab.epoch(),
            last_logged: self.zab.last_logged(),
            membership: self.zab.quorums().committed.clone(),
            membership_is_settled: self.zab.membership_is_settled(),
            lags: self.zab.lags(),
            takes_clients: is_serving || self.awaiting_leader_since.is_some(),
            digest_mismatches: self.integrity.rejections(),
            totals: self.totals,
            footprint,
            capacity: self.capacity,
            at: self.now.monotonic,
        }
    }
}
