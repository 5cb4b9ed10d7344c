//! The server's log, on standard error.
//!
//! A line that cannot be written is lost, and nothing else happens. By default, `tracing_subscriber` reports its own
//! troubles with `eprintln!`, which panics when standard error is a closed pipe or a file on a full disk. So those
//! reports are turned off here.
//!
//! A dedicated thread writes the lines, so that a reader who has stopped reading holds up no other thread.

use std::io::IsTerminal;
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::warn;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Directive;

use super::audit_log;

/// While this many lines wait to be written, new lines are lost.
const MAX_WAITING_LINES: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping this guard writes the waiting lines, and ends the thread that writes them.
static FLUSH_GUARD: Mutex<Option<WorkerGuard>> = Mutex::new(None);
static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Lines for people to read
    Text,
    /// One JSON object on each line
    Json,
}

/// Starts the log of `zabra serve`, at the level that `RUST_LOG` asks for.
pub fn start_for_server(format: Format) {
    FORMAT.get_or_init(|| format);
    // The library would complain about an invalid directive with `eprintln!`, so it is given only the valid ones.
    let wanted = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let directives = wanted.split(',').filter(|directive| !directive.is_empty());
    let (valid, invalid): (Vec<_>, Vec<_>) = directives.partition(|directive| directive.parse::<Directive>().is_ok());
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse_lossy(valid.join(","));

    let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES).thread_name("stderr");
    let (stderr, guard) = builder.finish(std::io::stderr());
    *FLUSH_GUARD.lock() = Some(guard);
    let subscriber = tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(stderr);
    match format {
        Format::Text => subscriber.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => subscriber.json().flatten_event(true).init(),
    }
    for directive in invalid {
        warn!("ignoring {directive:?} in {}", EnvFilter::DEFAULT_ENV);
    }
}

/// The format of the server's log.
pub fn format() -> Format {
    FORMAT.get().copied().unwrap_or(Format::Text)
}

/// Starts the log of any other command. Those share code with the server, and show only its warnings and errors.
pub fn start_for_tool() {
    tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_max_level(LevelFilter::WARN)
        .with_target(false)
        .without_time()
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
}

/// Waits up to [`FLUSH_TIMEOUT`] for the lines so far to be written. Call this last, because later lines are lost.
///
/// The audit log gets its last line here too.
pub fn flush() {
    if let Some(audit_log) = audit_log::get() {
        audit_log.finish();
    }
    let guard = FLUSH_GUARD.lock().take();
    let (flushed, is_flushed) = mpsc::channel();
    // If standard error is stuck, the guard complains on standard output, which may be the same stuck pipe. So the
    // guard is dropped on a thread that nobody has to wait for.
    thread::spawn(move || {
        drop(guard);
        let _ = flushed.send(());
    });
    let _ = is_flushed.recv_timeout(FLUSH_TIMEOUT);
}
