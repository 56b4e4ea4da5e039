//! Which candidates are eligible, and which is the best.

use std::cmp::Reverse;

use super::Entry;
use super::sessions::Session;
use crate::api::{Eligibility, LockSpec, Mode, names};
use crate::context::Context;
use crate::{Life, Lock, News, Pod, Priority};

/// Whether the lock names or selects the pod.
pub fn is_candidate(spec: &LockSpec, pod: &Pod) -> bool {
    match &spec.selector {
        Some(selector) => selector.matches(&pod.labels),
        None => spec.pods.contains(&pod.name),
    }
}

/// Whether a candidate is in a state to start a term.
pub fn is_eligible(spec: &LockSpec, pod: &Pod) -> bool {
    match (spec.mode, spec.pod_mode.unwrap_or_default().eligibility) {
        (Mode::Agent, _) => pod.life != Life::Finished,
        (Mode::Pod, _) if pod.terminating.is_some() => false,
        (Mode::Pod, Eligibility::Ready) => pod.life == Life::Ready,
        (Mode::Pod, Eligibility::Running) => matches!(pod.life, Life::Ready | Life::Running),
    }
}

/// A candidate's priority, where higher wins; `None` if its annotation is malformed.
pub fn priority(spec: &LockSpec, pod: &Pod) -> Option<i64> {
    match (&spec.selector, pod.priority) {
        (Some(_), Priority::Of(priority)) => Some(priority),
        (Some(_), Priority::Malformed) => None,
        (None, _) => spec.pods.iter().zip(0..).find(|(name, _)| **name == pod.name).map(|(_, rank)| -rank),
    }
}

/// A candidate that could be granted a term now.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub pod: &'a Pod,
    pub session: Option<&'a Session>,
}

impl Entry {
    pub(super) fn applicants<'a>(
        &'a self,
        cx: &Context<'a>,
        spec: &'a LockSpec,
    ) -> impl Iterator<Item = Applicant<'a>> + use<'a> {
        let (pods, now) = (cx.pods, cx.now.moment);
        let all: Box<dyn Iterator<Item = Applicant<'a>>> = match spec.mode {
            Mode::Pod => {
                Box::new(pods.candidates(spec, &self.tags).map(|pod| Applicant { pod, session: None }))
            }
            Mode::Agent => Box::new(
                self.sessions.iter().filter(move |it| it.is_waiting() && !it.is_silent(now)).filter_map(
                    |session| {
                        let pod = pods
                            .instance(&session.pod, &session.pod_uid)
                            .filter(|pod| is_candidate(spec, pod))?;
                        Some(Applicant { pod, session: Some(session) })
                    },
                ),
            ),
        };
        let next = self.next_token(cx);
        all.filter(move |it| {
            is_eligible(spec, it.pod)
                && self.live_term_of(&it.pod.uid).is_none()
                && !it.session.is_some_and(|session| session.has_finished(next))
        })
    }

    pub(super) fn best<'a>(
        &self,
        cx: &Context,
        spec: &LockSpec,
        applicants: impl Iterator<Item = Applicant<'a>>,
    ) -> Option<Applicant<'a>> {
        applicants.min_by_key(|&Applicant { pod, session }| {
            (
                self.duty.succession.rank(pod),
                pod.terminating.is_some(),
                Reverse(priority(spec, pod).unwrap_or_default()),
                pod.node.as_ref().is_some_and(|node| cx.cordoned.contains(node)),
                session.map(|session| (session.waiting_since, session.id)),
                // The newest pod, so that a rollout does not tour the old ones.
                Reverse(pod.created),
                &pod.name,
            )
        })
    }

    pub(super) fn warn_of_malformed_priorities(&mut self, cx: &mut Context, lock: &Lock) {
        let Some(selector) = &lock.spec.selector else { return };
        let (pods, warned) = (cx.pods, std::mem::take(&mut self.duty.warned_of_priority));
        for pod in pods.with_malformed_priority().filter(|pod| selector.matches(&pod.labels)) {
            self.duty.warned_of_priority.push(pod.uid.clone());
            if !warned.contains(&pod.uid) {
                let message = format!(
                    "the annotation {} of pod {} is not an integer: until it is, the pod ranks as 0, \
                     and neither preempts nor is preempted",
                    names::PRIORITY_ANNOTATION,
                    pod.name
                );
                self.announce(cx, News::Warning { reason: "InvalidPriority", message });
            }
        }
    }
}
