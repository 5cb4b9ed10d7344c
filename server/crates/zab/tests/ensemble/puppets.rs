//! Servers that the test plays by hand, so that it can show one real peer exactly the message that a rule is about.

use std::collections::BTreeMap;

use zabra_wire::election::{Notification, Opening, PeerState, Vote};
use zabra_wire::quorum::{LearnerInfo, Packet};
use zabra_wire::{Branch, Dialect, Epoch, Incarnation, Provenance, ServerId, Zxid};
use zabra_zab::{LinkId, Message, Port};

use super::network::{InFlight, Item};
use super::{Ensemble, Host, Server, Tree};

/// The end of the real server's history, in [`Ensemble::among_puppets`].
pub const OURS: Zxid = Zxid(1 << 32 | 2);

/// A puppet accepts every connection, keeps Apache's rule for election links, and otherwise says only what it is told.
#[derive(Debug, Default)]
pub struct Puppet {
    /// Its answer to a callback.
    pub answer: Option<Notification>,
    vote_links: BTreeMap<Host, LinkId>,
}

/// A vote as Apache sends it, for a candidate whose history ends at `last`.
pub fn looking(candidate: Host, last: Zxid, round: i64) -> Notification {
    Notification {
        state: PeerState::Looking,
        vote: Vote::new(ServerId(candidate), last.epoch(), last),
        round,
        membership: None,
        dialect: Dialect::Apache,
        pending_membership: None,
        provenance: None,
    }
}

pub fn following(leader: Host, last: Zxid, round: i64) -> Notification {
    Notification { state: PeerState::Following, ..looking(leader, last, round) }
}

pub fn leading(leader: Host, last: Zxid, round: i64) -> Notification {
    Notification { state: PeerState::Leading, ..looking(leader, last, round) }
}

pub fn without_data(sender: Host, round: i64) -> Notification {
    Notification { vote: Vote::without_data(ServerId(sender), Epoch(1)), ..looking(sender, Zxid::ZERO, round) }
}

/// The first packet of an Apache follower that has accepted epoch 1.
pub fn follower_info(id: u64) -> LearnerInfo {
    LearnerInfo {
        id: ServerId(id),
        observer: false,
        accepted_epoch: Epoch(1),
        config_version: Zxid::ZERO,
        dialect: Dialect::Apache,
        challenge: None,
    }
}

impl Ensemble {
    /// Server `real` has just been started, in round 1, and all others are puppets. It has committed 1.1 and 1.2.
    pub fn among_puppets(list: &str, real: Host) -> Self {
        Self::among_puppets_with(list, real, |_| {})
    }

    /// The same, with the server's zoo.cfg or files changed before its start.
    pub fn among_puppets_with(list: &str, real: Host, change: impl FnOnce(&mut Server)) -> Self {
        let mut ensemble = Self::serving(list);
        ensemble.write();
        ensemble.write();
        ensemble.restart_only(&[]);
        ensemble.allow_forks();
        for host in ensemble.hosts() {
            if host != real {
                ensemble.puppet(host);
            }
        }
        ensemble.files(real).committed = OURS;
        change(ensemble.server(real));
        ensemble.start(real);
        ensemble.settle();
        ensemble.trace.clear();
        ensemble
    }

    /// Makes a host a puppet, unless it is one already.
    pub fn puppet(&mut self, host: Host) -> &mut Puppet {
        self.puppets.entry(host).or_default()
    }

    /// The notification as Zabra sends it. Unless `change` says otherwise, the sender has the history of its candidate,
    /// and the lineage of its own files.
    pub fn as_zabra(&mut self, sender: Host, vote: Notification, change: impl FnOnce(&mut Provenance)) -> Notification {
        let last = vote.vote.last().unwrap_or(Zxid::ZERO);
        let files = self.files(sender);
        let mut provenance = Provenance {
            incarnation: Incarnation(1000 + sender),
            branch: Branch::default(),
            epoch: last.epoch(),
            last,
            lineage: Tree(files.records().cloned().collect()).lineage(),
            previous_voters: Default::default(),
            mismatch: None,
            is_from_a_copy: false,
            is_serving: vote.state != PeerState::Looking,
            applied: last,
        };
        change(&mut provenance);
        Notification { dialect: Dialect::LATEST, provenance: Some(provenance), ..vote }
    }

    /// A puppet sends a notification, and gives the same in answer to a callback.
    pub fn say(&mut self, from: Host, to: Host, notification: Notification) {
        self.puppet(from).answer = Some(notification.clone());
        self.say_only(from, to, notification);
    }

    /// The same as [`Self::say`] with [`Self::as_zabra`].
    pub fn say_as_zabra(&mut self, from: Host, to: Host, vote: Notification, change: impl FnOnce(&mut Provenance)) {
        let notification = self.as_zabra(from, vote, change);
        self.say(from, to, notification);
    }

    /// A puppet sends a notification, and its answer to a callback stays as it is.
    pub fn say_only(&mut self, from: Host, to: Host, notification: Notification) {
        if !self.puppet(from).vote_links.contains_key(&to) {
            self.open_vote_link(from, to);
            self.settle();
        }
        let link = self.puppet(from).vote_links[&to];
        self.send(from, link, &Message::Notification(Box::new(notification)));
        self.settle();
    }

    /// A puppet closes the link that carries its votes.
    pub fn hang_up(&mut self, from: Host, to: Host) {
        let link = self.puppet(from).vote_links.remove(&to).expect("the puppet has a link");
        self.network.close(from, link);
        self.settle();
    }

    /// A puppet connects to the quorum port, and introduces itself.
    pub fn join(&mut self, from: Host, to: Host, info: LearnerInfo) {
        self.call(from, to, Port::Quorum, Some(Message::Packet(Packet::LearnerInfo(info))));
        self.settle();
    }

    /// A puppet sends a packet on its latest link.
    pub fn say_packet(&mut self, from: Host, to: Host, packet: Packet) {
        self.inject_packet(from, to, packet);
        self.settle();
    }

    /// A puppet sends a snapshot of its own log, up to `through`.
    pub fn send_snapshot(&mut self, from: Host, to: Host, through: Zxid) {
        let records = self.files(from).records().filter(|record| record.zxid <= through).cloned().collect();
        let link = self.network.link_between(from, to, Port::Quorum).expect("the hosts are connected");
        self.network.send(from, link, Item::Snapshot(Tree(records)));
        self.settle();
    }

    /// A puppet connects, and sends its first message if it has one.
    pub fn call(&mut self, from: Host, to: Host, port: Port, first: Option<Message>) -> LinkId {
        self.puppet(from);
        let link = self.new_puppet_link();
        self.network.dial(from, link, to, port);
        if let Some(message) = first {
            self.send(from, link, &message);
        }
        link
    }

    fn open_vote_link(&mut self, from: Host, to: Host) {
        let opening = Opening { caller: ServerId(from), address: format!("host{from}:3888") };
        let link = self.call(from, to, Port::Election, Some(Message::Opening(opening)));
        self.puppet(from).vote_links.insert(to, link);
    }

    /// Links are numbered upwards, and far above those of any peer that the host has run.
    fn new_puppet_link(&mut self) -> LinkId {
        self.serial += 1;
        LinkId(1_000_000 + self.serial as u64)
    }

    pub(super) fn deliver_to_puppet(&mut self, sent: InFlight) {
        let (caller, puppet) = (sent.from, sent.to);
        if let Item::Connect = sent.item {
            let link = self.new_puppet_link();
            self.network.accept(&sent, link);
            return;
        }
        let Some(link) = self.network.receiving_link(&sent) else { return };
        match sent.item {
            Item::Message(Message::Opening(opening)) if opening.caller == Opening::CALLBACK => {
                if let Some(answer) = self.puppet(puppet).answer.clone() {
                    self.send(puppet, link, &Message::Notification(Box::new(answer)));
                }
            }
            Item::Message(Message::Opening(_)) if caller > puppet => {
                self.puppet(puppet).vote_links.insert(caller, link);
            }
            Item::Message(Message::Opening(_)) => {
                self.network.close(puppet, link);
                self.open_vote_link(puppet, caller);
            }
            Item::Close => {
                self.network.close(puppet, link);
            }
            _ => {}
        }
    }
}
