//! Shares the memory for holds and waiters.
//!
//! A member, a lock and a namespace may each grow only while they have less than some multiple of what is still free.
//! So one that is alone can have most of it, and none can leave nothing for the next.

use std::collections::BTreeMap;

use tenure_protocol::Namespace;
use tenure_protocol::keys::Scope;

// What the table's maps take for each entry, with their nodes as empty as they get.
const REQUEST: usize = 128;
const KEY: usize = 96;
const PLACE_IN_LINE: usize = 320;

const MEMBER_MULTIPLE: usize = 1;
const LOCK_MULTIPLE: usize = 4;
const NAMESPACE_MULTIPLE: usize = 8;

pub fn cost_of_a_hold(scope: &Scope) -> usize {
    // Several keys need a list of their own.
    let list = if scope.keys.len() > 1 { size_of_val(&scope.keys[..]) } else { 0 };
    REQUEST + list + scope.keys.len() * KEY + scope.text_len()
}

pub fn cost_of_a_waiter(scope: &Scope) -> usize {
    cost_of_a_hold(scope) + scope.keys.len() * PLACE_IN_LINE
}

/// The bytes in use.
#[derive(Default)]
pub struct KeyMemory {
    total: usize,
    by_namespace: BTreeMap<Namespace, usize>,
}

impl KeyMemory {
    pub fn used(&self) -> usize {
        self.total
    }

    /// What is left for a lock that is known to use `own` bytes.
    pub fn room(&self, limit: usize, namespace: &Namespace, own: usize) -> Room {
        let in_namespace = self.by_namespace.get(namespace).copied().unwrap_or_default();
        Room { limit, others: self.total - own, neighbours: in_namespace - own, is_for_recovery: false }
    }

    /// A lock that was known to use `before` now uses `after`.
    pub fn update(&mut self, namespace: &Namespace, before: usize, after: usize) {
        if before == after {
            return;
        }
        self.total = self.total - before + after;
        let in_namespace = self.by_namespace.entry(namespace.clone()).or_default();
        *in_namespace = *in_namespace - before + after;
        if *in_namespace == 0 {
            self.by_namespace.remove(namespace);
        }
    }
}

/// The memory as one lock sees it.
#[derive(Clone, Copy)]
pub struct Room {
    limit: usize,
    /// What the other locks use, and those of its own namespace among them.
    others: usize,
    neighbours: usize,
    is_for_recovery: bool,
}

impl Room {
    /// For the holds of a member in doubt. They were within their shares when they began, but others may have grown
    /// since. Half the limit is added, so that a member which lies about its holds cannot crowd out true ones.
    pub fn for_recovery(self) -> Self {
        Self { is_for_recovery: true, ..self }
    }

    /// Whether a member and its lock may grow to these sizes.
    pub fn allows(self, member: usize, lock: usize) -> bool {
        let total = self.others + lock;
        let is_within = |(size, multiple): (usize, usize)| {
            let free = self.limit.saturating_sub(if self.is_for_recovery { size } else { total });
            size <= free.saturating_mul(multiple)
        };
        let shares =
            [(member, MEMBER_MULTIPLE), (lock, LOCK_MULTIPLE), (lock + self.neighbours, NAMESPACE_MULTIPLE)];
        shares.into_iter().all(is_within) && total <= self.limit.saturating_add(self.limit / 2)
    }
}
