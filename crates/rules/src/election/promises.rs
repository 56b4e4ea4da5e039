//! Answering the agents that have a term.

use std::time::Duration;

use tenure_protocol::{Cause, Notice, Promise, Stance};

use super::Entry;
use super::sessions::{Heard, Session, session_of};
use super::term::{Term, UNRECORDED_PROMISE};
use crate::api::{LockName, Token};
use crate::authority::Grip;
use crate::context::Context;
use crate::{KeyOperation, KeyReply};

/// A report that waits for Redis to extend a shared key.
pub struct Extension {
    token: Token,
    heard: Heard,
}

impl Entry {
    pub(super) fn answer_holders(&mut self, cx: &mut Context) {
        if cx.grip == Grip::None {
            return;
        }
        for term in self.duty.terms.iter_mut().filter(|term| term.is_running() && term.agent.is_some()) {
            let Some(session) = session_of(&self.sessions, term) else { continue };
            let Some(heard) = session.heard.filter(|heard| term.answered < Some(heard.report.sent)) else {
                continue;
            };
            let promisable = term.promisable(cx, &self.key.name, heard).is_some();
            if promisable && term.key.as_ref().is_some_and(|key| key.shared) {
                if self.extension.is_some() {
                    continue;
                }
                // Outsiders go by the key alone, so it must outlast the promise.
                self.extension = Some(Box::new(Extension { token: term.token, heard }));
                term.use_key(cx, &self.key, KeyOperation::Extend(term.lease()));
            } else {
                term.promise(cx, &self.key.name, session, heard);
            }
            let holding = matches!(heard.report.stance, Stance::Holding { .. });
            match term.ending {
                Some((cause, _)) => {
                    let restartable =
                        term.pod(cx).is_some_and(|pod| pod.restarts && pod.terminating.is_none());
                    session
                        .notify(cx, Notice::Stop { epoch: cx.epoch, token: term.token, cause, restartable });
                }
                // A predecessor's write that ends this term may still land, so only that one could start it.
                None if !term.mine && !holding && heard.report.stance != Stance::Lapsed => {
                    session.notify(cx, Notice::Withdrawn { token: term.token });
                }
                None if !promisable => continue,
                None => {}
            }
            term.answered = Some(heard.report.sent);
        }
    }

    pub(super) fn key_extended(&mut self, cx: &mut Context, reply: Option<KeyReply>) {
        let Some(extension) = self.extension.take() else { return };
        let term = self.duty.terms.iter_mut().find(|term| term.token == extension.token && term.is_running());
        match (term, reply) {
            (Some(term), Some(KeyReply::Kept)) => {
                if let Some(session) = session_of(&self.sessions, term) {
                    term.promise(cx, &self.key.name, session, extension.heard);
                }
            }
            (Some(term), Some(_)) => {
                (term.key, term.answered) = (None, None);
                term.begin_ending(cx.now.moment, Cause::KeyLost);
            }
            // A waiter sends no heartbeats, so nothing else would lead to another try.
            (Some(term), None) if !term.told => term.begin_ending(cx.now.moment, Cause::KeyLost),
            _ => {}
        }
        self.review(cx);
    }
}

impl Term {
    /// For how long this report may be answered with a promise, if at all.
    fn promisable(&self, cx: &Context, lock: &LockName, heard: Heard) -> Option<Duration> {
        let wanted = match heard.report.stance {
            Stance::Holding { token, .. } => token == self.token,
            Stance::Waiting => self.mine && self.is_active(),
            Stance::Lapsed | Stance::Idle => false,
        };
        if !wanted || self.key.is_none() || self.gone_since.is_some() || cx.grip == Grip::None {
            None
        } else if self.is_recorded(cx, lock) {
            Some(self.lease())
        } else {
            // A successor may not know of this term, and waits only so long after its takeover.
            (cx.grip == Grip::Leased).then(|| self.lease().min(UNRECORDED_PROMISE))
        }
    }

    fn promise(&mut self, cx: &mut Context, lock: &LockName, session: &Session, heard: Heard) {
        let Some(lease) = self.promisable(cx, lock, heard) else { return };
        self.promised_until = self.promised_until.max(heard.at + lease);
        self.promised_from = self.promised_from.max(heard.report.sent);
        self.told = true;
        let promise =
            Promise { epoch: cx.epoch, token: self.token, slot: self.slot, from: heard.report.sent, lease };
        let waiting = heard.report.stance == Stance::Waiting;
        session.notify(cx, if waiting { Notice::Granted(promise) } else { Notice::Renewed(promise) });
    }
}
