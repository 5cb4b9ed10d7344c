//! Signs of life from long work, on standard error. Whole lines, because under `kubectl exec` that is no terminal.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::output;

const EVERY: Duration = Duration::from_secs(2);

/// Reports until it is dropped.
pub struct Progress {
    count: Arc<AtomicU64>,
    _alive: Sender<()>,
}

impl Progress {
    /// `unit` names what [`Self::add`] counts.
    pub fn start(work: &'static str, unit: &'static str) -> Self {
        let (count, (alive, dropped), began) = (Arc::<AtomicU64>::default(), mpsc::channel(), Instant::now());
        let seen = count.clone();
        std::thread::spawn(move || {
            while dropped.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                let seconds = began.elapsed().as_secs();
                match seen.load(Ordering::Relaxed) {
                    0 => output::note(format_args!("{work}: {seconds} s")),
                    count => output::note(format_args!("{work}: {count} {unit} in {seconds} s")),
                }
            }
        });
        Self { count, _alive: alive }
    }

    pub fn add(&self, count: usize) {
        self.count.fetch_add(count as u64, Ordering::Relaxed);
    }

    pub fn reading<R: Read>(&self, input: R) -> impl Read {
        Counted(input, self)
    }
}

struct Counted<'a, R>(R, &'a Progress);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|count| self.1.add(*count))
    }
}
