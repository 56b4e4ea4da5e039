//! A holder in Pod mode. Nothing stops it, so the active must know that it can have seen its label go.
//!
//! A kubelet renews its node's Lease even while it sees no changes to pods. So for a pod that reads its role from
//! files, the kubelet must report a generation that came after the label went. Its node must then be Ready, since a
//! kubelet whose network plugin is down reports the generation and leaves the files. A pod with no such files hears
//! nothing from the kubelet, and its node need only be in touch.

use std::time::Duration;

use tenure_protocol::{Moment, NodeName, rule};

use crate::context::Context;
use crate::{Action, NodeSign, Pod, WaitId};

/// Beyond its grace period, how long a terminating holder may take before the lock says what it waits for.
const KUBELET_ALLOWANCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct PodHolder {
    terminating_since: Option<Moment>,
    delivery: Delivery,
}

/// How far the news that the label is off has got.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Delivery {
    #[default]
    NotAwaited,
    /// The pod had this generation when its label was seen to be off.
    AwaitingKubelet(i64),
    AwaitingNode(WaitId),
    DeliveredAt(Moment),
}

impl PodHolder {
    /// Notes that the pod is terminating, and returns when it should have finished.
    pub fn terminating(&mut self, now: Moment, grace_seconds: u32) -> Moment {
        *self.terminating_since.get_or_insert(now)
            + Duration::from_secs(grace_seconds.into())
            + KUBELET_ALLOWANCE
    }

    /// Looks at a pod whose label is off, and takes the next step towards knowing that this has reached it.
    pub fn follow_delivery(&mut self, cx: &mut Context, pod: &Pod) {
        let files = rule!("heartbeat-is-no-proof-for-files", pod.files);
        let node =
            pod.node.as_ref().filter(|_| rule!("node-must-report-in", true, without = pod.files.is_some()));
        self.delivery = match (self.delivery, node, files) {
            (Delivery::NotAwaited, None, _) => Delivery::DeliveredAt(cx.now.moment),
            (Delivery::NotAwaited, Some(node), None) => await_node(cx, node, NodeSign::Heartbeat),
            // After a restore of etcd, the kubelet may report a generation that the pod has yet to reach again.
            (Delivery::NotAwaited, _, Some(files)) => Delivery::AwaitingKubelet(
                files.synced.map_or(files.generation, |it| it.max(files.generation)),
            ),
            (Delivery::AwaitingKubelet(seen), Some(node), Some(files))
                if files.synced
                    > Some(rule!("kubelet-must-report-a-later-generation", seen, without = seen - 1)) =>
            {
                await_node(cx, node, NodeSign::Ready)
            }
            (unchanged, ..) => unchanged,
        };
    }

    pub fn node_seen(&mut self, now: Moment, wait: WaitId) {
        if self.delivery == Delivery::AwaitingNode(wait) {
            self.delivery = Delivery::DeliveredAt(now);
        }
    }

    pub fn delivered_at(&self) -> Option<Moment> {
        if let Delivery::DeliveredAt(moment) = self.delivery { Some(moment) } else { None }
    }

    /// Whether the pod's generation has yet to be raised. A change of labels does not raise it.
    pub fn needs_a_nudge(&self, pod: &Pod) -> bool {
        let (Delivery::AwaitingKubelet(seen), Some(files)) = (self.delivery, pod.files) else { return false };
        files.synced.is_some() && files.generation <= seen
    }

    pub fn forget_delivery(&mut self, cx: &mut Context) {
        if let Delivery::AwaitingNode(wait) = std::mem::take(&mut self.delivery) {
            cx.emit(Action::CancelNodeWait(wait));
        }
    }
}

fn await_node(cx: &mut Context, node: &NodeName, sign: NodeSign) -> Delivery {
    let wait = cx.await_node(node, sign);
    Delivery::AwaitingNode(wait)
}
