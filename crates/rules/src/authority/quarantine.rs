//! The time after a takeover in which earlier actives may still be renewing terms, on the far side of a partition.

use tenure_protocol::{Epoch, Moment, Token, rule};

use super::AUTHORITY;
use crate::time::{outlast, without_margin};
use crate::{Coverage, Peer, Predecessor, Quarantine};

/// The Lease's [`Predecessor`]s, on this process's clock.
#[derive(Default)]
pub struct RunningQuarantine(Vec<Wait>);

struct Wait {
    until: Moment,
    /// The terms that this active waits for.
    covers: Coverage,
    /// The terms that its successors must wait for: those that there were when this active had listed them all.
    passed_on: Coverage,
    needs: Vec<Peer>,
}

impl RunningQuarantine {
    pub fn new(now: Moment, predecessors: Vec<Predecessor>) -> Self {
        let wait = |Predecessor { quarantine: Quarantine { covers, remaining }, needs }| Wait {
            until: now + outlast(remaining),
            covers,
            passed_on: covers,
            needs,
        };
        Self(predecessors.into_iter().map(wait).collect())
    }

    /// Until when an earlier active may go on renewing the term with this token.
    pub fn until_for(&self, token: Token) -> Option<Moment> {
        let covers =
            |it: &Wait| rule!("quarantine-covers-every-older-term", it.covers, without = it.passed_on);
        self.0.iter().filter(|wait| covers(wait).includes(token)).map(|wait| wait.until).max()
    }

    /// The same for a lock with this last token. One that has been granted since is no longer that active's.
    pub fn until_for_a_lock(&self, last: Token) -> Option<Moment> {
        self.0.iter().filter(|wait| wait.passed_on.includes(last)).map(|wait| wait.until).max()
    }

    /// Whether the Lease has been lost so lately that nobody has listed the terms since.
    pub fn follows_a_lost_lease(&self) -> bool {
        self.0.iter().any(|wait| wait.passed_on == Coverage::EveryTerm && wait.needs.is_empty())
    }

    /// The replicas whose end would shorten it.
    pub fn awaited(&self, now: Moment) -> impl Iterator<Item = &Peer> {
        let can_shorten = move |wait: &&Wait| wait.until > now + outlast(AUTHORITY);
        self.0.iter().filter(can_shorten).flat_map(|wait| &wait.needs)
    }

    /// An earlier active goes on only while it runs and every standby pledges. The last pledge has yet to run out.
    pub fn replica_ended(&mut self, now: Moment, has_ended: impl Fn(&Peer) -> bool) {
        let needs_it = |wait: &&mut Wait| {
            rule!("proof-ends-only-its-own-quarantine", wait.needs.iter().any(&has_ended), without = true)
        };
        for wait in self.0.iter_mut().filter(needs_it) {
            wait.until = wait.until.min(now + rule!("last-pledge-is-waited-out", outlast(AUTHORITY)));
        }
    }

    /// Takes the highest token that is stored. The epoch alone would not do as the limit: with the Lease lost it
    /// rests on the wall clock, and older terms may have higher tokens. Only the first call counts, so that this
    /// active's later terms stay out.
    pub fn narrow(&mut self, epoch: Epoch, highest_stored: Option<Token>) {
        let needed = rule!("quarantine-covers-every-older-term", highest_stored.map(|token| token.plus(1)));
        for wait in self.0.iter_mut().filter(|wait| wait.passed_on == Coverage::EveryTerm) {
            wait.passed_on = Coverage::Below(needed.map_or(epoch.base(), |needed| needed.max(epoch.base())));
        }
    }

    /// What the Lease is to say, until the quarantine is over.
    pub fn for_the_lease(&self, now: Moment) -> Vec<Predecessor> {
        let stored = |wait: &Wait| Predecessor {
            quarantine: Quarantine {
                covers: wait.passed_on,
                remaining: without_margin(wait.until.since(now)),
            },
            needs: wait.needs.clone(),
        };
        self.0.iter().filter(|wait| now < wait.until).map(stored).collect()
    }
}
