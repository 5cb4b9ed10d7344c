//! What keeps a server out of its ensemble, and the way out.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use tracing::warn;
use zabra_wire::{Address, Epoch, ServerId, Zxid};

/// Most obstacles pass by themselves within an election, so none is reported before it has lasted this long.
const REPORT_AFTER: Duration = Duration::from_secs(1);
/// An obstacle is not seen during an attempt to join a leader, so it is remembered for longer than one attempt takes.
const FORGET_AFTER: Duration = Duration::from_secs(5);

/// Why a server takes no part in its ensemble. The text is for the log and for the status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("this server has no data, and there is no leader to copy from")]
    Empty,
    #[error("this server has lost data, and does not vote until it has copied from a leader")]
    Recovering,
    #[error("this server's files are damaged, as its log has said, and there is no leader to copy from")]
    Damaged,
    #[error("this server holds a restored or rebuilt history, and too few voters have joined it")]
    ForcedNewEnsemble,
    #[error("there is no leader, and this server does not hear from {0}")]
    Unheard(String),
    #[error("this server has no data and other voters have, so it may have lost writes that it acknowledged")]
    Initialized,
    #[error("servers {0:?} do not vote, for reasons that their logs give, and without them there is no quorum")]
    OthersHaveNoData(Vec<u64>),
    #[error("this server's files name epoch {0}, which it has no record of and no majority of the voters has reached")]
    UnconfirmedEpoch(Epoch),
    #[error("this server's files are a copy, which may lack writes that it has acknowledged")]
    Copied,
    #[error(
        "this server's history is not that of leader {leader}, which lacks what was committed here up to {committed}"
    )]
    ConflictWithLeader { leader: ServerId, committed: Zxid },
    #[error("this server's history is not that of servers {0:?}, and without them there is no quorum")]
    ConflictWithVoters(Vec<u64>),
    #[error("servers {0:?} cannot show that their history is this server's, and without them there is no quorum")]
    Incomparable(Vec<u64>),
    #[error("another process answers at {0}, which is this server's listed address, so this one is a copy")]
    Duplicate(Address),
    #[error("leader {0} does not let this server in")]
    NotAdmitted(ServerId),
    #[error("this server's tree does not match the digest in transaction {0}, and is not served")]
    TreeDiffers(Zxid),
    #[error("the voters have changed, and no majority of the previous ones, {0:?}, is here")]
    PreviousVotersMissing(Vec<u64>),
}

impl Obstacle {
    /// What a person with a shell beside the server can do about it.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Empty => {
                "Start the other voters. If they run, see that their member lists have this server's address. To \
                 bootstrap a new ensemble without all of them, give a majority an `initialize` file, in dataLogDir if \
                 that is set, and restart them. If a majority has lost its data, run `zabra rebuild` on a voter that \
                 still has some, or else `zabra restore` on one"
            }
            Self::Damaged => {
                "No file has been changed. Start the other voters: it heals as soon as they have a leader. If they \
                 cannot have one, put missing files back and start again, or run `zabra restore`. To go on without \
                 files that are gone, remove zabra.ledger and zabra.synced.* and start again"
            }
            Self::ForcedNewEnsemble => {
                "If that was meant, stop the other voters, move their version-2 directories away, give just enough of \
                 them for a majority an `initialize` file, and start them. If not, move this server's away"
            }
            Self::Unheard(_) => {
                "Start them. If they run, see that every member list has the right ids, addresses and ports, and that \
                 nothing blocks the election port in either direction"
            }
            Self::Recovering | Self::UnconfirmedEpoch(_) | Self::Incomparable(_) | Self::TreeDiffers(_) => {
                "Start the other voters: it heals as soon as they have a leader. If they run, see in the logs whether \
                 TLS, SASL or the network keeps this server from them. Only if they cannot have a leader, run `zabra \
                 rebuild` on the server with the most data"
            }
            Self::Copied => {
                "Start the other voters: it votes once they have a leader, or all are running. That includes any that \
                 only another server's member list names, or that an edit has just dropped. If one is gone for good, \
                 start it with an empty directory, or run `zabra rebuild` on the server with the most data"
            }
            Self::Initialized => {
                "An `initialize` file gives no vote in an ensemble that exists. Start the other voters that have data. \
                 If there are none, run `zabra rebuild` on the server with the most data"
            }
            Self::OthersHaveNoData(_) => {
                "Start the other voters that have data. If there are none, run `zabra rebuild` on the voter with the \
                 most. Servers that are new, and have never had data, may be restarted with an `initialize` file \
                 instead"
            }
            Self::ConflictWithLeader { .. } => {
                "Nothing has been deleted. To keep the leader's history, stop this server, move its version-2 \
                 directory away and start it. To keep this one, save it with `zabra backup --offline`, stop all \
                 servers, move all their version-2 directories away, and restore that backup on one"
            }
            Self::ConflictWithVoters(_) => {
                "Nothing has been deleted. Whichever history a majority of the voters has is served once they run, \
                 without the other's writes. To keep another, run `zabra rebuild` on a server that has it. To give \
                 this one up, stop this server, move its version-2 directory away and start it"
            }
            Self::Duplicate(_) => "Stop this server, or give it a myid or a member list of its own",
            Self::NotAdmitted(_) => {
                "The leader's log says why. It must be able to reach this server's election port at the address in its \
                 own member list"
            }
            Self::PreviousVotersMissing(_) => {
                "Start them with the same member list. If they are gone for good, run `zabra rebuild` on the server \
                 with the most data"
            }
        }
    }
}

/// Reports an obstacle once it has lasted, and logs each kind once.
#[derive(Debug, Default)]
pub(crate) struct Obstacles {
    latest: Option<Obstacle>,
    first_seen_at: Duration,
    last_seen_at: Duration,
    logged: Vec<Discriminant<Obstacle>>,
}

impl Obstacles {
    pub fn note(&mut self, obstacle: Obstacle, now: Duration) {
        if self.latest.is_none() || now > self.last_seen_at + FORGET_AFTER {
            *self = Self { first_seen_at: now, ..Self::default() };
        }
        if now >= self.first_seen_at + REPORT_AFTER && !self.logged.contains(&discriminant(&obstacle)) {
            self.logged.push(discriminant(&obstacle));
            warn!("{obstacle}. {}", obstacle.remedy());
        }
        self.latest = Some(obstacle);
        self.last_seen_at = now;
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn current(&self, now: Duration) -> Option<&Obstacle> {
        let has_lasted = !self.logged.is_empty() && now <= self.last_seen_at + FORGET_AFTER;
        if has_lasted { self.latest.as_ref() } else { None }
    }
}
