//! Walking the ASN.1 of a store. Some tools write BER, with lengths left open and strings in pieces, and Java reads it.

use anyhow::{Context, Error, Result, anyhow, ensure};
use asn1_rs::{Any, FromBer};

/// A member takes far more room in memory than the two bytes that it may take in a file.
const MAX_MEMBERS: usize = 1 << 16;

/// One value, and with it all that it contains.
pub struct Value<'a> {
    /// The value with its tag and length.
    pub encoding: &'a [u8],
    any: Any<'a>,
}

fn damaged<E>(_: E) -> Error {
    anyhow!("the file is damaged")
}

impl<'a> Value<'a> {
    /// Reads the value with which `bytes` begins.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (rest, any) = Any::from_ber(bytes).map_err(damaged)?;
        Ok(Self { encoding: &bytes[..bytes.len() - rest.len()], any })
    }

    /// The members of a sequence or a set.
    pub fn members(&self) -> Result<Vec<Self>> {
        let mut members = Vec::new();
        let mut rest = self.any.data;
        while !rest.is_empty() {
            let member = Self::parse(rest)?;
            rest = &rest[member.encoding.len()..];
            members.push(member);
            ensure!(members.len() <= MAX_MEMBERS, "the file is damaged");
        }
        Ok(members)
    }

    /// The first `N` members of a sequence, or the one value inside an explicit tag.
    pub fn fields<const N: usize>(&self) -> Result<[Self; N]> {
        let mut members = self.members()?;
        members.truncate(N);
        members.try_into().map_err(damaged)
    }

    /// The contents of an octet string.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        if self.any.header.is_primitive() {
            return Ok(self.any.data.to_vec());
        }
        Ok(self.members()?.iter().flat_map(|piece| piece.any.data).copied().collect())
    }

    /// An object identifier, as numbers with dots between them.
    pub fn oid(&self) -> Result<String> {
        Ok(pkcs5::ObjectIdentifier::from_bytes(self.any.data).map_err(damaged)?.to_string())
    }

    pub fn number(&self) -> Result<u32> {
        self.any.as_u32().ok().context("the file is damaged")
    }
}
