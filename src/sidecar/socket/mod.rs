//! The protocol of docs/socket.md.
//!
//! ```text
//! Listener       the socket's file, and the limits that its connections share
//! └─ Connection  one application's requests, in order. `stream` carries them, and `lines` has their form
//!    └─ Holds    its grants, and what it has been told of each, on its own `ClientClock`
//! ```

mod client_clock;
mod connection;
mod holds;
mod lines;
mod listener;
mod outbox;
mod stream;

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub use listener::Listener;

/// Where clients look when `TENURE_SOCKET` is not set.
pub const DEFAULT_SOCKET: &str = "/var/run/tenure/sidecar.sock";

const PING_DEADLINE: Duration = Duration::from_secs(5);

/// Checks that the socket is served.
pub fn ping(path: &Path) -> io::Result<()> {
    let mut socket = UnixStream::connect(path)?;
    socket.set_read_timeout(Some(PING_DEADLINE))?;
    socket.write_all(b"{\"op\":\"ping\",\"id\":0,\"now\":0}\n")?;
    let mut answer = String::new();
    BufReader::new(socket).read_line(&mut answer)?;
    let is_pong = serde_json::from_str::<serde_json::Value>(&answer)?["event"] == "pong";
    if is_pong { Ok(()) } else { Err(io::Error::other(format!("it says {}", answer.trim()))) }
}
