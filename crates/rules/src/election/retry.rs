//! When to try a failed step again, in the rules' own time.

use std::time::Duration;

use tenure_protocol::Moment;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// A refusal lasts until someone mends its cause.
const REFUSAL_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub struct Retry {
    pub at: Moment,
    failures: u8,
}

impl Retry {
    pub fn failed(&mut self, now: Moment) {
        self.at = now + LONGEST_DELAY.min(FIRST_DELAY * 2_u32.pow(self.failures.into()));
        self.failures = (self.failures + 1).min(8);
    }

    pub fn refused(&mut self, now: Moment) {
        self.at = now + REFUSAL_DELAY;
    }

    pub fn is_failing(self) -> bool {
        self.at != Moment::default()
    }
}
