//! The transaction log: a header, then for each transaction an Adler-32, a length, the bytes and `B`.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use zabra_wire::txn::{Header, Record};
use zabra_wire::{Put, Reader, Zxid};

use crate::error::At;
use crate::side_file::Note;
use crate::{Directory, Error, File, names};

const HEADER: [u8; 16] = *b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";
const END_OF_RECORD: u8 = b'B';
const FRAMING: usize = 13;
/// Small writes go into zeros written ahead of them, so that a sync need not update the file's metadata.
static PADDING: [u8; 256 << 10] = [0; _];
const SMALL_WRITE: usize = PADDING.len() / 8;

/// The offset of a log's first record.
pub(crate) const START: u64 = HEADER.len() as u64;

/// The bytes that a record takes in a log.
pub(crate) fn length_of(record: &Record) -> u64 {
    (FRAMING + record.bytes.len()) as u64
}

fn checksum(bytes: &[u8]) -> u64 {
    simd_adler32::adler32(&bytes).into()
}

pub(crate) struct Writer<F> {
    pub first: Zxid,
    file: F,
    side_file: F,
    padded_length: u64,
    buffer: Vec<u8>,
    /// What the side file will say after the next flush, but for the length of what is in `buffer`.
    note: Note,
    is_noted: bool,
}

impl<F: File> Writer<F> {
    pub fn create(directory: &impl Directory<File = F>, first: Zxid, previous: Option<Zxid>) -> Result<Self, Error> {
        let create = |name: &str| {
            let mut file = directory.create(name).at(directory, name)?;
            file.sync().and_then(|()| directory.sync()).at(directory, name)?;
            Ok(file)
        };
        // In this order, because a log without a side file is taken for Apache's.
        let (side_file, file) = (create(&names::side_file(first))?, create(&names::log(first))?);
        let note = Note { previous, ..Note::default() };
        Ok(Self { first, file, side_file, padded_length: 0, buffer: HEADER.to_vec(), note, is_noted: false })
    }

    pub fn append(&mut self, record: &Record) {
        self.buffer.put(checksum(&record.bytes)).put(Some(&record.bytes[..])).put(END_OF_RECORD);
        (self.note.last, self.is_noted) = (record.zxid, false);
    }

    pub fn note_committed(&mut self, zxid: Zxid) {
        if zxid > self.note.committed {
            (self.note.committed, self.is_noted) = (zxid, false);
        }
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.buffer.len()
    }

    pub fn flush(&mut self, directory: &impl Directory) -> Result<(), Error> {
        if !self.buffer.is_empty() {
            self.write_and_sync().or_else(|cause| Err(cause).at(directory, &names::log(self.first)))?;
        }
        // Before any acknowledgement, so that it outlives a kill. Not synced: an older value is still true.
        if !std::mem::replace(&mut self.is_noted, true) {
            self.note
                .write(&mut self.side_file)
                .or_else(|cause| Err(cause).at(directory, &names::side_file(self.first)))?;
        }
        Ok(())
    }

    fn write_and_sync(&mut self) -> io::Result<()> {
        let end = self.note.length + self.buffer.len() as u64;
        if end > self.padded_length && self.buffer.len() < SMALL_WRITE {
            self.buffer.extend_from_slice(&PADDING);
            self.padded_length = end + PADDING.len() as u64;
        }
        self.file.write_at(self.note.length, &self.buffer)?;
        self.file.sync()?;
        self.note.length = end;
        self.buffer.clear();
        self.buffer.shrink_to(4 << 20);
        Ok(())
    }

    /// Call after a flush.
    pub fn close(mut self, directory: &impl Directory) -> Result<(), Error> {
        self.side_file.sync().at(directory, &names::side_file(self.first))
    }
}

/// Where a scan of a log stopped.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct End {
    pub length: u64,
    /// The last record within `length`.
    pub last: Zxid,
}

pub(crate) enum Found {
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
    note: Option<Note>,
    mut visit: impl FnMut(Record, u64) -> Result<bool, Error>,
) -> Result<End, Error> {
    let name = &names::log(first);
    let synced = note.map(|note| note.length);
    let mut input = BufReader::with_capacity(256 << 10, directory.open(name).at(directory, name)?);
    let header = read_up_to(&mut input, HEADER.len()).at(directory, name)?;
    if !header.starts_with(&HEADER[..8]) || header.len() < HEADER.len() {
        let never_written =
            synced.map_or(HEADER.starts_with(&header) || header.iter().all(|byte| *byte == 0), |synced| synced == 0);
        return if never_written { Ok(End::default()) } else { Err(Error::damaged(directory, name, 0, "bad header")) };
    }
    let mut end = End { length: START, last: Zxid::ZERO };
    loop {
        match (read_record(&mut input).at(directory, name)?, synced) {
            (Found::Record(record), _) => {
                let after = End { length: end.length + length_of(&record), last: record.zxid };
                if !visit(record, end.length)? {
                    return Ok(end);
                }
                end = after;
            }
            (Found::EndOfFile, _) => return Ok(end),
            (Found::Unfinished, None) if !has_record_after(directory, name, end.length).at(directory, name)? => {
                return Ok(end);
            }
            (_, Some(synced)) if end.length >= synced => return Ok(end),
            _ => return Err(Error::damaged(directory, name, end.length, "a record that was stored cannot be read")),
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

pub(crate) fn read_record(input: &mut impl BufRead) -> io::Result<Found> {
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

/// Writes a stretch of a log over itself, for the next sync to store.
///
/// When a sync fails, Linux keeps the pages in its cache and marks them clean. They can still be read, and a second
/// sync succeeds, but the disk does not have them. Only a new write makes the kernel store them.
pub(crate) fn write_again(directory: &impl Directory, first: Zxid, stretch: Range<u64>) -> Result<(), Error> {
    const CHUNK: u64 = 1 << 20;
    let name = &names::log(first);
    let copy = || {
        let (mut input, mut output) = (directory.open(name)?, directory.reopen(name)?);
        io::copy(&mut input.by_ref().take(stretch.start), &mut io::sink())?;
        for offset in stretch.clone().step_by(CHUNK as usize) {
            output.write_at(offset, &read_up_to(&mut input, CHUNK.min(stretch.end - offset) as usize)?)?;
        }
        output.sync()
    };
    if stretch.is_empty() { Ok(()) } else { copy().at(directory, name) }
}

/// Makes a log end at `end` for good, or removes it if that leaves no record.
///
/// The side file never claims more than the log holds, nor that a longer log is wrong until the log has been cut.
pub(crate) fn cut(directory: &impl Directory, first: Zxid, end: End) -> Result<(), Error> {
    if end.length <= START {
        return remove(directory, first);
    }
    let old = Note::read(directory, first)?.unwrap_or_default();
    let new =
        Note { length: end.length, last: end.last, committed: old.committed.min(end.last), is_final: true, ..old };
    if new.length < old.length {
        Note { is_final: false, ..new }.write_durably(directory, first)?;
    }
    let name = &names::log(first);
    directory.truncate(name, end.length).at(directory, name)?;
    if new != old {
        new.write_durably(directory, first)?;
    }
    Ok(())
}

/// The side file goes blank first, or a crash in between would look like the loss of the log.
pub(crate) fn remove(directory: &impl Directory, first: Zxid) -> Result<(), Error> {
    if Note::read(directory, first)?.is_some_and(|note| note != Note::default()) {
        Note::default().write_durably(directory, first)?;
    }
    names::remove(directory, &names::log(first))?;
    names::remove(directory, &names::side_file(first))
}
