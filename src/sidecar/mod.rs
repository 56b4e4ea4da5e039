//! Holding locks for an application in another process. Nothing here can stop that application.
//!
//! ```text
//! http       "who leads?" for one lock
//! socket     the protocol of docs/socket.md, for any lock. It gets its holds from a `Locks`:
//! ├─ cluster   the controller, through the Rust client
//! └─ local     a table in this process, for `tenure dev`
//! ```

mod cluster;
mod http;
mod local;
mod locks;
mod socket;

pub use cluster::ClusterLocks;
pub use http::Endpoints;
pub use local::LocalLocks;
pub use socket::{DEFAULT_SOCKET, Listener, ping};
