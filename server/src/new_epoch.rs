//! Choosing the epoch in which a restored or rebuilt ensemble starts.
//!
//! It must be later than any that a client has seen, because a server turns away a client that is ahead of it. It
//! should also be below 2^21, so that zxids stay below 2^53 and survive programs that hold numbers as doubles.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use tracing::warn;
use zabra_wire::Epoch;

/// Leaves room for elections that came after the latest epoch that is known.
pub const LEAST_JUMP: u32 = 100;
/// From this epoch on, a double cannot tell every zxid from the next.
pub const FIRST_INEXACT: Epoch = Epoch(1 << 21);
/// The start of 2026, in seconds since 1970.
const CLOCK_ORIGIN: i64 = 1_767_225_600;
/// At this pace the clock reaches [`FIRST_INEXACT`] in December 2045.
const CLOCK_STEP_SECONDS: i64 = 300;
/// Apache takes a zxid with a later epoch for a negative number.
const LAST: i64 = i32::MAX as i64 - 1;
/// It lies in `dataDir` itself, so that it outlasts an emptied `version-2`.
const NOTE: &str = "zabra.founded";

/// Nothing here may know how far the lost ensemble got. But over time elections come more slowly than the clock's
/// steps, so the clock is ahead of them.
pub fn choose(latest_known: Epoch, unix_seconds: i64) -> Result<Epoch> {
    let by_clock = (unix_seconds - CLOCK_ORIGIN) / CLOCK_STEP_SECONDS;
    ensure!(by_clock > 0, "this machine's clock is wrong, and the new epoch comes from it");
    let epoch = by_clock.max(i64::from(latest_known.0) + i64::from(LEAST_JUMP));
    ensure!(epoch <= LAST, "there is no epoch left after {}", latest_known.0);
    Ok(Epoch(epoch as u32))
}

/// The epoch that was last founded in this directory, or zero.
pub fn last_founded(data_dir: &Path) -> Epoch {
    let path = data_dir.join(NOTE);
    let text = match fs::read_to_string(&path) {
        Ok(text) => Some(text),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Epoch(0),
        Err(_) => None,
    };
    match text.and_then(|text| text.trim().parse().ok()) {
        Some(epoch) => Epoch(epoch),
        None => {
            warn!("ignoring {}, which cannot be read as an epoch", path.display());
            Epoch(0)
        }
    }
}

/// The note is only one of several clues, so a restore does not fail for want of it.
pub fn note_founded(data_dir: &Path, epoch: Epoch) {
    let path = data_dir.join(NOTE);
    let write = || {
        let draft = path.with_added_extension("draft");
        let mut file = File::create(&draft)?;
        writeln!(file, "{}", epoch.0)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(data_dir)?.sync_all()
    };
    if let Err(cause) = write() {
        warn!("cannot write {}, so another restore here may need --after-zxid: {cause}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    #[test]
    fn the_epoch_is_past_the_clock_and_all_that_is_known() {
        assert_eq!(choose(Epoch(7), CLOCK_ORIGIN + DAY).unwrap(), Epoch(288));
        assert_eq!(choose(Epoch(287), CLOCK_ORIGIN + DAY).unwrap(), Epoch(387));
        assert_eq!(choose(Epoch(63_000_000), CLOCK_ORIGIN + DAY).unwrap(), Epoch(63_000_100));
    }

    #[test]
    fn zxids_fit_a_double_until_late_in_2045() {
        let first_of_december_2045 = 2_395_699_200;
        assert!(choose(Epoch(7), first_of_december_2045).unwrap() < FIRST_INEXACT);
    }

    #[test]
    fn a_clock_in_the_past_or_the_last_epoch_is_refused() {
        assert!(choose(Epoch(7), 0).is_err());
        assert!(choose(Epoch(i32::MAX as u32 - LEAST_JUMP), CLOCK_ORIGIN + DAY).is_err());
        assert!(choose(Epoch(u32::MAX), CLOCK_ORIGIN + DAY).is_err());
    }

    #[test]
    fn a_missing_or_spoiled_note_counts_as_none() {
        let directory = tempfile::tempdir().unwrap();
        assert_eq!(last_founded(directory.path()), Epoch(0));
        note_founded(directory.path(), Epoch(1234));
        assert_eq!(last_founded(directory.path()), Epoch(1234));
        fs::write(directory.path().join(NOTE), "12x4").unwrap();
        assert_eq!(last_founded(directory.path()), Epoch(0));
    }
}
