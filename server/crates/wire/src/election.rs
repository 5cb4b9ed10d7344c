//! Messages on the election port: one [`Opening`] from the server that dials, then [`Notification`]s both ways.

use crate::{
    Address, Decode, DecodeError, Dialect, Encode, Epoch, Membership, Provenance, Put, Reader, ServerId, Zxid,
    put_frame,
};

/// Apache's limit on the length of a notification.
pub const MAX_NOTIFICATION: usize = 512 * 1024;

const SINGLE_ADDRESS: i64 = -65536;
const MULTIPLE_ADDRESSES: i64 = -65535;
const NOTIFICATION_VERSION: i32 = 2;

/// The first message on a connection, in which the server that dialled says who it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub caller: ServerId,
    /// The caller's election `host:port`, or several of them with `|` between.
    pub address: String,
}

impl Opening {
    /// The id under which a Zabra server asks which process answers at an address. No member can have it: it lies just
    /// below the id that Apache reserves for unlisted observers.
    pub const CALLBACK: ServerId = ServerId(i64::MAX as u64 - 1);
    /// The address that a caller gives if it has none to be called back at.
    pub const NO_ADDRESS: &str = "0.0.0.0:0";
    /// A caller that is no member can make a server dial this many addresses at once, and no more.
    const MAX_ADDRESSES: usize = 8;

    /// Where the caller can be called back. `None` if its text is malformed.
    pub fn addresses(&self) -> Option<Vec<Address>> {
        self.address.split('|').take(Self::MAX_ADDRESSES).map(|address| address.parse().ok()).collect()
    }
}

impl Encode for Opening {
    fn encode(&self, out: &mut Vec<u8>) {
        let version = if self.address.contains('|') { MULTIPLE_ADDRESSES } else { SINGLE_ADDRESS };
        out.put(version).put(self.caller).put(&*self.address);
    }
}

impl Decode<'_> for Opening {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match input.get()? {
            SINGLE_ADDRESS | MULTIPLE_ADDRESSES => {
                Ok(Self { caller: input.get()?, address: input.get::<&str>()?.into() })
            }
            _ => Err(DecodeError::Invalid("election protocol version")),
        }
    }
}

/// What the sender of a notification is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    /// It has no leader, and takes part in an election.
    Looking = 0,
    Following = 1,
    Leading = 2,
    Observing = 3,
}

/// How recent a history is: first by the epoch of the last leader that it was taken from, then by its last zxid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    epoch: i64,
    zxid: i64,
}

impl Rank {
    /// The rank of a server that has never had a leader or a transaction.
    pub const BLANK: Self = Self { epoch: 0, zxid: 0 };

    pub fn of(epoch: Epoch, last: Zxid) -> Self {
        Self { epoch: epoch.0.into(), zxid: last.0 as i64 }
    }
}

/// A candidate and its history. Votes are ordered by [`Rank`], and then by the candidate's id.
///
/// The numbers are signed as on the wire, where negative ones have special meanings. Read them through the methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vote {
    pub epoch: i64,
    pub zxid: i64,
    pub leader: ServerId,
}

impl Vote {
    const NO_DATA: i64 = -1;

    /// A vote for `leader`, whose current epoch is `epoch` and whose history ends at `last`.
    pub fn new(leader: ServerId, epoch: Epoch, last: Zxid) -> Self {
        Self { epoch: epoch.0.into(), zxid: last.0 as i64, leader }
    }

    /// What a server says in place of a vote while it has no data that it can stand behind. Apache understands it too.
    pub fn without_data(server: ServerId, epoch: Epoch) -> Self {
        Self { epoch: epoch.0.into(), zxid: Self::NO_DATA, leader: server }
    }

    /// The same candidate and epoch, with no data to stand behind.
    pub fn withdrawn(self) -> Self {
        Self { zxid: Self::NO_DATA, ..self }
    }

    /// The same candidate and zxid, under another epoch.
    pub fn in_epoch(self, epoch: Epoch) -> Self {
        Self { epoch: epoch.0.into(), ..self }
    }

    /// Whether this is [`Self::without_data`].
    pub fn is_without_data(&self) -> bool {
        self.zxid == Self::NO_DATA
    }

    /// The end of the candidate's history. A server without data names none, and neither does an Apache observer.
    pub fn last(&self) -> Option<Zxid> {
        u64::try_from(self.zxid).ok().map(Zxid)
    }

    /// Whether the candidate's history holds at least one transaction.
    pub fn has_transactions(&self) -> bool {
        self.zxid > 0
    }

    /// Whether the vote names `epoch` or a later one.
    pub fn has_reached(&self, epoch: Epoch) -> bool {
        self.epoch >= epoch.0.into()
    }

    pub fn rank(&self) -> Rank {
        Rank { epoch: self.epoch, zxid: self.zxid }
    }
}

/// A server's vote, or the leader that it already has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub state: PeerState,
    pub vote: Vote,
    /// Counts the sender's elections. Votes are comparable only within a round.
    pub round: i64,
    /// The sender's committed membership. Apache before 3.5 sends none, and one that cannot be read counts as none.
    pub membership: Option<Membership>,
    pub dialect: Dialect,
    /// Zabra only: a membership that the sender has logged, or heard of, and does not know to be committed.
    pub pending_membership: Option<Membership>,
    /// Zabra only.
    pub provenance: Option<Provenance>,
}

/// With its frame.
impl Encode for Notification {
    fn encode(&self, out: &mut Vec<u8>) {
        put_frame(out, |out| {
            out.put(self.state as i32).put(self.vote.leader).put(self.vote.zxid).put(self.round).put(self.vote.epoch);
            out.put(NOTIFICATION_VERSION).put(&*Membership::text_of(self.membership.as_ref())).put(self.dialect);
            if self.dialect.is_zabra() {
                out.put(&*Membership::text_of(self.pending_membership.as_ref()));
                if let Some(provenance) = &self.provenance {
                    out.put(provenance);
                }
            }
        });
    }
}

/// With its frame.
impl Decode<'_> for Notification {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let mut body = Reader::new(input.get()?);
        // The frame is whole, so waiting for more bytes would not help.
        Self::decode_body(&mut body).map_err(|_| DecodeError::Invalid("notification"))
    }
}

impl Notification {
    fn decode_body(body: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let state = match body.get::<i32>()? {
            0 => PeerState::Looking,
            1 => PeerState::Following,
            2 => PeerState::Leading,
            3 => PeerState::Observing,
            _ => return Err(DecodeError::Invalid("peer state")),
        };
        let leader = body.get()?;
        let zxid = body.get()?;
        let round = body.get()?;
        let epoch = body.get()?;
        let membership = match body.get::<i32>() {
            Ok(NOTIFICATION_VERSION..) => body.get::<&str>()?.parse().ok(),
            _ => None,
        };
        let mut notification = Self {
            state,
            vote: Vote { epoch, zxid, leader },
            round,
            membership,
            dialect: body.get()?,
            pending_membership: None,
            provenance: None,
        };
        if notification.dialect.is_zabra() {
            notification.pending_membership = body.get::<&str>()?.parse().ok();
            notification.provenance = body.get_if_present()?;
        }
        Ok(notification)
    }
}
