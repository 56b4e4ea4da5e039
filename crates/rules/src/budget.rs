//! Bounds the API writes in flight, and shares them between namespaces in turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::api::{LockId, LockName, Namespace, PodUid};

const MAX_WRITES: usize = 24;
/// Leaves room for the others when one namespace has a slow admission webhook.
const MAX_WRITES_PER_NAMESPACE: usize = 8;

/// Where a lock joins its namespace's queue.
#[derive(Clone, Copy)]
pub enum Place {
    /// For the write that completes a grant, so that in a storm no holder waits long for its label.
    Front,
    Back,
}

#[derive(Default)]
pub struct Budget {
    in_use: usize,
    shares: BTreeMap<Namespace, Share>,
    /// The namespaces with waiting locks, in the order of their turns.
    turns: VecDeque<Namespace>,
    /// Pods with a write in flight, or just finished, and the locks that wait for each.
    /// Two writes to one pod at once would only fail each other's precondition.
    pods: BTreeMap<PodUid, PodQueue>,
}

#[derive(Default)]
struct Share {
    in_use: usize,
    waiting: VecDeque<LockName>,
}

#[derive(Default)]
struct PodQueue {
    busy: bool,
    waiting: VecDeque<LockId>,
    /// The same locks, to tell quickly whether one is among them.
    members: BTreeSet<LockName>,
}

impl Budget {
    /// Takes a permit. While any lock waits, only the one whose turn it is gets one.
    pub fn acquire(&mut self, namespace: &Namespace, has_turn: bool) -> bool {
        let free = self.has_room(namespace) && (has_turn || self.turns.is_empty());
        if free {
            self.in_use += 1;
            self.shares.entry(namespace.clone()).or_default().in_use += 1;
        }
        free
    }

    fn has_room(&self, namespace: &Namespace) -> bool {
        self.in_use < MAX_WRITES
            && self.shares.get(namespace).is_none_or(|share| share.in_use < MAX_WRITES_PER_NAMESPACE)
    }

    pub fn release(&mut self, namespace: &Namespace, permits: usize) {
        let Some(share) = self.shares.get_mut(namespace) else { return };
        self.in_use -= permits;
        share.in_use -= permits;
        if share.in_use == 0 && share.waiting.is_empty() {
            self.shares.remove(namespace);
        }
    }

    pub fn enqueue(&mut self, lock: &LockId, place: Place) {
        let share = self.shares.entry(lock.namespace.clone()).or_default();
        if share.waiting.is_empty() {
            self.turns.push_back(lock.namespace.clone());
        }
        match place {
            Place::Front => share.waiting.push_front(lock.name.clone()),
            Place::Back => share.waiting.push_back(lock.name.clone()),
        }
    }

    /// The next waiting lock for which there is room.
    pub fn next_turn(&mut self) -> Option<LockId> {
        if self.in_use >= MAX_WRITES {
            return None;
        }
        let position = self.turns.iter().position(|namespace| self.has_room(namespace))?;
        let namespace = self.turns.remove(position)?;
        let share = self.shares.get_mut(&namespace)?;
        let name = share.waiting.pop_front()?;
        if !share.waiting.is_empty() {
            self.turns.push_back(namespace.clone());
        }
        self.release(&namespace, 0);
        Some(LockId { namespace, name })
    }

    /// Whether the pod has a write in flight. If so, the lock is called once that has finished.
    pub fn must_wait_for_pod(&mut self, pod: &PodUid, lock: &LockId) -> bool {
        let Some(queue) = self.pods.get_mut(pod).filter(|queue| queue.busy) else { return false };
        if queue.members.insert(lock.name.clone()) {
            queue.waiting.push_back(lock.clone());
        }
        true
    }

    pub fn set_pod_busy(&mut self, pod: &PodUid, busy: bool) {
        self.pods.entry(pod.clone()).or_default().busy = busy;
    }

    /// The next lock that waits for this pod, while the pod is free.
    pub fn next_for_pod(&mut self, pod: &PodUid) -> Option<LockId> {
        let queue = self.pods.get_mut(pod).filter(|queue| !queue.busy)?;
        let next = queue.waiting.pop_front();
        match &next {
            Some(lock) => drop(queue.members.remove(&lock.name)),
            None => drop(self.pods.remove(pod)),
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(namespace: &str, name: usize) -> LockId {
        LockId { namespace: namespace.into(), name: name.to_string().into() }
    }

    #[test]
    fn a_busy_namespace_leaves_room_for_a_quiet_one() {
        let mut budget = Budget::default();
        for name in 0..1000 {
            if !budget.acquire(&"busy".into(), false) {
                budget.enqueue(&key("busy", name), Place::Back);
            }
        }
        assert_eq!(budget.next_turn(), None);
        budget.enqueue(&key("quiet", 0), Place::Back);
        assert_eq!(budget.next_turn(), Some(key("quiet", 0)));
        assert!(budget.acquire(&"quiet".into(), true));
    }

    #[test]
    fn namespaces_take_turns() {
        let mut budget = Budget::default();
        for lock in [key("a", 0), key("a", 1), key("a", 2), key("b", 0), key("b", 1)] {
            budget.enqueue(&lock, Place::Back);
        }
        budget.enqueue(&key("b", 9), Place::Front);
        let order: Vec<_> = std::iter::from_fn(|| budget.next_turn()).map(|lock| lock.to_string()).collect();
        assert_eq!(order, ["a/0", "b/9", "a/1", "b/0", "a/2", "b/1"]);
        assert!(budget.shares.is_empty());
    }
}
