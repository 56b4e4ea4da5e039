//! Tells whether something keeps happening.

use std::time::Duration;

use tenure_protocol::Moment;

const LONGEST_GAP: Duration = Duration::from_secs(1);
/// Less than that gap, so that when the events stop for all, a standby never outlasts the active.
const FRESH: Duration = Duration::from_millis(750);

/// A run of events with no long gap.
#[derive(Default)]
pub struct Streak(Option<(Moment, Moment)>);

impl Streak {
    pub fn extend(&mut self, now: Moment) {
        let first = self.0.filter(|_| self.is_current(now)).map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
    }

    pub fn is_current(&self, now: Moment) -> bool {
        self.0.is_some_and(|(_, last)| now.since(last) <= LONGEST_GAP)
    }

    pub fn has_lasted(&self, now: Moment, duration: Duration) -> bool {
        self.0.is_some_and(|(first, last)| now.since(last) <= FRESH && last.since(first) >= duration)
    }
}
