//! How two servers find out, on each connection, whether both are Zabra.

use crate::{Decode, DecodeError, Encode, Put, Reader};

const MAGIC: u32 = u32::from_be_bytes(*b"ZBRA");
const REVISION: u32 = 1;

/// Travels at the end of a message, in bytes that Apache ignores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Apache,
    /// One ACK or COMMIT stands for all before it. Heartbeats are frequent and run in every phase.
    /// A sync is confirmed by a quorum. Leadership can be handed over. A session's move is a transaction.
    Zabra,
}

impl Encode for Dialect {
    fn encode(&self, out: &mut Vec<u8>) {
        if *self == Self::Zabra {
            out.put(MAGIC).put(REVISION);
        }
    }
}

impl Decode<'_> for Dialect {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match (input.get(), input.get()) {
            (Ok(MAGIC), Ok(REVISION..)) => Self::Zabra,
            _ => Self::Apache,
        })
    }
}
