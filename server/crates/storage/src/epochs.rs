//! Recovering ZAB's two epochs from Apache's epoch files, the ledger and the history.
//!
//! The accepted epoch is a promise to follow no leader of an earlier epoch, and the current epoch ranks the server's
//! history in an election. An epoch that is too low breaks the promise, and an epoch that is too high can win an
//! election for a stale history. Apache's two files are plain text without a checksum, so they are compared with the
//! ledger, which is always written first:
//!
//! - A file that is lost, unreadable or behind the ledger is written again.
//! - A file that is ahead of the ledger is believed, because Apache raises the files and not the ledger. But an
//!   accident looks the same, so the epochs are reported as unconfirmed.

use tracing::warn;
use zabra_wire::Epoch;

use crate::{Directory, Error, Store, names};

/// Apache reads an epoch as a signed number, so no leader can be elected after this epoch.
pub(crate) const LAST_EPOCH: Epoch = Epoch(i32::MAX as u32);

/// The epochs that a server starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epochs {
    /// The latest epoch that the server has promised to a would-be leader.
    pub accepted: Epoch,
    /// The latest epoch whose leader's history the server has taken as its own.
    pub current: Epoch,
    /// Whether the ledger and the history account for both epochs. If not, Apache or an accident has raised one.
    pub are_confirmed: bool,
}

/// An epoch file that must be written again, with the epoch that it must hold.
pub(crate) struct StaleEpochFile {
    pub name: &'static str,
    pub epoch: Epoch,
}

impl<D: Directory> Store<D> {
    /// Works out both epochs, and which files do not say so. `logged` is the epoch of the history's last transaction.
    pub(crate) fn read_epochs(&self, logged: Epoch) -> Result<(Epochs, Vec<StaleEpochFile>), Error> {
        let accepted_in_file = self.read_epoch(names::ACCEPTED_EPOCH)?;
        let current_in_file = self.read_epoch(names::CURRENT_EPOCH)?;

        // A server stores a leader's history before it stores that leader's epoch, so a crash can leave the epoch
        // behind the log. Raising the epoch is safe: a log that holds a transaction of some epoch also holds all
        // the history that this epoch inherited.
        let known_current = self.ledger.current_epoch.max(logged);
        let mut current = known_current;
        let mut accepted = self.ledger.accepted_epoch.max(current);
        let mut are_confirmed = true;
        // A recovering server does not vote and has no promise to keep, so it ignores what the files say.
        if !self.ledger.recovering {
            current = current.max(current_in_file.unwrap_or_default());
            accepted = accepted.max(current).max(accepted_in_file.unwrap_or_default());
            are_confirmed = accepted == self.ledger.accepted_epoch && current == known_current;
        }

        // The accepted epoch is written first, because Apache refuses to start with a current epoch above it.
        let mut stale = Vec::new();
        if accepted_in_file != Some(accepted) {
            stale.push(StaleEpochFile { name: names::ACCEPTED_EPOCH, epoch: accepted });
        }
        if current_in_file != Some(current) {
            stale.push(StaleEpochFile { name: names::CURRENT_EPOCH, epoch: current });
        }
        Ok((Epochs { accepted, current, are_confirmed }, stale))
    }

    /// A missing file reads as epoch zero. An unreadable file reads as `None` if the ledger can stand in for it, and
    /// is damage otherwise.
    fn read_epoch(&self, name: &str) -> Result<Option<Epoch>, Error> {
        let Some(bytes) = names::read(&self.snapshots, name)? else { return Ok(Some(Epoch(0))) };
        // Apache reads only the first line.
        let text = String::from_utf8_lossy(&bytes);
        let number = text.trim().lines().next().unwrap_or_default().parse::<i64>();
        let cause = match number {
            Ok(number) if (0..i64::from(LAST_EPOCH.0)).contains(&number) => return Ok(Some(Epoch(number as u32))),
            Ok(number) => format!("no leader can be elected after epoch {number}"),
            Err(_) => "it does not hold a number".to_owned(),
        };
        if self.ledger.accepted_epoch > Epoch(0) || self.ledger.recovering {
            warn!("ignoring {}, which is damaged: {cause}", self.snapshots.path_of(name).display());
            return Ok(None);
        }
        Err(Error::damaged(&self.snapshots, name, 0, cause).stopping_apache_if(number.is_err()))
    }
}
