//! A backup is a snapshot file. Its seals are checked as it passes, without building its tree.

use std::io::{self, Read, Write};

use simd_adler32::Adler32;
use zabra_wire::Zxid;
use zabra_wire::txn::DIGEST_VERSION;

use crate::snapshot::{HEADER, Trailer};

const CHUNK: u64 = 256 << 10;

/// What a whole backup says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    pub zxid: Zxid,
    /// Apache may leave it out.
    pub digest: Option<u64>,
    pub bytes: u64,
}

/// Fails with [`io::ErrorKind::InvalidData`] unless `input` is one whole backup, and then holds back its end.
pub fn copy_backup(mut input: impl Read, mut output: impl Write) -> io::Result<Seal> {
    let invalid = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
    let (mut held, mut checksum, mut copied) = (Vec::new(), Adler32::new(), 0);
    input.by_ref().take(HEADER.len() as u64).read_to_end(&mut held)?;
    if !held.starts_with(&HEADER[..8]) {
        return Err(invalid(if held.is_empty() { "the backup is empty" } else { "this is not a backup" }));
    }
    while input.by_ref().take(CHUNK).read_to_end(&mut held)? > 0 {
        let body = held.len().saturating_sub(Trailer::LENGTH);
        checksum.write(&held[..body]);
        output.write_all(&held[..body])?;
        held.drain(..body);
        copied += body as u64;
    }
    let trailer = Trailer::read(&held).ok().filter(|trailer| trailer.sealed(checksum) == held);
    let Trailer { zxid, digest: (taken_at, version, digest) } =
        trailer.ok_or_else(|| invalid("the backup is damaged or cut short"))?;
    output.write_all(&held)?;
    output.flush()?;
    let digest = (taken_at != Zxid::ZERO && version == DIGEST_VERSION).then_some(digest);
    Ok(Seal { zxid, digest, bytes: copied + held.len() as u64 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Snapshot;

    fn backup(image: Vec<u8>) -> Vec<u8> {
        Snapshot { zxid: Zxid(7), digest: 9, length: 0, image: Box::new([image].into_iter()) }
            .into_chunks()
            .flatten()
            .collect()
    }

    #[test]
    fn a_whole_backup_passes_wherever_its_end_falls() {
        for length in (CHUNK as usize - 70..CHUNK as usize + 2).step_by(23) {
            let (bytes, mut copy) = (backup(vec![1; length]), Vec::new());
            let seal = copy_backup(&bytes[..], &mut copy).unwrap();
            assert_eq!(seal, Seal { zxid: Zxid(7), digest: Some(9), bytes: bytes.len() as u64 });
            assert!(copy == bytes);
        }
    }

    #[test]
    fn every_cut_flip_and_addition_is_refused() {
        let whole = backup((0..100).collect());
        let cuts = (0..whole.len()).map(|length| whole[..length].to_vec());
        let flips = (0..whole.len() * 8).map(|bit| {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        for bytes in cuts.chain(flips).chain([[&whole[..], b"\n"].concat(), whole.repeat(2)]) {
            assert_eq!(copy_backup(&bytes[..], io::sink()).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
