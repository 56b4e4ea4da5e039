//! The tokens of holds on keys. They would use up the reserve below the Lease's ceiling in seconds, so they have a
//! sequence of their own, whose ceiling the standbys' pledges can raise while the Lease cannot be written.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tenure_protocol::{Token, rule};

use crate::lease::{ceiling_above, token_by_the_clock};
use crate::{Now, Peer};

#[derive(Default)]
pub struct HoldTokens {
    last: Option<Token>,
    /// The highest ceiling that each standby has pledged to start above.
    pledged: BTreeMap<String, Token>,
}

impl HoldTokens {
    pub fn last(&self) -> Option<Token> {
        self.last
    }

    pub fn used(&mut self, token: Token) {
        self.last = self.last.max(Some(token));
    }

    /// What to ask the standbys for, once any has been issued.
    pub fn wanted_ceiling(&self, now: Now) -> Option<Token> {
        self.last.map(|last| ceiling_above(last, now))
    }

    pub fn pledged(&mut self, standby: &str, ceiling: Token) {
        let known = self.pledged.entry(standby.to_owned()).or_insert(ceiling);
        *known = ceiling.max(*known);
    }

    pub fn keep_only(&mut self, is_listed: impl Fn(&str) -> bool) {
        self.pledged.retain(|standby, _| is_listed(standby));
    }

    /// The tokens that may be issued now. They are above `base`, and below those of any successor.
    pub fn available<'a>(
        &self,
        now: Now,
        base: Token,
        stored: Token,
        standbys: impl Iterator<Item = &'a Peer>,
    ) -> RangeInclusive<Token> {
        let pledged = standbys.map(|standby| self.pledged.get(&standby.id)).min().flatten();
        let ceiling =
            rule!("pledges-raise-the-ceiling-of-holds", pledged).map_or(stored, |it| stored.max(*it));
        let counted = rule!("hold-token-is-above-the-last", self.last).unwrap_or(base).plus(1);
        let last = rule!("hold-tokens-stay-below-the-ceiling", ceiling, without = Token(i64::MAX));
        token_by_the_clock(counted, now.as_token(), Some(last))..=last
    }
}
