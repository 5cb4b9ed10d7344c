//! The owner of each peer: it carries out the actions, and reports what comes of them.

use zabra_wire::quorum::Packet;
use zabra_wire::{OpCode, Zxid};
use zabra_zab::{Action, DiskWrite, LinkId, Message};

use super::files::{QueuedWrite, Tree};
use super::network::{InFlight, Item, as_received};
use super::trace::{describe_message, describe_write, zxid_text};
use super::{Ensemble, Host, Kind};

impl Ensemble {
    /// Returns whether the peer did anything.
    pub(super) fn poll(&mut self, host: Host) -> bool {
        if self.peer(host).needs_a_proposal() && self.peer(host).next_zxid().is_some() {
            self.propose(host);
        }
        let mut actions = Vec::new();
        self.peer(host).poll(&mut actions);
        self.note_log(host);
        let has_acted = !actions.is_empty();
        for action in actions {
            self.perform(host, action);
        }
        self.peer(host).note_applied();
        for link in self.network.links_of(host) {
            let unsent = self.network.unsent(host, link);
            self.peer(host).note_unsent(link, unsent);
        }
        has_acted || self.peer(host).poll_interval().is_zero()
    }

    fn perform(&mut self, host: Host, action: Action) {
        match action {
            Action::Dial { link, port, addresses } => {
                let to = addresses[0].host.trim_start_matches("host").parse().unwrap_or(0);
                self.note(Kind::Links, format!("{host} dials the {port:?} port of {to}"));
                self.network.dial(host, link, to, port);
            }
            Action::Close(link) => {
                if let Some((other, port)) = self.network.close(host, link) {
                    self.note(Kind::Links, format!("{host} hangs up on {other} ({port:?})"));
                }
            }
            Action::Send(link, message) => self.send(host, link, &message),
            Action::SendSnapshot(link) => {
                let tree = self.process(host).tree.clone();
                self.network.send(host, link, Item::Snapshot(tree));
            }
            Action::Store(write) => self.queue_write(host, write),
            Action::ReadLog { link, after, through } => {
                self.note(Kind::Disk, format!("{host} reads its log after {}", zxid_text(after)));
                let excerpt = self.files(host).read_log(after, through);
                self.peer(host).log_read(link, excerpt);
                self.note_log(host);
            }
            Action::Commit(record) => {
                self.note(Kind::Owner, format!("{host} commits {}", zxid_text(record.zxid)));
                let tree = &mut self.servers.get_mut(&host).unwrap().process.as_mut().unwrap().tree;
                self.checker.check_commit(tree, &record);
                tree.0.push(record);
            }
            Action::Serve(leadership) => {
                self.process(host).leadership = leadership;
                let Some(leadership) = leadership else {
                    self.note(Kind::Owner, format!("{host} stops serving"));
                    return;
                };
                self.note(
                    Kind::Owner,
                    format!("{host} serves in epoch {} under {}", leadership.epoch, leadership.leader),
                );
                if leadership.leader == self.server(host).settings.id {
                    let tree = self.process(host).tree.clone();
                    self.checker.check_leader(host, leadership.epoch, &tree);
                }
            }
            Action::Forwarded(from, Packet::Request(request)) if request.op == OpCode::SYNC => {
                self.peer(host).reply_when_synced(from, Zxid::ZERO, Packet::Sync);
            }
            Action::Forwarded(from, packet) => {
                let (_, text) = describe_message(&Message::Packet(packet));
                self.note(Kind::Owner, format!("{host} is given {text} from {}", from.id));
            }
            Action::Synced => {
                self.process(host).syncs_done += 1;
                self.note(Kind::Owner, format!("{host} has synced"));
            }
            Action::TrustTree => self.note(Kind::Owner, format!("{host} trusts its tree")),
            Action::SessionIsEnding(session) => {
                self.note(Kind::Owner, format!("{host} hears that session {} ends", session.0))
            }
        }
    }

    pub(super) fn send(&mut self, host: Host, link: LinkId, message: &Message) {
        if let Some(to) = self.network.send(host, link, Item::Message(as_received(message))) {
            let (kind, text) = describe_message(message);
            self.note(kind, format!("{host} -> {to} {text}"));
        }
    }

    fn queue_write(&mut self, host: Host, write: DiskWrite) {
        let process = self.process(host);
        let mut snapshot = None;
        match write {
            DiskWrite::InstallSnapshot => {
                process.tree = process.received.take().expect("a snapshot was just received");
                snapshot = Some(process.tree.clone());
            }
            DiskWrite::SetAside { .. } => process.tree = Tree::default(),
            _ => {}
        }
        process.queued.push_back(QueuedWrite { write, snapshot, committed: process.peer.committed() });
    }

    /// Returns whether the disk did anything.
    pub(super) fn finish_writes(&mut self, host: Host) -> bool {
        let mut has_written = false;
        while !self.server(host).disk_is_held && self.finish_one_write(host) {
            has_written = true;
        }
        has_written
    }

    /// Makes the oldest queued write durable, even on a disk that is held. Returns whether there was one.
    pub fn finish_one_write(&mut self, host: Host) -> bool {
        let Some(queued) = self.process(host).queued.pop_front() else { return false };
        if let Some(text) = describe_write(&queued.write) {
            self.note(Kind::Disk, format!("{host} stores {text}"));
        }
        if let DiskWrite::Mark(ticket) = queued.write {
            self.peer(host).stored(ticket);
        }
        self.files(host).write(queued);
        true
    }

    /// Delivers the oldest item that can be. Returns whether there was one.
    pub(super) fn deliver_one(&mut self) -> bool {
        let Some(index) = (0..self.network.in_flight.len()).find(|index| self.can_deliver(*index)) else {
            return false;
        };
        let sent = self.network.in_flight.remove(index).unwrap();
        let to = sent.to;
        if self.puppets.contains_key(&to) {
            self.deliver_to_puppet(sent);
            return true;
        }
        if let Item::Connect = sent.item {
            self.connect(&sent);
            return true;
        }
        let Some(link) = self.network.receiving_link(&sent) else { return true };
        match sent.item {
            Item::Connect | Item::Message(Message::Packet(Packet::Snap(_))) => {}
            Item::Message(mut message) => {
                if self.rewrite.as_mut().is_none_or(|rewrite| rewrite(sent.from, to, &mut message)) {
                    self.peer(to).receive(link, message);
                }
            }
            Item::Snapshot(tree) => {
                self.peer(to).receive_snapshot(link, tree.zxid(), &tree.lineage(), tree.config().parse().ok().as_ref());
                self.process(to).received = Some(tree);
            }
            Item::Close => {
                self.network.close(to, link);
                self.peer(to).closed(link);
            }
        }
        self.note_log(to);
        true
    }

    fn can_deliver(&mut self, index: usize) -> bool {
        let sent = &self.network.in_flight[index];
        if self.network.blocked.contains(&(sent.from, sent.to)) {
            return false;
        }
        let to = sent.to;
        if self.puppets.contains_key(&to) {
            return true;
        }
        let Some(link) = self.network.receiving_link(sent) else { return true };
        let peer = self.peer(to);
        if peer.is_link_to_leader(link) && !peer.can_read_from_leader() {
            peer.note_bytes_arrived(link);
            return false;
        }
        true
    }

    fn connect(&mut self, connect: &InFlight) {
        if self.running().contains(&connect.to) {
            let link = self.peer(connect.to).accept();
            self.network.accept(connect, link);
        } else {
            self.network.refuse(connect);
        }
    }
}
