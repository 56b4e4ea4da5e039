//! The reasons and messages of conditions. A message changes only when its cause does, since each
//! change is a write.

use tenure_protocol::Moment;

use super::delivery::Delivery;
use super::keys::is_forbidden;
use super::term::Term;
use super::{Entry, marks};
use crate::Lock;
use crate::api::{Mode, Reason};
use crate::context::Context;

const NAMES_SHOWN: usize = 5;

pub const FORBIDDEN_KEY: &str = "this installation does not allow this sharedKey for this namespace: add a prefix \
    of it to the chart value sharedKeys. Tenure's own keys are never allowed";
pub const SUSPENDED: &str = "spec.suspend is set: unset it to grant the lock again";

impl Entry {
    /// What keeps the controller from serving the lock.
    pub(super) fn impediment(&self, cx: &Context, lock: &Lock) -> Option<(Reason, String)> {
        if is_forbidden(cx, lock) {
            return Some((Reason::Forbidden, FORBIDDEN_KEY.to_owned()));
        }
        if let Some((pod, refusal)) = marks::refusal(&self.pending_marks) {
            let message = format!(
                "the controller may not label pod {pod}: mend its RBAC or the admission policy: {refusal}"
            );
            return Some((Reason::Forbidden, message));
        }
        let setback =
            self.duty.setback.as_ref().filter(|setback| setback.reason == Reason::StoreUnavailable)?;
        Some((setback.reason, setback.message.clone()))
    }

    /// Why the lock is held, or is not.
    pub(super) fn explain(&self, cx: &Context, lock: &Lock, terms: &[&Term]) -> (Reason, String) {
        let mut holders = terms.iter().filter(|term| term.holds(cx.now.moment));
        if let Some(first) = holders.next() {
            let message = match lock.spec.slots {
                1 => format!("pod {} holds the lock", first.pod),
                slots => format!("{} of {slots} slots are held", 1 + holders.count()),
            };
            (Reason::Granted, message)
        } else if let Some(impediment) = self.impediment(cx, lock) {
            impediment
        } else if let Some(term) = self.live_terms().next() {
            (Reason::AwaitingProof, term.awaited_proof(cx))
        } else if let Some(pod) = self.duty.witnesses.first() {
            let message = format!(
                "pod {pod} says that it holds a term that status has lost, as after a restore of etcd. The lock \
                 moves on when its agent has stopped, or within one lease of its silence"
            );
            (Reason::AwaitingProof, message)
        } else if lock.spec.suspend {
            (Reason::Suspended, SUSPENDED.to_owned())
        } else if let Some(setback) = &self.duty.setback {
            (setback.reason, setback.message.clone())
        } else {
            self.explain_candidates(cx, lock)
        }
    }

    fn explain_candidates(&self, cx: &Context, lock: &Lock) -> (Reason, String) {
        let spec = &lock.spec;
        let missing: Vec<&str> =
            spec.pods.iter().filter(|name| cx.pods.get(name).is_none()).map(|name| &**name).collect();
        let mut names = missing[..missing.len().min(NAMES_SHOWN)].join(", ");
        if missing.len() > NAMES_SHOWN {
            names.push_str(" and others");
        }
        if cx.pods.candidates(spec, &self.tags).next().is_none() {
            let message = match spec.selector {
                Some(_) => "no pod in this namespace matches spec.selector: create one, or mend the selector"
                    .to_owned(),
                None => format!("no pod in spec.pods exists in this namespace: create one of {names}"),
            };
            return (Reason::NoCandidates, message);
        }
        if spec.mode == Mode::Agent {
            return (
                Reason::Idle,
                format!("no agent is asking: a candidate must use `tenure run --lock {}`", lock.key.name),
            );
        }
        let needed = spec.pod_mode.unwrap_or_default().eligibility;
        let absent = if missing.is_empty() { String::new() } else { format!("; missing: {names}") };
        let message = format!(
            "no candidate is {needed} and not terminating: see why with `kubectl describe pod`{absent}"
        );
        (Reason::NoEligibleCandidates, message)
    }
}

impl Term {
    /// An agent holds through its drain, but not while only a quarantine keeps its term alive.
    fn holds(&self, now: Moment) -> bool {
        match self.agent {
            Some(_) => {
                !self.told || (self.gone_since.is_none() && !self.orphaned && !self.is_only_quarantined(now))
            }
            None => self.ending.is_none(),
        }
    }

    fn is_only_quarantined(&self, now: Moment) -> bool {
        self.promised_until <= now && now < self.inherited_until
    }

    fn awaited_proof(&self, cx: &Context) -> String {
        let (pod, node) = (&self.pod, self.node.as_deref().unwrap_or("(none)"));
        let cure = format!(
            "If the node is lost, make sure that it is off, then run `kubectl delete pod {pod} --force`"
        );
        let wait = if self.agent.is_some() && self.is_only_quarantined(cx.now.moment) {
            "its agent is silent, but may still be in touch with an earlier controller that is cut off. Reconnect \
             the node; otherwise the term ends with the quarantine, which lasts as long as extensionLimit"
                .to_owned()
        } else if self.gone_since.is_some() {
            "it is gone, but its processes may linger. The lock moves on within one lease".to_owned()
        } else if self.agent.is_some() {
            "it is draining. The lock moves on when its agent releases, or within one lease of its silence"
                .to_owned()
        } else if self.pod(cx).is_some_and(|pod| pod.terminating.is_some()) {
            format!("the kubelet has not reported that its containers have ended. {cure}")
        } else if matches!(self.delivery, Delivery::DeliveredAt(_)) || self.node.is_none() {
            "it is given one lease to see that its label is off".to_owned()
        } else if let Some(files) = self.pod(cx).and_then(|pod| pod.files) {
            match files.synced {
                Some(_) => {
                    format!(
                        "its files say that it leads until its kubelet takes up the change, on a node that is Ready. {cure}"
                    )
                }
                None => format!(
                    "its files may say that it leads, and its kubelet cannot report otherwise, as those of \
                     Kubernetes 1.34 and later do. Run `kubectl delete pod {pod}`"
                ),
            }
        } else {
            format!("it cannot see that its label is off until its node reports in. {cure}")
        };
        format!("pod {pod} on node {node} may still be leading: {wait}")
    }
}
