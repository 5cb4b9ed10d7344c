//! Decides when a cluster gets its next pass.
//!
//! A pass costs some twenty requests, so a cluster in which nothing happens should get few. This is the only part of
//! the operator that remembers anything between passes. It decides when a pass is made and whether a step is put off,
//! and never what a step is. So if its memory is wrong or lost, a pass comes early or late, and that is all.

mod answers;
mod budget;
mod pace;
mod repeats;

pub use self::answers::{ExpectedAnswer, ExpectedAnswers};
pub use self::budget::{Budget, Lane};
pub use self::pace::{Pace, PassSummary, Timer, first_lane};
pub use self::repeats::{Repeat, Repeats};
