//! The time after a takeover in which an earlier active may still be renewing terms, on the far side of a partition.

use tenure_protocol::{Epoch, Moment, Token, rule};

use crate::time::{outlast, without_margin};
use crate::{Coverage, Quarantine};

/// A [`Quarantine`] of the Lease, on this process's clock.
pub struct RunningQuarantine {
    until: Moment,
    /// The terms that this active waits for.
    covers: Coverage,
    /// The terms that its successors must wait for: those that there were when this active had listed them all.
    passed_on: Coverage,
}

impl RunningQuarantine {
    pub fn new(now: Moment, Quarantine { covers, remaining }: Quarantine) -> Self {
        Self { until: now + outlast(remaining), covers, passed_on: covers }
    }

    /// Until when an earlier active may go on renewing the term with this token.
    pub fn until_for(&self, token: Token) -> Option<Moment> {
        let covers = rule!("quarantine-covers-every-older-term", self.covers, without = self.passed_on);
        covers.includes(token).then_some(self.until)
    }

    /// The same for a lock with this last token. One that has been granted since is no longer that active's.
    pub fn until_for_a_lock(&self, last: Token) -> Option<Moment> {
        self.passed_on.includes(last).then_some(self.until)
    }

    /// Takes the highest token that is stored. The epoch alone would not do as the limit: with the Lease lost it
    /// rests on the wall clock, and older terms may have higher tokens. Only the first call counts, so that this
    /// active's later terms stay out.
    pub fn narrow(&mut self, epoch: Epoch, highest_stored: Option<Token>) {
        if self.passed_on == Coverage::EveryTerm {
            let needed =
                rule!("quarantine-covers-every-older-term", highest_stored.map(|token| token.plus(1)));
            self.passed_on = Coverage::Below(needed.map_or(epoch.base(), |needed| needed.max(epoch.base())));
        }
    }

    /// What the Lease is to say, until the quarantine is over.
    pub fn for_the_lease(&self, now: Moment) -> Option<Quarantine> {
        let remaining = without_margin(self.until.since(now));
        (now < self.until).then_some(Quarantine { covers: self.passed_on, remaining })
    }
}
