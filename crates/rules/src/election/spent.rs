//! The terms and grants that this active has ended lately. Redis may have missed their release, and a report that
//! one is held may still be on its way. Neither may be taken for the witness of a lost term.

use std::time::Duration;

use tenure_protocol::{AgentId, Moment, Token};

use super::sessions::Sessions;
use super::term::Term;
use super::timer::Timer;
use crate::Sighting;
use crate::context::Context;

/// More than the grants that can fail within the life of one grant's key.
const ALWAYS_KEPT: usize = 16;
/// Several times what a standby takes to pass a report on. A later one can count as a witness, which is safe.
const REPORT_DELAY: Duration = Duration::from_secs(6);

/// Oldest first.
#[derive(Default)]
pub struct Spent(Vec<Ended>);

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
        self.0.iter().any(|ended| ended.token == token)
    }

    pub fn explains(&self, sighting: &Sighting) -> bool {
        self.0.iter().any(|ended| ended.is(sighting))
    }

    /// The timer also keeps a deleted lock's election, and so this memory, for a new lock of the same name.
    pub fn forget_old(&mut self, cx: &Context, sessions: &Sessions, timer: &mut Timer) {
        let is_recent = |ended: &Ended| cx.now.moment < ended.at + REPORT_DELAY;
        // An agent that hangs leaves its last report standing, and a replica that dies its last note.
        let is_reported = |ended: &Ended| sessions.sightings(cx).any(|(it, _)| ended.is(&it));
        let older = ..self.0.len().saturating_sub(ALWAYS_KEPT);
        self.0.extract_if(older, |ended| !is_recent(ended) && !is_reported(ended)).for_each(drop);
        match self.0.last().filter(|newest| is_recent(newest)) {
            Some(newest) => timer.set(newest.at + REPORT_DELAY),
            None => self.0.shrink_to_fit(),
        }
    }
}

impl Ended {
    fn is(&self, sighting: &Sighting) -> bool {
        sighting.is_of(self.token, self.agent.as_ref())
    }
}
