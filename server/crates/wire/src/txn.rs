//! Transactions: what the leader makes of a write, and what logs and followers receive.
//!
//! A request says what a client wants, and may depend on a version or ask for a sequence number. A transaction states
//! the result, so every server that applies it makes the same change. A write that fails becomes a transaction too.
//!
//! [`Record`] is the encoded form, which consensus and storage pass around. [`Txn`] is the decoded form.

use std::cell::RefCell;

use bytes::Bytes;

use crate::slab::Slab;
use crate::{AclList, Decode, DecodeError, Encode, ErrorCode, OpCode, Put, Reader, SessionId, Zxid, put_frame};

/// The version of Apache's tree digest that we compute.
pub const DIGEST_VERSION: i32 = 2;

/// An encoded transaction. The leader encodes it once, and the log and every link share the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub zxid: Zxid,
    pub bytes: Bytes,
}

impl Record {
    /// Copies `bytes`, which must be a whole transaction.
    pub fn new(zxid: Zxid, bytes: &[u8]) -> Self {
        thread_local!(static SLAB: RefCell<Slab> = RefCell::default());
        Self { zxid, bytes: SLAB.with_borrow_mut(|slab| slab.copy(bytes)) }
    }

    /// Checks and copies `bytes`. The copy keeps a long-lived record from pinning a socket's buffer.
    ///
    /// The whole transaction must be readable, because one that is logged and cannot be applied would stop every
    /// restart.
    pub fn copy_from(bytes: &[u8]) -> Result<Self, DecodeError> {
        let Txn { header, .. } = Reader::new(bytes).get()?;
        Ok(Self::new(header.zxid, bytes))
    }

    pub fn header(&self) -> Option<Header> {
        Reader::new(&self.bytes).get().ok()
    }

    #[inline]
    pub fn op(&self) -> Option<OpCode> {
        self.op_and_body().map(|(op, _)| op)
    }

    #[inline]
    fn op_and_body(&self) -> Option<(OpCode, Reader<'_>)> {
        let mut input = Reader::new(&self.bytes);
        let _header: Header = input.get().ok()?;
        Some((input.get().ok()?, input))
    }

    /// The path of the node that the transaction creates, updates or deletes, if it does nothing else.
    pub fn target(&self) -> Option<&[u8]> {
        let (op, mut body) = self.op_and_body()?;
        if op.has_target() { body.get().ok() } else { None }
    }

    /// The new membership as text, if this is a reconfig. Consensus reads no other transaction's body.
    pub fn membership_change(&self) -> Option<&str> {
        let (OpCode::RECONFIG, mut body) = self.op_and_body()? else { return None };
        let _path: &str = body.get().ok()?;
        body.get().ok()
    }
}

/// Consecutive transactions from a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogExcerpt {
    /// The transaction that precedes the first of `records`.
    pub after: Zxid,
    pub records: Vec<Record>,
    /// Roughly the length of the logs, from the first of `records` to their end.
    pub bytes_left: u64,
}

/// The start of every transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub session: SessionId,
    /// The number under which the write was forwarded, by which the forwarding server recognises its transaction.
    pub cxid: i32,
    pub zxid: Zxid,
    /// Milliseconds since 1970, by the leader's clock.
    pub time: i64,
}

impl Encode for Header {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.session).put(self.cxid).put(self.zxid).put(self.time);
    }
}

impl Decode<'_> for Header {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { session: input.get()?, cxid: input.get()?, zxid: input.get()?, time: input.get()? })
    }
}

/// A decoded transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Txn<'a> {
    pub header: Header,
    pub op: OpCode,
    pub body: Body<'a>,
    /// The tree's digest once this transaction is applied, if the leader sent one of [`DIGEST_VERSION`].
    pub digest: Option<Digest>,
}

/// A checksum of the whole tree, by which a server notices that its tree differs from the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub value: u64,
    /// Whether a Zabra leader computed the value. The mark for that is the transaction's last byte, which Apache
    /// ignores and does not pass on.
    pub is_ours: bool,
}

impl Digest {
    const MARK: u8 = b'Z';

    pub fn ours(value: u64) -> Self {
        Self { value, is_ours: true }
    }
}

impl<'a> Decode<'a> for Txn<'a> {
    fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let header = input.get()?;
        let op = input.get()?;
        let mut body = Body::decode(op, input)?;
        let value = match (input.get(), input.get()) {
            (Ok(DIGEST_VERSION), Ok(value)) => Some(value),
            _ => None,
        };
        if let Body::CreateSession { password_hash, .. } = &mut body {
            *password_hash = value.and(input.get().ok());
        }
        let digest = value.map(|value| Digest { value, is_ours: input.rest() == [Digest::MARK] });
        Ok(Self { header, op, body, digest })
    }
}

impl Encode for Txn<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.header).put(self.op).put(&self.body);
        if let Some(digest) = self.digest {
            out.put(DIGEST_VERSION).put(digest.value);
            if let Body::CreateSession { password_hash: Some(hash), .. } = self.body {
                out.put(hash);
            }
            if digest.is_ours {
                out.put(Digest::MARK);
            }
        }
    }
}

/// All that servers keep of a session's secret password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PasswordHash(pub [u8; 16]);

impl Encode for PasswordHash {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(Some(&self.0[..]));
    }
}

impl Decode<'_> for PasswordHash {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        input.get::<&[u8]>()?.try_into().map(Self).map_err(|_| DecodeError::Invalid("password hash"))
    }
}

/// What ends a node's life, other than a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Persistent,
    Ephemeral,
    Container,
    Ttl { millis: i64 },
}

/// The body of a transaction that creates a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Create<'a> {
    /// Owned when the leader added a sequence number.
    pub path: std::borrow::Cow<'a, str>,
    pub data: Option<&'a [u8]>,
    pub acl: AclList,
    pub lifetime: Lifetime,
    /// How many children the parent has ever had, including this one, or [`Self::NEXT_CVERSION`].
    pub parent_cversion: i32,
}

impl Create<'_> {
    /// Stands for one more than the parent has. Apache 3.3 did not log the count, and a later Apache passes such a
    /// transaction on with this number.
    pub const NEXT_CVERSION: i32 = -1;
}

/// What a transaction does. Each version is the resulting one, so applying a body twice does no harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// The hash travels behind the digest, where Apache does not look.
    CreateSession {
        timeout_ms: i32,
        password_hash: Option<PasswordHash>,
    },
    CloseSession {
        ephemerals: Vec<&'a str>,
    },
    Create(Create<'a>),
    Delete {
        path: &'a str,
    },
    SetData {
        path: &'a str,
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: &'a str,
        acl: AclList,
        version: i32,
    },
    Check {
        path: &'a str,
        version: i32,
    },
    Error(ErrorCode),
    Multi(Vec<(OpCode, Body<'a>)>),
}

impl<'a> Body<'a> {
    /// If the write failed: the index of the step that failed, which is zero outside a multi, and the error.
    pub fn failure(&self) -> Option<(usize, ErrorCode)> {
        match self {
            Self::Error(code) if *code != ErrorCode::OK => Some((0, *code)),
            Self::Multi(steps) => {
                steps.iter().enumerate().find_map(|(index, (_, step))| Some((index, step.failure()?.1)))
            }
            _ => None,
        }
    }

    fn decode(op: OpCode, input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match op {
            OpCode::CREATE_SESSION => Self::CreateSession { timeout_ms: input.get()?, password_hash: None },
            OpCode::CLOSE_SESSION => {
                // Apache may leave the list out, and the digest then follows at once. So the input moves on only if a
                // list can be read.
                let mut after_list = *input;
                let Ok(ephemerals) = after_list.get() else { return Ok(Self::CloseSession { ephemerals: Vec::new() }) };
                *input = after_list;
                Self::CloseSession { ephemerals }
            }
            OpCode::SET_ACL => Self::SetAcl { path: input.get()?, acl: input.get()?, version: input.get()? },
            OpCode::RECONFIG => Self::decode_step(OpCode::SET_DATA, input)?,
            OpCode::MULTI => {
                let steps = (0..input.get::<i32>()?).map(|_| {
                    let op = input.get()?;
                    Ok((op, Self::decode_step(op, &mut Reader::new(input.get()?))?))
                });
                Self::Multi(steps.collect::<Result<_, DecodeError>>()?)
            }
            _ => Self::decode_step(op, input)?,
        })
    }

    /// The bodies that a multi may hold.
    fn decode_step(op: OpCode, input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match op {
            OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => {
                let path = input.get::<&str>()?.into();
                let data = input.get()?;
                let acl = input.get()?;
                let ephemeral = matches!(op, OpCode::CREATE | OpCode::CREATE2) && input.get()?;
                let parent_cversion = match input.get() {
                    Err(DecodeError::Truncated) if op == OpCode::CREATE => Create::NEXT_CVERSION,
                    count => count?,
                };
                let lifetime = match op {
                    OpCode::CREATE_CONTAINER => Lifetime::Container,
                    OpCode::CREATE_TTL => Lifetime::Ttl { millis: input.get()? },
                    _ if ephemeral => Lifetime::Ephemeral,
                    _ => Lifetime::Persistent,
                };
                Self::Create(Create { path, data, acl, lifetime, parent_cversion })
            }
            OpCode::DELETE | OpCode::DELETE_CONTAINER => Self::Delete { path: input.get()? },
            OpCode::SET_DATA => Self::SetData { path: input.get()?, data: input.get()?, version: input.get()? },
            OpCode::CHECK => Self::Check { path: input.get()?, version: input.get()? },
            OpCode::ERROR => Self::Error(input.get()?),
            _ => return Err(DecodeError::Invalid("transaction type")),
        })
    }
}

impl Encode for Body<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::CreateSession { timeout_ms, .. } => out.put(timeout_ms),
            Self::CloseSession { ephemerals } => out.put(&ephemerals[..]),
            Self::Create(Create { path, data, acl, lifetime, parent_cversion }) => {
                out.put(&**path).put(data).put(&acl[..]);
                match lifetime {
                    Lifetime::Container => out.put(parent_cversion),
                    Lifetime::Ttl { millis } => out.put(parent_cversion).put(millis),
                    Lifetime::Ephemeral => out.put(true).put(parent_cversion),
                    Lifetime::Persistent => out.put(false).put(parent_cversion),
                }
            }
            Self::Delete { path } => out.put(path),
            Self::SetData { path, data, version } => out.put(path).put(data).put(version),
            Self::SetAcl { path, acl, version } => out.put(path).put(&acl[..]).put(version),
            Self::Check { path, version } => out.put(path).put(version),
            Self::Error(code) => out.put(code),
            Self::Multi(steps) => {
                out.put(steps.len() as i32);
                for (op, step) in steps {
                    put_frame(out.put(op), |out| step.encode(out));
                }
                out
            }
        };
    }
}
