//! Waits for a term or for keys, and reports each obstacle once.

use std::time::Duration;

use tenure_client::{Bid, Error, Hold, KeyLock, KeyRequest, Term};
use tokio::time::{Instant, sleep_until};

use crate::narrator::Narrator;

/// How soon a request for keys is made again that has failed without waiting, as on a limit.
const RETRY: Duration = Duration::from_millis(250);

/// Waits for ever, or for `wait`. An error has been reported when this returns.
pub async fn acquire(bid: Bid, lock: &str, wait: Option<Duration>) -> Result<Term, Error> {
    let (observer, mut narrator) = (bid.observer(), Narrator::new(lock));
    let outcome = async {
        match wait {
            Some(wait) => bid.acquire_within(wait).await,
            None => bid.acquire().await,
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = outcome => outcome,
        never = narrator.follow_bid(observer), if wait != Some(Duration::ZERO) => match never {},
    };
    narrator.conclude(outcome.as_ref().map(Term::token));
    outcome
}

/// The same for keys. It tries first, so that it can say what it waits for.
pub async fn acquire_keys(
    keys: &KeyLock,
    request: &KeyRequest,
    lock: &str,
    wait: Option<Duration>,
) -> Result<Hold, Error> {
    let (deadline, mut narrator) =
        (wait.and_then(|wait| Instant::now().checked_add(wait)), Narrator::new(lock));
    let mut outcome = request.clone().try_acquire().await;
    while let Err(error) = &outcome
        && !matches!(error, Error::Misconfigured(_) | Error::InvalidKey(_))
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
    {
        narrator.mention(error.clone());
        let began = Instant::now();
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(began));
        outcome = tokio::select! {
            biased;
            outcome = request.clone().acquire_within(left) => outcome,
            never = narrator.follow_keys(keys) => match never {},
        };
        if outcome.is_err() {
            sleep_until(began + RETRY.min(left)).await;
        }
    }
    narrator.conclude(outcome.as_ref().map(Hold::token));
    outcome
}

/// Resolves when the controller says that this member's pod is being deleted.
pub async fn terminating(keys: &KeyLock) {
    loop {
        let changed = keys.changed();
        if keys.is_terminating() {
            return;
        }
        changed.await;
    }
}
