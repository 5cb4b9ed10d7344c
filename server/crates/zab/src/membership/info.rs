//! What a data directory records of the ensemble that it belongs to. Storage keeps these bytes in the ledger.

use zabra_wire::{Branch, Decode, DecodeError, Encode, Epoch, Membership, Put, Reader, ServerId, Voters};

use crate::Settings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnsembleInfo {
    /// The server whose promises and acknowledgements the directory holds.
    pub id: ServerId,
    pub branch: Branch,
    pub committed_by: CommittedBy,
    /// The latest membership that is known to be committed, once reconfig has been on.
    pub membership: Option<Membership>,
    /// What `membership` was before an edit. The two have the same version until a leader carries the edit out.
    pub before_edit: Option<Membership>,
    /// A prospective leader has named a new version for an edit, and may have been established with it. The next leader
    /// must then give the membership a later version still.
    pub needs_a_version: bool,
    /// The member list of zoo.cfg that has been taken into account, so that only a different list counts as an edit.
    pub seed: Option<Membership>,
}

/// Whose quorum has committed the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommittedBy {
    Unknown,
    /// A standalone server, which has no id of its own.
    Standalone,
    Voters(Voters),
}

impl CommittedBy {
    pub(super) fn voters_of(membership: &Membership) -> Self {
        Self::Voters(membership.voter_set())
    }

    /// Who commits while a server with these settings runs under `membership`.
    pub(super) fn running(settings: &Settings, membership: &Membership) -> Self {
        if settings.standalone { Self::Standalone } else { Self::voters_of(membership) }
    }
}

impl EnsembleInfo {
    pub(super) fn new(id: ServerId) -> Self {
        Self {
            id,
            branch: Branch::default(),
            committed_by: CommittedBy::Unknown,
            membership: None,
            before_edit: None,
            needs_a_version: false,
            seed: None,
        }
    }

    /// For the one server that holds a restored or rebuilt history, which begins in `epoch`. `branch` is random.
    pub fn of_new_ensemble(server: ServerId, branch: u32, epoch: Epoch, membership: Option<Membership>) -> Self {
        Self { branch: Branch { id: branch, forced_in: epoch }, membership, ..Self::new(server) }
    }

    /// Whether the directory was written by a server with another id. A standalone server has no id to compare.
    pub(crate) fn is_another_servers(&self, settings: &Settings) -> bool {
        !settings.standalone && self.committed_by != CommittedBy::Standalone && self.id != settings.id
    }
}

impl Encode for EnsembleInfo {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.id).put(self.branch.id).put(self.branch.forced_in.0);
        match &self.committed_by {
            CommittedBy::Unknown => out.put(0_u8),
            CommittedBy::Standalone => out.put(1_u8),
            CommittedBy::Voters(voters) => out.put(2_u8).put(voters),
        };
        out.put(self.needs_a_version);
        for membership in [&self.before_edit, &self.membership, &self.seed] {
            out.put(&*Membership::text_of(membership.as_ref()));
        }
    }
}

impl Decode<'_> for EnsembleInfo {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            id: input.get()?,
            branch: Branch { id: input.get()?, forced_in: Epoch(input.get()?) },
            committed_by: match input.get::<u8>()? {
                0 => CommittedBy::Unknown,
                1 => CommittedBy::Standalone,
                _ => CommittedBy::Voters(input.get()?),
            },
            needs_a_version: input.get()?,
            before_edit: input.get::<&str>()?.parse().ok(),
            membership: input.get::<&str>()?.parse().ok(),
            seed: input.get::<&str>()?.parse().ok(),
        })
    }
}
