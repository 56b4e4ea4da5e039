//! How an agent counts a promise down.

use std::time::Duration;

use crate::{Moment, rule};

/// Kept back from each lease, so that killed work is gone before the controller's promise ends.
pub const TIME_TO_DIE: Duration = Duration::from_millis(100);
const HEARTBEATS_PER_LEASE: u32 = 12;
/// Replicas tell from a second's silence that one of them is cut off from the agents, whatever the lease.
pub const LONGEST_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// A promise, on the agent's clock.
#[derive(Clone, Copy, Debug)]
pub struct Countdown {
    /// When the agent sent what the promise answers.
    pub from: Moment,
    pub lease: Duration,
}

impl Countdown {
    /// When the work must be killed, early enough for a controller whose clock runs fast.
    pub fn until(self) -> Moment {
        let drift = rule!("agent-allows-for-drift", self.lease / 50);
        self.from + self.lease - drift - rule!("agent-allows-time-to-die", TIME_TO_DIE)
    }

    /// When the work is told to stop.
    pub fn warn_at(self) -> Moment {
        self.until() - self.lease / 4
    }

    /// When work that was killed in time is gone.
    pub fn over_at(self) -> Moment {
        self.from + self.lease
    }

    /// Whether work that began now would be told to stop almost at once.
    pub fn is_too_late_to_start(self, now: Moment) -> bool {
        now + self.lease / 4 >= self.warn_at()
    }

    pub fn heartbeat_interval(self) -> Duration {
        let interval = LONGEST_HEARTBEAT_INTERVAL.min(self.lease / HEARTBEATS_PER_LEASE);
        rule!("heartbeats-are-frequent", interval, without = self.lease / 3)
    }
}
