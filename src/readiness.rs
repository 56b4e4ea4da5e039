//! Watching a descriptor that Tokio has no type for, or only in one direction.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Never reach the result's contents mutably, which could put another descriptor in its place.
#[expect(unsafe_code, reason = "Tokio has no safe way to do this")]
pub fn watch<T: AsRawFd + Into<OwnedFd>>(source: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: `source` owns its descriptor, and is never reached mutably.
    Ok(unsafe { AsyncFd::register_with_interest(source, interest) }?)
}
