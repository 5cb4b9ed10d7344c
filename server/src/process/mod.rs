//! What belongs to the whole process: its clock, its logs, its memory, reloading files, and starting it again.

mod account;
pub mod apache_logs;
pub mod audit_log;
pub mod clock;
mod counter;
pub mod logs;
pub mod memory;
mod proc;
mod rate_limited_log;
pub mod reload;
pub mod restart;

pub use self::account::Account;
pub use self::counter::Counter;
pub use self::rate_limited_log::RateLimitedLog;
