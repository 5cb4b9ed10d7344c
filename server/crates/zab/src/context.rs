//! The state that outlives a role, and the edits that keep memory and disk in step.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::{error, info};
use zabra_wire::election::{Notification, PeerState};
use zabra_wire::quorum::Packet;
use zabra_wire::txn::Record;
use zabra_wire::{Branch, Dialect, Epoch, Incarnation, Lineage, Provenance, ServerId, Zxid};

use crate::affiliation::Start;
use crate::disk::Disk;
use crate::history::{History, weight};
use crate::obstacle::Obstacles;
use crate::{
    Action, Address, Affiliation, Electors, LinkId, Member, Membership, Message, Obstacle, Port, Quorums, Settings,
    Standing, Stored, Term, Ticket, Write,
};

/// Why a server whose history is whole, for all that it can tell, does not vote with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distrust {
    /// It did not store its epochs itself.
    Epochs,
    /// The files are a copy, of its own or of another server's, and may lack writes that it acknowledged.
    Copy,
    /// Its tree has not matched the digests since this transaction.
    Tree(Zxid),
}

#[derive(Debug)]
pub(crate) struct Context {
    pub settings: Settings,
    pub incarnation: Incarnation,
    pub now: Duration,
    /// Before this, the server may have made promises that it no longer knows of.
    pub remembers_since: Duration,
    pub actions: Vec<Action>,
    pub history: History,
    /// No leader may take this back. The tree can be ahead of it, since Apache's snapshots may hold uncommitted work.
    pub known_committed: Zxid,
    pub disk: Disk,
    pub quorums: Quorums,
    /// A pending membership that another server has logged. Its voters may stand, and we can reach them.
    pub rumoured: Option<Membership>,
    /// Covers the latest committed membership.
    pub membership_stored: Ticket,
    pub affiliation: Affiliation,
    stored_affiliation: Option<Affiliation>,
    /// See [`Start::is_tentative`].
    is_tentative: bool,
    pub standing: Standing,
    pub distrust: Option<Distrust>,
    /// Holds also while there is a graver reason for distrust.
    is_copy: bool,
    has_started_over: bool,
    /// A leader that has shown another transaction under our last zxid.
    pub conflicting: Option<Incarnation>,
    pub obstacles: Obstacles,
    pub accepted_epoch: Epoch,
    pub current_epoch: Epoch,
    /// The tree holds a transaction that a leader has told us to drop. Only Apache's snapshots bring that about.
    pub tree_is_tainted: bool,
    /// Voters that have shown, since we started, that they are Zabra.
    pub heard_in_our_dialect: BTreeSet<ServerId>,
    pub has_met_apache: bool,
    pub term: Option<Term>,
    last_link: u64,
}

impl Context {
    pub fn new(settings: Settings, stored: Stored, incarnation: Incarnation, now: Duration) -> Self {
        let Start { affiliation, quorums, was_alone, is_tentative } = Start::decide(&settings, &stored);
        let has_own_id = !settings.standalone && affiliation.electors != Electors::Standalone;
        let is_copy = stored.is_copy || (has_own_id && affiliation.id != settings.id);
        let mut context = Self {
            distrust: distrust_of(&stored, is_copy),
            is_copy,
            settings,
            incarnation,
            now,
            remembers_since: now,
            actions: Vec::new(),
            known_committed: if was_alone { stored.last() } else { stored.committed },
            disk: Disk::holding(stored.last()),
            history: History::starting_at(stored.snapshot, stored.lineage),
            quorums,
            affiliation,
            stored_affiliation: stored.affiliation,
            is_tentative,
            has_started_over: false,
            conflicting: None,
            obstacles: Obstacles::default(),
            rumoured: None,
            membership_stored: Ticket::default(),
            standing: stored.standing,
            accepted_epoch: stored.accepted_epoch,
            current_epoch: stored.current_epoch,
            tree_is_tainted: false,
            heard_in_our_dialect: BTreeSet::new(),
            has_met_apache: false,
            term: None,
            last_link: 0,
        };
        if context.standing == Standing::Whole {
            context.vouch_for_seed();
        }
        stored.log.into_iter().for_each(|record| context.remember(record));
        context
    }

    pub fn id(&self) -> ServerId {
        self.settings.id
    }

    pub fn is_zabra(&self) -> bool {
        self.settings.dialect == Dialect::Zabra
    }

    pub fn may_vote(&self) -> bool {
        self.standing == Standing::Whole && self.distrust.is_none()
    }

    /// The current epoch, unless the history that went with it is lost.
    pub fn epoch_of_history(&self) -> Epoch {
        if self.standing == Standing::Whole { self.current_epoch } else { Epoch(0) }
    }

    pub fn provenance(&self) -> Option<Provenance> {
        self.is_zabra().then(|| Provenance {
            incarnation: self.incarnation,
            branch: self.affiliation.branch,
            epoch: self.epoch_of_history(),
            last: self.history.last(),
            lineage: self.history.lineage().clone(),
            previous_voters: self.quorums.previous.iter().flatten().copied().collect(),
        })
    }

    pub fn note_obstacle(&mut self, obstacle: Obstacle) {
        self.obstacles.note(obstacle, self.now);
    }

    pub fn since(&self, then: Duration) -> Duration {
        self.now.saturating_sub(then)
    }

    pub fn new_link(&mut self) -> LinkId {
        self.last_link += 1;
        LinkId(self.last_link)
    }

    pub fn dial(&mut self, port: Port, address: Address) -> LinkId {
        let link = self.new_link();
        self.actions.push(Action::Dial { link, port, address });
        link
    }

    pub fn send(&mut self, link: LinkId, packet: Packet) {
        self.actions.push(Action::Send(link, Message::Packet(packet)));
    }

    pub fn close(&mut self, link: LinkId) {
        self.actions.push(Action::Close(link));
    }

    pub fn serve(&mut self, term: Option<Term>) {
        if self.term != term {
            self.term = term;
            self.actions.push(Action::Serve(term));
        }
    }

    fn store(&mut self, write: Write) {
        if self.is_tentative {
            return;
        }
        self.disk.note_write(if let Write::Append(record) = &write { weight(record) } else { 0 });
        self.actions.push(Action::Store(write));
    }

    pub fn close_batch(&mut self) {
        if let Some(ticket) = self.disk.close_batch(self.history.last(), self.now) {
            self.actions.push(Action::Store(Write::Mark(ticket)));
        }
    }

    pub fn accept_epoch(&mut self, epoch: Epoch) {
        // First, so that no crash leaves an epoch of a new branch on the old one.
        self.store_affiliation();
        if epoch > self.accepted_epoch {
            self.accepted_epoch = epoch;
            self.store(Write::AcceptedEpoch(epoch));
        }
    }

    pub fn enter_epoch(&mut self, epoch: Epoch) {
        if epoch > self.current_epoch {
            self.current_epoch = epoch;
            self.store(Write::CurrentEpoch(epoch));
        }
    }

    pub fn set_standing(&mut self, standing: Standing) {
        if standing != self.standing {
            self.standing = standing;
            // First, so that no crash leaves a server entitled to vote by a seed that has since been edited.
            if standing == Standing::Whole {
                (self.is_copy, self.affiliation.id) = (false, self.id());
                self.vouch_for_seed();
                self.store_affiliation();
            }
            self.store(Write::Recovering(standing != Standing::Whole));
        }
    }

    pub fn append(&mut self, record: Record) {
        if std::mem::take(&mut self.is_tentative) {
            self.store_affiliation();
            self.store_epochs();
        }
        self.store(Write::Append(record.clone()));
        self.remember(record);
    }

    fn remember(&mut self, record: Record) {
        if let Some(text) = record.membership_change().filter(|_| self.settings.reconfig) {
            // A leader proposes a change only once the one before is committed.
            if let Some(previous) = self.quorums.pending.take() {
                self.adopt(previous);
            }
            match text.parse::<Membership>() {
                Ok(next) => {
                    let next = self.settings.relocate(next);
                    self.quorums.pending = Some(next).filter(|next| next.version > self.quorums.committed.version)
                }
                Err(cause) => error!(zxid = %record.zxid, "a reconfig holds an unusable membership: {cause}"),
            }
        }
        self.history.push(record);
    }

    pub fn commit(&mut self, through: Zxid) {
        self.history.commit(through, |record| self.actions.push(Action::Commit(record.clone())));
        if !self.is_tentative {
            self.known_committed = self.known_committed.max(through.min(self.history.committed()));
        }
        if let Some(next) = self.quorums.pending.take_if(|next| next.version <= self.history.committed()) {
            self.adopt(next);
        }
    }

    pub fn truncate(&mut self, after: Zxid) {
        assert!(after >= self.known_committed, "a committed transaction is never taken back");
        self.history.truncate(after);
        self.quorums.pending.take_if(|next| next.version > after);
        self.store(Write::Truncate(after));
    }

    pub fn install_snapshot(&mut self, zxid: Zxid, lineage: Lineage) {
        self.history = History::starting_at(zxid, lineage);
        self.known_committed = self.known_committed.min(zxid);
        self.quorums.pending = None;
        self.tree_is_tainted = false;
        self.store(Write::InstallSnapshot);
    }

    /// Takes a committed membership that another server tells of, and says whether it was news.
    pub fn learn(&mut self, text: &str) -> bool {
        let newer = self.parse_if_newer(text);
        newer.map(|membership| self.adopt(membership)).is_some()
    }

    /// Hears of another list than ours with the same version, since an edit has none until a leader carries it out.
    pub fn learn_of_edit(&mut self, theirs: &Notification) {
        let Quorums { committed, previous, .. } = &self.quorums;
        let (Some(provenance), Some(named)) = (&theirs.provenance, self.parse(&theirs.config)) else { return };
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
            (self.quorums.committed, self.affiliation.is_edited) = (named, is_edit);
            self.quorums.previous = is_edit.then_some(our_voters);
        }
    }

    /// Takes the membership that a leader with a quorum names. Two seeds may differ and have the same version.
    pub fn defer_to_leader(&mut self, text: &str) {
        let Quorums { committed, pending, .. } = &self.quorums;
        let named = self.parse(text);
        // Apache names a change that it has only proposed.
        let is_news = |named: &Membership| {
            named.version >= committed.version && named != committed && pending.as_ref() != Some(named)
        };
        if let Some(named) = named.filter(is_news) {
            self.adopt(named);
        }
    }

    pub fn parse_if_newer(&self, text: &str) -> Option<Membership> {
        self.parse(text).filter(|membership| membership.version > self.quorums.committed.version)
    }

    /// Without reconfig, only zoo.cfg says who the members are.
    fn parse(&self, text: &str) -> Option<Membership> {
        if self.settings.reconfig { text.parse().ok().map(|named| self.settings.relocate(named)) } else { None }
    }

    fn adopt(&mut self, membership: Membership) {
        let voters: Vec<_> = membership.voters().map(|id| id.0).collect();
        info!(version = %membership.version, ?voters, "membership in force");
        self.quorums.pending.take_if(|pending| pending.version <= membership.version);
        self.rumoured.take_if(|rumoured| rumoured.version <= membership.version);
        (self.affiliation.electors, self.affiliation.is_edited) = (Electors::of(&membership), false);
        (self.quorums.committed, self.quorums.previous) = (membership, None);
        self.store_affiliation();
    }

    /// Gives the seed a version, which ranks it above the seeds of servers without data.
    fn vouch_for_seed(&mut self) {
        if self.settings.reconfig && self.quorums.committed.version == Zxid::ZERO {
            self.quorums.committed.version = Membership::FOUNDING_VERSION;
            self.store_affiliation();
        }
    }

    /// Those who take part in elections. Whose vote counts is for [`Quorums`] to say.
    pub fn electorate(&self) -> BTreeSet<ServerId> {
        self.quorums.all().chain(&self.rumoured).flat_map(Membership::voters).collect()
    }

    pub fn member(&self, id: ServerId) -> Option<&Member> {
        self.quorums.all().chain(&self.rumoured).chain([&self.settings.seed]).find_map(|known| known.members.get(&id))
    }

    /// Whether this server is meant to be an observer, as opposed to a voter or one standing by to become one.
    pub fn observes(&self) -> bool {
        let listed = self.quorums.committed.members.get(&self.id());
        !self.electorate().contains(&self.id()) && listed.map_or(self.settings.observer, |me| me.observer)
    }
}

/// The record of which ensemble the history belongs to.
impl Context {
    fn store_affiliation(&mut self) {
        if self.settings.reconfig && self.quorums.committed.version != Zxid::ZERO {
            self.affiliation.membership = Some(self.quorums.committed.clone());
        }
        if !self.is_tentative && self.stored_affiliation.as_ref() != Some(&self.affiliation) {
            self.stored_affiliation = Some(self.affiliation.clone());
            self.store(Write::Affiliation(self.affiliation.clone().into()));
            self.membership_stored = self.disk.ticket();
        }
    }

    fn store_epochs(&mut self) {
        self.store(Write::AcceptedEpoch(self.accepted_epoch));
        self.store(Write::CurrentEpoch(self.current_epoch));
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
        if self.affiliation.is_edited && self.settings.reconfig && self.quorums.pending.is_none() {
            membership.version = membership.version.max(Zxid::new(epoch, 0));
        }
        membership
    }

    /// For a leader that has been established: our own voters commit from here on.
    pub fn note_own_voters(&mut self, epoch: Epoch) {
        self.quorums.committed = self.membership_in(epoch);
        self.affiliation.is_edited = false;
        self.affiliation.electors = self.settings.electors(&self.quorums.committed);
        self.store_affiliation();
    }

    pub fn confirm_epochs(&mut self) {
        self.distrust = self.is_copy.then_some(Distrust::Copy);
        self.store_affiliation();
        self.store_epochs();
    }

    pub fn accept_copy(&mut self) {
        (self.distrust, self.is_copy, self.affiliation.id) = (None, false, self.id());
        self.store_affiliation();
        self.store(Write::AcceptCopy);
    }

    /// Becomes a server that has lost its data, in the ensemble of the leader that names `config`.
    pub fn start_over(&mut self, config: &str, is_kin: bool) {
        let has_nothing_of_its_own = match self.distrust {
            Some(Distrust::Copy) => is_kin,
            // A tree that differs again came from a leader. Keeping every such one would fill the disk.
            Some(Distrust::Tree(_)) => self.has_started_over,
            Some(Distrust::Epochs) | None => false,
        };
        if has_nothing_of_its_own {
            self.set_standing(Standing::Recovering);
        } else {
            self.set_aside();
        }
        (self.distrust, self.is_copy) = (None, false);
        self.quorums = Quorums::of(&self.parse(config).unwrap_or_else(|| self.settings.seed.clone()));
        self.rumoured = None;
        let (branch, seed) = (self.affiliation.branch, self.affiliation.seed.take());
        self.affiliation = Affiliation { branch, seed, ..Affiliation::of(self.id()) };
        self.store_affiliation();
    }

    pub fn set_aside(&mut self) {
        self.store(Write::SetAside { is_damaged: matches!(self.distrust, Some(Distrust::Tree(_) | Distrust::Epochs)) });
        (self.standing, self.remembers_since, self.has_started_over) = (Standing::Recovering, self.now, true);
        (self.history, self.known_committed) = (History::starting_at(Zxid::ZERO, Lineage::default()), Zxid::ZERO);
        (self.quorums.pending, self.tree_is_tainted, self.conflicting) = (None, false, None);
    }

    /// A server without a history may forget its promises, exactly as one whose disk was wiped does.
    pub fn forget_epochs(&mut self) {
        debug_assert!(self.standing != Standing::Whole && self.history.last() == Zxid::ZERO);
        (self.accepted_epoch, self.current_epoch, self.remembers_since) = (Epoch(0), Epoch(0), self.now);
        self.store(Write::CurrentEpoch(Epoch(0)));
        self.store(Write::AcceptedEpoch(Epoch(0)));
    }
}

fn distrust_of(stored: &Stored, is_copy: bool) -> Option<Distrust> {
    match stored.tree_differs_at {
        _ if stored.standing != Standing::Whole => None,
        Some(zxid) => Some(Distrust::Tree(zxid)),
        None if !stored.epochs_are_confirmed => Some(Distrust::Epochs),
        None => is_copy.then_some(Distrust::Copy),
    }
}
