//! Waits for a term or for keys, and reports each obstacle once.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use tenure_client::{Bid, Error, Hold, KeyLock, KeyRequest, Observer, Term, Token};
use tokio::time::{Instant, sleep_until};

use super::say;

/// How many obstacles are remembered, so that a few that alternate are each reported only once.
const REMEMBERED: usize = 8;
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

struct Narrator<'a> {
    lock: &'a str,
    said: VecDeque<Error>,
}

impl<'a> Narrator<'a> {
    fn new(lock: &'a str) -> Self {
        Self { lock, said: VecDeque::new() }
    }

    async fn follow_bid(&mut self, mut observer: Observer) -> Infallible {
        while observer.changed().await {
            observer.hindrance().into_iter().for_each(|obstacle| self.mention(obstacle));
        }
        pending().await
    }

    async fn follow_keys(&mut self, keys: &KeyLock) -> Infallible {
        loop {
            keys.changed().await;
            keys.hindrance().into_iter().for_each(|obstacle| self.mention(obstacle));
        }
    }

    fn mention(&mut self, obstacle: Error) {
        // A change of holder is not a new obstacle.
        let known =
            |old: &Error| *old == obstacle || matches!((old, &obstacle), (Error::Busy(_), Error::Busy(_)));
        if !self.said.iter().any(known) && !matches!(obstacle, Error::Misconfigured(_)) {
            say(format_args!("waiting for lock {}: {obstacle}", self.lock));
            if self.said.len() == REMEMBERED {
                self.said.pop_front();
            }
            self.said.push_back(obstacle);
        }
    }

    fn conclude(&self, outcome: Result<Token, &Error>) {
        let lock = self.lock;
        match outcome {
            Ok(_) if self.said.is_empty() => {}
            Ok(token) => say(format_args!("holding lock {lock} with token {token}")),
            Err(error) if self.said.back() == Some(error) => {
                say(format_args!("gave up waiting for lock {lock}"));
            }
            Err(error) => say(format_args!("cannot get lock {lock}: {error}")),
        }
    }
}
