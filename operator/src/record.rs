//! The ensemble's record: the facts that must last as long as its volumes do.

use std::collections::BTreeMap;

use secrecy::SecretString;

/// The volume id of each founder, by myid.
pub type Founders = BTreeMap<u16, String>;

#[derive(Clone, Debug)]
pub struct Record {
    /// Stamped on every volume. Letters, digits and hyphens only, since it goes into zoo.cfg.
    pub ensemble_id: String,
    pub membership: Membership,
    /// The operator's default when the ensemble was created, so that upgrading the operator changes no server.
    pub default_image: String,
    pub admin_token: SecretString,
    /// Written once. No other volume is ever told to found the ensemble.
    pub founders: Option<Founders>,
    /// The namespace in which the operator last found the ensemble's objects to be copies from another.
    pub moved_to: Option<String>,
}

impl Record {
    pub fn generate(voters: u16, default_image: &str) -> Self {
        Self {
            ensemble_id: hex::encode(rand::random::<[u8; 16]>()),
            membership: Membership::settled(voters, 0),
            default_image: default_image.to_owned(),
            admin_token: hex::encode(rand::random::<[u8; 32]>()).into(),
            founders: None,
            moved_to: None,
        }
    }

    pub fn is_founder(&self, myid: u16, volume_id: &str) -> bool {
        self.founders.as_ref().and_then(|founders| founders.get(&myid)).is_some_and(|recorded| recorded == volume_id)
    }
}

/// The voters are always the myids from 1 up, so a number names them.
///
/// A change is written here before the leader is asked for it, and stays until the leader's version has moved on.
/// So however late a request arrives, the ensemble has either `voters` or `next` voters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub voters: u16,
    /// The leader's version of those voters. Zero until a leader has been seen.
    pub version: u64,
    /// One more or one fewer, if the leader may have been asked for that.
    pub next: Option<u16>,
}

/// What the disruption budget demands of the first `voters` pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub voters: u16,
    pub min_available: u16,
}

/// Fewer voters cannot spare one, so a budget would only block drains for ever.
pub const MIN_REDUNDANT_VOTERS: u16 = 3;

impl Membership {
    pub fn settled(voters: u16, version: u64) -> Self {
        Self { voters, version, next: None }
    }

    /// Rises with every write. Objects carry it, so that one built from an older record never replaces a newer.
    pub fn stamp(self) -> u64 {
        self.version.saturating_mul(2) | u64::from(self.next.is_some())
    }

    /// The highest myid that may have a vote.
    pub fn most_voters(self) -> u16 {
        self.next.map_or(self.voters, |next| next.max(self.voters))
    }

    /// Joiners start together, so that they copy at the same time, but not before there is something to copy.
    pub fn pods(self, wanted_voters: u16) -> u16 {
        if self.version == 0 { self.voters } else { self.most_voters().max(wanted_voters) }
    }

    /// No voter can be spared while it is open which of them count.
    pub fn budget(self) -> Option<Budget> {
        let voters = self.most_voters();
        let min_available = if self.next.is_some() { voters } else { voters - 1 };
        (voters >= MIN_REDUNDANT_VOTERS).then_some(Budget { voters, min_available })
    }
}

pub fn majority(voters: u16) -> usize {
    usize::from(voters) / 2 + 1
}
