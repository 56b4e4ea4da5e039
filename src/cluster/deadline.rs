//! Deadlines for whole calls to the API server. kube has timeouts only for single reads and writes.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// When to stop waiting for an answer, unless answers have been slow. The API server may still apply the request later.
pub const DEADLINE: Duration = Duration::from_secs(5);
/// A webhook may take 30 s, and the API server itself gives up on a write after 34 s.
const LONGEST: Duration = Duration::from_secs(45);
/// A call gets this many times as long as the slowest recent one took.
const MARGIN: u32 = 3;
/// How long a slow call counts. Fast ones do not cancel it, since a webhook may apply to only some objects.
const MEMORY: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
#[error("waited {}", humantime::format_duration(*.0))]
struct Late(Duration);

/// Fails `call` after `deadline`, with the same kind of error as a broken connection gives.
pub async fn within<T>(deadline: Duration, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(deadline, call).await.map_err(|_| kube::Error::Service(Late(deadline).into()))?
}

/// Whether [`within`] gave up on the call.
pub fn is_late(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Service(cause) if cause.is::<Late>())
}

/// The deadline of one kind of call, which follows how long such calls take. Each `K`, such as a namespace, has its
/// own.
pub struct Patience<K = ()> {
    shortest: Duration,
    /// The deadlines that are above the shortest, and when each lapses.
    raised: Mutex<HashMap<K, (Duration, Instant)>>,
}

impl<K> Default for Patience<K> {
    fn default() -> Self {
        Self::at_least(DEADLINE)
    }
}

impl<K> Patience<K> {
    /// For calls that need more than [`DEADLINE`] at the best of times.
    pub fn at_least(shortest: Duration) -> Self {
        Self { shortest, raised: Mutex::default() }
    }
}

impl<K: Clone + Eq + Hash> Patience<K> {
    /// Gives `call` its deadline, and learns from how long it takes. One that runs out thus lengthens the next.
    pub async fn time<F: Future>(&self, key: &K, call: impl FnOnce(Duration) -> F) -> F::Output {
        let start = Instant::now();
        let outcome = call(self.deadline(key, start)).await;
        self.learn(key, start.elapsed(), Instant::now());
        outcome
    }

    /// [`within`] the deadline of `key`.
    pub async fn within<T>(&self, key: &K, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        self.time(key, |deadline| within(deadline, call)).await
    }

    fn deadline(&self, key: &K, now: Instant) -> Duration {
        let raised = self.raised.lock().get(key).copied();
        raised.filter(|(_, lapses)| now < *lapses).map_or(self.shortest, |(deadline, _)| deadline)
    }

    fn learn(&self, key: &K, took: Duration, now: Instant) {
        // Whole seconds, as the API server is told.
        let needed = Duration::from_secs((took * MARGIN).as_secs()).min(LONGEST);
        if needed > self.shortest {
            let mut raised = self.raised.lock();
            raised.retain(|_, (_, lapses)| now < *lapses);
            let known = raised.entry(key.clone()).or_insert((needed, now));
            // A call that used much of the present deadline shows that it is still needed.
            if needed >= known.0 / 2 {
                *known = (needed.max(known.0), now + MEMORY);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_run_out_lengthen_the_deadline_of_their_own_key_up_to_a_limit() {
        let (patience, now) = (Patience::default(), Instant::now());
        for seconds in [5, 15, 45, 45] {
            let deadline = patience.deadline(&"slow", now);
            assert_eq!(deadline.as_secs(), seconds);
            patience.learn(&"slow", deadline, now);
        }
        assert_eq!(patience.deadline(&"other", now), DEADLINE);
    }

    #[test]
    fn a_long_deadline_lasts_for_as_long_as_some_calls_need_it() {
        let (patience, start) = (Patience::default(), Instant::now());
        patience.learn(&(), Duration::from_secs(15), start);
        patience.learn(&(), Duration::from_secs(10), start + MEMORY / 2);
        for seconds in [0, 2] {
            patience.learn(&(), Duration::from_secs(seconds), start + MEMORY);
        }
        assert_eq!(patience.deadline(&(), start + MEMORY), LONGEST);
        assert_eq!(patience.deadline(&(), start + MEMORY / 2 + MEMORY), DEADLINE);
    }
}
