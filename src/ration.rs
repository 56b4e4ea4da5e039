//! A rate for each of many parties, for things that may be left out, such as log lines and Events.

use std::hash::Hash;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};

/// Forgets the parties that have been quiet, so their number need not be bounded.
pub struct Ration<K: Clone + Eq + Hash> {
    parties: DefaultKeyedRateLimiter<K>,
    sweeps: DefaultDirectRateLimiter,
}

impl<K: Clone + Eq + Hash> Ration<K> {
    /// Allows each party `burst` at once, and then one in each `period`. Neither may be zero.
    pub fn new(burst: u32, period: Duration) -> Self {
        let quota = Quota::with_period(period).zip(NonZeroU32::new(burst));
        let (quota, burst) = quota.expect("a ration is not zero");
        Self {
            parties: RateLimiter::keyed(quota.allow_burst(burst)),
            sweeps: RateLimiter::direct(Quota::per_minute(NonZeroU32::MIN)),
        }
    }

    /// Takes one from the party's ration, if any is left.
    pub fn allows(&self, party: &K) -> bool {
        if self.sweeps.check().is_ok() {
            self.parties.retain_recent();
            self.parties.shrink_to_fit();
        }
        self.parties.check_key(party).is_ok()
    }
}
