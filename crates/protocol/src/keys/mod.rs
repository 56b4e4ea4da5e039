//! Locks in mode `Keys`: what a member and the active say to each other, and the member's rules.
//!
//! Unlike reports and notices, these messages count on the order of their connection. Whenever that or the active
//! changes, the member states all its holds again.
//!
//! ```text
//! member                                   active
//!   Beat ─────────────────────────────────▶
//!        ◀───────────────────────────────── Bind
//!   Restate, Holds..., Restated ──────────▶
//!        ◀───────────────────────────────── Renewed, Open
//!   Acquire ──────────────────────────────▶
//!        ◀───────────────────────────────── Granted
//!   Release ──────────────────────────────▶
//! ```

pub mod limits;
pub mod member;
mod messages;

pub use messages::{Answer, Beat, Cursor, Listed, Page, Request, RequestId, Restatement, Scope};
