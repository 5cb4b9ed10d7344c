//! Elections while the voters' member lists differ, because people have edited some of them.

use tracing::warn;
use zabra_wire::ServerId;
use zabra_wire::election::Vote;

use super::{Election, WAIT_FOR_THE_SILENT};
use crate::Membership;
use crate::context::Context;
use crate::quorums::has_majority_of;

impl Election {
    /// With reconfig on, a leader's list becomes everyone's. One server's edit may be a mistake, so the majority decides.
    pub(super) fn consider_other_lists(&mut self, context: &mut Context) {
        if !context.settings.reconfig || !context.previous_voters().contains(&context.id()) {
            return;
        }
        let mut lists = self.heard.values().filter_map(|heard| context.read_rival_list(heard));
        let of_the_majority =
            lists.find(|list| *list != context.quorums.committed && self.is_listed_by_majority(context, list, false));
        if let Some(list) = of_the_majority.or_else(|| self.list_to_fall_back_on(context)) {
            warn!("this server's member list is not that of a majority of the voters, and gives way to theirs");
            context.switch_list(list);
            (self.round, self.vote) = (self.round.saturating_add(1), None);
        }
    }

    /// The list before our edit, if that has found no majority and we would make one with the voters that lack it.
    fn list_to_fall_back_on(&self, context: &Context) -> Option<Membership> {
        let before_edit = context.affiliation.before_edit.as_ref()?;
        let all_have_spoken = before_edit.voters().all(|id| id == context.id() || self.heard.contains_key(&id));
        let has_waited = all_have_spoken || context.since(self.not_before) > WAIT_FOR_THE_SILENT;
        let is_outvoted = self.has_lone_edit(context) && self.is_listed_by_majority(context, before_edit, true);
        (has_waited && is_outvoted).then(|| before_edit.clone())
    }

    /// Whether our list is an edit that no majority of the previous voters has been seen to share.
    pub(super) fn has_lone_edit(&self, context: &Context) -> bool {
        context.affiliation.before_edit.is_some()
            && !self.is_listed_by_majority(context, &context.quorums.committed, true)
    }

    fn is_listed_by_majority(&self, context: &Context, list: &Membership, counts_us: bool) -> bool {
        has_majority_of(&context.previous_voters(), |id| match self.heard.get(&id) {
            // Apache's edits take effect by its own rules, so it is no witness against ours.
            Some(heard) if heard.provenance.is_none() => counts_us,
            Some(heard) => context.read_rival_list(heard).as_ref() == Some(list),
            None => counts_us && id == context.id(),
        })
    }

    /// Voters that still have the old list cannot back a server that an edit has added. So such a one stands only if
    /// none of the previous voters has as late a history.
    pub(super) fn gives_way_to_a_previous_voter(&self, context: &Context, candidate: &Vote) -> bool {
        let Some(previous) = &context.quorums.previous else { return false };
        let is_as_good = |id: &ServerId| {
            let rank = self.rank_as_candidate(context, *id);
            context.electorate().contains(id) && rank >= Some((candidate.epoch, candidate.zxid))
        };
        // One that has seen the edit carried out will go on standing, and then nobody must hold out against it.
        let knows_better = self.heard.get(&candidate.leader).is_some_and(|heard| {
            heard.provenance.as_ref().is_none_or(|theirs| !theirs.previous_voters.iter().eq(previous))
        });
        !previous.contains(&candidate.leader) && !knows_better && previous.iter().any(is_as_good)
    }
}
