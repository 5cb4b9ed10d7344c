//! Reaching a server through the API server. No way here needs a route to the pod, or the admin token.
//!
//! | Work | Way | Why |
//! | --- | --- | --- |
//! | Calls that need the admin token | [`exec`] of the pod's own `zabra` | The token never leaves the pod |
//! | Sessions | A [`tunnel`] to the client port | See below |
//! | `/status` and `/metrics` | [`http`] through a tunnel | They are open, and the same on every version |
//!
//! A session does not use exec, because a command's arguments are part of its URL, and so of the audit log, which must
//! hold neither passwords nor nodes' data. Standard input is no way around that: a cut connection looks to the process
//! like the end of its input, so `set --file -` would write half a file. A request of the client protocol has a
//! length, and a server drops one that is cut short. A tunnel also arrives on loopback, where a cluster that is
//! otherwise TLS-only takes plain connections, so only a login by certificate needs [`tls`].

pub mod exec;
pub mod http;
pub mod tls;
pub mod tunnel;
