//! The writer's side of the links to other servers: what arrives on them, and when to stop reading.

use tracing::warn;
use zabra_tree::Tree;
use zabra_wire::quorum::Packet;
use zabra_wire::txn::LogExcerpt;
use zabra_zab::{LinkId, Message, Port};

use super::links::Arrival;
use super::{Certified, Writer};

impl Writer {
    /// Another server has connected to this port.
    pub fn accept(&mut self, port: Port) -> LinkId {
        let link = self.zab.accept();
        self.links.accepted(link, port);
        link
    }

    /// The caller on this link may only claim to be a server whose host its certificate names.
    pub fn note_certificate(&mut self, link: LinkId, certified: Certified) {
        self.links.note_certificate(link, certified);
    }

    /// Whether to read from the link. Leaving it unread pushes back on a leader that this server cannot keep up with.
    pub fn wants_input(&self, link: LinkId) -> bool {
        !self.zab.is_link_to_leader(link)
            || (self.zab.can_read_from_leader() && !self.is_far_from_applied() && !self.waits_for_snapshot())
    }

    /// Whether the [throttle](super::throttle) holds back new transactions.
    pub(super) fn waits_for_snapshot(&self) -> bool {
        self.snapshots.is_writing() && !self.throttle.is_open()
    }

    /// The link has bytes that are not being read, because [`Self::wants_input`] is false. Without this call the leader
    /// would seem silent.
    pub fn note_unread(&mut self, link: LinkId) {
        self.zab.note_bytes_arrived(link);
    }

    /// Reports how many bytes wait to be sent on a link, after a step's output has been carried out. An unfinished
    /// [`crate::LinkOp::Stream`] counts as `usize::MAX`.
    pub fn note_unsent(&mut self, link: LinkId, bytes: usize) {
        self.zab.note_unsent(link, bytes);
        if bytes < usize::MAX {
            self.snapshots_sent.remove(&link);
        }
    }

    /// Takes bytes that have arrived from another server.
    pub fn receive(&mut self, link: LinkId, bytes: &[u8]) {
        self.zab.note_bytes_arrived(link);
        if self.zab.is_link_to_leader(link) {
            self.throttle.note_taken(bytes.len());
        }
        self.links.receive(link, bytes);
        loop {
            match self.links.next(link) {
                Ok(None) => return,
                Ok(Some(Arrival::Message(message))) => {
                    if let Some(id) = message.caller()
                        && let Some(certified) = self.links.certified(link)
                        && !self.zab.is_certified_as(id, certified)
                    {
                        warn!(
                            "hanging up on a caller that claims to be server {id}: its certificate does not name that \
                             server's host"
                        );
                        self.hang_up(link);
                        return;
                    }
                    self.time_synchronisation(link, &message);
                    self.zab.receive(link, message);
                }
                Ok(Some(Arrival::SnapshotBegins(zxid))) => self.free_tree_for_snapshot(link, zxid),
                Ok(Some(Arrival::Snapshot(tree))) => self.offer_snapshot(link, tree),
                Err(cause) => {
                    warn!("hanging up on a server that sent something unreadable: {cause}");
                    self.hang_up(link);
                    return;
                }
            }
        }
    }

    #[inline]
    fn time_synchronisation(&mut self, link: LinkId, message: &Message) {
        match message {
            Message::Packet(Packet::LeaderInfo { .. }) if self.zab.is_link_to_leader(link) => {
                self.tally.note_joined_leader(self.now);
            }
            Message::Packet(Packet::UpToDate) if self.zab.is_link_to_leader(link) => {
                self.tally.note_up_to_date(self.is_voter(), self.now);
            }
            _ => {}
        }
    }

    /// If ZAB accepts the snapshot, one of its next actions installs the tree.
    fn offer_snapshot(&mut self, link: LinkId, tree: Tree) {
        self.zab.receive_snapshot(link, tree.zxid(), tree.lineage(), tree.config().parse().ok().as_ref());
        self.offered_tree = Some(tree);
        self.poll();
        if let Some(refused) = self.offered_tree.take() {
            self.output.garbage.push(Box::new(refused));
        }
    }

    fn hang_up(&mut self, link: LinkId) {
        self.links.close(link, &mut self.output.links);
        self.zab.closed(link);
    }

    /// The other side has hung up, or could not be reached.
    pub fn closed(&mut self, link: LinkId) {
        self.links.forget(link);
        self.zab.closed(link);
    }

    /// Takes the answer to a [`crate::LogRead`], which is `None` if the logs do not reach back far enough.
    pub fn log_read(&mut self, link: LinkId, excerpt: Option<LogExcerpt>) {
        const SHORT_DIFF: u64 = 256 << 20;
        // Until a quorum has synchronised, every client waits. So a learner then gets a snapshot in place of a log that
        // is much longer.
        let longest = if self.leadership.is_some() {
            u64::MAX
        } else {
            SHORT_DIFF.max(2 * self.shared.read().tree.footprint().snapshot)
        };
        self.zab.log_read(link, excerpt.filter(|excerpt| excerpt.bytes_left <= longest));
    }
}
