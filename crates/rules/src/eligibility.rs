//! What a lock's spec says about a pod.

use crate::api::{Eligibility, LockSpec, Mode, Takeover};
use crate::{Life, Lock, Pod, Priority};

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
        (Mode::Agent | Mode::Keys, _) => pod.life != Life::Finished,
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

/// Whether a Pod-mode term needs proof of its end. The terms of a deleted lock do.
pub fn waits_for_proof(lock: Option<&Lock>) -> bool {
    lock.and_then(|lock| lock.spec.pod_mode).unwrap_or_default().takeover == Takeover::Confirmed
}
