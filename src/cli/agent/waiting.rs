//! Waits for a term, and says why once.

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use tenure_client::{Bid, Error, Observer, Term};

use super::say;

/// Enough that a few failures that take turns are each told once.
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
        let Some(hindrance) = observer.hindrance() else { continue };
        // That the lock has moved between two others is no news.
        let known =
            |old: &Error| *old == hindrance || matches!((old, &hindrance), (Error::Busy(_), Error::Busy(_)));
        if !said.iter().any(known) && !matches!(hindrance, Error::Misconfigured(_)) {
            say(format_args!("waiting for lock {lock}: {hindrance}"));
            if said.len() == REMEMBERED {
                said.pop_front();
            }
            said.push_back(hindrance);
        }
    }
    pending().await
}
