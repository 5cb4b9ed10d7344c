//! Exit codes, for scripts. An error carries its code from where it arises to the end of the program.

use std::process::ExitCode;
use std::{fmt, io};

use super::output;

pub const HELP: &str = "\
Exit codes:
  0  done
  1  any other failure
  2  bad arguments
  3  no server answers, or it has no quorum
  4  not allowed
  5  no such node
  6  refused in this state: the node exists, has children or has another version. check: not ready for a swap
  7  damaged data
  8  status: the ensemble serves, and a member does not. top, clients: a member is left out";

/// Why a command failed. The values are documented, and scripts rely on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    Unavailable = 3,
    Denied = 4,
    NoNode = 5,
    Conflict = 6,
    Damaged = 7,
    Degraded = 8,
    /// Standard output was closed, as by `head`. This is the code that a shell reports for SIGPIPE.
    OutputClosed = 141,
}

/// An error with an exit code.
#[derive(Debug)]
struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    /// Makes an error that ends the program with this code, whatever context is added to the error later.
    pub fn because(self, cause: impl fmt::Display) -> anyhow::Error {
        Failure { exit: self, message: format!("{cause:#}") }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failed, |failure| failure.exit)
    }
}

/// Gives an error from reading a backup or a data directory the code [`Exit::Damaged`], if the cause is damage.
pub fn mark_damage(error: anyhow::Error) -> anyhow::Error {
    let is_damaged_directory = matches!(
        error.downcast_ref(),
        Some(zabra_storage::Error::Damaged { .. } | zabra_storage::Error::Unusable { .. })
    );
    let is_damaged_backup =
        error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::InvalidData);
    if is_damaged_directory || is_damaged_backup { Exit::Damaged.because(error) } else { error }
}

/// Prints a command's error, if any, and returns the command's exit code.
pub fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let exit = Exit::of(&error);
    if exit != Exit::OutputClosed {
        output::note(format_args!("zabra: {}", output::printable(&format!("{error:#}"))));
    }
    ExitCode::from(exit as u8)
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
