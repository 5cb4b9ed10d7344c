//! What work costs in virtual time, on a machine with one core that is a hundred times slower than a real one.
//!
//! So a load that is cheap to simulate stands for one a hundred times its size. Costs go by what a step is seen to have
//! done, and not by the server's own count, which is what is under test.

use std::time::Duration;

const ITEM: Duration = Duration::from_micros(100);
const BYTE: Duration = Duration::from_nanos(50);
const BYTE_ON_DISK: Duration = Duration::from_micros(2);

/// `items` are requests, replies, events, transactions, and nodes that come or go.
pub(crate) fn of_step(items: usize, bytes: usize) -> Duration {
    ITEM * items as u32 + BYTE * bytes as u32
}

pub(crate) fn of_writing(bytes: usize) -> Duration {
    BYTE_ON_DISK * bytes as u32
}
