use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use zabra_replica::Now;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn uptime() -> Duration {
    START.elapsed()
}

pub fn now() -> Now {
    Now { monotonic: uptime(), unix_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64) }
}
