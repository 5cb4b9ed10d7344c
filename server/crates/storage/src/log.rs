//! The transaction log: a header, then for each transaction an Adler-32, a length, the bytes and `B`.
//!
//! That format cannot tell a write that a crash tore from a record that has rotted. So beside each log a side
//! file holds a length that was once durable: a bad record below it is damage, and above it the end.
//! It also holds a zxid that was once committed, up to which a restart need not wait for a leader's word.

use std::io::{self, BufRead, BufReader, Read};

use zabra_wire::txn::{Header, Record};
use zabra_wire::{Put, Reader, Zxid};

use crate::error::At;
use crate::{Directory, Error, File, names};

const HEADER: [u8; 16] = *b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";
const END_OF_RECORD: u8 = b'B';
const FRAMING: usize = 13;
/// Small writes go into zeros written ahead of them, so that a sync need not update the file's metadata.
static PADDING: [u8; 256 << 10] = [0; _];
const SMALL_WRITE: usize = PADDING.len() / 8;

fn checksum(bytes: &[u8]) -> u64 {
    simd_adler32::adler32(&bytes).into()
}

pub(crate) struct Writer<F> {
    first: Zxid,
    file: F,
    side_file: F,
    length: u64,
    padded_length: u64,
    buffer: Vec<u8>,
    pub committed: Zxid,
}

impl<F: File> Writer<F> {
    pub fn create(directory: &impl Directory<File = F>, first: Zxid) -> Result<Self, Error> {
        let create = |name: &str| {
            let mut file = directory.create(name).at(directory, name)?;
            file.sync().and_then(|()| directory.sync()).at(directory, name)?;
            Ok(file)
        };
        // In this order, because a log without a side file is taken for Apache's.
        let (side_file, file) = (create(&names::synced_length(first))?, create(&names::log(first))?);
        Ok(Self { first, file, side_file, length: 0, padded_length: 0, buffer: HEADER.to_vec(), committed: Zxid::ZERO })
    }

    pub fn append(&mut self, record: &Record) {
        self.buffer.put(checksum(&record.bytes)).put(Some(&record.bytes[..])).put(END_OF_RECORD);
    }

    pub fn has_unflushed(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn flush(&mut self, directory: &impl Directory) -> Result<(), Error> {
        let end = self.length + self.buffer.len() as u64;
        if end > self.padded_length && self.buffer.len() < SMALL_WRITE {
            self.buffer.extend_from_slice(&PADDING);
            self.padded_length = end + PADDING.len() as u64;
        }
        let written = self.file.write_at(self.length, &self.buffer).and_then(|()| self.file.sync());
        written.or_else(|cause| Err(cause).at(directory, &names::log(self.first)))?;
        self.length = end;
        self.buffer.clear();
        self.buffer.shrink_to(4 << 20);
        // Before any acknowledgement, so that it outlives a kill. Not synced: an older value is still true.
        let noted = write_note(&mut self.side_file, Note { length: end, committed: self.committed });
        noted.or_else(|cause| Err(cause).at(directory, &names::synced_length(self.first)))
    }

    /// Call after a flush.
    pub fn close(mut self, directory: &impl Directory) -> Result<(), Error> {
        self.side_file.sync().at(directory, &names::synced_length(self.first))
    }
}

/// What a side file holds: each field as eight bytes and their CRC-32.
#[derive(Clone, Copy, Default)]
pub(crate) struct Note {
    length: u64,
    pub committed: Zxid,
}

fn write_note(side_file: &mut impl File, note: Note) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(24);
    for field in [note.length, note.committed.0] {
        bytes.put(field).put(crc32fast::hash(&field.to_be_bytes()));
    }
    side_file.write_at(0, &bytes)
}

/// `None` for a log of Apache's.
pub(crate) fn read_note(directory: &impl Directory, first: Zxid) -> Result<Option<Note>, Error> {
    Ok(names::read(directory, &names::synced_length(first))?.map(|bytes| {
        let mut input = Reader::new(&bytes);
        let mut field = || match (input.get::<u64>(), input.get()) {
            (Ok(value), Ok::<u32, _>(crc)) if crc == crc32fast::hash(&value.to_be_bytes()) => value,
            _ => 0,
        };
        Note { length: field(), committed: Zxid(field()) }
    }))
}

enum Found {
    Record(Record),
    EndOfFile,
    /// Zeros, or part of a record.
    Unfinished,
    BadChecksum,
}

/// Offers each record and its offset to `visit` until that returns false, and returns where it stopped.
pub(crate) fn scan(
    directory: &impl Directory,
    first: Zxid,
    mut visit: impl FnMut(Record, u64) -> Result<bool, Error>,
) -> Result<u64, Error> {
    let name = &names::log(first);
    let synced = read_note(directory, first)?.map(|note| note.length);
    let mut input = BufReader::with_capacity(256 << 10, directory.open(name).at(directory, name)?);
    let header = read_up_to(&mut input, HEADER.len()).at(directory, name)?;
    if !header.starts_with(&HEADER[..8]) || header.len() < HEADER.len() {
        let never_written =
            synced.map_or(HEADER.starts_with(&header) || header.iter().all(|byte| *byte == 0), |synced| synced == 0);
        return if never_written { Ok(0) } else { Err(Error::damaged(directory, name, 0, "bad header")) };
    }
    let mut offset = HEADER.len() as u64;
    loop {
        match (read_record(&mut input).at(directory, name)?, synced) {
            (Found::Record(record), _) => {
                let length = (FRAMING + record.bytes.len()) as u64;
                if !visit(record, offset)? {
                    return Ok(offset);
                }
                offset += length;
            }
            // A log that ends between two records was cut on a leader's orders, by us or by Apache.
            (Found::EndOfFile, _) => return Ok(offset),
            (Found::Unfinished, None) if !has_record_after(directory, name, offset).at(directory, name)? => {
                return Ok(offset);
            }
            (_, Some(synced)) if offset >= synced => return Ok(offset),
            _ => return Err(Error::damaged(directory, name, offset, "a record that was stored cannot be read")),
        }
    }
}

/// In a log of Apache's, this is what tells a rotten length from a torn one.
fn has_record_after(directory: &impl Directory, name: &str, offset: u64) -> io::Result<bool> {
    const SEARCHED: usize = 8 << 20;
    let mut file = directory.open(name)?;
    io::copy(&mut file.by_ref().take(offset + 1), &mut io::sink())?;
    let rest = read_up_to(&mut file, SEARCHED)?;
    Ok((0..rest.len()).any(|start| {
        let input = &mut Reader::new(&rest[start..]);
        let Ok(expected @ 1..=0xffff_ffff) = input.get() else { return false };
        matches!((input.get::<&[u8]>(), input.get()), (Ok(bytes @ [_, ..]), Ok(END_OF_RECORD)) if checksum(bytes) == expected)
    }))
}

fn read_record(input: &mut impl BufRead) -> io::Result<Found> {
    let waiting = &mut Reader::new(input.fill_buf()?);
    if let (Ok(expected), Ok(bytes @ [_, ..]), Ok(END_OF_RECORD)) =
        (waiting.get(), waiting.get::<&[u8]>(), waiting.get())
    {
        let (found, length) = (check(expected, bytes), FRAMING + bytes.len());
        input.consume(length);
        return Ok(found);
    }
    let prefix = read_up_to(input, 12)?;
    let mut fields = Reader::new(&prefix);
    let (Ok(expected), Ok(length @ 1..)) = (fields.get::<u64>(), fields.get::<i32>()) else {
        return Ok(if prefix.is_empty() { Found::EndOfFile } else { Found::Unfinished });
    };
    let mut bytes = read_up_to(input, length as usize + 1)?;
    if bytes.len() <= length as usize || bytes.pop() != Some(END_OF_RECORD) {
        return Ok(Found::Unfinished);
    }
    Ok(check(expected, &bytes))
}

fn check(expected: u64, bytes: &[u8]) -> Found {
    match Reader::new(bytes).get::<Header>() {
        Ok(header) if checksum(bytes) == expected => Found::Record(Record::new(header.zxid, bytes)),
        _ => Found::BadChecksum,
    }
}

/// Grows with what the file holds, not with the length that it claims.
fn read_up_to(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(64 << 10));
    input.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Keeps the first `length` bytes of a log, or removes it if they hold no record.
pub(crate) fn cut(directory: &impl Directory, first: Zxid, length: u64) -> Result<(), Error> {
    if length <= HEADER.len() as u64 {
        return remove(directory, first);
    }
    let (name, side_name) = (&names::log(first), &names::synced_length(first));
    directory.truncate(name, length).at(directory, name)?;
    let note = Note { length, ..read_note(directory, first)?.unwrap_or_default() };
    let mut side_file = directory.create(side_name).at(directory, side_name)?;
    write_note(&mut side_file, note)
        .and_then(|()| side_file.sync())
        .and_then(|()| directory.sync())
        .at(directory, side_name)
}

pub(crate) fn remove(directory: &impl Directory, first: Zxid) -> Result<(), Error> {
    names::remove(directory, &names::log(first))?;
    names::remove(directory, &names::synced_length(first))
}
