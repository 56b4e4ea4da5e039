//! Writing a lock's status: one write at a time, on the version that was last seen.

use tenure_protocol::{LockUid, Moment};

use super::timer::{Retry, Timer};
use crate::api::LockStatus;
use crate::context::Context;
use crate::{Action, ListId, Lock, Outcome, StatusWrite, Version};

#[derive(Default)]
pub struct StatusWriter {
    /// Its answer can outlast an epoch.
    in_flight: Option<InFlight>,
    retry: Retry,
    pub timer: Timer,
}

struct InFlight {
    uid: LockUid,
    base: Version,
    /// The latest list when it was sent.
    list: ListId,
}

impl StatusWriter {
    pub fn is_writing(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether a write is in flight that was sent after this list was asked for.
    pub fn is_writing_since(&self, list: ListId) -> bool {
        self.in_flight.as_ref().is_some_and(|write| write.list == list)
    }

    pub fn retry(&self) -> Retry {
        self.retry
    }

    pub fn forget_failures(&mut self) {
        self.retry = Retry::default();
    }

    pub fn send(&mut self, cx: &mut Context, lock: &Lock, status: LockStatus) {
        debug_assert!(cx.may_decide() && !self.is_writing(), "{}: status is written out of turn", cx.id);
        self.in_flight = Some(InFlight { uid: lock.uid.clone(), base: lock.version, list: cx.list });
        let write = StatusWrite { lock: cx.id.clone(), uid: lock.uid.clone(), version: lock.version, status };
        cx.emit(Action::WriteStatus(Box::new(write)));
    }

    /// Takes the answer to a write, and returns the UID of the lock that it was for.
    pub fn answered(&mut self, now: Moment, outcome: &Outcome<Box<Lock>>) -> Option<LockUid> {
        let InFlight { uid, base, .. } = self.in_flight.take()?;
        match outcome {
            Outcome::Applied(_) => self.forget_failures(),
            // Retrying at once is of use only on a newer version.
            Outcome::Superseded(Some(lock)) if lock.version <= base => self.retry.failed(now),
            Outcome::Superseded(_) => {}
            Outcome::Refused(_) => self.retry.refused(now),
            Outcome::Unknown => self.retry.failed(now),
        }
        Some(uid)
    }
}
