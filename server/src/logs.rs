//! The server's log, on standard error.
//!
//! A line that cannot be written is lost, and nothing else happens. Left to itself, `tracing_subscriber` reports its
//! troubles with `eprintln!`, which panics when standard error is a closed pipe or a file on a full disk.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing::warn;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Directive;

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

    let logs = tracing_subscriber::fmt().log_internal_errors(false);
    let logs = logs.with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    for directive in bad {
        warn!("ignoring {directive:?} in {}", EnvFilter::DEFAULT_ENV);
    }
}

/// For the other commands, which share code with the server.
pub fn show_warnings() {
    let logs = tracing_subscriber::fmt().log_internal_errors(false);
    let logs = logs.with_max_level(LevelFilter::WARN).with_target(false).without_time();
    logs.with_ansi(false).with_writer(std::io::stderr).init();
}
