//! Waits for a term, and reports each obstacle once.

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use tenure_client::{Bid, Error, Observer, Term};

use super::say;

/// How many obstacles are remembered, so that a few that alternate are each reported only once.
const REMEMBERED: usize = 8;

/// Waits for ever, or for `wait`. An error has been reported when this returns.
pub async fn acquire(bid: Bid, lock: &str, wait: Option<Duration>) -> Result<Term, Error> {
    let observer = bid.observer();
    let mut said = VecDeque::new();
    let outcome = async {
        match wait {
            Some(wait) => bid.acquire_within(wait).await,
            None => bid.acquire().await,
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = outcome => outcome,
        never = narrate(observer, lock, &mut said), if wait != Some(Duration::ZERO) => match never {},
    };
    match &outcome {
        Ok(_) if said.is_empty() => {}
        Ok(term) => say(format_args!("holding lock {lock} with token {}", term.token())),
        Err(error) if said.back() == Some(error) => say(format_args!("gave up waiting for lock {lock}")),
        Err(error) => say(format_args!("cannot get lock {lock}: {error}")),
    }
    outcome
}

async fn narrate(mut observer: Observer, lock: &str, said: &mut VecDeque<Error>) -> std::convert::Infallible {
    while observer.changed().await {
        let Some(obstacle) = observer.hindrance() else { continue };
        // A change of holder is not a new obstacle.
        let known =
            |old: &Error| *old == obstacle || matches!((old, &obstacle), (Error::Busy(_), Error::Busy(_)));
        if !said.iter().any(known) && !matches!(obstacle, Error::Misconfigured(_)) {
            say(format_args!("waiting for lock {lock}: {obstacle}"));
            if said.len() == REMEMBERED {
                said.pop_front();
            }
            said.push_back(obstacle);
        }
    }
    pending().await
}
