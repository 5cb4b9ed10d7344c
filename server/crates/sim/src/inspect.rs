//! What can be seen of a world. Looking changes nothing, and draws no random number.

use std::collections::BTreeSet;
use std::time::Duration;

use zabra_replica::Consensus;
use zabra_storage::Error;
use zabra_tree::Tree;
use zabra_wire::{ServerId, SessionId, Zxid};
use zabra_zab::{Activity, DataState};

use crate::checker::children_of_root;
use crate::{ClientStatus, DiskJournal, DiskWork, SessionRecord, StoredHistory, Tally, World, WriteId};

impl World {
    /// The virtual time since the run began.
    pub fn now(&self) -> Duration {
        self.env.timeline.now()
    }

    /// The counts so far. Only [`World::finish`] counts the run and its epochs.
    pub fn tally(&self) -> Tally {
        self.env.checker.tally
    }

    /// What a server reports about itself, or `None` if it is not running or has not reported yet. A server reports
    /// each change of its activity at once, and all else only at intervals.
    pub fn consensus(&self, id: u64) -> Option<Consensus> {
        self.processes.get(&id)?.writer.shared().consensus()
    }

    /// The tree of a running server.
    pub fn tree(&self, id: u64) -> Option<Tree> {
        Some(self.processes.get(&id)?.writer.shared().tree())
    }

    /// The clients' writes that the tree of a running server holds.
    pub fn applied_writes(&self, id: u64) -> BTreeSet<WriteId> {
        let tree = self.tree(id).expect("the server runs");
        children_of_root(&tree).iter().filter_map(|name| WriteId::of_node(name)).collect()
    }

    /// The server that leads the latest epoch. A bad member that was told to lead alone does not count.
    pub fn leader(&self) -> Option<u64> {
        let members = self.processes.keys().copied().filter(|id| !self.leads_alone(*id));
        members
            .filter_map(|id| Some((id, self.consensus(id)?)))
            .filter(|(_, report)| report.activity == Activity::Leading)
            .max_by_key(|(_, report)| report.epoch)
            .map(|(id, _)| id)
    }

    /// What [`World::leader`] reports about itself.
    pub fn consensus_of_leader(&self) -> Option<Consensus> {
        self.consensus(self.leader()?)
    }

    /// Whether a server's data is intact, and the server has its proper role under the leader of the latest epoch.
    pub fn is_in_step(&self, id: u64) -> bool {
        let Some(own) = self.consensus(id) else { return false };
        let Some(leader) = self.consensus_of_leader() else { return false };
        let has_proper_role = if self.plan.is_observer(id) {
            own.activity == Activity::Observing
        } else if leader.membership.is_participant(ServerId(id)) {
            matches!(own.activity, Activity::Leading | Activity::Following)
        } else {
            own.activity == Activity::StandingBy
        };
        own.data_state == DataState::Intact && own.epoch == leader.epoch && has_proper_role
    }

    /// The latest zxid in any reply to any client. The history up to this zxid must never be lost.
    pub fn latest_shown(&self) -> Zxid {
        self.env.checker.latest_shown()
    }

    pub fn client(&self, index: usize) -> ClientStatus {
        self.clients[index].status(&self.env.network)
    }

    /// What the checker has seen of a session that a client has had.
    pub fn session(&self, id: SessionId) -> SessionRecord {
        self.env.checker.session(id)
    }

    /// What a server would recover if it were killed now, or the damage that it would find.
    pub fn stored_history(&self, id: u64) -> Result<StoredHistory, Error> {
        self.disks[&id].history()
    }

    /// What a server would recover if a power cut now took every unsynced write to a file.
    pub fn synced_history(&self, id: u64) -> Result<StoredHistory, Error> {
        self.disks[&id].synced_history()
    }

    /// The names of the files on a server's disk.
    pub fn files(&self, id: u64) -> Vec<String> {
        self.disks[&id].file_names()
    }

    /// All that a server has asked of its disk since the run began.
    pub fn disk_journal(&self, id: u64) -> &DiskJournal {
        &self.env.disk_journals[&id]
    }

    /// What a server has asked of its disk and the disk has not begun.
    pub fn queued_disk_work(&self, id: u64) -> Vec<DiskWork> {
        self.processes.get(&id).map(|process| process.queued_disk_work()).unwrap_or_default()
    }
}
