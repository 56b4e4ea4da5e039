//! What one request, member and lock may use. docs/sizing.md lists the same.

use serde::{Deserialize, Serialize};

/// The longest key, in bytes.
pub const LONGEST_KEY: usize = 512;
/// The most keys in one request.
pub const KEYS_IN_A_REQUEST: usize = 128;
/// The most bytes of keys in one request.
pub const TEXT_IN_A_REQUEST: usize = 4096;
/// The largest frame, in bytes. JSON can take six bytes for one of a key, so this fits a batch and one request more.
pub const LARGEST_FRAME: usize = 32 * 1024;
/// A frame takes no further message once it has this many bytes. Small frames let others have their turn sooner.
pub const FULL_FRAME: usize = 4 * 1024;
/// The most requests that one answer names, so that it fits a frame.
pub const IDS_IN_AN_ANSWER: usize = 512;
/// The most requests of one member in a second.
pub const REQUESTS_A_SECOND: u32 = 1_000_000;
/// The most holds of one member, with its requests that wait.
pub const HOLDS_OF_A_MEMBER: usize = 500_000;
/// The most requests of one member that wait.
pub const WAITERS_OF_A_MEMBER: usize = 10_000;
/// The most requests of one lock that wait.
pub const WAITERS_OF_A_LOCK: usize = 100_000;
/// The most members of one lock.
pub const MEMBERS_OF_A_LOCK: usize = 512;
/// The most members of one lock in one pod.
pub const MEMBERS_IN_A_POD: usize = 64;

/// Why a request gets no hold. It reads as the cause and its cure, and names no key.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    thiserror::Error,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum Denial {
    /// The request was not to wait.
    #[error("the key is held by another, or others wait for it")]
    Busy,
    /// A key is empty or too long.
    #[error("a key must have 1 to {LONGEST_KEY} bytes: check that it is not empty, and hash a longer name")]
    KeyLength,
    /// The request has no keys, or too many.
    #[error(
        "a request must have 1 to {KEYS_IN_A_REQUEST} keys, with at most {TEXT_IN_A_REQUEST} bytes in all; lock one \
         key that stands for them all"
    )]
    KeyCount,
    /// See [`REQUESTS_A_SECOND`].
    #[error("this member is at its limit of {REQUESTS_A_SECOND} requests a second; slow down")]
    Rate,
    /// See [`HOLDS_OF_A_MEMBER`].
    #[error("this member is at its limit of {HOLDS_OF_A_MEMBER} holds; release some")]
    Holds,
    /// See [`WAITERS_OF_A_MEMBER`].
    #[error("this member is at its limit of {WAITERS_OF_A_MEMBER} requests that wait; give them a timeout")]
    Waiters,
    /// See [`WAITERS_OF_A_LOCK`].
    #[error("this lock is at its limit of {WAITERS_OF_A_LOCK} requests that wait; give them a timeout")]
    LockWaiters,
    /// The active has no more memory for this member, lock or namespace.
    #[error(
        "this member, its lock or its namespace has its share of the controller's memory for keys; release some \
         holds, or raise the chart value keyMemoryMiB"
    )]
    Memory,
    /// From a newer controller.
    #[error("the controller is at one of its limits")]
    #[serde(other)]
    Unknown,
}
