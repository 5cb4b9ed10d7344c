//! Apache's two epoch files, held against the ledger and the history.

use tracing::warn;
use zabra_wire::Epoch;

use crate::{Directory, Error, Store, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epochs {
    pub accepted: Epoch,
    pub current: Epoch,
    /// Whether the ledger vouches for them. If not, Apache has raised them, or an accident has.
    pub are_confirmed: bool,
}

impl<D: Directory> Store<D> {
    /// Mends a file that is lost, unreadable or behind. `logged` is the epoch of the history's last transaction.
    pub(crate) fn recover_epochs(&mut self, logged: Epoch) -> Result<Epochs, Error> {
        let in_files = [self.read_epoch(names::ACCEPTED_EPOCH)?, self.read_epoch(names::CURRENT_EPOCH)?];
        // History is stored before its epoch. Holding one of an epoch's transactions means holding all it inherited.
        let mut current = self.ledger.current_epoch.max(logged);
        let mut accepted = self.ledger.accepted_epoch.max(current);
        let vouched = (self.ledger.accepted_epoch, current);
        // A server that does not vote has no promise to keep, so it need not wonder what its files mean.
        if !self.ledger.recovering {
            current = current.max(in_files[1].unwrap_or_default());
            accepted = accepted.max(current).max(in_files[0].unwrap_or_default());
        }
        // The first is raised first, because Apache refuses a current epoch above the accepted one.
        let wanted = [(names::ACCEPTED_EPOCH, accepted), (names::CURRENT_EPOCH, current)];
        for ((name, epoch), in_file) in wanted.into_iter().zip(in_files) {
            if in_file != Some(epoch) {
                self.replace(name, &epoch.to_string())?;
            }
        }
        Ok(Epochs { accepted, current, are_confirmed: self.ledger.recovering || (accepted, current) == vouched })
    }

    /// Zero for a file that is not there, and `None` for an unreadable one that the ledger can stand in for.
    fn read_epoch(&self, name: &str) -> Result<Option<Epoch>, Error> {
        let Some(bytes) = names::read(&self.snapshots, name)? else { return Ok(Some(Epoch(0))) };
        match String::from_utf8_lossy(&bytes).trim().parse() {
            Ok(number) => Ok(Some(Epoch(number))),
            Err(cause) if self.ledger.accepted_epoch > Epoch(0) || self.ledger.recovering => {
                warn!("writing {} again, since it is damaged: {cause}", self.snapshots.path_of(name).display());
                Ok(None)
            }
            Err(cause) => Err(Error::damaged(&self.snapshots, name, 0, cause)),
        }
    }
}
