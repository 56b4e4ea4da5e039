//! How long the API server has been taking to answer requests for the Lease, and what follows from that.

use std::time::Duration;

use tenure_protocol::rule;

use super::{AUTHORITY, LONGEST_AUTHORITY};

/// With faster answers than this, a successor is ready long before any term runs out.
const SLOW: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_secs(16);
const SLACK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pace {
    /// The last two writes.
    writes: [Duration; 2],
    /// The last two requests of any kind.
    requests: [Duration; 2],
}

impl Pace {
    pub fn answered(&mut self, took: Duration, was_written: bool) {
        self.requests = [took, self.requests[0]];
        if was_written {
            self.writes = [took, self.writes[0]];
        }
    }

    pub fn of_a_write(&self) -> Duration {
        self.writes[0].max(self.writes[1])
    }

    /// What any request takes. One late answer says nothing, since this process may have been frozen.
    pub fn of_any_request(&self) -> Duration {
        self.requests[0].min(self.requests[1]).min(LONGEST_AUTHORITY)
    }

    /// A renewal counts from its sending, and must last until the next one has been answered.
    pub fn authority(&self) -> Duration {
        let needed = rule!("authority-follows-the-latency", self.of_a_write() * 5 / 2 + SLACK);
        // The Lease has it in milliseconds.
        Duration::new(needed.as_secs(), needed.subsec_millis() * 1_000_000)
            .clamp(AUTHORITY, LONGEST_AUTHORITY)
    }

    /// How long it takes from a yield to a takeover, if that is slow: the yield, a read that is on its way, a fresh
    /// read and the takeover itself.
    pub fn of_a_takeover(&self) -> Option<Duration> {
        let needed = LONGEST_LINGER.min(self.of_a_write() * 4 + AUTHORITY);
        rule!("active-renews-until-its-successor-can", (self.of_a_write() > SLOW).then_some(needed))
    }
}
