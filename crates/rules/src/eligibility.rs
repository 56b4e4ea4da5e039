//! What a lock's spec says about a pod.

use crate::api::{Eligibility, LockSpec, Mode, Takeover};
use crate::{Identity, Life, Lock, Pod, Priority};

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

/// Whether an agent can be a member of a Keys lock. A member's holds can outlast its pod's labels, its pod's object
/// and its lock.
pub fn may_hold_keys(agent: &Identity, lock: Option<&Lock>, pod: Option<&Pod>) -> bool {
    let lock = lock.filter(|lock| lock.spec.mode == Mode::Keys);
    lock.zip(pod).is_some_and(|(lock, pod)| is_candidate(&lock.spec, pod))
        || lock.is_some_and(|lock| lock.status.members.iter().any(|it| it.pod_uid == agent.pod_uid))
        || pod.and_then(|pod| pod.mark(&agent.lock.name)).is_some_and(|mark| !mark.key_members.is_empty())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mark;
    use crate::api::MemberStatus;
    use crate::fixture::{lock, pod};

    #[test]
    fn only_a_candidate_or_a_member_may_hold_keys() {
        let (keys, other_mode, candidate, stranger) =
            (lock(Mode::Keys), lock(Mode::Agent), pod("a"), pod("z"));
        let entry = MemberStatus::of_a_newcomer(&keys, &stranger, &"agent".into());
        let mark = Mark { key_members: [entry.record(&"ours".into())].into(), ..Mark::default() };
        let marked = Pod { marks: [(keys.id.name.clone(), mark)].into(), ..stranger.clone() };
        let mut listing = keys.clone();
        listing.status.members.push(entry);
        for (case, name, lock, pod, may_hold) in [
            ("a candidate", "a", Some(&keys), Some(&candidate), true),
            ("another mode", "a", Some(&other_mode), Some(&candidate), false),
            ("no lock", "a", None, Some(&candidate), false),
            ("no pod", "a", Some(&keys), None, false),
            ("no candidate", "z", Some(&keys), Some(&stranger), false),
            ("a member whose pod is gone", "z", Some(&listing), None, true),
            ("another pod is a member", "y", Some(&listing), None, false),
            ("a member whose lock is gone", "z", None, Some(&marked), true),
        ] {
            let agent = Identity {
                lock: keys.id.clone(),
                pod: name.into(),
                pod_uid: name.into(),
                agent: "agent".into(),
                observe: false,
                keys: true,
            };
            assert_eq!(may_hold_keys(&agent, lock, pod), may_hold, "{case}");
        }
    }
}
