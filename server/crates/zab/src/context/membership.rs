//! Who the members are, as this server hears of it and records it.

use std::collections::BTreeSet;

use tracing::info;
use zabra_wire::election::{Notification, PeerState};
use zabra_wire::{Branch, Epoch, ServerId, Zxid};

use super::Context;
use crate::{Electors, Member, Membership, Quorums, Standing, Write};

impl Context {
    /// Takes a committed membership that another server tells of, if it is news.
    pub fn learn(&mut self, text: &str) {
        if let Some(newer) = self.parse_if_newer(text) {
            self.adopt(newer);
        }
    }

    /// A version is a zxid, so one that lies beyond the sender's own history has not come from that history. It may
    /// come from a file that was meant for another ensemble, and only a server with nothing to lose takes it.
    pub fn learn_from_vote(&mut self, theirs: &Notification) {
        let Some(newer) = self.parse_if_newer(&theirs.config) else { return };
        let is_within_their_history = theirs.provenance.as_ref().is_none_or(|provenance| {
            newer.version <= provenance.last.max(Zxid::new(provenance.epoch, 0)).max(Membership::FOUNDING_VERSION)
        });
        let has_nothing_to_lose = self.epoch_of_history() == Epoch(0) && self.history.last() == Zxid::ZERO;
        if is_within_their_history || has_nothing_to_lose {
            self.adopt(newer);
        }
    }

    /// Hears of another list than ours with the same version, since an edit has none until a leader carries it out.
    pub fn learn_of_edit(&mut self, theirs: &Notification) {
        let Quorums { committed, previous, .. } = &self.quorums;
        let (Some(provenance), Some(named)) = (&theirs.provenance, self.read_membership(&theirs.config)) else {
            return;
        };
        if named.version != committed.version || named == *committed {
            return;
        }
        let our_voters = previous.clone().unwrap_or_else(|| committed.voters().collect());
        let is_edit = provenance.previous_voters.iter().eq(&our_voters);
        if our_voters.contains(&self.id()) {
            // One server's edit may be a mistake, so a voter only lets the new members stand.
            if is_edit {
                self.rumoured.get_or_insert(named);
            }
        } else if is_edit || theirs.state == PeerState::Leading {
            let ours = std::mem::replace(&mut self.quorums.committed, named);
            let before_edit = self.affiliation.before_edit.take().unwrap_or(ours);
            self.affiliation.before_edit = is_edit.then_some(before_edit);
            self.quorums.previous = is_edit.then_some(our_voters);
        }
    }

    /// Takes the membership that a leader with a quorum names. Two seeds may differ and have the same version.
    pub fn defer_to_leader(&mut self, text: &str) {
        let Quorums { committed, pending, .. } = &self.quorums;
        let named = self.read_membership(text);
        // Apache names a change that it has only proposed.
        let is_news = |named: &Membership| {
            named.version >= committed.version && named != committed && pending.as_ref() != Some(named)
        };
        if let Some(named) = named.filter(is_news) {
            self.adopt(named);
        }
    }

    pub fn parse_if_newer(&self, text: &str) -> Option<Membership> {
        self.read_membership(text).filter(|membership| membership.version > self.quorums.committed.version)
    }

    /// Without reconfig, only zoo.cfg says who the members are.
    pub(super) fn read_membership(&self, text: &str) -> Option<Membership> {
        if self.settings.reconfig { text.parse().ok().map(|named| self.settings.relocate(named)) } else { None }
    }

    pub(super) fn adopt(&mut self, membership: Membership) {
        let voters: Vec<_> = membership.voters().map(|id| id.0).collect();
        info!(version = %membership.version, ?voters, "membership in force");
        self.quorums.pending.take_if(|pending| pending.version <= membership.version);
        self.rumoured.take_if(|rumoured| rumoured.version <= membership.version);
        (self.affiliation.electors, self.affiliation.before_edit) = (Electors::of(&membership), None);
        (self.quorums.committed, self.quorums.previous) = (membership, None);
        self.store_affiliation();
    }

    /// Gives the seed a version, which ranks it above the seeds of servers without data.
    pub(super) fn vouch_for_seed(&mut self) {
        if self.settings.reconfig && self.quorums.committed.version == Zxid::ZERO {
            self.quorums.committed.version = Membership::FOUNDING_VERSION;
            self.store_affiliation();
        }
    }

    /// Those who take part in elections. Whose vote counts is for [`Quorums`] to say.
    pub fn electorate(&self) -> BTreeSet<ServerId> {
        self.quorums.all().chain(&self.rumoured).flat_map(Membership::voters).collect()
    }

    /// The electorate, and the voters before an edit, who may have a leader that knows nothing of it.
    pub fn correspondents(&self) -> BTreeSet<ServerId> {
        let mut servers = self.electorate();
        servers.extend(self.quorums.previous.iter().flatten());
        servers
    }

    pub fn member(&self, id: ServerId) -> Option<&Member> {
        let known = self.quorums.all().chain(&self.rumoured).chain([&self.settings.seed]);
        known.chain(&self.affiliation.before_edit).find_map(|known| known.members.get(&id))
    }

    /// Whether this server is meant to be an observer, as opposed to a voter or one standing by to become one.
    pub fn observes(&self) -> bool {
        let listed = self.quorums.committed.members.get(&self.id());
        !self.electorate().contains(&self.id()) && listed.map_or(self.settings.observer, |me| me.observer)
    }
}

/// The record of which ensemble the history belongs to.
impl Context {
    pub(super) fn store_affiliation(&mut self) {
        if self.settings.reconfig && self.quorums.committed.version != Zxid::ZERO {
            self.affiliation.membership = Some(self.quorums.committed.clone());
        }
        if !self.is_tentative && self.stored_affiliation.as_ref() != Some(&self.affiliation) {
            self.stored_affiliation = Some(self.affiliation.clone());
            self.store(Write::Affiliation(self.affiliation.clone().into()));
            self.membership_stored = self.disk.ticket();
        }
    }

    pub fn join_branch(&mut self, branch: Branch) {
        self.affiliation.branch = branch;
        self.store_affiliation();
    }

    /// Lets a server without data vote, though only together with a majority of `previous`.
    pub fn join_voters(&mut self, previous: BTreeSet<ServerId>) {
        // A copy that was cut short may lack some of what its epoch's leader inherited.
        self.current_epoch = self.history.last().epoch();
        self.store(Write::CurrentEpoch(self.current_epoch));
        self.affiliation.electors = Electors::Voters(previous.clone());
        self.quorums.previous = Some(previous);
        self.set_standing(Standing::Whole);
    }

    /// For a follower: the leader's voters commit from here on, whatever our own list says.
    pub fn note_voters_of_leader(&mut self, text: &str) {
        let committed = &self.quorums.committed;
        // A change by reconfig has its own joint quorum, and a version that is the zxid of a transaction.
        let is_by_edit = |named: &Membership| named.version == committed.version || named.version.counter() == 0;
        let named = text.parse::<Membership>().ok().filter(|named| !self.settings.reconfig || is_by_edit(named));
        let voters: BTreeSet<_> = named.as_ref().unwrap_or(committed).voters().collect();
        self.quorums.previous = (!voters.iter().copied().eq(committed.voters())).then(|| voters.clone());
        self.affiliation.electors = Electors::Voters(voters);
        self.store_affiliation();
    }

    /// The committed membership as it will be once this server leads in `epoch`.
    pub fn membership_in(&self, epoch: Epoch) -> Membership {
        let mut membership = self.quorums.committed.clone();
        // A later version is how servers that missed the edit come to learn of it.
        if self.affiliation.before_edit.is_some() && self.settings.reconfig && self.quorums.pending.is_none() {
            membership.version = membership.version.max(Zxid::new(epoch, 0));
        }
        membership
    }

    /// For a leader that has been established: our own voters commit from here on.
    pub fn note_own_voters(&mut self, epoch: Epoch) {
        self.quorums.committed = self.membership_in(epoch);
        self.affiliation.before_edit = None;
        self.affiliation.electors = self.settings.electors(&self.quorums.committed);
        self.store_affiliation();
    }
}
