//! Whether a Pod-mode holder can have learnt that its label is off.
//!
//! A kubelet renews its node's Lease even while it sees no changes to pods. So for a pod that reads its role from
//! files, the kubelet must report a generation that came after the label went. Its node must then be Ready, since a
//! kubelet whose network plugin is down reports the generation and leaves the files. A pod with no such files hears
//! nothing from the kubelet, and its node need only be in touch.

use tenure_protocol::Moment;

use crate::api::{LockId, NodeName};
use crate::context::Context;
use crate::{Action, NodeSign, Pod, WaitId};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Delivery {
    #[default]
    NotAwaited,
    AwaitingNode(WaitId),
    /// The pod had this generation when its label was seen to be off.
    AwaitingKubelet(i64),
    DeliveredAt(Moment),
}

impl Delivery {
    /// Looks at a pod whose label is off, and returns when that reached it.
    pub fn follow(&mut self, cx: &mut Context, lock: &LockId, pod: &Pod) -> Option<Moment> {
        *self = match (*self, &pod.node, pod.files) {
            (Self::NotAwaited, None, _) => Self::DeliveredAt(cx.now.moment),
            // After a restore of etcd, the kubelet may report a generation that the pod has yet to reach again.
            (Self::NotAwaited, _, Some(files)) => {
                Self::AwaitingKubelet(files.generation.max(files.synced.unwrap_or(0)))
            }
            (Self::NotAwaited, Some(node), None) => Self::await_node(cx, lock, node, NodeSign::Heartbeat),
            (Self::AwaitingKubelet(generation), Some(node), Some(files))
                if files.synced > Some(generation) =>
            {
                Self::await_node(cx, lock, node, NodeSign::Ready)
            }
            (unchanged, ..) => unchanged,
        };
        if let Self::DeliveredAt(moment) = *self { Some(moment) } else { None }
    }

    fn await_node(cx: &mut Context, lock: &LockId, node: &NodeName, sign: NodeSign) -> Self {
        *cx.waits_begun += 1;
        let wait = WaitId(*cx.waits_begun);
        cx.emit(Action::AwaitNode(lock.clone(), wait, node.clone(), sign));
        Self::AwaitingNode(wait)
    }

    /// Whether the pod's generation has yet to be raised. A change of labels does not raise it.
    pub fn needs_a_nudge(self, pod: &Pod) -> bool {
        matches!((self, pod.files), (Self::AwaitingKubelet(seen), Some(files)) if files.synced.is_some() && files.generation <= seen)
    }

    pub fn forget(&mut self, cx: &mut Context) {
        if let Self::AwaitingNode(wait) = std::mem::take(self) {
            cx.emit(Action::CancelNodeWait(wait));
        }
    }
}
