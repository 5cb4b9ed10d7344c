//! The server's log, on standard error.
//!
//! A line that cannot be written is lost, and nothing else happens. Left to itself, `tracing_subscriber` reports its
//! troubles with `eprintln!`, which panics when standard error is a closed pipe or a file on a full disk.
//!
//! A thread of its own writes the lines, so that a reader who has stopped reading holds up nothing else.

use std::io::IsTerminal;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::warn;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Directive;

/// Past this many unwritten lines, new ones are lost.
const MAX_WAITING_LINES: usize = 8192;

static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    /// One object on each line
    Json,
}

pub fn start(format: Format) {
    // The library would print its own complaint about a bad directive, so it is given only the good ones.
    let wanted = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let directives = wanted.split(',').filter(|directive| !directive.is_empty());
    let (good, bad): (Vec<_>, Vec<_>) = directives.partition(|directive| directive.parse::<Directive>().is_ok());
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse_lossy(good.join(","));

    let writer = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES).thread_name("stderr");
    let (writer, guard) = writer.finish(std::io::stderr());
    *WRITER.lock() = Some(guard);
    let logs = tracing_subscriber::fmt().log_internal_errors(false);
    let logs = logs.with_env_filter(filter).with_target(false).with_writer(writer);
    match format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    for directive in bad {
        warn!("ignoring {directive:?} in {}", EnvFilter::DEFAULT_ENV);
    }
}

/// Waits up to a second for the lines so far to be written. Call last, since later ones are lost.
pub fn flush() {
    let (guard, (done, is_done)) = (WRITER.lock().take(), mpsc::channel::<()>());
    // Where standard error is stuck, the guard complains on standard output, which may be the same pipe.
    thread::spawn(|| drop((guard, done)));
    let _ = is_done.recv_timeout(Duration::from_secs(1));
}

/// For the other commands, which share code with the server.
pub fn show_warnings() {
    let logs = tracing_subscriber::fmt().log_internal_errors(false);
    let logs = logs.with_max_level(LevelFilter::WARN).with_target(false).without_time();
    logs.with_ansi(false).with_writer(std::io::stderr).init();
}
