//! Slows down agents that report too fast. A connection is not read while its last report waits here.
//!
//! The connections of a pod take turns, and so do the pods of a namespace. So a flood delays a neighbour by one turn,
//! and however many connections it has, only one of them competes with other namespaces.

use std::num::NonZeroU32;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Mutex, MutexGuard};

use super::limits::{Limit, REPORTS_PER_CONNECTION, REPORTS_PER_NAMESPACE, REPORTS_PER_POD};

/// The rate of one connection, pod or namespace.
pub struct Pace {
    limit: Limit,
    /// The mutex is the queue. Without it, all who wait would wake for each free turn.
    rate: Mutex<DefaultDirectRateLimiter>,
}

/// The next in line waits until this is dropped.
pub type Turn<'a> = MutexGuard<'a, DefaultDirectRateLimiter>;

impl Pace {
    pub fn connection() -> Self {
        Self::new("connection", REPORTS_PER_CONNECTION)
    }

    pub fn pod() -> Self {
        Self::new("pod", REPORTS_PER_POD)
    }

    pub fn namespace() -> Self {
        Self::new("namespace", REPORTS_PER_NAMESPACE)
    }

    fn new(party: &'static str, per_second: NonZeroU32) -> Self {
        let rate = RateLimiter::direct(Quota::per_second(per_second));
        Self { limit: Limit::Reports(party, per_second), rate: Mutex::new(rate) }
    }

    /// Waits for a turn, and calls `slowed` if the rate holds it up.
    pub async fn turn(&self, slowed: impl Fn(Limit)) -> Turn<'_> {
        let rate = self.rate.lock().await;
        while let Err(not_yet) = rate.check() {
            slowed(self.limit);
            // Boxed, since every session's task would otherwise keep room for it.
            Box::pin(tokio::time::sleep(not_yet.wait_time_from(rate.clock().now()))).await;
        }
        rate
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::{Duration, Instant};

    use super::*;

    #[tokio::test]
    async fn turns_beyond_the_rate_come_late_and_name_the_limit() {
        let (start, rate) = (Instant::now(), NonZeroU32::new(10).unwrap());
        let (pace, met) = (Pace::new("pod", rate), Cell::new(None));
        let mut turns = 0_u32;
        while met.get().is_none() {
            drop(pace.turn(|limit| met.set(Some(limit))).await);
            turns += 1;
        }
        assert_eq!(met.get(), Some(Limit::Reports("pod", rate)));
        assert!(turns > 10 && start.elapsed() >= Duration::from_millis(100));
    }
}
