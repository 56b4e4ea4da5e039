//! Why each candidate holds a lock or does not, by the controller's own rules.

use std::cmp::Reverse;

use serde::Serialize;
use tenure_rules::{Life, Pod, is_candidate, is_eligible, priority};

use crate::api::{
    ConditionStatus, ConditionType, LockSpec, LockStatus, Mode, NodeName, PodName, Reason, TermState, names,
};

#[derive(Serialize)]
pub struct Candidate {
    pub pod: PodName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// Absent for a missing pod, and for a malformed annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i64>,
    pub state: State,
    pub message: String,
}

#[derive(Clone, Copy, Serialize, strum::Display)]
pub enum State {
    Holder,
    Eligible,
    Ineligible,
    Missing,
}

/// The pods that the lock names or selects, highest priority first.
pub fn of(spec: &LockSpec, status: &LockStatus, pods: &[Pod]) -> Vec<Candidate> {
    let holders = pods.iter().filter(|pod| status.terms.iter().any(|term| term.pod_uid == pod.uid));
    let weakest_holder = holders.filter_map(|pod| priority(spec, pod)).min();
    let lock = Lock { spec, status, weakest_holder };
    if spec.selector.is_none() {
        let by_name = |name: &PodName| match pods.iter().find(|pod| pod.name == *name) {
            Some(pod) => lock.judge(pod),
            None => Candidate {
                pod: name.clone(),
                node: None,
                priority: None,
                state: State::Missing,
                message: "no pod of this name exists in the namespace".to_owned(),
            },
        };
        return spec.pods.iter().map(by_name).collect();
    }
    let mut selected: Vec<_> =
        pods.iter().filter(|pod| is_candidate(spec, pod)).map(|pod| lock.judge(pod)).collect();
    selected.sort_by_key(|candidate| Reverse(candidate.priority.unwrap_or_default()));
    selected
}

struct Lock<'a> {
    spec: &'a LockSpec,
    status: &'a LockStatus,
    weakest_holder: Option<i64>,
}

impl Lock<'_> {
    fn judge(&self, pod: &Pod) -> Candidate {
        let priority = priority(self.spec, pod);
        let (state, mut message) = match self.status.terms.iter().find(|term| term.pod_uid == pod.uid) {
            Some(term) if term.state == TermState::Ending => (State::Holder, "its term is ending".to_owned()),
            Some(_)
                if self
                    .status
                    .condition(ConditionType::Held)
                    .is_some_and(|it| it.reason == Reason::AwaitingProof) =>
            {
                (State::Holder, "is silent, and may still be at work".to_owned())
            }
            Some(_) if self.spec.slots == 1 => (State::Holder, "holds the lock".to_owned()),
            Some(term) => (State::Holder, format!("holds slot {}", term.slot)),
            None if !is_eligible(self.spec, pod) => (State::Ineligible, shortcoming(pod).to_owned()),
            None if self.spec.mode == Mode::Keys => (State::Eligible, self.membership(pod)),
            None if self.spec.mode == Mode::Agent => (State::Eligible, self.agent_obstacle(pod, priority)),
            None => {
                (State::Eligible, self.obstacle(pod, priority).unwrap_or("no grant is recorded yet").into())
            }
        };
        if priority.is_none() {
            message =
                format!("{message}; its {} is not an integer, so it ranks as 0", names::PRIORITY_ANNOTATION);
        }
        Candidate { pod: pod.name.clone(), node: pod.node.clone(), priority, state, message }
    }

    fn membership(&self, pod: &Pod) -> String {
        match self.status.members.iter().filter(|member| member.pod_uid == pod.uid).count() {
            0 => "has no member: none of its processes is asking for keys".to_owned(),
            1 => "has 1 member".to_owned(),
            count => format!("has {count} members"),
        }
    }

    /// Only the controller knows which agents are connected.
    fn agent_obstacle(&self, pod: &Pod, priority: Option<i64>) -> String {
        match self.obstacle(pod, priority) {
            Some(obstacle) => format!("if its agent is asking: {obstacle}"),
            None => "a slot is free, so the controller has probably not heard from its agent".to_owned(),
        }
    }

    /// What status shows to be in the way of an eligible candidate.
    fn obstacle(&self, pod: &Pod, priority: Option<i64>) -> Option<&'static str> {
        let Self { spec, status, weakest_holder } = self;
        let Some(ready) = status.condition(ConditionType::Ready) else {
            return Some("no controller has served the lock yet");
        };
        let outranks = priority.zip(*weakest_holder).is_some_and(|(own, holder)| own > holder);
        Some(if spec.suspend {
            "the lock is suspended"
        } else if ready.status == ConditionStatus::False {
            "the controller cannot grant the lock: see the condition Ready"
        } else if ready.reason == Reason::HeldExternally {
            "another party has the Redis key"
        } else if status.terms.len() < spec.slots.into() {
            return None;
        } else if status.terms.iter().any(|term| term.pod == pod.name) {
            "waits until an earlier pod of this name is known to have stopped"
        } else if status.terms.iter().any(|term| term.state == TermState::Ending) {
            "waits until the ending term is known to be over"
        } else if outranks && spec.preempt {
            "outranks a holder, and preempts it after the hold-off"
        } else if outranks {
            "outranks a holder, but spec.preempt is off"
        } else {
            "waits for a holder's term to end"
        })
    }
}

fn shortcoming(pod: &Pod) -> &'static str {
    match pod.life {
        Life::Finished => "has finished",
        _ if pod.terminating.is_some() => "is terminating",
        Life::NotRunning => "not all of its containers run",
        Life::Running | Life::Ready => "is not Ready",
    }
}
