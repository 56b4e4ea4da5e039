//! Says what a wait for a lock is for, with each obstacle once.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;

use tenure_client::{Error, KeyLock, Observer, Token};

use crate::messages::say;

/// How many obstacles are remembered, so that a few that alternate are each reported only once.
const REMEMBERED: usize = 8;

pub struct Narrator<'a> {
    lock: &'a str,
    said: VecDeque<Error>,
}

impl<'a> Narrator<'a> {
    pub fn new(lock: &'a str) -> Self {
        Self { lock, said: VecDeque::new() }
    }

    pub async fn follow_bid(&mut self, mut observer: Observer) -> Infallible {
        while observer.changed().await {
            observer.hindrance().into_iter().for_each(|obstacle| self.mention(obstacle));
        }
        pending().await
    }

    pub async fn follow_keys(&mut self, keys: &KeyLock) -> Infallible {
        loop {
            let changed = keys.changed();
            keys.hindrance().into_iter().for_each(|obstacle| self.mention(obstacle));
            changed.await;
        }
    }

    pub fn mention(&mut self, obstacle: Error) {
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

    pub fn conclude(&self, outcome: Result<Token, &Error>) {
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
