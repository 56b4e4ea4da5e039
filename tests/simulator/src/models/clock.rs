//! Monotonic clocks that run up to 1% apart.

use std::time::Duration;

use tenure_protocol::Moment;

use crate::Dice;
use crate::world::{SECOND, Time, micros};

const SLOWEST_RATE: u64 = 10_000;

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Time,
    rate: u64,
}

impl Clock {
    pub fn new(dice: &mut Dice) -> Self {
        let rate = SLOWEST_RATE + dice.pick(&[0, 0, 37, 100, 100]);
        Self { origin: dice.within(10 * SECOND..1000 * SECOND), rate }
    }

    pub fn read(self, now: Time) -> Moment {
        Moment::from_origin(Duration::from_micros(self.origin + now * self.rate / SLOWEST_RATE))
    }

    /// The first true time at which the clock shows `moment`.
    pub fn when(self, moment: Moment) -> Time {
        let elapsed = micros(moment.since(Moment::LONG_AGO)).saturating_sub(self.origin);
        elapsed.saturating_mul(SLOWEST_RATE).div_ceil(self.rate)
    }
}

/// Keeps one wake-up in the queue for a deadline that moves.
#[derive(Default)]
pub struct Alarm(Option<Time>);

impl Alarm {
    /// Whether a wake-up must be queued for `at`.
    pub fn set(&mut self, at: Time) -> bool {
        let sooner = self.0.is_none_or(|queued| at < queued);
        if sooner {
            self.0 = Some(at);
        }
        sooner
    }

    /// Whether the wake-up that was queued for `at` is still the one that counts.
    pub fn rings(&mut self, at: Time) -> bool {
        self.0.take_if(|queued| *queued == at).is_some()
    }
}
