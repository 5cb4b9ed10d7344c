//! What a peer asks of its owner.

use zabra_wire::election::{Notification, Opening};
use zabra_wire::quorum::Packet;
use zabra_wire::txn::Record;
use zabra_wire::{Address, Dialect, Epoch, ServerId, SessionId, Zxid};

use crate::EnsembleInfo;

/// Names one connection to another server. An id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// The two ports on which servers talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// Carries votes, between any two servers.
    Election,
    /// Carries the other three phases, between a leader and each of its learners.
    Quorum,
}

/// Anything that one server sends to another, apart from the contents of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Opening(Opening),
    /// Boxed, because it is large and rare, and every action would otherwise be as large.
    Notification(Box<Notification>),
    Packet(Packet),
}

impl Message {
    /// The id that the sender claims, if this is the first message on a link.
    pub fn caller(&self) -> Option<ServerId> {
        match self {
            Self::Opening(opening) => Some(opening.caller),
            Self::Packet(Packet::LearnerInfo(info)) => Some(info.id),
            _ => None,
        }
    }
}

/// A point in the sequence of [`DiskWrite`]s. A ticket is *done* once every write before it is durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Work for the disk.
///
/// The owner must keep the order: a crash may lose the end of the sequence, but must never keep a write and lose an
/// earlier one. The invariant *history before epoch* depends on that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskWrite {
    /// Add a transaction to the log.
    Append(Record),
    /// Drop all that follows this zxid from the log.
    Truncate(Zxid),
    /// Replace the tree, and all history on disk, by the snapshot that was just received.
    InstallSnapshot,
    AcceptedEpoch(Epoch),
    CurrentEpoch(Epoch),
    EnsembleInfo(Box<EnsembleInfo>),
    /// Record that the files, although they are a copy, have been found to lack nothing.
    AcceptCopy,
    /// Keep the history's files under other names, empty the tree, and mark the server as recovering.
    SetAside {
        is_damaged: bool,
    },
    /// Mark the server as recovering, or as intact. Either value turns an empty directory into a data directory.
    Recovering(bool),
    /// Report this ticket to [`crate::Peer::stored`] once every earlier write is durable.
    Mark(Ticket),
}

/// An unbroken stretch of serving clients under one leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub epoch: Epoch,
    pub leader: ServerId,
    /// The dialect that this server speaks with the leader.
    pub dialect: Dialect,
}

/// On the leader: the learner that a packet came from, and that an answer goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LearnerLink {
    pub link: LinkId,
    pub id: ServerId,
    pub dialect: Dialect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Connect to whichever of a server's addresses answers first. Messages may follow at once. Report a failure to
    /// [`crate::Peer::closed`].
    Dial {
        link: LinkId,
        port: Port,
        addresses: Vec<Address>,
    },
    Send(LinkId, Message),
    /// Send the tree as it is after every earlier [`Self::Commit`]. That is the zxid in the [`Packet::Snap`] just sent.
    SendSnapshot(LinkId),
    /// Close the link, after what has been sent on it.
    Close(LinkId),
    Store(DiskWrite),
    /// Read the transactions in `after < zxid <= through`, or the first of them, for [`crate::Peer::log_read`].
    ReadLog {
        link: LinkId,
        after: Zxid,
        through: Zxid,
    },
    /// This transaction is committed, and is the next to apply to the tree. The paper calls this delivery.
    Commit(Record),
    /// The tree that was given to [`crate::Peer::distrust_tree`] is right after all. Ignore the digests in transactions
    /// until the next leadership begins.
    TrustTree,
    /// Serve clients under this leadership, or stop serving them.
    Serve(Option<Leadership>),
    /// On the leader: a learner has sent a request, a revalidation, or a ping that lists sessions.
    Forwarded(LearnerLink, Packet),
    /// The leader has refused a [`crate::Peer::revalidate`], because the session has ended or soon will.
    SessionIsEnding(SessionId),
    /// The oldest [`crate::Peer::sync`] of this leadership is done.
    Synced,
}
