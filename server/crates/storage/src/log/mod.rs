//! The transaction log, in Apache's format.
//!
//! A log is a header of 16 bytes, then records, then any number of zeros. Each record is framed like this:
//!
//! | Bytes | Content |
//! | --- | --- |
//! | 8 | The Adler-32 of the transaction |
//! | 4 | The length of the transaction |
//! | that length | The transaction |
//! | 1 | `B` |
//!
//! `writer` appends to a log, `reader` reads a log and decides where it ends, and `repair` changes a log that is
//! closed. Throughout the crate, a log is identified by `first`, the zxid of its first transaction.

mod reader;
mod repair;
mod writer;

use zabra_wire::Zxid;
use zabra_wire::txn::Record;

pub(crate) use self::reader::{NextRecord, read_record, scan};
pub(crate) use self::repair::{cut, remove, write_again};
pub(crate) use self::writer::LogWriter;

/// The magic number, the version of the format, and a database id.
const HEADER: [u8; 16] = *b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";
const MAGIC_LENGTH: usize = 4;
/// A reader checks this much of the header: the magic number and the version.
const CHECKED_HEADER_LENGTH: usize = 8;
/// The checksum and the length before each transaction.
const RECORD_HEADER_LENGTH: usize = 8 + 4;
const END_OF_RECORD: u8 = b'B';
/// What a record takes beyond its transaction.
const FRAMING_LENGTH: usize = RECORD_HEADER_LENGTH + 1;
/// The size of the buffer through which a log is read.
pub(crate) const READ_BUFFER_BYTES: usize = 256 << 10;
pub(crate) const FIRST_RECORD_OFFSET: u64 = HEADER.len() as u64;

/// A leading part of a log that holds only whole, valid records.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ValidPrefix {
    /// In bytes, with the header. Zero if the log has no header.
    pub length: u64,
    /// The last record within `length`, or zero if there is none.
    pub last: Zxid,
}

/// The bytes that a record takes in a log.
pub(crate) fn length_of(record: &Record) -> u64 {
    (FRAMING_LENGTH + record.bytes.len()) as u64
}

/// The index in `logs`, which is in order, of the first log that may hold a transaction after `zxid`.
///
/// That is the last log to start at or before the transaction that follows `zxid`. Every earlier log ends before that
/// log starts, and so holds nothing after `zxid`.
pub(crate) fn first_needed(logs: &[Zxid], zxid: Zxid) -> usize {
    logs.partition_point(|first| first.0 <= zxid.0.saturating_add(1)).saturating_sub(1)
}

fn checksum(bytes: &[u8]) -> u64 {
    simd_adler32::adler32(&bytes).into()
}
