//! When a part wants the next review, and when it may try a failed step again.

use std::time::Duration;

use tenure_protocol::Moment;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// A refusal lasts until someone mends its cause.
const REFUSAL_DELAY: Duration = Duration::from_secs(5);

/// A part sets its timer when it puts a decision off. The review ends by taking every part's timer, and the next
/// one decides afresh, so a timer never needs to be cancelled.
#[derive(Default)]
pub struct Timer(Option<Moment>);

impl Timer {
    /// Asks for a review at `due`, unless an earlier one has been asked for.
    pub fn set(&mut self, due: Moment) {
        self.0 = Some(self.0.map_or(due, |earlier| earlier.min(due)));
    }

    /// The same, unless `due` has passed.
    pub fn set_after(&mut self, now: Moment, due: Moment) {
        if now < due {
            self.set(due);
        }
    }

    pub fn take(&mut self) -> Option<Moment> {
        self.0.take()
    }
}

/// A delay that doubles with each failure.
#[derive(Clone, Copy, Default)]
pub struct Retry {
    at: Option<Moment>,
    failures: u8,
}

impl Retry {
    pub fn failed(&mut self, now: Moment) {
        self.at = Some(now + LONGEST_DELAY.min(FIRST_DELAY * 2_u32.pow(self.failures.into())));
        self.failures = (self.failures + 1).min(8);
    }

    pub fn refused(&mut self, now: Moment) {
        self.at = Some(now + REFUSAL_DELAY);
    }

    pub fn hasten(&mut self, latest: Moment) {
        self.at = self.at.map(|at| at.min(latest));
    }

    pub fn is_failing(self) -> bool {
        self.at.is_some()
    }

    /// When the next try is due, if that is still ahead.
    pub fn due_after(self, now: Moment) -> Option<Moment> {
        self.at.filter(|at| now < *at)
    }
}
