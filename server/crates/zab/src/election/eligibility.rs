//! How a server that may not vote comes to, and what stands in its way meanwhile.

use std::collections::BTreeSet;

use tracing::{info, warn};
use zabra_wire::election::{Notification, PeerState};
use zabra_wire::{Epoch, ServerId, Zxid};

use super::{Election, NO_DATA};
use crate::affiliation::ids;
use crate::context::{Context, Distrust};
use crate::kinship::Kinship;
use crate::quorums::has_majority_of;
use crate::{Founding, Obstacle, Quorums, Standing};

/// The end of the sender's own history. Apache shows only that of its candidate, which is no less.
fn last_of(notification: &Notification) -> Zxid {
    notification.provenance.as_ref().map_or(Zxid(notification.vote.zxid.max(0) as u64), |provenance| provenance.last)
}

impl Election {
    /// Starts a new ensemble on this server's side.
    pub fn found(&mut self, context: &mut Context) {
        info!("founding a new ensemble");
        context.set_standing(Standing::Whole);
        self.vote_afresh(context);
    }

    pub(super) fn consider_founding(&mut self, context: &mut Context) {
        let founders = &context.quorums.committed;
        if context.settings.founding != Founding::Unanimous || !founders.is_voter(context.id()) {
            return;
        }
        let is_empty =
            |id: &ServerId| self.heard.get(id).is_some_and(|heard| heard.vote.zxid <= 0 && heard.vote.epoch <= 0);
        let awaited: Vec<u64> =
            founders.voters().filter(|id| *id != context.id() && !is_empty(id)).map(|id| id.0).collect();
        if awaited.is_empty() {
            self.found(context);
        } else if awaited != self.awaited {
            info!(
                ?awaited,
                "this server has no data: waiting for a leader to copy from, or to hear that all are empty"
            );
            self.awaited = awaited;
        }
    }

    /// Lets an empty server vote when an edit of the member list has added it.
    ///
    /// An empty server must not vote if it once acknowledged something. This one never did, if a majority of the
    /// previous voters says that it is not among them: a leader under the new list needs a majority of those to store
    /// its history, and they stop naming previous voters when they do. From here on it needs that majority too, so
    /// several new servers cannot form an empty ensemble among themselves.
    pub(super) fn consider_joining(&mut self, context: &mut Context) {
        let previous_of = |heard: &Notification| heard.provenance.as_ref().map(|theirs| theirs.previous_voters.clone());
        let has_history = |heard: &&Notification| match &heard.provenance {
            Some(theirs) => theirs.epoch > Epoch(0) || !theirs.previous_voters.is_empty(),
            None => heard.vote.zxid > 0,
        };
        let mut with_data = self.heard.values().filter(has_history).map(previous_of);
        let Some(Some(named)) = with_data.next() else { return };
        let all_agree = with_data.all(|other| other.as_ref() == Some(&named));
        let previous: BTreeSet<_> = named.iter().copied().collect();
        let waits = |id| {
            let heard = self.heard.get(&id).filter(|heard| heard.vote.zxid != NO_DATA);
            heard.and_then(previous_of).as_ref() == Some(&named)
        };
        let is_added = context.quorums.committed.is_voter(context.id()) && !previous.contains(&context.id());
        if is_added && all_agree && has_majority_of(&previous, waits) {
            info!(previous = ?ids(&previous), "the member list has grown to include this server");
            context.join_voters(previous);
            self.vote_afresh(context);
        }
    }

    /// Trusts files that this server did not leave as they are, once the other voters show that it can do no harm.
    pub(super) fn consider_confirming(&mut self, context: &mut Context) {
        let own = context.id();
        let voters = context.quorums.previous.clone().unwrap_or_else(|| context.quorums.committed.voters().collect());
        let all_others = |holds: &dyn Fn(&Notification) -> bool| {
            context.quorums.committed.voters().all(|id| id == own || self.heard.get(&id).is_some_and(holds))
        };
        let is_confirmed = match context.distrust {
            // An epoch that a majority has reached is one of this ensemble's. A promise of a later one, to a candidate
            // that then failed, is kept only during an election, where it unseats nobody.
            Some(Distrust::Epochs) => {
                let has_reached = |heard: &Notification| {
                    let is_looking = heard.state == PeerState::Looking;
                    let epoch = if is_looking { context.current_epoch } else { context.accepted_epoch };
                    heard.vote.epoch >= epoch.0.into()
                };
                has_majority_of(&voters, |id| id == own || self.heard.get(&id).is_some_and(has_reached))
                    || all_others(&|heard| last_of(heard) == Zxid::ZERO && heard.state == PeerState::Looking)
            }
            // Whatever this server acknowledged is on some other voter, so a history that no voter is ahead of has it.
            Some(Distrust::Borrowed(_)) => all_others(&|heard| {
                let epoch = heard.provenance.as_ref().map_or(heard.vote.epoch, |theirs| theirs.epoch.0.into());
                let ours = (context.current_epoch.0.into(), context.history.last());
                heard.state == PeerState::Looking && (epoch, last_of(heard)) <= ours
            }),
            Some(Distrust::Tree(_)) | None => false,
        };
        if is_confirmed {
            context.confirm_files();
            self.vote_afresh(context);
        }
    }

    /// The leader of a restore or rebuild that a majority of our voters has gone over to.
    ///
    /// With fewer than that, the restore may be a mistake on one server, beside voters that are only out of reach. With
    /// a majority, our history can never have a quorum again, and a person has chosen the other.
    pub(super) fn refounder(&self, context: &Context) -> Option<&Notification> {
        let branch_of = |heard: &Notification| heard.provenance.as_ref().map(|theirs| theirs.branch);
        self.strangers.values().map(|(_, heard)| heard).find(|heard| {
            let Some(branch) = branch_of(heard) else { return false };
            heard.state == PeerState::Leading
                && branch != context.affiliation.branch
                && branch.refounded > context.current_epoch
                && Quorums::of(&context.quorums.committed)
                    .agree(|id| self.word_of(id).and_then(branch_of) == Some(branch))
        })
    }

    /// Gives up our history for that of a leader which needs no vote of ours, and joins it as an empty server would.
    pub(super) fn start_over(&mut self, context: &mut Context, leader: &Notification) {
        warn!(leader = %leader.vote.leader, "this server's data cannot be used: copying the leader's in its place");
        context.start_over(&leader.config);
        self.heard.clear();
        self.strangers.clear();
        self.vote_afresh(context);
    }

    fn vote_afresh(&mut self, context: &Context) {
        (self.settled, self.vote) = (context.disk.ticket(), None);
    }

    /// Why there is no leader to follow, unless it is only that voters are down.
    pub(super) fn obstacle(&self, context: &Context) -> Option<Obstacle> {
        let is_here = |id| id == context.id() || self.heard.contains_key(&id);
        let can_vote = |id| id == context.id() || self.heard.get(&id).is_some_and(|heard| heard.vote.zxid != NO_DATA);
        let committed = Quorums::of(&context.quorums.committed);
        let is_estranged = self.strangers.values().any(|(kinship, _)| *kinship != Kinship::Unknown);
        match (context.distrust, context.standing) {
            (Some(Distrust::Tree(zxid)), _) => Some(Obstacle::TreeDiffers(zxid)),
            _ if is_estranged && !committed.agree(can_vote) => {
                Some(Obstacle::ConflictWithVoters(self.strangers.keys().map(|id| id.0).collect()))
            }
            (Some(Distrust::Epochs), _) => Some(Obstacle::UnconfirmedEpoch(context.accepted_epoch)),
            (Some(Distrust::Borrowed(owner)), _) => Some(Obstacle::Borrowed(owner)),
            (None, Standing::Empty) => Some(Obstacle::Empty),
            (None, Standing::Recovering) => Some(Obstacle::Recovering),
            (None, Standing::Whole) => match &context.quorums.previous {
                Some(previous) if !has_majority_of(previous, can_vote) => {
                    Some(Obstacle::PreviousVotersMissing(ids(previous)))
                }
                _ if committed.agree(can_vote) => None,
                _ if committed.agree(is_here) => Some(Obstacle::OthersHaveNoData(
                    self.heard.keys().filter(|id| !can_vote(**id)).map(|id| id.0).collect(),
                )),
                _ if self.strangers.is_empty() => None,
                _ => Some(Obstacle::ConflictWithVoters(self.strangers.keys().map(|id| id.0).collect())),
            },
        }
    }
}
