//! The client protocol. Every message is a frame; the types here are the frames' bodies.

use crate::{AclList, Decode, DecodeError, Encode, ErrorCode, OpCode, Put, Reader, SessionId, Zxid};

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
    /// Whether the client would take a read-only server. Old clients do not say.
    pub read_only: Option<bool>,
}

impl Encode for ConnectRequest<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(0_i32).put(self.last_zxid_seen).put(self.timeout_ms).put(self.session);
        out.put(Some(self.password)).extend(self.read_only.map(u8::from));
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
            read_only: input.get().ok(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectResponse {
    pub timeout_ms: i32,
    pub session: SessionId,
    pub password: [u8; PASSWORD_LENGTH],
    /// Left out for a client that left it out.
    pub read_only: Option<bool>,
}

impl ConnectResponse {
    pub const EXPIRED: Self =
        Self { timeout_ms: 0, session: SessionId::NONE, password: [0; PASSWORD_LENGTH], read_only: Some(false) };
}

impl Encode for ConnectResponse {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(0_i32).put(self.timeout_ms).put(self.session).put(Some(&self.password[..]));
        out.extend(self.read_only.map(u8::from));
    }
}

impl Decode<'_> for ConnectResponse {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let _protocol_version: i32 = input.get()?;
        Ok(Self {
            timeout_ms: input.get()?,
            session: input.get()?,
            password: input.get::<&[u8]>()?.try_into().map_err(|_| DecodeError::Invalid("password"))?,
            read_only: input.get().ok(),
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
    Create { path: &'a str, data: Option<&'a [u8]>, acl: AclList, flags: i32 },
    CreateTtl { path: &'a str, data: Option<&'a [u8]>, acl: AclList, flags: i32, ttl_ms: i64 },
    Delete { path: &'a str, version: i32 },
    SetData { path: &'a str, data: Option<&'a [u8]>, version: i32 },
    Check { path: &'a str, version: i32 },
}

impl<'a> Operation<'a> {
    pub const EPHEMERAL: i32 = 1;
    pub const SEQUENTIAL: i32 = 2;
    // From here on, the flags are a list of modes and no longer bits.
    pub const CONTAINER: i32 = 4;
    pub const TTL: i32 = 5;
    pub const SEQUENTIAL_TTL: i32 = 6;

    pub fn decode(op: OpCode, input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let path = input.get()?;
        Ok(match op {
            OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER => {
                Self::Create { path, data: input.get()?, acl: input.get()?, flags: input.get()? }
            }
            OpCode::CREATE_TTL => Self::CreateTtl {
                path,
                data: input.get()?,
                acl: input.get()?,
                flags: input.get()?,
                ttl_ms: input.get()?,
            },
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

    pub fn is_ephemeral_create(&self) -> bool {
        matches!(self, Self::Create { flags, .. } if flags & !Self::SEQUENTIAL == Self::EPHEMERAL)
    }

    pub fn op(&self) -> OpCode {
        match self {
            Self::Create { flags: Self::CONTAINER, .. } => OpCode::CREATE_CONTAINER,
            Self::Create { .. } => OpCode::CREATE,
            Self::CreateTtl { .. } => OpCode::CREATE_TTL,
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
            Self::CreateTtl { path, data, acl, flags, ttl_ms } => {
                out.put(path).put(data).put(&acl[..]).put(flags).put(ttl_ms)
            }
            Self::SetData { path, data, version } => out.put(path).put(data).put(version),
            Self::Delete { path, version } | Self::Check { path, version } => out.put(path).put(version),
        };
    }
}

/// Whether Apache can read the body of a write.
pub fn is_well_formed(op: OpCode, body: &[u8]) -> bool {
    let input = &mut Reader::new(body);
    match op {
        OpCode::CLOSE_SESSION => true,
        OpCode::MULTI => is_well_formed_multi(input) == Ok(true),
        OpCode::RECONFIG => input.get::<Reconfig<'_>>().is_ok(),
        OpCode::SET_ACL => input.get::<SetAcl<'_>>().is_ok(),
        _ => Operation::decode(op, input).is_ok(),
    }
}

/// Inside a multi, Apache stumbles over a create whose ACL is null.
fn is_well_formed_multi(input: &mut Reader<'_>) -> Result<bool, DecodeError> {
    while let MultiHeader { op, done: false, .. } = input.get()? {
        let mut fields = *input;
        if let Operation::Create { .. } | Operation::CreateTtl { .. } = Operation::decode(op, input)?
            && let (_path, _data, -1) = (fields.get::<&[u8]>()?, fields.get::<&[u8]>()?, fields.get::<i32>()?)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAcl<'a> {
    pub path: &'a str,
    pub acl: AclList,
    pub version: i32,
}

impl<'a> Decode<'a> for SetAcl<'a> {
    fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self { path: input.get()?, acl: input.get()?, version: input.get()? })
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
    pub persistent: Vec<&'a str>,
    pub recursive: Vec<&'a str>,
}

impl<'a> SetWatches<'a> {
    /// Only setWatches2 has the last two lists.
    pub fn decode(op: OpCode, input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let (last_zxid_seen, data, exists, children) = (input.get()?, input.get()?, input.get()?, input.get()?);
        let (persistent, recursive) =
            if op == OpCode::SET_WATCHES2 { (input.get()?, input.get()?) } else { Default::default() };
        Ok(Self { last_zxid_seen, data, exists, children, persistent, recursive })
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
