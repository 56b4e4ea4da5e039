//! The Redis keys of terms.
//!
//! A key outlasts every promise to its term, so it is a witness if status loses that term. A grant therefore
//! replaces only the value of a term that is known to be over.

use std::collections::VecDeque;
use std::time::Duration;

use tenure_protocol::Moment;

use super::Entry;
use super::term::{Term, UNRECORDED_PROMISE};
use crate::api::{LockId, LockUid, Token, names};
use crate::authority::Grip;
use crate::context::Context;
use crate::{Action, KeyOperation, KeyReply, KeyRequest, Lock};

const RENEWALS_PER_LEASE: u32 = 3;
/// Renewals that fall in the same step share one round trip to Redis.
const RENEWAL_STEP: Duration = Duration::from_millis(250);

/// More than the claims that can fail within the life of one claim's key.
const MOST_SPENT_TOKENS: usize = 16;

/// The last few tokens whose terms or claims this active has ended. Redis may have missed their release.
#[derive(Default)]
pub struct SpentTokens(VecDeque<Token>);

impl SpentTokens {
    pub fn add(&mut self, token: Token) {
        self.0.truncate(MOST_SPENT_TOKENS - 1);
        self.0.push_front(token);
    }

    pub fn contains(&self, token: Token) -> bool {
        self.0.contains(&token)
    }
}

fn next_renewal(last: Moment, lease: Duration) -> Moment {
    (last + lease / RENEWALS_PER_LEASE).floor(RENEWAL_STEP)
}

pub struct TermKey {
    name: String,
    lock_uid: LockUid,
    pub shared: bool,
}

impl TermKey {
    /// The key of a slot; `None` for a shared key that the installation does not allow.
    pub fn new(cx: &Context, lock: &Lock, slot: u8) -> Option<Self> {
        let name = match &lock.spec.shared_key {
            Some(_) if is_forbidden(cx, lock) => return None,
            Some(key) => key.clone(),
            None => names::slot_key(&cx.settings.installation, &lock.key, slot),
        };
        Some(Self { name, lock_uid: lock.uid.clone(), shared: lock.spec.shared_key.is_some() })
    }
}

pub fn is_forbidden(cx: &Context, lock: &Lock) -> bool {
    lock.spec.shared_key.as_ref().is_some_and(|key| !cx.settings.allows_shared_key(&lock.key.namespace, key))
}

impl Term {
    pub fn use_key(&self, cx: &mut Context, lock: &LockId, operation: KeyOperation) {
        if let Some(TermKey { name, lock_uid, .. }) = &self.key {
            let (lock, key, uid) = (lock.clone(), name.clone(), lock_uid.clone());
            cx.emit(Action::Key(KeyRequest { lock, key, uid, token: self.token, operation }));
        }
    }

    /// The key is short-lived, since a successor has to wait it out if this active dies before it writes status.
    pub fn claim_key(&self, cx: &mut Context, lock: &LockId, over: Token) {
        self.use_key(
            cx,
            lock,
            KeyOperation::Claim(self.time_to_live(self.lease().min(UNRECORDED_PROMISE)), over),
        );
    }

    /// For a claim that began at `claimed`. A key that was claimed for less than the lease is renewed at once.
    pub fn first_renewal(&self, claimed: Moment) -> Moment {
        if self.lease() > UNRECORDED_PROMISE { claimed } else { next_renewal(claimed, self.lease()) }
    }

    /// An agent's key also covers a promise that is made just before the next renewal.
    fn time_to_live(&self, lease: Duration) -> Duration {
        if self.agent.is_some() && self.needs_renewals() { lease + lease / RENEWALS_PER_LEASE } else { lease }
    }

    pub fn release_key(&mut self, cx: &mut Context, lock: &LockId) {
        self.use_key(cx, lock, KeyOperation::Release);
        self.key = None;
    }

    /// A shared key is extended for each heartbeat instead.
    fn needs_renewals(&self) -> bool {
        self.is_running() && self.key.as_ref().is_some_and(|key| !key.shared)
    }
}

impl Entry {
    pub(super) fn schedule_renewal(&mut self, cx: &Context) {
        let shortest = self.duty.terms.iter().filter(|term| term.needs_renewals()).map(Term::lease).min();
        let next = shortest.map(|lease| next_renewal(cx.now.moment, lease));
        self.duty.renew_at = next.map(|next| next.min(self.duty.renew_at.unwrap_or(next)));
    }

    /// Renews, or restores, every key. A key that is missing or foreign proves nothing about its holder.
    pub fn renew_keys(&mut self, cx: &mut Context) {
        let has_authority = cx.grip > Grip::None;
        for term in self.duty.terms.iter().filter(|term| has_authority && term.needs_renewals()) {
            term.use_key(cx, &self.key, KeyOperation::Renew(term.time_to_live(term.lease())));
        }
        self.duty.renew_at = None;
        self.schedule_renewal(cx);
    }

    pub fn key_done(
        &mut self,
        cx: &mut Context,
        request: &KeyRequest,
        reply: &Result<KeyReply, crate::StoreFault>,
    ) {
        match request.operation {
            KeyOperation::Claim(..) => self.key_claimed(cx, request.token, reply),
            KeyOperation::Extend(_) => self.key_extended(cx, reply.as_ref().ok().copied()),
            KeyOperation::Renew(_) | KeyOperation::Release => {}
        }
    }
}
