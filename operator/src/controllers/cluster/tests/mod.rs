//! The controller against a mock of the Kubernetes API, and against mock servers on loopback.

mod act;
mod mock;
mod pass;
mod worker;
