//! What a Zabra server says about where its history comes from, so that others need not take its epoch on trust.

use crate::{Decode, DecodeError, Encode, Epoch, Lineage, Put, Reader, Voters, Zxid};

/// One run of one server, drawn at random. It tells a member from a copy of it, which has the same id and files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incarnation(pub u64);

/// A line of leaders, each of which was backed by a quorum of the voters before it. Epochs are comparable only within
/// a branch.
///
/// A restore, a rebuild, and a start with too few of the previous voters listed each begin a new branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    pub id: u32,
    /// The epoch in which a restore or rebuild last forced a new ensemble, or zero if none has.
    pub forced_in: Epoch,
}

impl Branch {
    /// Whether a restore or rebuild began this branch in `epoch`.
    pub fn was_forced_in(self, epoch: Epoch) -> bool {
        self.forced_in != Epoch(0) && self.forced_in == epoch
    }
}

/// The first transaction after which a server's tree did not match the leader's digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub zxid: Zxid,
    /// The digest that the server's own tree had after that transaction.
    pub found: u64,
}

/// Travels with a Zabra server's votes, and with a Zabra leader's LEADERINFO.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provenance {
    pub incarnation: Incarnation,
    pub branch: Branch,
    /// The sender's own current epoch and last zxid. Its vote may name those of another server.
    pub epoch: Epoch,
    pub last: Zxid,
    pub lineage: Lineage,
    /// The voters before the sender's member list was edited. Empty once a leader has carried the edit out.
    pub previous_voters: Voters,
    pub mismatch: Option<Mismatch>,
    /// The sender started on files that were copied, and has not served since.
    pub is_from_a_copy: bool,
    /// The sender has finished synchronisation. A notification says "leading" or "following" as soon as its sender
    /// tries to.
    pub is_serving: bool,
    /// While the sender serves, its tree has matched the digests up to this zxid.
    pub applied: Zxid,
}

impl Encode for Provenance {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.incarnation.0).put(self.branch.id).put(self.branch.forced_in.0);
        out.put(self.epoch.0).put(self.last).put(&self.lineage).put(&self.previous_voters);
        match self.mismatch {
            Some(Mismatch { zxid, found }) => out.put(true).put(zxid).put(found),
            None => out.put(false),
        };
        out.put(self.is_from_a_copy).put(self.is_serving).put(self.applied);
    }
}

impl Decode<'_> for Provenance {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            incarnation: Incarnation(input.get()?),
            branch: Branch { id: input.get()?, forced_in: Epoch(input.get()?) },
            epoch: Epoch(input.get()?),
            last: input.get()?,
            lineage: input.get()?,
            previous_voters: input.get()?,
            mismatch: if input.get()? { Some(Mismatch { zxid: input.get()?, found: input.get()? }) } else { None },
            is_from_a_copy: input.get()?,
            is_serving: input.get()?,
            applied: input.get()?,
        })
    }
}
