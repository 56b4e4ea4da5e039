//! For each key that is in use: how many hold it, and who waits for it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tenure_protocol::keys::{RequestId, Scope};
use tenure_protocol::{Key, rule};

use super::AccountId;

/// Numbers the waiters of a lock. One order for all keys is what keeps requests for several from deadlocking.
pub type Arrival = u64;
pub type Waiter = (AccountId, RequestId);

#[derive(Default)]
pub struct Lines {
    keys: BTreeMap<Key, Line>,
    /// The waiters at the front of the lines that have changed.
    called: Vec<Waiter>,
}

#[derive(Default)]
struct Line {
    readers: u32,
    /// More than one only if members have restated holds that clash. The key is then free when all are over.
    writers: u32,
    #[expect(clippy::box_collection, reason = "most keys have no waiters, and there can be millions")]
    waiting: Option<Box<BTreeMap<Arrival, Waiter>>>,
}

impl Line {
    fn holders(&mut self, shared: bool) -> &mut u32 {
        if shared { &mut self.readers } else { &mut self.writers }
    }

    fn admits(&self, shared: bool, arrival: Arrival) -> bool {
        let first = self.waiting.as_ref().and_then(|waiting| waiting.first_key_value());
        let is_next = first.is_none_or(|(first, _)| *first >= arrival);
        rule!("writer-keeps-everyone-out", self.writers == 0, without = true)
            && rule!("reader-keeps-writers-out", shared || self.readers == 0, without = true)
            && rule!("nobody-passes-a-waiter", is_next, without = true)
    }
}

impl Lines {
    /// Whether a request that arrived then can have all its keys now.
    pub fn admit(&self, scope: &Scope, arrival: Arrival) -> bool {
        let clear = self.clear_keys(scope, arrival, 0);
        rule!("hold-needs-all-its-keys", clear == scope.keys.len(), without = clear > 0)
    }

    /// How many of its keys, from the first, it could have now. The first `known` are not looked at again.
    pub fn clear_keys(&self, scope: &Scope, arrival: Arrival, known: usize) -> usize {
        let is_clear = |key: &&Key| self.keys.get(*key).is_none_or(|line| line.admits(scope.shared, arrival));
        known + scope.keys[known..].iter().take_while(is_clear).count()
    }

    pub fn take(&mut self, scope: &Scope) {
        for key in &scope.keys {
            *self.keys.entry(key.clone()).or_default().holders(scope.shared) += 1;
        }
    }

    pub fn give_back(&mut self, scope: &Scope) {
        self.shrink(scope, |line| *line.holders(scope.shared) -= 1);
    }

    pub fn join(&mut self, scope: &Scope, arrival: Arrival, waiter: Waiter) {
        for key in &scope.keys {
            self.keys.entry(key.clone()).or_default().waiting.get_or_insert_default().insert(arrival, waiter);
        }
    }

    pub fn step_out(&mut self, scope: &Scope, arrival: Arrival) {
        self.shrink(scope, |line| {
            line.waiting.take_if(|waiting| {
                waiting.remove(&arrival);
                waiting.is_empty()
            });
        });
    }

    fn shrink(&mut self, scope: &Scope, change: impl Fn(&mut Line)) {
        for key in &scope.keys {
            let Entry::Occupied(mut entry) = self.keys.entry(key.clone()) else { continue };
            let line = entry.get_mut();
            change(line);
            match line.waiting.as_ref().and_then(|waiting| waiting.first_key_value()) {
                Some((_, first)) if self.called.last() == Some(first) => {}
                Some((_, first)) => rule!("next-waiter-is-called", self.called.push(*first)),
                None if line.readers == 0 && line.writers == 0 => drop(entry.remove()),
                None => {}
            }
        }
    }

    /// A waiter whose turn may have come.
    pub fn next_called(&mut self) -> Option<Waiter> {
        self.called.pop()
    }
}
