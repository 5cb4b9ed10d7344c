//! Apache can compress its snapshots. We read those, and write plain ones.

use std::io::{self, Cursor, Read};

pub(crate) fn decompress<'a>(name: &str, file: impl Read + 'a) -> Box<dyn Read + 'a> {
    match name.rsplit('.').next() {
        Some("gz") => Box::new(flate2::read::GzDecoder::new(file)),
        Some("snappy") => Box::new(SnappyJava { file, block: None }),
        _ => Box::new(file),
    }
}

/// snappy-java's own stream format: a header, then blocks that each follow their length.
struct SnappyJava<R> {
    file: R,
    /// `None` before the header is read.
    block: Option<Cursor<Vec<u8>>>,
}

impl<R: Read> SnappyJava<R> {
    const HEADER_LENGTH: usize = 16;
    const MAX_BLOCK: usize = 16 << 20;

    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.file.read_exact(&mut length)?;
        let mut compressed = Vec::new();
        (&mut self.file).take(u32::from_be_bytes(length).into()).read_to_end(&mut compressed)?;
        let invalid = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
        if snap::raw::decompress_len(&compressed).map_err(invalid)? > Self::MAX_BLOCK {
            return Err(io::ErrorKind::InvalidData.into());
        }
        snap::raw::Decoder::new().decompress_vec(&compressed).map_err(invalid)
    }
}

impl<R: Read> Read for SnappyJava<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.block.as_mut().map(|block| block.read(out)).transpose()? {
                None => self.file.read_exact(&mut [0; SnappyJava::<io::Empty>::HEADER_LENGTH])?,
                Some(0) if !out.is_empty() => {}
                Some(count) => return Ok(count),
            }
            self.block = Some(Cursor::new(self.next_block()?));
        }
    }
}
