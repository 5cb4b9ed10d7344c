//! Warnings about what callers can cause at will, and so must not be able to fill the log with.

use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock;

const PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Complaints {
    quiet_until: Mutex<Duration>,
}

impl Complaints {
    pub fn warn(&self, message: impl Display) {
        let mut quiet_until = self.quiet_until.lock();
        if clock::uptime() >= *quiet_until {
            *quiet_until = clock::uptime() + PAUSE;
            tracing::warn!("{message}");
        }
    }
}
