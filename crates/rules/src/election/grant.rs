//! Granting a term: the Redis key first, then status, and only then the holder.

use std::time::Duration;

use tenure_protocol::Moment;

use super::Entry;
use super::keys::{TermKey, is_forbidden};
use super::ranking::Applicant;
use super::retry::Retry;
use super::sessions::session_of;
use super::term::{Term, UNRECORDED_PROMISE, whole_seconds};
use crate::api::names::slot_key;
use crate::api::{Reason, TermState, TermStatus, Token};
use crate::budget::Place;
use crate::context::Context;
use crate::{KeyReply, Lock, News, Version};

/// Redis tells nobody when an outsider deletes a key, unless it is configured to.
const SHARED_KEY_RETRY: Duration = Duration::from_millis(50);
/// Writes to pods wait this long after a grant to an agent, so that they do not compete with the start of its work.
const HEAD_START: Duration = Duration::from_millis(5);
const CEILING_RETRY: Duration = Duration::from_millis(100);
/// How long before a silent holder's term runs out the waiters are probed: they may share its node.
const ROLL_CALL_LEAD: Duration = Duration::from_millis(600);

/// A term that is being granted.
pub struct Claim {
    pub term: Term,
    since: Moment,
    has_key: bool,
    /// The version on which a status write that names it was sent. From then on it may be applied.
    pub written_on: Option<Version>,
}

impl Claim {
    pub fn is_unwritten(&self) -> bool {
        self.written_on.is_none()
    }
}

/// Why the last claim failed.
pub struct Setback {
    pub reason: Reason,
    pub message: String,
    slot: u8,
}

impl Entry {
    /// Moves a grant along. Returns true while status should wait for it, to do both in one write.
    pub(super) fn grant(&mut self, cx: &mut Context, lock: &Lock) -> bool {
        if let Some(claim) = &self.duty.claim {
            if !claim.is_unwritten() {
                return false;
            }
            let silent_at = session_of(&self.sessions, &claim.term).and_then(super::Session::silent_at);
            if self.is_still_deserved(cx, lock, &claim.term) {
                return !claim.has_key || silent_at.is_some_and(|silent_at| !cx.reached(silent_at));
            }
            self.abandon_claim(cx);
            self.return_permits(cx);
        }
        self.call_the_roll(cx, lock);
        let slot = self.free_slot(cx, lock);
        let best = slot.and_then(|_| self.best(cx, &lock.spec, self.applicants(cx, &lock.spec)));
        let (Some(slot), Some(best)) = (slot, best) else {
            (self.duty.setback, self.duty.claim_retry) = (None, Retry::default());
            return false;
        };
        if !cx.reached(self.duty.claim_retry.at) || !cx.reached(self.duty.status_retry.at) {
            return false;
        }
        let mut term = Self::draft_term(cx, lock, slot, best);
        if self.writing_status.is_some() || !self.take_permit(cx, Place::Back) {
            return true;
        }
        term.token = self.next_token(cx);
        if term.token == self.highest_token() {
            return false;
        }
        if cx.authority.issue_token(cx.now).is_none() {
            return !cx.reached(cx.now.moment + CEILING_RETRY);
        }
        term.claim_key(cx, &self.key, self.duty.floor);
        if let Some(session) = self.sessions.iter_mut().find(|session| session.is_behind(&term)) {
            session.probe(cx);
        }
        self.duty.claim =
            Some(Box::new(Claim { term, since: cx.now.moment, has_key: false, written_on: None }));
        true
    }

    /// The lock's own tokens count too, in case the controller's Lease has been lost.
    pub(super) fn next_token(&self, cx: &Context) -> Token {
        cx.authority.next_token(cx.now).max(self.highest_token().plus(1))
    }

    pub(super) fn highest_token(&self) -> Token {
        self.duty.terms.iter().map(|term| term.token).fold(self.duty.floor, Token::max)
    }

    fn draft_term(cx: &Context, lock: &Lock, slot: u8, Applicant { pod, session }: Applicant) -> Term {
        let status = TermStatus {
            slot,
            pod: pod.name.clone(),
            pod_uid: pod.uid.clone(),
            node: pod.node.clone(),
            agent: session.map(|session| session.agent.clone()),
            token: Token::NONE,
            state: TermState::Active,
            acquired_at: whole_seconds(cx.now.wall),
            lease_duration_seconds: lock.spec.lease_duration_seconds,
            orphaned: false,
        };
        let key = TermKey::new(cx, lock, slot);
        Term { key, mine: true, told: false, vouched: true, ..Term::new(status, cx.now.moment) }
    }

    /// The lowest free slot; after a setback the next one, so that one foreign key blocks only its own.
    pub(super) fn free_slot(&self, cx: &Context, lock: &Lock) -> Option<u8> {
        // Nothing says which slot a stray or a witness believes that it has.
        let in_doubt = self.live_terms().any(Term::is_stray) || self.duty.witnesses.first().is_some();
        let full = self.live_terms().count() >= lock.spec.slots.into();
        if full || in_doubt || lock.spec.suspend || is_forbidden(cx, lock) {
            return None;
        }
        let first = self.duty.setback.as_ref().map_or(0, |setback| setback.slot + 1).min(lock.spec.slots);
        (first..lock.spec.slots).chain(0..first).find(|slot| self.live_terms().all(|term| term.slot != *slot))
    }

    fn is_still_deserved(&self, cx: &Context, lock: &Lock, term: &Term) -> bool {
        let same =
            |it: Applicant| it.pod.uid == term.pod_uid && it.session.is_none_or(|it| it.is_behind(term));
        let slot_is_free = term.slot < lock.spec.slots && self.live_terms().all(|it| it.slot != term.slot);
        slot_is_free
            && self.free_slot(cx, lock).is_some()
            && term.token > self.duty.floor
            && self.applicants(cx, &lock.spec).any(same)
    }

    /// Probes every waiter at once when some may be dead, so that each does not hold the lock up in turn.
    fn call_the_roll(&mut self, cx: &mut Context, lock: &Lock) {
        let now = cx.now.moment;
        if !self.sessions.iter().any(super::Session::is_waiting) {
            return;
        }
        let mut holder_is_silent = false;
        for term in self.live_terms().filter(|term| term.is_running() && now < term.promised_until) {
            holder_is_silent |= cx.reached(term.promised_until - ROLL_CALL_LEAD);
        }
        let waiter_is_silent = self.sessions.iter().any(|it| it.is_waiting() && it.is_silent(now));
        if holder_is_silent || (waiter_is_silent && self.free_slot(cx, lock).is_some()) {
            for session in self.sessions.iter_mut().filter(|session| session.is_waiting()) {
                session.probe(cx);
            }
        }
    }

    pub(super) fn key_claimed(
        &mut self,
        cx: &mut Context,
        token: Token,
        reply: &Result<KeyReply, crate::StoreFault>,
    ) {
        let Some(claim) = self.duty.claim.as_mut().filter(|claim| claim.term.token == token) else { return };
        if let Ok(KeyReply::Kept | KeyReply::Taken) = reply {
            claim.has_key = true;
            (self.duty.setback, self.duty.claim_retry) = (None, Retry::default());
            return self.review(cx);
        }
        if let Ok(KeyReply::OtherTerm(other, _)) = *reply
            && self.duty.spent.contains(other)
        {
            return claim.term.claim_key(cx, &self.key, other);
        }
        let now = cx.now.moment;
        // The message must not change with the slot, since each change is a write.
        let key = match self.lock.as_ref().map(|lock| (&lock.spec.shared_key, lock.spec.slots)) {
            Some((Some(shared), _)) => shared.clone(),
            Some((None, 2..)) => {
                format!("{} (or that of another slot)", slot_key(&cx.settings.installation, &self.key, 0))
            }
            _ => slot_key(&cx.settings.installation, &self.key, 0),
        };
        let external = |what: &str| (Reason::HeldExternally, format!("the Redis key {key} {what}"));
        let (reason, message) = match reply {
            Ok(KeyReply::ForeignForever) => {
                external("has another party's value with no expiry: delete the key")
            }
            Ok(KeyReply::WrongType) => external("has the wrong type, not a string: delete the key"),
            Ok(KeyReply::OtherTerm(..)) => (
                Reason::AwaitingProof,
                format!(
                    "the Redis key {key} belongs to a term that status does not name, as after a restore of etcd: \
                     the lock is granted when the key expires"
                ),
            ),
            Ok(_) => {
                external("has another party's value: the lock is granted when that is released or expires")
            }
            Err(message) => (Reason::StoreUnavailable, message.to_string()),
        };
        self.duty.setback = Some(Setback { reason, message, slot: claim.term.slot });
        self.duty.claim_retry.failed(now);
        if let Ok(KeyReply::Foreign(expiry) | KeyReply::OtherTerm(_, expiry)) = *reply {
            let shared = claim.term.key.as_ref().is_some_and(|key| key.shared);
            let soonest = if shared { SHARED_KEY_RETRY } else { expiry.max(SHARED_KEY_RETRY) };
            self.duty.claim_retry.at = self.duty.claim_retry.at.min(now + soonest);
        }
        if reply.is_ok() {
            // Redis is known not to have this value, so there is nothing to undo.
            claim.term.key = None;
        }
        self.abandon_claim(cx);
        self.review(cx);
    }

    /// Once the lock has moved past the version that a claim was written on, status shows how it fared.
    pub(super) fn settle_claim(&mut self, cx: &mut Context, lock: &Lock) {
        let Some(claim) =
            self.duty.claim.as_ref().filter(|it| it.written_on.is_some_and(|on| on != lock.version))
        else {
            return;
        };
        let applied =
            |named: &TermStatus| named.token == claim.term.token && named.pod_uid == claim.term.pod_uid;
        if !lock.status.terms.iter().any(applied) {
            return self.abandon_claim(cx);
        }
        let Some(Claim { mut term, since, .. }) = self.duty.claim.take().map(|claim| *claim) else { return };
        let now = cx.now.moment;
        term.promised_until = now + term.lease().min(UNRECORDED_PROMISE);
        let news = News::Granted {
            pod: term.pod.clone(),
            token: term.token,
            slot: term.slot,
            latency: now.since(since),
        };
        self.announce(cx, news);
        self.duty.renew_at = self.duty.renew_at.into_iter().chain([term.first_renewal(since)]).min();
        // A lock that changes hands without a pause must still get its marks.
        if term.agent.is_some() && now >= self.duty.marks_after + HEAD_START {
            self.duty.marks_after = now + HEAD_START;
        }
        self.add_term(cx, term);
        self.duty.succession.fulfilled();
    }

    pub(super) fn abandon_claim(&mut self, cx: &mut Context) {
        if let Some(mut claim) = self.duty.claim.take() {
            if claim.term.key.is_some() {
                self.duty.spent.add(claim.term.token);
            }
            claim.term.release_key(cx, &self.key);
        }
    }

    /// For an active that is waiting for a new list. While it was out of touch, another may have issued higher tokens,
    /// which a restore has wiped out. So it treats its own grants as a predecessor's, even those whose write may yet
    /// land: one that has started is renewed, and no other is started.
    pub(super) fn disown_grants(&mut self, cx: &mut Context) {
        self.abandon_claim(cx);
        self.duty.terms.iter_mut().for_each(|term| term.mine = false);
    }

    pub(super) fn abandon_unwritten_claim(&mut self, cx: &mut Context) {
        if self.duty.claim.as_ref().is_some_and(|claim| claim.is_unwritten()) {
            self.abandon_claim(cx);
        }
    }
}
