//! What belongs to the whole process: its clock, its log, its memory, reloading files, and starting it again.

pub mod clock;
pub mod logs;
pub mod memory;
mod proc;
mod rate_limited_log;
pub mod reload;
pub mod restart;

pub use self::rate_limited_log::RateLimitedLog;
