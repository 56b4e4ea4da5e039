//! Telling waiting agents what is in their way, and observers who leads.

use std::time::Duration;

use tenure_protocol::{Notice, ObstacleKind};

use super::Entry;
use super::keys::is_forbidden;
use super::ranking::{is_candidate, is_eligible};
use super::reasons::{FORBIDDEN_KEY, SUSPENDED};
use super::sessions::Session;
use super::term::Term;
use crate::api::{Mode, Reason, Token};
use crate::context::Context;

/// A lock or pod that was written a moment ago may not be in the cache yet.
const WATCH_LAG: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hindrance {
    NoLock,
    OtherInstallation,
    PodMode,
    ForbiddenKey,
    PodGone,
    NotCandidate,
    TokenAhead,
    Suspended,
    Held,
    HeldExternally,
    KeyOfLostTerm,
    StoreUnavailable,
    ApiUnavailable,
}

impl Entry {
    pub(super) fn inform_waiters(&mut self, cx: &mut Context) {
        if self.sessions.is_empty() {
            return;
        }
        let common = self.common_hindrance(cx);
        let running =
            self.duty.terms.iter().filter(|term| term.is_running() && term.told && !term.is_stray());
        let holder = running.min_by_key(|term| term.slot).map(|term| (term.pod.clone(), term.token));
        let leader = Some(holder.as_ref().map_or(Token::NONE, |(_, token)| *token));
        for index in 0..self.sessions.len() {
            let session = &self.sessions[index];
            let hindrance = session.is_waiting().then(|| self.hindrance(cx, session, common)).flatten();
            if let Some(hindrance) = hindrance.filter(|it| session.told_hindrance != Some(*it)) {
                let (obstacle, message) = self.describe(session, hindrance);
                session.notify(cx, Notice::Blocked { obstacle, message });
                self.sessions[index].told_hindrance = Some(hindrance);
            }
            let session = &mut self.sessions[index];
            let terminating =
                cx.pods.instance(&session.pod, &session.pod_uid).is_some_and(|pod| pod.terminating.is_some());
            if terminating && !std::mem::replace(&mut session.told_terminating, true) {
                session.notify(cx, Notice::Terminating);
            }
            if session.observe && std::mem::replace(&mut session.told_leader, leader) != leader {
                session.notify(cx, Notice::Leader { epoch: cx.epoch, holder: holder.clone() });
            }
        }
    }

    /// What would stop even an eligible candidate; `None` while a grant may be on its way.
    fn common_hindrance(&self, cx: &Context) -> Option<Hindrance> {
        let spec = &self.lock()?.spec;
        let running = || self.live_terms().filter(|term| term.is_running());
        if spec.suspend {
            Some(Hindrance::Suspended)
        } else if running().filter(|term| term.told).count() >= spec.slots.into()
            || running().any(Term::is_stray)
            || self.duty.witnesses.first().is_some()
        {
            Some(Hindrance::Held)
        } else if !cx.may_decide() || self.duty.status_retry.is_failing() {
            Some(Hindrance::ApiUnavailable)
        } else {
            Some(match self.duty.setback.as_ref()?.reason {
                Reason::HeldExternally => Hindrance::HeldExternally,
                Reason::AwaitingProof => Hindrance::KeyOfLostTerm,
                _ => Hindrance::StoreUnavailable,
            })
        }
    }

    fn hindrance(&self, cx: &mut Context, session: &Session, common: Option<Hindrance>) -> Option<Hindrance> {
        let unless_lagging =
            |cx: &mut Context, hindrance| cx.reached(session.waiting_since + WATCH_LAG).then_some(hindrance);
        let Some(lock) = self.lock() else { return unless_lagging(cx, Hindrance::NoLock) };
        if self.belongs_to_another(cx) {
            return Some(Hindrance::OtherInstallation);
        }
        if lock.spec.mode == Mode::Pod {
            return Some(Hindrance::PodMode);
        }
        if is_forbidden(cx, lock) {
            return Some(Hindrance::ForbiddenKey);
        }
        match cx.pods.instance(&session.pod, &session.pod_uid).filter(|pod| is_eligible(&lock.spec, pod)) {
            None => unless_lagging(cx, Hindrance::PodGone),
            Some(pod) if !is_candidate(&lock.spec, pod) => unless_lagging(cx, Hindrance::NotCandidate),
            Some(_) if session.has_finished(self.next_token(cx)) => unless_lagging(cx, Hindrance::TokenAhead),
            Some(pod) => match self.live_term_of(&pod.uid).filter(|term| term.is_running()) {
                Some(term) => (!session.is_behind(term) && term.told).then_some(Hindrance::Held),
                None => common,
            },
        }
    }

    fn describe(&self, session: &Session, hindrance: Hindrance) -> (ObstacleKind, String) {
        let (lock, pod) = (&self.key, &session.pod);
        let setback = self.duty.setback.as_ref().map_or("", |setback| &setback.message);
        match hindrance {
            Hindrance::NoLock => (
                ObstacleKind::NoSuchLock,
                format!(
                    "there is no lock {lock}: check the name, apply a DistributedLock with mode: Agent, \
                     and make sure that the controller watches this namespace"
                ),
            ),
            Hindrance::OtherInstallation => (
                ObstacleKind::Refused,
                format!("another installation of Tenure serves lock {lock}: point --controller at that one"),
            ),
            Hindrance::PodMode => (
                ObstacleKind::Refused,
                format!("lock {lock} is in mode Pod: delete it and create it again with mode: Agent"),
            ),
            Hindrance::ForbiddenKey => (ObstacleKind::Refused, format!("lock {lock}: {FORBIDDEN_KEY}")),
            Hindrance::PodGone => (
                ObstacleKind::Refused,
                format!("pod {pod} has finished or been deleted: use the token of a running pod"),
            ),
            Hindrance::NotCandidate => (
                ObstacleKind::Refused,
                format!(
                    "pod {pod} is not a candidate of lock {lock}: add it to spec.pods, or make spec.selector match it"
                ),
            ),
            Hindrance::TokenAhead => (
                ObstacleKind::Refused,
                format!(
                    "this agent has had a higher token than lock {lock} can now issue, as when the lock and the \
                     controller's Lease are lost and a clock steps back: check what relies on its tokens, then restart it"
                ),
            ),
            Hindrance::Suspended => {
                (ObstacleKind::Unavailable, format!("lock {lock} is suspended, as {SUSPENDED}"))
            }
            Hindrance::Held => (ObstacleKind::Busy, format!("lock {lock} is held by another process")),
            Hindrance::HeldExternally => {
                (ObstacleKind::Busy, format!("lock {lock} is held outside Tenure: {setback}"))
            }
            Hindrance::KeyOfLostTerm | Hindrance::StoreUnavailable => {
                (ObstacleKind::Unavailable, format!("lock {lock} cannot be granted: {setback}"))
            }
            Hindrance::ApiUnavailable => (
                ObstacleKind::Unavailable,
                format!(
                    "lock {lock} cannot be granted while the controller cannot write to the API server: see its log"
                ),
            ),
        }
    }
}
