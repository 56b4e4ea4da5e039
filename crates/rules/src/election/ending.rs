//! When a term must end, and what proves that it has.

use std::time::Duration;

use tenure_protocol::{Cause, Stance};

use super::Entry;
use super::delivery::Delivery;
use super::ranking::{is_candidate, is_eligible};
use super::sessions::{Session, session_of};
use super::term::Term;
use crate::api::{LockId, Takeover};
use crate::context::Context;
use crate::{Label, Life, Lock, News, Pod, WaitId};

/// Beyond its grace period, how long a terminating holder may take before the lock says what it waits for.
const KUBELET_ALLOWANCE: Duration = Duration::from_secs(5);

pub fn waits_for_proof(lock: Option<&Lock>) -> bool {
    lock.and_then(|lock| lock.spec.pod_mode).unwrap_or_default().takeover == Takeover::Confirmed
}

impl Entry {
    /// Begins to end the terms that may not go on.
    pub(super) fn judge_terms(&mut self, cx: &mut Context, lock: Option<&Lock>) {
        for term in self.duty.terms.iter_mut().filter(|term| term.is_running()) {
            let pod = term.pod(cx);
            if pod.is_none() {
                term.gone_since.get_or_insert(cx.now.moment);
            }
            // Someone else may have put the label there.
            let label = pod.and_then(|pod| pod.mark(&self.key.name)).map(|mark| mark.label);
            term.told |= term.agent.is_none() && label == Some(Label::Held);
            if let Some(cause) =
                lock.filter(|_| term.is_active()).and_then(|lock| term.reason_to_end(cx, lock, pod))
            {
                term.begin_ending(cx.now.moment, cause);
            }
        }
        if let Some(lock) = lock {
            self.plan_handover(cx, lock);
            self.preempt(cx, lock);
        }
    }

    pub(super) fn look_for_proof(&mut self, cx: &mut Context, lock: Option<&Lock>) {
        for term in self.duty.terms.iter_mut().filter(|term| term.is_running()) {
            let session = session_of(&self.sessions, term);
            let proof = if term.pod(cx).is_some_and(|pod| term.has_terminated(pod, session)) {
                Some(Cause::Terminated)
            } else if term.agent.is_some() {
                term.agent_has_stopped(cx, session)
            } else if cx.may_decide() {
                let ending = term.ending.map(|(cause, _)| cause);
                ending.filter(|_| term.pod_has_stopped(cx, &self.key, lock))
            } else {
                None
            };
            if let Some(proof) = proof {
                term.stopped = Some(term.ending.map_or(proof, |(cause, _)| cause));
                term.delivery.forget(cx);
            }
        }
    }

    /// Frees the slots of stopped terms. It waits for no write to their pods: their records hold back the label.
    pub(super) fn retire_stopped(&mut self, cx: &mut Context) {
        let mut ended = Vec::new();
        for term in self.duty.terms.iter_mut().filter(|term| !term.retired) {
            let Some(cause) = term.stopped else { continue };
            term.release_key(cx, &self.key);
            term.retired = true;
            self.duty.spent.add(term.token);
            if !term.is_stray() {
                ended.push(News::Ended { pod: term.pod.clone(), token: term.token, cause });
            }
        }
        for news in ended {
            self.announce(cx, news);
        }
    }

    /// A retired term is remembered while something stored names it, so that it is not adopted again.
    pub(super) fn forget_retired(&mut self, cx: &Context, lock: Option<&Lock>) {
        let named =
            |term: &Term| lock.is_some_and(|lock| lock.status.terms.iter().any(|it| it.token == term.token));
        self.duty.terms.retain(|term| !term.retired || named(term) || term.is_recorded(cx, &self.key.name));
    }

    pub fn node_seen(&mut self, cx: &mut Context, wait: WaitId) {
        if let Some(term) =
            self.duty.terms.iter_mut().find(|term| term.delivery == Delivery::AwaitingNode(wait))
        {
            term.delivery = Delivery::DeliveredAt(cx.now.moment);
            self.review(cx);
        }
    }
}

impl Term {
    /// Drops a term that another active has ended.
    pub fn write_off(&mut self, cx: &mut Context) {
        (self.stopped, self.retired) = (Some(Cause::Inherited), true);
        self.delivery.forget(cx);
    }

    fn reason_to_end(&mut self, cx: &mut Context, lock: &Lock, pod: Option<&Pod>) -> Option<Cause> {
        let Some(pod) = pod else { return Some(Cause::PodDeleted) };
        if lock.spec.suspend {
            Some(Cause::Suspended)
        } else if self.slot >= lock.spec.slots {
            Some(Cause::Shrunk)
        } else if !is_candidate(&lock.spec, pod) {
            Some(Cause::Ineligible)
        } else if self.agent.is_some() {
            let finished = (pod.life == Life::Finished).then_some(Cause::Terminated);
            finished.or(self.key.is_none().then_some(Cause::KeyLost))
        } else if let Some(grace) = pod.terminating {
            let since = *self.terminating_since.get_or_insert(cx.now.moment);
            let overdue = since + Duration::from_secs(grace.into()) + KUBELET_ALLOWANCE;
            (!self.told || !waits_for_proof(Some(lock)) || cx.reached(overdue)).then_some(Cause::PodDeleted)
        } else {
            (pod.life != Life::Finished && !is_eligible(&lock.spec, pod)).then_some(Cause::Ineligible)
        }
    }

    fn has_terminated(&self, pod: &Pod, session: Option<&Session>) -> bool {
        // An agent that is still connected has outlived its pod's containers, and is told to stop instead.
        (pod.life == Life::Finished && session.is_none())
            || self.agent.as_ref().is_some_and(|agent| pod.terminated_agents.contains(agent))
    }

    fn agent_has_stopped(&mut self, cx: &mut Context, session: Option<&Session>) -> Option<Cause> {
        let heard = session.and_then(|session| session.heard);
        if let Some(heard) = heard {
            // Only the active that granted a term knows which report the grant answered.
            let gave_up =
                self.mine && heard.report.stance == Stance::Idle && heard.report.sent > self.promised_from;
            if heard.report.finished >= self.token || gave_up {
                return Some(Cause::Released);
            }
            if heard.report.stance == (Stance::Holding { token: self.token, epoch: cx.epoch }) {
                self.inherited_until = self.inherited_until.min(heard.at + self.lease());
            }
        }
        if !self.told && (heard.is_none() || self.ending.is_some()) {
            return Some(Cause::Released);
        }
        // After a restore of etcd, a replica that the Lease does not show may have made promises until then.
        let unseen_until = cx.authority.active_since().max(cx.authority.found_at()) + self.lease();
        let expired = cx.may_decide()
            && cx.reached(self.promised_until)
            && cx.reached(self.inherited_until)
            && cx.reached(unseen_until);
        expired.then_some(Cause::Expired)
    }

    /// For a Pod-mode term that is ending: whether its pod can no longer believe that it leads.
    fn pod_has_stopped(&mut self, cx: &mut Context, key: &LockId, lock: Option<&Lock>) -> bool {
        if !self.told || !waits_for_proof(lock) {
            return true;
        }
        let Some(pod) = self.pod(cx).filter(|_| self.gone_since.is_none()) else {
            return self.gone_since.is_some_and(|since| cx.reached(since + self.lease()));
        };
        let unlabelled = pod.mark(&key.name).is_some_and(|mark| mark.label != Label::Held);
        // A label change never reaches the downward API of a terminating pod.
        if pod.terminating.is_some() || !unlabelled || !self.is_recorded_exactly(cx, &key.name) {
            self.delivery.forget(cx);
            return false;
        }
        self.delivery.follow(cx, key, pod).is_some_and(|delivered| cx.reached(delivered + self.lease()))
    }
}
