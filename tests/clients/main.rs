//! The clients of other languages, and the socket that they share, against the real sidecar and `tenure dev`.
//!
//! ```text
//! harness   runs a scenario on each `Site`, with each driver, side by side
//! socket    the contract of docs/socket.md, through a raw connection
//! the rest  what every client must do, through its driver
//! ```

mod bad_input;
mod cancellation;
mod controller_faults;
mod exclusion;
mod harness;
mod key_text;
mod leading;
mod process_faults;
mod sidecar_faults;
mod socket;
