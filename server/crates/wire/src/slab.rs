//! Copies of small records that die in the order they were made.
//!
//! Cutting them from one block writes memory in order, and freeing one touches no memory that has gone cold.

use bytes::{Bytes, BytesMut};

const BLOCK: usize = 32 << 10;

#[derive(Debug, Default)]
pub(crate) struct Slab(BytesMut);

impl Slab {
    pub fn copy(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.len() > BLOCK / 8 {
            return Bytes::copy_from_slice(bytes);
        }
        if self.0.capacity() < bytes.len() && !self.0.try_reclaim(BLOCK) {
            self.0 = BytesMut::with_capacity(BLOCK);
        }
        self.0.extend_from_slice(bytes);
        self.0.split().freeze()
    }
}
