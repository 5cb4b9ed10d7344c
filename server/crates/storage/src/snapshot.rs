//! Snapshot files: a header, then the tree, its digest and its zxid, each sealed by a running Adler-32.

use std::io::{self, Read};

use simd_adler32::Adler32;
use zabra_wire::txn::DIGEST_VERSION;
use zabra_wire::{DecodeError, Put, Reader, Unframed, Zxid};

use crate::compression::decompress;
use crate::error::At;
use crate::{Directory, Error, File, names};

pub(crate) const HEADER: [u8; 16] = *b"ZKSN\0\0\0\x02\xff\xff\xff\xff\xff\xff\xff\xff";
/// Syncing as it goes keeps a large snapshot from holding up the log's syncs at its end.
const SYNC_EVERY: u64 = 4 << 20;
const READ_SIZE: u64 = 256 << 10;

/// A tree on its way to disk.
pub struct Snapshot {
    pub zxid: Zxid,
    pub digest: u64,
    /// Roughly that of its file.
    pub length: u64,
    pub image: Box<dyn Iterator<Item = Vec<u8>> + Send>,
}

impl Snapshot {
    /// Writes the draft that [`crate::Op::Publish`] puts in place. Any thread may do this at any time.
    pub fn write_draft(self, directory: &impl Directory) -> Result<(), Error> {
        let name = names::snapshot_draft(self.zxid);
        self.write(directory, &name)
    }

    pub(crate) fn write(self, directory: &impl Directory, name: &str) -> Result<(), Error> {
        let write = || {
            let (mut file, mut length) = (directory.create(name)?, 0);
            for chunk in self.into_chunks() {
                let start = length;
                file.write_at(start, &chunk)?;
                length += chunk.len() as u64;
                if start / SYNC_EVERY != length / SYNC_EVERY {
                    file.sync()?;
                }
            }
            file.sync()
        };
        write().at(directory, name)
    }

    /// The bytes of the file, made as they are asked for.
    pub fn into_chunks(self) -> impl Iterator<Item = Vec<u8>> + Send {
        let Self { zxid, digest, image, .. } = self;
        let (mut body, mut checksum) = ([HEADER.to_vec()].into_iter().chain(image), Some(Adler32::new()));
        std::iter::from_fn(move || {
            let running = checksum.as_mut()?;
            let chunk = body.next().inspect(|chunk| running.write(chunk));
            chunk.or_else(|| Some(Trailer { zxid, digest: (zxid, DIGEST_VERSION, digest) }.sealed(checksum.take()?)))
        })
    }
}

/// What follows the tree.
pub(crate) struct Trailer {
    pub zxid: Zxid,
    /// The zxid that it was taken at, its version and its value.
    pub digest: (Zxid, i32, u64),
}

impl Trailer {
    const SEAL: usize = 13;
    pub const LENGTH: usize = 3 * Self::SEAL + 28;

    /// Takes the fields, and checks nothing.
    pub fn read(bytes: &[u8]) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(bytes);
        input.take(Self::SEAL)?;
        let digest = (input.get()?, input.get()?, input.get()?);
        input.take(Self::SEAL)?;
        Ok(Self { zxid: input.get()?, digest })
    }

    /// `checksum` covers all that comes before.
    pub fn sealed(&self, mut checksum: Adler32) -> Vec<u8> {
        let mut out = Vec::new();
        let mut covered = 0;
        let mut seal = |out: &mut Vec<u8>| {
            checksum.write(&out[covered..]);
            covered = out.len();
            out.put(u64::from(checksum.finish())).put("/");
        };
        seal(&mut out);
        seal(out.put(self.digest.0).put(self.digest.1).put(self.digest.2));
        seal(out.put(self.zxid));
        out
    }
}

/// Feeds a snapshot's tree to `image`, and checks its seal. Returns the zxid that the file says it reaches, which older
/// versions of Apache leave out.
pub fn read(directory: &impl Directory, name: &str, image: &mut impl Unframed) -> Result<Option<Zxid>, Error> {
    let mut file = decompress(name, directory.open(name).at(directory, name)?);
    let (mut buffer, mut offset, mut checksum) = (Vec::new(), 0, Adler32::new());
    let damaged = |offset: u64, cause: &str| Error::damaged(directory, name, offset, cause);
    // Each read at least doubles what is waiting, so a long record is not parsed again and again.
    let mut read_more = |buffer: &mut Vec<u8>, offset| {
        let before = buffer.len();
        match file.by_ref().take(READ_SIZE.max(before as u64)).read_to_end(buffer) {
            Err(error) if error.raw_os_error().is_some() => Err(error).at(directory, name),
            _ if buffer.len() > before => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(damaged(offset, &error.to_string())),
            _ => Err(damaged(offset, "the file ends early")),
        }
    };
    while buffer.len() < HEADER.len() {
        read_more(&mut buffer, offset)?;
    }
    if !buffer.starts_with(&HEADER[..8]) {
        return Err(damaged(0, "bad header"));
    }
    let (mut consumed, mut complete) = (HEADER.len(), false);
    loop {
        checksum.write(&buffer[..consumed]);
        buffer.drain(..consumed);
        offset += consumed as u64;
        if complete {
            break;
        }
        if consumed == 0 {
            read_more(&mut buffer, offset)?;
        }
        let fed = image.feed(&buffer).map_err(|cause| damaged(offset, &cause.to_string()))?;
        (consumed, complete) = (fed.consumed, fed.complete);
    }
    while buffer.len() < 8 {
        read_more(&mut buffer, offset)?;
    }
    if buffer.starts_with(&u64::from(checksum.finish()).to_be_bytes()) {
        while buffer.len() < Trailer::LENGTH && read_more(&mut buffer, offset).is_ok() {}
        let trailer = Trailer::read(&buffer).ok().filter(|trailer| buffer.starts_with(&trailer.sealed(checksum)));
        Ok(trailer.map(|trailer| trailer.zxid))
    } else {
        Err(damaged(offset, "bad checksum"))
    }
}
