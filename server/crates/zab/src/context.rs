//! The state that outlives a role, and the edits that keep memory and disk in step.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::{error, info};
use zabra_wire::quorum::Packet;
use zabra_wire::txn::Record;
use zabra_wire::{Epoch, ServerId, Zxid};

use crate::disk::Disk;
use crate::history::{History, weight};
use crate::{
    Action, Address, LinkId, Member, Membership, Message, Port, Quorums, Settings, Standing, Stored, Term, Ticket,
    Write,
};

#[derive(Debug)]
pub(crate) struct Context {
    pub settings: Settings,
    pub now: Duration,
    pub started_at: Duration,
    pub actions: Vec<Action>,
    pub history: History,
    pub disk: Disk,
    pub quorums: Quorums,
    /// A pending membership that another server has logged. Its voters may stand, and we can reach them.
    pub rumoured: Option<Membership>,
    /// Covers the latest committed membership.
    pub membership_stored: Ticket,
    pub standing: Standing,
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
    pub fn new(settings: Settings, stored: Stored, now: Duration) -> Self {
        let committed = match stored.membership {
            Some(stored) if settings.reconfig && stored.version >= settings.seed.version => stored,
            _ => settings.seed.clone(),
        };
        let mut context = Self {
            settings,
            now,
            started_at: now,
            actions: Vec::new(),
            history: History::starting_at(stored.snapshot),
            disk: Disk::holding(stored.log.last().map_or(stored.snapshot, |record| record.zxid)),
            quorums: Quorums { committed, pending: None },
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
        self.disk.note_write(if let Write::Append(record) = &write { weight(record) } else { 0 });
        self.actions.push(Action::Store(write));
    }

    pub fn close_batch(&mut self) {
        if let Some(ticket) = self.disk.close_batch(self.history.last(), self.now) {
            self.actions.push(Action::Store(Write::Mark(ticket)));
        }
    }

    pub fn accept_epoch(&mut self, epoch: Epoch) {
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
                self.vouch_for_seed();
            }
            self.store(Write::Recovering(standing != Standing::Whole));
        }
    }

    pub fn append(&mut self, record: Record) {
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
                    self.quorums.pending = Some(next).filter(|next| next.version > self.quorums.committed.version)
                }
                Err(cause) => error!(zxid = %record.zxid, "a reconfig holds an unusable membership: {cause}"),
            }
        }
        self.history.push(record);
    }

    pub fn commit(&mut self, through: Zxid) {
        self.history.commit(through, |record| self.actions.push(Action::Commit(record.clone())));
        if let Some(next) = self.quorums.pending.take_if(|next| next.version <= self.history.committed()) {
            self.adopt(next);
        }
    }

    pub fn truncate(&mut self, after: Zxid) {
        self.history.truncate(after);
        self.quorums.pending.take_if(|next| next.version > after);
        self.store(Write::Truncate(after));
    }

    pub fn install_snapshot(&mut self, zxid: Zxid) {
        self.history = History::starting_at(zxid);
        self.quorums.pending = None;
        self.tree_is_tainted = false;
        self.store(Write::InstallSnapshot);
    }

    /// Takes a committed membership that another server tells of, and says whether it was news.
    pub fn learn(&mut self, text: &str) -> bool {
        let newer = self.parse_if_newer(text);
        newer.map(|membership| self.adopt(membership)).is_some()
    }

    /// Takes the membership that a leader with a quorum names. Two seeds may differ and have the same version.
    pub fn defer_to_leader(&mut self, text: &str) {
        let Quorums { committed, pending } = &self.quorums;
        let named = self.settings.reconfig.then(|| text.parse::<Membership>().ok()).flatten();
        // Apache names a change that it has only proposed.
        let is_news = |named: &Membership| {
            named.version >= committed.version && named != committed && pending.as_ref() != Some(named)
        };
        if let Some(named) = named.filter(is_news) {
            self.adopt(named);
        }
    }

    pub fn parse_if_newer(&self, text: &str) -> Option<Membership> {
        let parsed = self.settings.reconfig.then(|| text.parse::<Membership>().ok()).flatten();
        parsed.filter(|membership| membership.version > self.quorums.committed.version)
    }

    fn adopt(&mut self, membership: Membership) {
        let voters: Vec<_> = membership.voters().map(|id| id.0).collect();
        info!(version = %membership.version, ?voters, "membership in force");
        self.quorums.pending.take_if(|pending| pending.version <= membership.version);
        self.rumoured.take_if(|rumoured| rumoured.version <= membership.version);
        self.store(Write::Membership(membership.to_string()));
        self.membership_stored = self.disk.ticket();
        self.quorums.committed = membership;
    }

    /// Gives the seed a version, which ranks it above the seeds of servers without data.
    fn vouch_for_seed(&mut self) {
        if self.settings.reconfig && self.quorums.committed.version == Zxid::ZERO {
            self.adopt(Membership { version: Membership::FOUNDING_VERSION, ..self.quorums.committed.clone() });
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
