//! The client protocol. Every message is a frame; the types here are the frames' bodies.

use crate::{AclEntry, Decode, DecodeError, Encode, ErrorCode, OpCode, Put, Reader, SessionId, Zxid};

pub const PASSWORD_LENGTH: usize = 16;
/// The version that matches any.
pub const ANY_VERSION: i32 = -1;
/// The xid of a watch event.
pub const EVENT_XID: i32 = -1;

/// A connection's first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectRequest<'a> {
    pub last_zxid_seen: Zxid,
    pub timeout_ms: i32,
    /// [`SessionId::NONE`] asks for a new session.
    pub session: SessionId,
    pub password: &'a [u8],
}

impl Encode for ConnectRequest<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(0_i32).put(self.last_zxid_seen).put(self.timeout_ms).put(self.session);
        out.put(Some(self.password)).put(false);
    }
}

impl<'a> Decode<'a> for ConnectRequest<'a> {
    fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let _protocol_version: i32 = input.get()?;
        Ok(Self {
            last_zxid_seen: input.get()?,
            timeout_ms: input.get()?,
            session: input.get()?,
            password: input.get()?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectResponse {
    pub timeout_ms: i32,
    pub session: SessionId,
    pub password: [u8; PASSWORD_LENGTH],
}

impl ConnectResponse {
    pub const EXPIRED: Self = Self { timeout_ms: 0, session: SessionId::NONE, password: [0; PASSWORD_LENGTH] };
}

impl Encode for ConnectResponse {
    fn encode(&self, out: &mut Vec<u8>) {
        let read_only = false;
        out.put(0_i32).put(self.timeout_ms).put(self.session).put(Some(&self.password[..])).put(read_only);
    }
}

impl Decode<'_> for ConnectResponse {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let _protocol_version: i32 = input.get()?;
        Ok(Self {
            timeout_ms: input.get()?,
            session: input.get()?,
            password: input.get::<&[u8]>()?.try_into().map_err(|_| DecodeError::Invalid("password"))?,
        })
    }
}

/// Any later frame from a client. The body is decoded where it is executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    pub xid: i32,
    pub op: OpCode,
    pub body: &'a [u8],
}

impl<'a> Decode<'a> for Request<'a> {
    #[inline]
    fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self { xid: input.get()?, op: input.get()?, body: input.take(input.rest().len())? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyHeader {
    pub xid: i32,
    pub zxid: Zxid,
    pub error: ErrorCode,
}

impl Encode for ReplyHeader {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.xid).put(self.zxid).put(self.error);
    }
}

impl Decode<'_> for ReplyHeader {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { xid: input.get()?, zxid: input.get()?, error: input.get()? })
    }
}

/// A request that a multi may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    Create { path: &'a str, data: Option<&'a [u8]>, acl: Vec<AclEntry>, flags: i32 },
    Delete { path: &'a str, version: i32 },
    SetData { path: &'a str, data: Option<&'a [u8]>, version: i32 },
    Check { path: &'a str, version: i32 },
}

impl<'a> Operation<'a> {
    pub const EPHEMERAL: i32 = 1;
    pub const SEQUENTIAL: i32 = 2;

    pub fn decode(op: OpCode, input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let path = input.get()?;
        Ok(match op {
            OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => {
                let create = Self::Create { path, data: input.get()?, acl: input.get()?, flags: input.get()? };
                if op == OpCode::CREATE_TTL {
                    let _ttl: i64 = input.get()?;
                }
                create
            }
            OpCode::DELETE => Self::Delete { path, version: input.get()? },
            OpCode::SET_DATA => Self::SetData { path, data: input.get()?, version: input.get()? },
            OpCode::CHECK => Self::Check { path, version: input.get()? },
            _ => return Err(DecodeError::Invalid("operation")),
        })
    }

    /// Reads the body of a multi.
    pub fn decode_multi(input: &mut Reader<'a>) -> Result<Vec<(OpCode, Self)>, DecodeError> {
        let mut operations = Vec::new();
        loop {
            let header: MultiHeader = input.get()?;
            if header.done {
                return Ok(operations);
            }
            operations.push((header.op, Self::decode(header.op, input)?));
        }
    }

    pub fn op(&self) -> OpCode {
        match self {
            Self::Create { .. } => OpCode::CREATE,
            Self::Delete { .. } => OpCode::DELETE,
            Self::SetData { .. } => OpCode::SET_DATA,
            Self::Check { .. } => OpCode::CHECK,
        }
    }
}

impl Encode for Operation<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Create { path, data, acl, flags } => out.put(path).put(data).put(&acl[..]).put(flags),
            Self::SetData { path, data, version } => out.put(path).put(data).put(version),
            Self::Delete { path, version } | Self::Check { path, version } => out.put(path).put(version),
        };
    }
}

/// Precedes each operation of a multi, and each of its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MultiHeader {
    pub op: OpCode,
    pub done: bool,
    pub error: ErrorCode,
}

impl MultiHeader {
    pub const END: Self = Self { op: OpCode::ERROR, done: true, error: ErrorCode(-1) };

    pub fn new(op: OpCode, error: ErrorCode) -> Self {
        Self { op, done: false, error }
    }
}

impl Encode for MultiHeader {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.op).put(self.done).put(self.error);
    }
}

impl Decode<'_> for MultiHeader {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { op: input.get()?, done: input.get()?, error: input.get()? })
    }
}

/// A change of membership. Each field is a list with commas between, or empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reconfig<'a> {
    pub joining: &'a str,
    pub leaving: &'a str,
    /// The whole new membership, in place of the two lists before.
    pub members: &'a str,
    /// The version that must be in force, or [`Zxid::NONE`].
    pub from_version: Zxid,
}

impl<'a> Decode<'a> for Reconfig<'a> {
    fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self { joining: input.get()?, leaving: input.get()?, members: input.get()?, from_version: input.get()? })
    }
}

/// The watches that a client held when it lost its connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetWatches<'a> {
    pub last_zxid_seen: Zxid,
    pub data: Vec<&'a str>,
    pub exists: Vec<&'a str>,
    pub children: Vec<&'a str>,
}

impl<'a> Decode<'a> for SetWatches<'a> {
    fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self { last_zxid_seen: input.get()?, data: input.get()?, exists: input.get()?, children: input.get()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Created = 1,
    Deleted = 2,
    DataChanged = 3,
    ChildrenChanged = 4,
}

/// A watch event, with its reply header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    pub zxid: Zxid,
    pub kind: EventKind,
    pub path: &'a str,
}

impl Encode for Event<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        const CONNECTED: i32 = 3;
        out.put(ReplyHeader { xid: EVENT_XID, zxid: self.zxid, error: ErrorCode::OK });
        out.put(self.kind as i32).put(CONNECTED).put(self.path);
    }
}
