//! Writing status, when it differs from what is stored.

use std::time::Duration;

use tenure_protocol::Moment;

use super::Entry;
use super::retry::Retry;
use super::term::{Term, whole_seconds};
use crate::api::{Condition, ConditionStatus, ConditionType, LockStatus, LockUid, Reason, Token};
use crate::budget::Place;
use crate::context::Context;
use crate::{Action, ListId, Lock, Outcome, StatusWrite};

/// An agent that drains within this time costs no write for the state `Ending`.
const QUICK_DRAIN: Duration = Duration::from_millis(100);

impl Entry {
    pub(super) fn write_status(&mut self, cx: &mut Context, lock: &Lock) {
        if self.writing_status.is_some() {
            return;
        }
        let status = self.desired_status(cx, lock);
        if status == lock.status {
            self.duty.status_retry = Retry::default();
            return;
        }
        let has_permit = self.duty.claim.as_ref().is_some_and(|claim| claim.is_unwritten());
        let draining = self.live_terms().filter(|term| term.agent.is_some()).filter_map(|term| term.ending);
        let not_before =
            draining.map(|(_, since)| since + QUICK_DRAIN).min().filter(|_| self.duty.claim.is_none());
        let not_before = not_before.unwrap_or_default().max(self.duty.status_retry.at);
        if !has_permit && (!cx.reached(not_before) || !self.take_permit(cx, Place::Back)) {
            return;
        }
        if let Some(claim) = &mut self.duty.claim {
            claim.written_on = Some(lock.version);
        }
        self.writing_status = Some((lock.uid.clone(), lock.version, cx.list));
        let write =
            StatusWrite { lock: self.key.clone(), uid: lock.uid.clone(), version: lock.version, status };
        cx.emit(Action::WriteStatus(Box::new(write)));
    }

    pub fn is_writing_status_since(&self, list: ListId) -> bool {
        self.writing_status.as_ref().is_some_and(|(.., sent_after)| *sent_after == list)
    }

    /// Takes the answer to a write, and returns the UID of the lock that it was for.
    pub fn status_written(&mut self, now: Moment, outcome: &Outcome<Box<Lock>>) -> Option<LockUid> {
        let (uid, base, _) = self.writing_status.take()?;
        match outcome {
            Outcome::Applied(lock) => {
                self.duty.status_retry = Retry::default();
                for term in &mut self.duty.terms {
                    term.vouched |= lock.status.terms.iter().any(|named| named.token == term.token);
                }
            }
            // Retrying at once is of use only on a newer version.
            Outcome::Superseded(Some(lock)) if lock.version <= base => self.duty.status_retry.failed(now),
            Outcome::Superseded(_) => {}
            Outcome::Refused(_) => self.duty.status_retry.refused(now),
            Outcome::Unknown => self.duty.status_retry.failed(now),
        }
        Some(uid)
    }

    fn desired_status(&self, cx: &Context, lock: &Lock) -> LockStatus {
        let claim = self.duty.claim.as_ref().map(|claim| &claim.term);
        let mut terms: Vec<&Term> = self.live_terms().filter(|term| !term.is_stray()).chain(claim).collect();
        terms.sort_by_key(|term| (term.slot, term.token));
        let highest = terms.iter().map(|term| term.token).fold(self.duty.floor, Token::max);
        let token = terms.first().map_or(highest, |term| term.token);

        let held = self.explain(cx, lock, &terms);
        let ready = self.impediment(cx, lock);
        let condition = |kind, holds, (reason, message)| {
            let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
            let unchanged = lock.status.condition(kind).filter(|stored| stored.status == status);
            let last_transition_time =
                unchanged.map_or(whole_seconds(cx.now.wall), |it| it.last_transition_time);
            Condition {
                kind,
                status,
                reason,
                message,
                last_transition_time,
                observed_generation: lock.generation,
            }
        };
        let served = || (held.0, "the controller serves this lock".to_owned());
        LockStatus {
            holder: terms.first().map(|term| term.pod.clone()),
            token: (token != Token::NONE).then_some(token),
            highest_token: (highest != token).then_some(highest),
            transitions: self.recall.correct(&lock.status).transitions.saturating_add(claim.is_some().into()),
            installation: Some(cx.settings.installation.clone()),
            terms: terms.iter().map(|term| term.status()).collect(),
            refused_handover: self.duty.succession.refused.as_deref().cloned(),
            observed_generation: lock.generation,
            conditions: vec![
                condition(ConditionType::Ready, ready.is_none(), ready.unwrap_or_else(served)),
                condition(ConditionType::Held, held.0 == Reason::Granted, held),
            ],
        }
    }
}
