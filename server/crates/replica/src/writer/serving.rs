//! When clients are served: as leaderships begin and end, and never from a tree that is wrong.
//!
//! | [`Service`] | From when |
//! | --- | --- |
//! | `Open` | ZAB begins a leadership |
//! | `AwaitingLeader` | That leadership ends |
//! | `Closed` or `ReadOnly` | No new leadership has begun within [`Settings::HOLD_TIME`] |
//! | `Closed` | The tree is rejected or freed |

use std::time::Duration;

use tracing::{info, warn};
use zabra_tree::Tree;
use zabra_wire::{Membership, Mismatch};
use zabra_zab::{Activity, Leadership};

use super::Writer;
use super::leader::LeaderState;
use super::tally::Part;
use crate::Settings;
use crate::shared_state::{Service, View};

impl Writer {
    /// Every committed transaction must have been applied.
    pub(super) fn begin_leadership(&mut self, leadership: Leadership) {
        // Up to here a mismatch was tolerated, because a fuzzy snapshot may be ahead of the transactions that follow
        // it.
        if let Some(mismatch) = self.integrity.mismatch() {
            self.change_view(|writer, view| writer.reject_tree(view, mismatch));
        }
        if self.integrity.is_rejected() {
            return;
        }
        self.integrity.note_new_leadership();
        self.zab.report_capacity(self.capacity);
        self.totals.leaderships += 1;
        let micros_without_leader = (self.now.monotonic - self.leadership_changed_at).as_micros() as u64;
        self.totals.times_between_leaderships.record(micros_without_leader);
        if leadership.leader == self.settings.zab.id {
            self.tally.totals.times_before_leading.record(micros_without_leader);
        }
        self.set_leadership(Some(leadership));
        self.awaiting_leader_since = None;
        self.change_view(|writer, view| {
            view.service = Service::Open(leadership.epoch);
            view.generation = writer.forwarder.begin_leadership(leadership, &mut writer.batch);
            writer.show_membership(&mut view.tree);
            if leadership.leader == writer.settings.zab.id {
                writer.leader = Some(LeaderState::new(writer.settings.clone(), &view.tree, writer.now));
            }
        });
    }

    /// Clients stay connected, in the hope that an election is quick.
    pub(super) fn end_leadership(&mut self) {
        if self.integrity.is_rejected() {
            return;
        }
        self.set_leadership(None);
        self.awaiting_leader_since = Some(self.now.monotonic);
        self.leader = None;
        self.change_view(|_, view| view.service = Service::AwaitingLeader);
    }

    fn set_leadership(&mut self, leadership: Option<Leadership>) {
        self.leadership = leadership;
        self.leadership_changed_at = self.now.monotonic;
        self.report_due = Duration::ZERO;
        self.tally.set_part(match leadership {
            None => Part::None,
            Some(leadership) if leadership.leader == self.settings.zab.id => Part::Leader,
            Some(_) if self.is_voter() => Part::Follower,
            Some(_) => Part::Observer,
        });
    }

    pub(super) fn is_voter(&self) -> bool {
        self.zab.quorums().committed.is_voter(self.settings.zab.id)
    }

    /// Makes the changes of service that no action of ZAB's calls for. It runs once in each step.
    pub(super) fn review_service(&mut self) {
        let is_standing_by = self.zab.activity() == Activity::StandingBy && self.leadership.is_none();
        // A server that stands by without serving could still be made a voter with this tree.
        if is_standing_by && let Some(mismatch) = self.integrity.mismatch() {
            self.change_view(|writer, view| writer.reject_tree(view, mismatch));
        }
        let Some(since) = self.awaiting_leader_since else { return };
        if is_standing_by || self.now.monotonic > since + Settings::HOLD_TIME {
            warn!("not part of a quorum: letting go of all clients");
            self.awaiting_leader_since = None;
            let service =
                if self.settings.features.read_only && !is_standing_by { Service::ReadOnly } else { Service::Closed };
            self.change_view(|writer, view| {
                view.service = service;
                view.generation = writer.forwarder.forget_all();
            });
            if service == Service::ReadOnly {
                // These are Apache's words, which scripts wait for.
                info!("Read-only server started");
            }
        }
    }

    /// Writes the membership into `/zookeeper/config` as a leadership begins. Later changes reach that node as
    /// transactions.
    fn show_membership(&self, tree: &mut Tree) {
        let membership = &self.zab.quorums().committed;
        let is_outdated = match tree.config().parse::<Membership>() {
            Ok(shown) if self.settings.zab.reconfig => shown.version <= membership.version && shown != *membership,
            Ok(shown) => shown != *membership,
            Err(_) => true,
        };
        if is_outdated && !self.settings.zab.standalone {
            tree.set_config(&membership.to_string(), membership.version, self.now.unix_ms);
        }
    }

    /// Stops serving from a tree that differs from the leader's.
    ///
    /// The connections are closed under the same lock that changed the tree, and the batch is thrown away. So no client
    /// ever sees the wrong change.
    pub(super) fn reject_tree(&mut self, view: &mut View, mismatch: Mismatch) {
        self.integrity.reject(mismatch);
        self.leadership = None;
        self.tally.set_part(Part::None);
        self.leader = None;
        self.awaiting_leader_since = None;
        self.batch.take();
        view.service = Service::Closed;
        view.generation = self.forwarder.forget_all();
    }
}
