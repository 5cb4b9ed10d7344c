//! Reading a log, and telling a torn tail from damage.
//!
//! A scan stops at the first bytes that are not a valid record. If those bytes are a *torn tail*, a write that a crash
//! interrupted, then nobody was told of that write, and the log may end there. If they are *damage* to a record that
//! was synced, then ending the log there would silently drop transactions that the server may have acknowledged.
//!
//! | The log | The bad bytes are | Verdict |
//! | --- | --- | --- |
//! | has a side file | below the synced length | Damage, whatever they look like |
//! | has a side file | at or above the synced length | A torn tail. A power cut may keep any part of such a write |
//! | is Apache's | a whole record with a wrong checksum | Damage |
//! | is Apache's | zeros or part of a record, and a valid record follows | Damage, such as a rotten length |
//! | is Apache's | zeros or part of a record, and no valid record follows | A torn tail |
//!
//! A log that ends cleanly but too early is found by `recovery`, which compares its length with its side file.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;

use zabra_wire::txn::{Header, Record};
use zabra_wire::{Reader, Zxid};

use super::{
    CHECKED_HEADER_LENGTH, END_OF_RECORD, FIRST_RECORD_OFFSET, FRAMING_LENGTH, HEADER, MAGIC_LENGTH, READ_BUFFER_BYTES,
    RECORD_HEADER_LENGTH, ValidPrefix, checksum, length_of,
};
use crate::error::WithPath;
use crate::side_file::SideFile;
use crate::{Directory, Error, names};

/// How far past a bad record in a log of Apache's a valid record is looked for.
const SEARCHED_BYTES: usize = 8 << 20;

/// What a log holds at the place where a record should start.
pub(crate) enum NextRecord {
    Valid(Record),
    EndOfFile,
    /// Zeros, or part of a record.
    Incomplete,
    /// The framing is whole, but the transaction does not match its checksum or is too short to have a header.
    BadChecksum,
}

/// Gives `visit` each record and its offset, until `visit` breaks or the log ends.
///
/// Returns the part of the log that `visit` has accepted, which leaves out a record at which `visit` broke.
pub(crate) fn scan(
    directory: &impl Directory,
    first: Zxid,
    side_file: Option<SideFile>,
    mut visit: impl FnMut(Record, u64) -> Result<ControlFlow<()>, Error>,
) -> Result<ValidPrefix, Error> {
    let name = &names::log(first);
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, directory.open(name).in_file(directory, name)?);
    let header = read_up_to(&mut input, HEADER.len()).in_file(directory, name)?;
    if header.len() < HEADER.len() || !header.starts_with(&HEADER[..CHECKED_HEADER_LENGTH]) {
        if is_torn_header(&header, side_file) {
            return Ok(ValidPrefix::default());
        }
        let has_magic_number = header.starts_with(&HEADER[..MAGIC_LENGTH]);
        return Err(Error::damaged(directory, name, 0, "bad header").stopping_apache_if(!has_magic_number));
    }

    let mut prefix = ValidPrefix { length: FIRST_RECORD_OFFSET, last: Zxid::ZERO };
    let bad_record = loop {
        match read_record(&mut input).in_file(directory, name)? {
            NextRecord::Valid(record) => {
                let with_record = ValidPrefix { length: prefix.length + length_of(&record), last: record.zxid };
                if visit(record, prefix.length)?.is_break() {
                    return Ok(prefix);
                }
                prefix = with_record;
            }
            NextRecord::EndOfFile => return Ok(prefix),
            bad_record => break bad_record,
        }
    };

    let is_torn_tail = match (side_file, &bad_record) {
        (Some(side_file), _) => prefix.length >= side_file.synced_length,
        (None, NextRecord::Incomplete) => !has_record_after(directory, name, prefix.length).in_file(directory, name)?,
        (None, _) => false,
    };
    if is_torn_tail || (side_file.is_none() && has_record_at(directory, name, prefix.length)?) {
        return Ok(prefix);
    }
    let damage = Error::damaged(directory, name, prefix.length, "a record that was stored cannot be read");
    Err(damage.stopping_apache_if(matches!(bad_record, NextRecord::BadChecksum)))
}

/// Whether a record that could not be read a moment ago is valid now.
///
/// That happens when a tool reads the log of a running Apache, which has appended meanwhile. Apache writes in order,
/// so once any later record has been seen, this record is whole unless it is damaged.
fn has_record_at(directory: &impl Directory, name: &str, offset: u64) -> Result<bool, Error> {
    let mut input = BufReader::new(directory.open_at(name, offset).in_file(directory, name)?);
    Ok(matches!(read_record(&mut input).in_file(directory, name)?, NextRecord::Valid(_)))
}

/// Whether an invalid header is what a crash leaves of a log that was created and never synced.
fn is_torn_header(header: &[u8], side_file: Option<SideFile>) -> bool {
    match side_file {
        Some(side_file) => side_file.synced_length == 0,
        None => HEADER.starts_with(header) || header.iter().all(|byte| *byte == 0),
    }
}

/// Whether a valid record starts at any byte after `offset`. The record at `offset` has no length to skip it by.
fn has_record_after(directory: &impl Directory, name: &str, offset: u64) -> io::Result<bool> {
    let mut file = directory.open_at(name, offset + 1)?;
    let rest = read_up_to(&mut file, SEARCHED_BYTES)?;
    Ok((0..rest.len()).any(|start| starts_with_valid_record(&rest[start..])))
}

fn starts_with_valid_record(bytes: &[u8]) -> bool {
    // An Adler-32 has only 32 bits. Testing that first rules out nearly every offset, padding included, cheaply.
    let is_plausible = matches!(Reader::new(bytes).get::<u64>(), Ok(1..=0xffff_ffff));
    is_plausible && Frame::at_start_of(bytes).is_some_and(|frame| checksum(frame.transaction) == frame.checksum)
}

/// Reads the record at which `input` stands.
pub(crate) fn read_record(input: &mut impl BufRead) -> io::Result<NextRecord> {
    // Most records lie whole in the buffer, and are checked there.
    if let Some(frame) = Frame::at_start_of(input.fill_buf()?) {
        let length = FRAMING_LENGTH + frame.transaction.len();
        let next = frame.check();
        input.consume(length);
        return Ok(next);
    }

    let header = read_up_to(input, RECORD_HEADER_LENGTH)?;
    if header.is_empty() {
        return Ok(NextRecord::EndOfFile);
    }
    let mut fields = Reader::new(&header);
    let (Ok(checksum), Ok(length @ 1..)) = (fields.get::<u64>(), fields.get::<i32>()) else {
        return Ok(NextRecord::Incomplete);
    };
    let length = length as usize;
    let bytes = read_up_to(input, length + 1)?;
    if bytes.get(length) != Some(&END_OF_RECORD) {
        return Ok(NextRecord::Incomplete);
    }
    Ok(Frame { checksum, transaction: &bytes[..length] }.check())
}

/// A record whose framing is whole, and whose checksum has not been compared yet.
struct Frame<'a> {
    checksum: u64,
    transaction: &'a [u8],
}

impl<'a> Frame<'a> {
    fn at_start_of(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Reader::new(bytes);
        let checksum = input.get().ok()?;
        let transaction: &[u8] = input.get().ok()?;
        let end: u8 = input.get().ok()?;
        if transaction.is_empty() || end != END_OF_RECORD {
            return None;
        }
        Some(Self { checksum, transaction })
    }

    fn check(self) -> NextRecord {
        match Reader::new(self.transaction).get::<Header>() {
            Ok(header) if checksum(self.transaction) == self.checksum => {
                NextRecord::Valid(Record::new(header.zxid, self.transaction))
            }
            _ => NextRecord::BadChecksum,
        }
    }
}

/// Reads `length` bytes, or as many as there are. The memory that this takes grows with what the file really holds,
/// because `length` may come from a damaged record.
pub(super) fn read_up_to(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(64 << 10));
    input.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn skip(input: &mut impl Read, length: u64) -> io::Result<()> {
    io::copy(&mut input.take(length), &mut io::sink())?;
    Ok(())
}
