//! Answering the agents that have a term. A promise says that the slot goes to nobody else for one lease.

use std::time::Duration;

use tenure_protocol::{Cause, Notice, Promise, Stance, Token, rule};

use super::sessions::{Heard, Session, Sessions};
use super::slots::Slots;
use super::term::{Origin, Phase, Term, UNRECORDED_PROMISE};
use crate::authority::Strength;
use crate::context::Context;
use crate::{KeyOperation, KeyReply};

#[derive(Default)]
pub struct Promises {
    /// A report that waits for Redis to extend the shared key. Its answer can outlast an epoch.
    awaiting_key: Option<Box<(Token, Heard)>>,
}

impl Promises {
    pub fn is_idle(&self) -> bool {
        self.awaiting_key.is_none()
    }

    /// Answers each holder's latest report, once.
    pub fn answer_holders(&mut self, cx: &mut Context, slots: &mut Slots, sessions: &Sessions) {
        if !may_promise(cx) {
            return;
        }
        for term in slots.running_mut() {
            let Some(session) = term.session(sessions) else { continue };
            let Some(heard) = session.heard() else { continue };
            if term.agent().is_some_and(|agent| agent.awaits_answer_to(heard.report.sent))
                && self.answer(cx, term, session, heard)
                && let Some(agent) = term.agent_mut()
            {
                agent.answered_up_to(heard.report.sent);
            }
        }
    }

    /// Returns false if the report may yet get a better answer.
    fn answer(&mut self, cx: &mut Context, term: &mut Term, session: &Session, heard: Heard) -> bool {
        let (Some(epoch), Some(token)) = (cx.epoch, term.token()) else { return false };
        let gets_a_promise = longest_promise(cx, term, heard).is_some();
        if !gets_a_promise || !rule!("shared-key-is-extended-before-a-promise", term.has_shared_key()) {
            promise(cx, term, session, heard);
        } else if self.awaiting_key.is_some() {
            return false;
        } else {
            // Outsiders go by the key alone, so it must be extended first, to outlast the promise.
            self.awaiting_key = Some(Box::new((token, heard)));
            term.use_key(cx, KeyOperation::Extend(term.lease()));
        }
        if let Phase::Ending { cause, .. } = term.phase() {
            let restartable = term.pod(cx).is_some_and(|pod| pod.restarts && pod.terminating.is_none());
            session.notify(cx, Notice::Stop { epoch, token, cause, restartable });
        } else if !may_start(term, heard) && matches!(heard.report.stance, Stance::Waiting | Stance::Idle) {
            // The agent answers that it will never start the term, and that ends it.
            session.notify(cx, Notice::Withdrawn { token });
        } else {
            return gets_a_promise;
        }
        true
    }

    /// Takes Redis's answer about a shared key; `None` if Redis failed.
    pub fn key_extended(
        &mut self,
        cx: &mut Context,
        reply: Option<KeyReply>,
        slots: &mut Slots,
        sessions: &Sessions,
    ) {
        let Some((token, heard)) = self.awaiting_key.take().map(|boxed| *boxed) else { return };
        let Some(term) = slots.running_mut().find(|term| term.token() == Some(token)) else { return };
        match reply {
            Some(reply) if rule!("lost-shared-key-gets-no-promise", reply != KeyReply::Kept) => {
                term.lose_key();
                term.begin_ending(cx.now.moment, Cause::KeyLost);
                if let Some(agent) = term.agent_mut() {
                    agent.answer_again();
                }
            }
            Some(_) => {
                if let Some(session) = term.session(sessions) {
                    promise(cx, term, session, heard);
                }
            }
            // A waiter sends no heartbeats, so nothing else would lead to another try.
            None if !term.was_told() => term.begin_ending(cx.now.moment, Cause::KeyLost),
            None => {}
        }
    }
}

fn may_promise(cx: &Context) -> bool {
    rule!("promises-need-authority", cx.has_authority(), without = true)
}

/// An earlier active may have sent a status write that ends its term, and the write may still land. So a later
/// active renews such a term if it is running, but never starts it. Nor can a term start whose binding is void.
fn may_start(term: &Term, heard: Heard) -> bool {
    rule!("inherited-term-is-never-started", term.origin() == Origin::Granted, without = true)
        && term.binding().is_none_or(|binding| Some(binding) == heard.report.binding)
}

/// For how long this report may be answered with a promise, if at all.
fn longest_promise(cx: &Context, term: &Term, heard: Heard) -> Option<Duration> {
    let is_wanted = match heard.report.stance {
        Stance::Holding { token, .. } => Some(token) == term.token(),
        Stance::Waiting => may_start(term, heard) && term.is_active(),
        Stance::Lapsed | Stance::Idle => false,
    };
    let pod_is_gone = rule!("deleted-pod-gets-no-promise", term.gone_since().is_some());
    if !is_wanted || !term.has_key() || pod_is_gone || !may_promise(cx) {
        return None;
    }
    if term.outlives_its_lock(cx) {
        return Some(term.lease());
    }
    // If the lock were deleted now, a successor would find no sign of this term. It waits only so long for such
    // terms, counted from its takeover, and during an extension it may have taken over already.
    let short =
        rule!("unrecorded-promise-is-short", term.lease().min(UNRECORDED_PROMISE), without = term.lease());
    rule!("unrecorded-promise-needs-the-lease", cx.strength == Strength::Leased, without = true)
        .then_some(short)
}

fn promise(cx: &mut Context, term: &mut Term, session: &Session, heard: Heard) {
    let (Some(lease), Some(epoch), Some(token)) = (longest_promise(cx, term, heard), cx.epoch, term.token())
    else {
        return;
    };
    let Some(agent) = term.agent_mut() else { return };
    agent.promised(heard.report.sent, heard.at + lease);
    term.mark_told();
    let promise =
        Promise { epoch, token, slot: term.slot(), from: heard.report.sent, lease, binding: term.binding() };
    let starts = heard.report.stance == Stance::Waiting;
    session.notify(cx, if starts { Notice::Granted(promise) } else { Notice::Renewed(promise) });
}
