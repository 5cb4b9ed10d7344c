//! The audit log, on standard error beside the server's log. `RUST_LOG` has no say in it.
//!
//! A thread of its own writes the lines, so that a reader who has stopped reading holds up no other thread. Meanwhile
//! the events wait, up to a budget. Past that they are lost, but unlike in the server's log never silently: a line in
//! their place says how many are missing, and so does a metric.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::json;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use zabra_replica::{AuditEvent, AuditResult};

use super::logs::Format;
use super::{Account, Counter};

/// While events with this much memory wait to be written, new events are lost.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// Lines are gathered up to about this length, and then written together.
const WRITE_BYTES: usize = 32 << 10;
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

static LOG: OnceLock<AuditLog> = OnceLock::new();

/// Turns the audit log on, for as long as the process runs.
pub fn start(format: Format) {
    if LOG.set(AuditLog::new(format, Account::current().name, MAX_WAITING_BYTES)).is_err() {
        return;
    }
    let writing = std::thread::Builder::new().name("audit".into()).spawn(|| {
        loop {
            LOG.wait().write_next(&mut io::stderr());
        }
    });
    writing.expect("a thread can be started");
}

/// `None` while the audit log is off.
pub fn get() -> Option<&'static AuditLog> {
    LOG.get()
}

pub struct AuditLog {
    format: Format,
    server_user: String,
    max_waiting_bytes: usize,
    queue: Mutex<Queue>,
    /// Is notified when an entry has been queued, and when one has been written.
    changed: Condvar,
    has_started: AtomicBool,
    pub lost_lines: Counter,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    /// The memory of the events that wait, and of those that are being written.
    bytes: usize,
    /// The lines that are lost, and that no entry mentions yet.
    unmentioned_losses: u64,
}

/// Events that happened at the same time.
struct Entry {
    timestamp: String,
    /// How many lines are missing just before these.
    lost_before: u64,
    events: Vec<AuditEvent>,
    bytes: usize,
}

impl Entry {
    fn new(lost_before: u64, events: Vec<AuditEvent>) -> Self {
        let mut timestamp = String::new();
        SystemTime.format_time(&mut Writer::new(&mut timestamp)).expect("a String takes every write");
        let bytes = size_of::<Self>()
            + timestamp.capacity()
            + (events.capacity() - events.len()) * size_of::<AuditEvent>()
            + events.iter().map(AuditEvent::memory).sum::<usize>();
        Self { timestamp, lost_before, events, bytes }
    }
}

impl Queue {
    fn push(&mut self, events: Vec<AuditEvent>) {
        let entry = Entry::new(std::mem::take(&mut self.unmentioned_losses), events);
        self.bytes += entry.bytes;
        self.entries.push_back(entry);
    }
}

impl AuditLog {
    fn new(format: Format, server_user: String, max_waiting_bytes: usize) -> Self {
        Self {
            format,
            server_user,
            max_waiting_bytes,
            queue: Mutex::default(),
            changed: Condvar::new(),
            has_started: AtomicBool::new(false),
            lost_lines: Counter::new(),
        }
    }

    /// Never waits for standard error.
    pub fn record(&self, events: Vec<AuditEvent>) {
        if events.is_empty() {
            return;
        }
        let mut queue = self.queue.lock();
        if queue.bytes < self.max_waiting_bytes {
            queue.push(events);
            self.changed.notify_all();
        } else {
            queue.unmentioned_losses += events.len() as u64;
            self.lost_lines.add(events.len() as u64);
        }
    }

    pub fn note_server_started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
        self.record(vec![AuditEvent::of_server("serverStart", AuditResult::Success)]);
    }

    /// Records that the process ends, and waits up to [`FINISH_TIMEOUT`] for all lines to be written.
    pub(super) fn finish(&self) {
        let last = if self.has_started.load(Ordering::Relaxed) {
            AuditEvent::of_server("serverStop", AuditResult::Invoked)
        } else {
            AuditEvent::of_server("serverStart", AuditResult::Failure)
        };
        let mut queue = self.queue.lock();
        queue.push(vec![last]);
        self.changed.notify_all();
        self.changed.wait_while_for(&mut queue, |queue| queue.bytes > 0, FINISH_TIMEOUT);
    }

    /// Waits for an entry, and writes it.
    fn write_next(&self, out: &mut impl Write) {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| queue.entries.is_empty());
        let Some(entry) = queue.entries.pop_front() else { return };
        drop(queue);
        let unwritten = self.write_entry(&entry, out);

        let mut queue = self.queue.lock();
        queue.bytes -= entry.bytes;
        match queue.entries.front_mut() {
            Some(next) => next.lost_before += unwritten,
            None => queue.unmentioned_losses += unwritten,
        }
        // A loss is mentioned as soon as the backlog is gone, even if no further event ever comes. After a failed write
        // that would only fail again, so the loss then waits for the next event.
        if queue.entries.is_empty() && queue.unmentioned_losses > 0 && unwritten == 0 {
            queue.push(Vec::new());
        }
        self.changed.notify_all();
    }

    /// Returns how many lost lines a later entry must mention, because standard error has refused a write.
    fn write_entry(&self, entry: &Entry, out: &mut impl Write) -> u64 {
        if entry.lost_before > 0 {
            let fields = format!("operation=auditLinesLost\tcount={}\tresult=failure", entry.lost_before);
            if out.write_all(self.line(entry, "ERROR", &fields).as_bytes()).is_err() {
                self.lost_lines.add(entry.events.len() as u64);
                return entry.lost_before + entry.events.len() as u64;
            }
        }
        let mut text = String::new();
        let mut written = 0;
        for (count, event) in (1..).zip(&entry.events) {
            let level = if event.result == AuditResult::Failure { "ERROR" } else { "INFO" };
            text += &self.line(entry, level, &event.to_line(&self.server_user));
            if text.len() >= WRITE_BYTES || count == entry.events.len() {
                if out.write_all(text.as_bytes()).is_err() {
                    break;
                }
                written = count;
                text.clear();
            }
        }
        let unwritten = (entry.events.len() - written) as u64;
        self.lost_lines.add(unwritten);
        unwritten
    }

    /// The same layout as in the server's log, with `audit` as the target.
    fn line(&self, entry: &Entry, level: &str, fields: &str) -> String {
        let timestamp = &entry.timestamp;
        match self.format {
            Format::Text => format!("{timestamp} {level:>5} audit: {fields}\n"),
            Format::Json => {
                format!("{}\n", json!({ "timestamp": timestamp, "level": level, "target": "audit", "message": fields }))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(operation: &'static str, count: usize) -> Vec<AuditEvent> {
        vec![AuditEvent::of_server(operation, AuditResult::Success); count]
    }

    /// Writes all that waits, and returns each line from its operation to its result.
    fn drain(log: &AuditLog) -> Vec<String> {
        let mut out = Vec::new();
        while !log.queue.lock().entries.is_empty() {
            log.write_next(&mut out);
        }
        let middle = |line: &str| line.split_once("operation=").unwrap().1.rsplit_once('\t').unwrap().0.to_owned();
        String::from_utf8(out).unwrap().lines().map(middle).collect()
    }

    #[test]
    fn events_past_the_budget_are_counted_and_mentioned_in_their_place() {
        let log = AuditLog::new(Format::Text, "zk".into(), 1);
        log.record(events("kept", 2));
        log.record(events("lost", 3));
        log.record(events("lost", 1));
        assert_eq!(drain(&log), ["kept", "kept", "auditLinesLost\tcount=4"]);
        log.record(events("later", 1));
        assert_eq!(drain(&log), ["later"]);
        assert_eq!(log.lost_lines.get(), 4);
    }

    #[test]
    fn lines_that_standard_error_refuses_are_mentioned_once_it_works_again() {
        let log = AuditLog::new(Format::Text, "zk".into(), usize::MAX);
        let mut full_disk: &mut [u8] = &mut [];
        for _ in 0..2 {
            log.record(events("lost", 2));
            log.write_next(&mut full_disk);
        }
        log.record(events("later", 1));
        assert_eq!(drain(&log), ["auditLinesLost\tcount=4", "later"]);
        assert_eq!(log.lost_lines.get(), 4);
    }
}
