//! `zabra.synced.ZXID`: what is known of the log of the same zxid.
//!
//! Apache's log format cannot tell a write that a crash tore from a record that has rotted, nor a log that was cut
//! short from one that ends there. The side file can. It is written after each sync of the log and is not itself
//! synced, so each field has its own checksum, and an older value of a field is still true.

use zabra_wire::{Put, Reader, Zxid};

use crate::error::At;
use crate::{Directory, Error, File, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Note {
    /// A length that was once durable. A bad record below it is damage, and above it the end.
    pub length: u64,
    /// A zxid that was once committed, up to which a restart need not wait for a leader's word.
    pub committed: Zxid,
    /// The last record within `length`.
    pub last: Zxid,
    /// What precedes the log's first record, which shows a gap even where a new epoch begins.
    pub previous: Option<Zxid>,
    /// The log ends at `length` for good. A longer one is a copy from before it was cut.
    pub is_final: bool,
}

impl Note {
    /// `None` for a log of Apache's. A field that is missing or torn reads as zero, which claims nothing.
    pub fn read(directory: &impl Directory, first: Zxid) -> Result<Option<Self>, Error> {
        let Some(bytes) = names::read(directory, &names::side_file(first))? else { return Ok(None) };
        let mut input = Reader::new(&bytes);
        let mut field = || match (input.get::<u64>(), input.get::<u32>()) {
            (Ok(value), Ok(crc)) if crc == crc32fast::hash(&value.to_be_bytes()) => value,
            _ => 0,
        };
        let (length, committed, last, after_previous, final_length) = (field(), field(), field(), field(), field());
        Ok(Some(Self {
            length,
            committed: Zxid(committed),
            last: Zxid(last),
            previous: after_previous.checked_sub(1).map(Zxid),
            is_final: length != 0 && final_length == length,
        }))
    }

    pub fn write(self, side_file: &mut impl File) -> std::io::Result<()> {
        let after_previous = self.previous.map_or(0, |previous| previous.0.wrapping_add(1));
        let final_length = if self.is_final { self.length } else { 0 };
        let mut bytes = Vec::with_capacity(60);
        for field in [self.length, self.committed.0, self.last.0, after_previous, final_length] {
            bytes.put(field).put(crc32fast::hash(&field.to_be_bytes()));
        }
        side_file.write_at(0, &bytes)
    }

    /// Overwrites the side file in place, so that a crash leaves each field old or new.
    pub fn write_durably(self, directory: &impl Directory, first: Zxid) -> Result<(), Error> {
        let name = &names::side_file(first);
        let write = || {
            let mut side_file = match directory.reopen(name) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => directory.create(name)?,
                opened => opened?,
            };
            self.write(&mut side_file)?;
            side_file.sync()?;
            directory.sync()
        };
        write().at(directory, name)
    }
}
