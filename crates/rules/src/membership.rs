//! A member as status lists it, and as its pod records it.

use std::time::Duration;

use crate::api::{AgentId, Binding, Installation, MemberStatus, valid_lease};
use crate::{Lock, MemberRecord, Pod};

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
