//! One connection to another server, with the bytes that wait to be sent on it.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};

use mio::event::Event;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use zabra_replica::Garbage;
use zabra_wire::Reader;
use zabra_wire::election::Opening;

use super::readiness::Readiness;
use super::stream::Stream;

/// The writer normally queues little more than a peer takes. This limit drops a peer that keeps asking for answers and
/// reads none.
///
/// The longest item does not count, because a single write may be longer than this. Its sender would otherwise drop the
/// link, send the write again on the next link, and so cause elections without end.
const MAX_QUEUED_BYTES: usize = 512 << 20;
/// The most that one link writes in one step of the writer.
const MAX_BYTES_IN_A_STEP: usize = 1 << 20;

/// The pieces of a snapshot, each encoded only when the socket has taken the piece before.
type Chunks = Box<dyn Iterator<Item = Vec<u8>> + Send>;

enum Socket {
    /// Holds the task that is dialling, so that closing the link can stop the task.
    Dialling(AbortHandle),
    Open(Stream),
}

enum Queued {
    Bytes(Vec<u8>),
    Snapshot(Chunks),
}

/// A link takes bytes to send from the start, even while it is still being dialled.
pub struct Link {
    socket: Socket,
    readiness: Readiness,
    queue: VecDeque<Queued>,
    /// How much of the queue's first item has been written.
    written: usize,
    /// The total length of the [`Queued::Bytes`] in the queue.
    queued_bytes: usize,
    /// The number of [`Queued::Snapshot`]s in the queue.
    queued_snapshots: usize,
    /// See [`Self::divert_opening`].
    opening_taker: Option<oneshot::Sender<Vec<u8>>>,
}

impl Link {
    pub fn accepted(stream: Stream) -> Self {
        Self::new(Readiness::of(&stream), Socket::Open(stream))
    }

    pub fn dialling(task: AbortHandle) -> Self {
        Self::new(Readiness::default(), Socket::Dialling(task))
    }

    fn new(readiness: Readiness, socket: Socket) -> Self {
        Self {
            socket,
            readiness,
            queue: VecDeque::new(),
            written: 0,
            queued_bytes: 0,
            queued_snapshots: 0,
            opening_taker: None,
        }
    }

    /// On the election port, a login comes between the [`Opening`] and the rest. So the task that logs in must send the
    /// opening. It is given the opening with which the first queued bytes begin, or no bytes if they begin otherwise.
    pub(super) fn divert_opening(&mut self, taker: oneshot::Sender<Vec<u8>>) {
        self.opening_taker = Some(taker);
    }

    pub fn on_dialled(&mut self, stream: Stream) {
        self.readiness = Readiness::of(&stream);
        self.socket = Socket::Open(stream);
    }

    pub fn on_event(&mut self, event: &Event) {
        self.readiness.on_event(event);
    }

    pub fn is_readable(&self) -> bool {
        self.readiness.is_readable() || matches!(&self.socket, Socket::Open(stream) if !stream.unread.is_empty())
    }

    /// Whether [`Self::write`] would make progress.
    pub fn can_write(&self) -> bool {
        self.readiness.is_writable() && !self.queue.is_empty()
    }

    /// The bytes that wait to be sent. A queued snapshot has no known length, and counts as the largest number.
    pub fn unsent(&self) -> usize {
        if self.queued_snapshots > 0 { usize::MAX } else { self.queued_bytes - self.written }
    }

    pub fn queue_bytes(&mut self, mut bytes: Vec<u8>) {
        if let Some(taker) = self.opening_taker.take() {
            let mut reader = Reader::new(&bytes);
            let length = reader.get::<Opening>().map_or(0, |_| bytes.len() - reader.rest().len());
            // The task is gone if the dial has already failed, and the link is then about to be closed.
            let _ = taker.send(bytes.drain(..length).collect());
        }
        self.queued_bytes += bytes.len();
        self.queue.push_back(Queued::Bytes(bytes));
    }

    pub fn queue_snapshot(&mut self, chunks: Chunks) {
        self.queued_snapshots += 1;
        self.queue.push_back(Queued::Snapshot(chunks));
    }

    /// Closes the link, and returns its queue if another thread should free that. An unsent snapshot may hold the last
    /// reference to a large tree, which takes long to free.
    pub fn close(mut self) -> Option<Garbage> {
        if self.queued_snapshots == 0 {
            return None;
        }
        Some(Box::new(std::mem::take(&mut self.queue)))
    }

    /// Behaves as [`Readiness::read`].
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Socket::Open(stream) = &mut self.socket else { return Ok(0) };
        if !stream.unread.is_empty() {
            let mut unread = &stream.unread[..];
            let count = unread.read(buffer)?;
            stream.unread = unread.into();
            return Ok(count);
        }
        self.readiness.read(stream, buffer)
    }

    /// Writes from the queue until the queue is empty, the socket is full, or the step's share is used.
    pub fn write(&mut self) -> io::Result<()> {
        let Socket::Open(stream) = &mut self.socket else { return Ok(()) };
        let mut written_in_step = 0;
        while self.readiness.is_writable() && written_in_step < MAX_BYTES_IN_A_STEP {
            match self.queue.front_mut() {
                None => break,
                Some(Queued::Snapshot(chunks)) => match chunks.next() {
                    Some(chunk) => {
                        self.queued_bytes += chunk.len();
                        self.queue.push_front(Queued::Bytes(chunk));
                    }
                    None => {
                        self.queued_snapshots -= 1;
                        self.queue.pop_front();
                    }
                },
                Some(Queued::Bytes(bytes)) if self.written == bytes.len() => {
                    self.queued_bytes -= bytes.len();
                    self.written = 0;
                    self.queue.pop_front();
                }
                Some(Queued::Bytes(bytes)) => match stream.write(&[IoSlice::new(&bytes[self.written..])]) {
                    Ok(count) => {
                        self.written += count;
                        written_in_step += count;
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.readiness.on_write_blocked(),
                    Err(error) => return Err(error),
                },
            }
        }
        if self.is_overfull() {
            return Err(io::Error::other("the peer does not keep up"));
        }
        Ok(())
    }

    fn is_overfull(&self) -> bool {
        if self.queued_bytes <= MAX_QUEUED_BYTES {
            return false;
        }
        let lengths = self.queue.iter().map(|item| match item {
            Queued::Bytes(bytes) => bytes.len(),
            Queued::Snapshot(_) => 0,
        });
        self.queued_bytes - lengths.max().unwrap_or(0) > MAX_QUEUED_BYTES
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Socket::Dialling(task) = &self.socket {
            task.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_long_write_fits_in_the_queue_and_a_pile_does_not() {
        let mut link = Link::dialling(tokio::spawn(async {}).abort_handle());
        // Zeroed memory costs nothing until it is touched.
        link.queue_bytes(vec![0; MAX_QUEUED_BYTES + 1]);
        link.queue_bytes(vec![0; MAX_QUEUED_BYTES]);
        assert!(!link.is_overfull());
        link.queue_bytes(vec![0]);
        assert!(link.is_overfull());
    }
}
