//! The terms and grants that this active has ended lately. Redis may have missed their release, and a report that
//! one is held may still be on its way. Neither may be taken for the witness of a lost term.

use std::collections::VecDeque;
use std::time::Duration;

use tenure_protocol::{AgentId, Moment, Token};

use super::sessions::Sessions;
use super::term::Term;
use super::timer::Timer;
use crate::Sighting;
use crate::context::Context;

/// More than the grants that can fail within the life of one grant's key.
const ALWAYS_KEPT: usize = 16;
/// The life of a grant's key, and several times what a standby takes to pass a report on. A later key or report
/// can count as a witness, which is safe.
const KEPT_FOR: Duration = Duration::from_secs(8);

/// Oldest first.
#[derive(Default)]
pub struct Spent(VecDeque<Ended>);

struct Ended {
    token: Token,
    agent: Option<AgentId>,
    at: Moment,
}

impl Spent {
    pub fn add(&mut self, now: Moment, term: &Term) {
        let agent = term.agent().map(|agent| agent.id().clone());
        self.0.extend(term.token().map(|token| Ended { token, agent, at: now }));
    }

    pub fn has_token(&self, token: Token) -> bool {
        self.0.iter().rev().any(|ended| ended.token == token)
    }

    pub fn explains(&self, sighting: &Sighting) -> bool {
        self.0.iter().rev().any(|ended| ended.is(sighting))
    }

    /// The timer also keeps a deleted lock's election, and so this memory, for a new lock of the same name.
    pub fn forget_old(&mut self, cx: &Context, sessions: &Sessions, timer: &mut Timer) {
        let is_recent = |ended: &Ended| cx.now.moment < ended.at + KEPT_FOR;
        // An agent that hangs leaves its last report standing, and a replica that dies its last note.
        let is_reported = |ended: &Ended| sessions.sightings(cx).any(|(it, _)| ended.is(&it));
        let old =
            self.0.partition_point(|ended| !is_recent(ended)).min(self.0.len().saturating_sub(ALWAYS_KEPT));
        let reported: Vec<_> = self.0.drain(..old).filter(is_reported).collect();
        reported.into_iter().rev().for_each(|ended| self.0.push_front(ended));
        match self.0.back().filter(|newest| is_recent(newest)) {
            Some(newest) => timer.set(newest.at + KEPT_FOR),
            None => self.0.shrink_to_fit(),
        }
    }
}

impl Ended {
    fn is(&self, sighting: &Sighting) -> bool {
        sighting.is_of(self.token, self.agent.as_ref())
    }
}
