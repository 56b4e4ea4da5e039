//! A member as status lists it, and as its pod records it.

use std::time::Duration;

use crate::api::{AgentId, Binding, Installation, MemberStatus, Mode, valid_lease};
use crate::eligibility::is_candidate;
use crate::{Identity, Lock, MemberRecord, Pod};

/// Whether an agent can be a member of a Keys lock. A member's holds can outlast its pod's labels, its pod's object
/// and its lock.
pub fn may_hold_keys(agent: &Identity, lock: Option<&Lock>, pod: Option<&Pod>) -> bool {
    let lock = lock.filter(|lock| lock.spec.mode == Mode::Keys);
    lock.zip(pod).is_some_and(|(lock, pod)| is_candidate(&lock.spec, pod))
        || lock.is_some_and(|lock| lock.status.members.iter().any(|it| it.pod_uid == agent.pod_uid))
        || pod.and_then(|pod| pod.mark(&agent.lock.name)).is_some_and(|mark| !mark.key_members.is_empty())
}

impl MemberStatus {
    pub(crate) fn of_a_newcomer(lock: &Lock, pod: &Pod, agent: &AgentId) -> Self {
        Self {
            pod: pod.name.clone(),
            pod_uid: pod.uid.clone(),
            node: pod.node.clone(),
            agent: agent.clone(),
            binding: Binding::default(),
            lease_duration_seconds: valid_lease(lock.spec.lease_duration_seconds),
            orphaned: false,
        }
    }

    pub(crate) fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_duration_seconds.into())
    }

    pub(crate) fn record(&self, installation: &Installation) -> MemberRecord {
        let Self { pod_uid, agent, binding, lease_duration_seconds, .. } = self.clone();
        MemberRecord { installation: installation.clone(), pod_uid, agent, binding, lease_duration_seconds }
    }
}

impl MemberRecord {
    /// The entry of a member that only its pod's record shows, as when its lock has been deleted.
    pub(crate) fn entry(&self, pod: &Pod) -> MemberStatus {
        MemberStatus {
            pod: pod.name.clone(),
            pod_uid: pod.uid.clone(),
            node: pod.node.clone(),
            agent: self.agent.clone(),
            binding: self.binding,
            lease_duration_seconds: self.lease_duration_seconds,
            orphaned: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mark;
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
                runs_a_command: false,
                keys: true,
            };
            assert_eq!(may_hold_keys(&agent, lock, pod), may_hold, "{case}");
        }
    }
}
