//! What Tenure's agents and its controller say to each other, and the agent's timing rules.
//!
//! Nothing here opens a socket or reads a clock. This crate is a part of `tenure` and `tenure-client`, and its
//! Rust API may change in any release; docs/protocol.md says how the wire format may.

pub mod contender;
mod countdown;
pub mod frames;
mod ids;
pub mod keys;
mod messages;
pub mod mutants;
mod time;

pub use countdown::TIME_TO_DIE;
pub use ids::{
    AgentId, Binding, Epoch, Installation, Key, LockId, LockName, LockUid, Namespace, NodeName, PodName,
    PodUid, Token, zero_for_none,
};
pub use messages::{Cause, Notice, ObstacleKind, Promise, Report, Seat, Stance};
pub use time::{Moment, millis};
