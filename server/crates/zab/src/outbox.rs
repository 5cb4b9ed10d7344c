//! The actions that wait for the owner's next poll.

use std::time::Duration;

use zabra_wire::quorum::Packet;
use zabra_wire::{Address, Zxid};

use crate::disk::Disk;
use crate::{Action, DiskWrite, LinkId, Message, Port};

/// Every disk write passes through here, so [`Disk`] knows of all that are not yet durable.
#[derive(Debug)]
pub(crate) struct Outbox {
    actions: Vec<Action>,
    last_link: u64,
    disk: Disk,
}

impl Outbox {
    pub fn new(disk: Disk) -> Self {
        Self { actions: Vec::new(), last_link: 0, disk }
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn disk_mut(&mut self) -> &mut Disk {
        &mut self.disk
    }

    /// For any action but [`Action::Store`], which goes through [`Self::store`].
    pub fn push(&mut self, action: Action) {
        debug_assert!(!matches!(action, Action::Store(_)));
        self.actions.push(action);
    }

    pub fn new_link(&mut self) -> LinkId {
        self.last_link += 1;
        LinkId(self.last_link)
    }

    pub fn dial(&mut self, port: Port, addresses: Vec<Address>) -> LinkId {
        let link = self.new_link();
        self.push(Action::Dial { link, port, addresses });
        link
    }

    pub fn send(&mut self, link: LinkId, packet: Packet) {
        self.push(Action::Send(link, Message::Packet(packet)));
    }

    pub fn close(&mut self, link: LinkId) {
        self.push(Action::Close(link));
    }

    pub fn store(&mut self, write: DiskWrite) {
        if self.disk.holds_writes_back() {
            return;
        }
        self.disk.note_write(&write);
        self.actions.push(Action::Store(write));
    }

    /// Moves the actions into `empty`. If they include disk writes, they end in a mark, so that one fsync covers them
    /// all. `last` is the end of the history.
    pub fn hand_out(&mut self, empty: &mut Vec<Action>, last: Zxid, now: Duration) {
        debug_assert!(empty.is_empty());
        if let Some(ticket) = self.disk.close_batch(last, now) {
            self.actions.push(Action::Store(DiskWrite::Mark(ticket)));
        }
        std::mem::swap(empty, &mut self.actions);
    }
}
