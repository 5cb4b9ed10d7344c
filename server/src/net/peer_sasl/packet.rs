//! Apache's QuorumAuthPacket, which carries one token of any SASL mechanism.

use zabra_wire::{Decode, DecodeError, Put, Reader};

/// Begins every packet. Neither a notification nor a quorum packet can begin with these bytes.
pub(super) const MAGIC: i64 = 0x5f24_3501_3501_edcc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// The side that dials always says this.
    InProgress = 0,
    Success = 1,
    Error = -1,
}

pub(super) struct Packet {
    pub status: Status,
    pub token: Vec<u8>,
}

impl Packet {
    pub fn bytes(status: Status, token: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        out.put(MAGIC).put(status as i32).put(Some(token));
        out
    }
}

impl Decode<'_> for Packet {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        if input.get::<i64>()? != MAGIC {
            return Err(DecodeError::Invalid("start of a SASL packet"));
        }
        let status = match input.get::<i32>()? {
            0 => Status::InProgress,
            1 => Status::Success,
            _ => Status::Error,
        };
        Ok(Self { status, token: input.get::<&[u8]>()?.to_vec() })
    }
}
