//! A count of what a replica knows, for metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::api::{ConditionType, LockStatus, Reason, TermState};

/// The state of a replica at one moment. Only the active counts locks and terms.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// This replica has authority.
    pub active: bool,
    /// The Lease records a quarantine.
    pub quarantined: bool,
    /// Redis accepts this replica's writes.
    pub store_up: bool,
    /// The standbys that the Lease lists.
    pub standbys: usize,
    /// The agents connected to this replica.
    pub agents: usize,
    /// Locks, by the reason of their `Ready` condition, which is that of `Held` unless the lock cannot be served.
    pub locks: BTreeMap<Reason, usize>,
    /// Terms in the state `Active`.
    pub active_terms: usize,
    /// Terms in the state `Ending`.
    pub ending_terms: usize,
    /// The members of Keys locks.
    pub key_members: usize,
    /// Their holds.
    pub holds: usize,
    /// Their requests that wait.
    pub hold_waiters: usize,
    /// The bytes that those count as.
    pub key_memory: usize,
    /// The longest that a lock with candidates has now been without a holder, unless idle or suspended.
    pub longest_vacancy: Duration,
}

impl Census {
    pub(super) fn count(&mut self, status: &LockStatus, wall: Timestamp) {
        let active = status.terms.iter().filter(|term| term.state == TermState::Active).count();
        self.active_terms += active;
        self.ending_terms += status.terms.len() - active;
        let Some(held) = status.condition(ConditionType::Held) else { return };
        *self.locks.entry(status.condition(ConditionType::Ready).unwrap_or(held).reason).or_default() += 1;
        if !matches!(held.reason, Reason::Granted | Reason::Idle | Reason::Suspended | Reason::NoCandidates) {
            let vacancy = wall.duration_since(held.last_transition_time).try_into().unwrap_or_default();
            self.longest_vacancy = self.longest_vacancy.max(vacancy);
        }
    }
}
