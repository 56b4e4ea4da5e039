//! The agents that are connected for one lock. Standbys keep these too, to be ready for a takeover.

use std::time::Duration;

use tenure_protocol::{Moment, Notice, Report, Stance};

use super::Entry;
use super::term::Term;
use super::waiters::Hindrance;
use crate::api::{AgentId, LockId, PodName, PodUid, Token};
use crate::context::Context;
use crate::{Action, Identity, SessionId, Sighting};

/// A waiter that was heard this recently needs no probe; one that takes longer to answer is passed over.
pub const PROBE_PATIENCE: Duration = Duration::from_millis(500);
const PROBE_AGAIN_AFTER: Duration = Duration::from_secs(2);
const CROWD: usize = 64;
const CROWD_REVIEW_DELAY: Duration = Duration::from_millis(10);

pub struct Session {
    pub id: SessionId,
    pub pod: PodName,
    pub pod_uid: PodUid,
    pub agent: AgentId,
    pub observe: bool,
    pub heard: Option<Heard>,
    /// Its last report of a term, until it says that the work has stopped. Lapsed work may still be dying.
    held: Option<Heard>,
    /// Its place in the queue.
    pub waiting_since: Moment,
    /// The first and the latest probe that it has not answered.
    probed: Option<(Moment, Moment)>,
    pub told_hindrance: Option<Hindrance>,
    /// [`Token::NONE`] once told that nobody leads.
    pub told_leader: Option<Token>,
    pub told_terminating: bool,
}

/// An agent's latest report, and when it arrived.
#[derive(Clone, Copy)]
pub struct Heard {
    pub report: Report,
    pub at: Moment,
}

pub fn session_of<'a>(sessions: &'a [Session], term: &Term) -> Option<&'a Session> {
    sessions.iter().find(|session| session.is_behind(term))
}

impl Session {
    pub fn is_behind(&self, term: &Term) -> bool {
        Some(&self.agent) == term.agent.as_ref() && self.pod_uid == term.pod_uid
    }

    pub fn is_waiting(&self) -> bool {
        self.heard.is_some_and(|heard| heard.report.stance == Stance::Waiting)
    }

    /// Whether it has said that it will never work under this token.
    pub fn has_finished(&self, token: Token) -> bool {
        self.heard.is_some_and(|heard| heard.report.finished >= token)
    }

    /// Its claim to a term whose work may be running, and when that arrived.
    pub fn sighting(&self, lock: &LockId) -> Option<(Sighting, Moment)> {
        let Heard { report: Report { sent, stance: Stance::Holding { token, epoch }, .. }, at } = self.held?
        else {
            return None;
        };
        let (lock, agent) = (lock.clone(), self.agent.clone());
        Some((
            Sighting {
                lock,
                pod: self.pod.clone(),
                pod_uid: self.pod_uid.clone(),
                agent,
                token,
                epoch,
                sent,
            },
            at,
        ))
    }

    /// When the oldest unanswered probe makes it count as silent.
    pub fn silent_at(&self) -> Option<Moment> {
        self.probed.map(|(first, _)| first + PROBE_PATIENCE)
    }

    pub fn is_silent(&self, now: Moment) -> bool {
        self.silent_at().is_some_and(|silent_at| now >= silent_at)
    }

    /// Asks for a sign of life, unless there has just been one.
    pub fn probe(&mut self, cx: &mut Context) {
        let now = cx.now.moment;
        let due = match self.probed {
            Some((_, latest)) => cx.reached(latest + PROBE_AGAIN_AFTER),
            None => self.heard.is_none_or(|heard| now.since(heard.at) >= PROBE_PATIENCE),
        };
        if due {
            self.probed = Some((self.probed.map_or(now, |(first, _)| first), now));
            cx.reached(now + PROBE_AGAIN_AFTER);
            self.notify(cx, Notice::Probe);
        }
    }

    pub fn notify(&self, cx: &mut Context, notice: Notice) {
        cx.emit(Action::Notify(self.id, notice));
    }

    pub fn forget_what_it_was_told(&mut self) {
        (self.probed, self.told_hindrance, self.told_leader) = (None, None, None);
        self.told_terminating = false;
    }
}

impl Entry {
    /// Adds a session. Of two connections from one agent the later stays, and the other is returned.
    pub fn connect(&mut self, id: SessionId, identity: Identity) -> Option<SessionId> {
        let Identity { pod, pod_uid, agent, observe, .. } = identity;
        if let Some(session) = self.sessions.iter_mut().find(|it| it.agent == agent && it.pod_uid == pod_uid)
        {
            session.forget_what_it_was_told();
            let replaced = session.id.min(id);
            session.id = session.id.max(id);
            return Some(replaced);
        }
        self.sessions.reserve_exact(1);
        self.sessions.push(Session {
            id,
            pod,
            pod_uid,
            agent,
            observe,
            heard: None,
            held: None,
            waiting_since: Moment::default(),
            probed: None,
            told_hindrance: None,
            told_leader: None,
            told_terminating: false,
        });
        None
    }

    /// The claim of this session's agent to a term that the stored status does not name.
    pub fn unnamed_holder(&self, id: SessionId) -> Option<Sighting> {
        let (sighting, _) = self.sessions.iter().find(|session| session.id == id)?.sighting(&self.key)?;
        let named =
            self.lock().is_some_and(|lock| lock.status.terms.iter().any(|it| it.token == sighting.token));
        (!named).then_some(sighting)
    }

    pub fn disconnect(&mut self, cx: &mut Context, id: SessionId) {
        self.sessions.retain(|session| session.id != id);
        self.review_for_bystander(cx);
    }

    /// A review looks at every session. In a crowd, those that waiters cause are therefore done together.
    pub fn review_for_bystander(&mut self, cx: &mut Context) {
        if self.sessions.len() <= CROWD || cx.epoch == Token::NONE {
            return self.review(cx);
        }
        let soon = cx.now.moment + CROWD_REVIEW_DELAY;
        self.duty.review_at = Some(self.duty.review_at.map_or(soon, |due| due.min(soon)));
    }

    pub fn report(&mut self, cx: &mut Context, id: SessionId, report: Report) {
        let Some(session) = self.sessions.iter_mut().find(|session| session.id == id) else { return };
        let last = session.heard.map(|heard| heard.report);
        if last.is_some_and(|last| last.sent >= report.sent) {
            return;
        }
        (session.heard, session.probed) = (Some(Heard { report, at: cx.now.moment }), None);
        match report.stance {
            Stance::Holding { .. } => session.held = session.heard,
            Stance::Waiting | Stance::Idle => session.held = None,
            Stance::Lapsed => {}
        }
        let unchanged =
            last.is_some_and(|last| (last.stance, last.finished) == (report.stance, report.finished));
        if !unchanged {
            (session.waiting_since, session.told_hindrance) = (cx.now.moment, None);
        }
        let mut terms = self.duty.terms.iter().chain(self.duty.claim.as_ref().map(|claim| &claim.term));
        let has_term = terms.any(|term| session.is_behind(term));
        if has_term && unchanged && matches!(report.stance, Stance::Holding { .. }) {
            // The hot path: a heartbeat only moves a deadline later, so nothing else needs a look.
            self.answer_holders(cx);
        } else if has_term {
            self.review(cx);
        } else {
            self.review_for_bystander(cx);
        }
    }
}
