//! Whether a replica is in touch with Redis, and with agents.

use std::time::Duration;

use tenure_protocol::Moment;

use crate::Reach;

const LONGEST_GAP: Duration = Duration::from_secs(1);
/// Less than that gap. So when contact stops for every replica, a standby admits it before the active does, and
/// does not challenge for nothing.
const FRESH: Duration = Duration::from_millis(750);

#[derive(Default)]
pub struct Contacts {
    store: Option<Streak>,
    agents: Option<Streak>,
}

/// A run of contacts with no long gap.
#[derive(Clone, Copy)]
struct Streak {
    first: Moment,
    last: Moment,
}

impl Streak {
    fn extended(streak: Option<Self>, now: Moment) -> Self {
        Self { first: streak.filter(|it| it.is_current(now)).map_or(now, |it| it.first), last: now }
    }

    fn is_current(self, now: Moment) -> bool {
        now.since(self.last) <= LONGEST_GAP
    }

    fn has_lasted(self, now: Moment, span: Duration) -> bool {
        now.since(self.last) <= FRESH && self.last.since(self.first) >= span
    }
}

impl Contacts {
    pub fn reached_the_store(&mut self, now: Moment) {
        self.store = Some(Streak::extended(self.store, now));
    }

    pub fn heard_an_agent(&mut self, now: Moment) {
        self.agents = Some(Streak::extended(self.agents, now));
    }

    /// What it is in touch with now.
    pub fn current(&self, now: Moment) -> Reach {
        self.reach(|streak| streak.is_current(now))
    }

    /// What it has been in touch with for all of the last `span`.
    pub fn steady(&self, now: Moment, span: Duration) -> Reach {
        self.reach(|streak| streak.has_lasted(now, span))
    }

    fn reach(&self, counts: impl Fn(Streak) -> bool) -> Reach {
        Reach { store: self.store.is_some_and(&counts), agents: self.agents.is_some_and(&counts) }
    }
}
