//! Exit codes, for scripts.

use std::fmt;

pub const HELP: &str = "\
Exit codes:
  0  done
  1  any other failure
  2  bad arguments
  3  no server answers, or it has no quorum
  4  not allowed
  5  no such node
  6  refused in this state: the node exists, has children or has another version
  7  damaged data
  8  status: the ensemble serves, and a member does not";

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
    /// Standard output was closed, as by `head`. A shell reports SIGPIPE this way.
    Unread = 141,
}

#[derive(Debug)]
struct Failure(Exit, String);

impl Exit {
    pub fn because(self, cause: impl fmt::Display) -> anyhow::Error {
        Failure(self, format!("{cause:#}")).into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref().map_or(Self::Failed, |Failure(exit, _)| *exit)
    }

    /// For an error in reading a backup or a data directory.
    pub fn if_damage(error: anyhow::Error) -> anyhow::Error {
        let is_damage = matches!(error.downcast_ref(), Some(zabra_storage::Error::Damaged { .. }))
            || error
                .downcast_ref()
                .is_some_and(|cause: &std::io::Error| cause.kind() == std::io::ErrorKind::InvalidData);
        if is_damage { Self::Damaged.because(error) } else { error }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}
