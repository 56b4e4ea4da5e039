//! The Redis key of a term.
//!
//! While Redis is up and keeps it, a key outlasts every promise to its term. So it is a witness if status loses
//! that term.

use std::time::Duration;

use tenure_protocol::{LockUid, Moment, Token};

use crate::api::names;
use crate::context::Context;
use crate::{Action, KeyOperation, KeyRequest, Lock};

pub const RENEWALS_PER_LEASE: u32 = 3;
/// Renewals that fall in the same step share one round trip to Redis.
const RENEWAL_STEP: Duration = Duration::from_millis(250);

pub fn next_renewal(last: Moment, lease: Duration) -> Moment {
    (last + lease / RENEWALS_PER_LEASE).floor(RENEWAL_STEP)
}

pub struct TermKey {
    name: String,
    lock_uid: LockUid,
    shared: bool,
}

impl TermKey {
    /// The key of a slot; `None` for a shared key that the installation does not allow.
    pub fn new(cx: &Context, lock: &Lock, slot: u8) -> Option<Self> {
        let name = match &lock.spec.shared_key {
            Some(_) if cx.settings.forbids_key_of(lock) => return None,
            Some(key) => key.clone(),
            None => names::slot_key(&cx.settings.installation, cx.id, slot),
        };
        Some(Self { name, lock_uid: lock.uid.clone(), shared: lock.spec.shared_key.is_some() })
    }

    pub fn is_shared(&self) -> bool {
        self.shared
    }

    pub fn send(&self, cx: &mut Context, token: Token, ahead: bool, operation: KeyOperation) {
        let (lock, key, uid) = (cx.id.clone(), self.name.clone(), self.lock_uid.clone());
        cx.emit(Action::Key(KeyRequest { lock, key, uid, token, ahead, operation }));
    }
}
