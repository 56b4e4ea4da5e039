//! The clocks of a replica, as values that are passed in.

use std::time::Duration;

use jiff::Timestamp;
use tenure_protocol::Moment;

/// Both clocks, read together.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Times every lease.
    pub moment: Moment,
    /// Seeds tokens and dates the status. It may step.
    pub wall: Timestamp,
}

/// How long to wait on this clock to be sure that `duration` has passed on one that runs 1% apart.
pub fn outlast(duration: Duration) -> Duration {
    duration.saturating_add(duration / 50)
}

/// The inverse of [`outlast`]: what is left of a wait, for a clock that will add its own margin.
pub fn without_margin(duration: Duration) -> Duration {
    duration.saturating_sub(duration / 51)
}
