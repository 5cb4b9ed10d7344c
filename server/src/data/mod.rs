//! Work on the data directory that no running writer takes part in: claiming the directory, reading it for a start or
//! for a tool, and replacing its history to force a new ensemble.

mod directories;
mod durable;
mod examine;
mod label;
pub mod new_ensemble;
pub mod new_epoch;
pub mod offline;
mod permissions;
pub mod starting;
mod volume;

pub use self::directories::HISTORY_DIRECTORY;
pub use self::examine::examine;
pub use self::label::Label;
pub use self::volume::Volume;
