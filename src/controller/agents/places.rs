//! Shares a limited number of places between parties, such as namespaces or addresses.
//!
//! A party may take every free place. When none is free, the party that has the most gives one up to a party that has
//! fewer, so no number of parties can keep another out. A [`Policy`] can say otherwise.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The places of one party share one `T`.
pub struct Places<K, T> {
    each: usize,
    total: usize,
    policy: Policy,
    taken: Mutex<Taken<K, T>>,
}

/// Who makes way for a newcomer when no place is free.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    /// The largest party: its newest place, and a protected one last.
    EqualShares,
    /// The oldest unprotected place of any party, or of the newcomer's own if that has its share. A place is
    /// protected from the start.
    ProtectedForGood,
}

struct Taken<K, T> {
    total: usize,
    last_number: u64,
    parties: HashMap<K, Party<T>>,
}

struct Party<T> {
    shared: Arc<T>,
    /// In the order of their arrival.
    occupants: BTreeMap<u64, Arc<Occupant>>,
}

struct Occupant {
    protected: AtomicBool,
    turned_out: Notify,
}

/// Given back when dropped.
pub struct Place<K: Eq + Hash, T> {
    places: Arc<Places<K, T>>,
    number: u64,
    occupant: Arc<Occupant>,
    pub party: K,
    pub shared: Arc<T>,
}

impl<K: Clone + Eq + Hash, T> Places<K, T> {
    /// Places for all parties together.
    pub fn in_all(total: usize) -> Arc<Self> {
        Self::new(usize::MAX, total, Policy::EqualShares)
    }

    /// Places for each party, however many parties there are.
    pub fn for_each(each: usize) -> Arc<Self> {
        Self::new(each, usize::MAX, Policy::EqualShares)
    }

    /// Places of which a protected one is never taken away. So no party may have them all.
    pub fn for_good(each: usize, total: usize) -> Arc<Self> {
        Self::new(each, total, Policy::ProtectedForGood)
    }

    fn new(each: usize, total: usize, policy: Policy) -> Arc<Self> {
        let taken = Taken { total: 0, last_number: 0, parties: HashMap::new() };
        Arc::new(Self { each, total, policy, taken: Mutex::new(taken) })
    }

    pub fn limit(&self) -> usize {
        self.each.min(self.total)
    }

    /// `None` if the party has its share.
    pub fn take(self: &Arc<Self>, party: K, share: impl FnOnce() -> T) -> Option<Place<K, T>> {
        let taken = &mut *self.taken.lock();
        let has = taken.parties.get(&party).map_or(0, |party| party.occupants.len());
        if has >= self.each || taken.total >= self.total {
            let (number, yielding) = match self.policy {
                Policy::EqualShares if has >= self.each => None,
                Policy::EqualShares => taken.newest_of_the_largest(has),
                Policy::ProtectedForGood => {
                    taken.oldest_unprotected(|other| has < self.each || *other == party)
                }
            }?;
            yielding.occupants.remove(&number)?.turned_out.notify_one();
        } else {
            taken.total += 1;
        }
        taken.last_number += 1;
        let protected = AtomicBool::new(self.policy == Policy::ProtectedForGood);
        let (number, occupant) =
            (taken.last_number, Arc::new(Occupant { protected, turned_out: Notify::new() }));
        let new = || Party { shared: Arc::new(share()), occupants: BTreeMap::new() };
        let Party { shared, occupants } = taken.parties.entry(party.clone()).or_insert_with(new);
        occupants.insert(number, occupant.clone());
        Some(Place { places: self.clone(), number, occupant, party, shared: shared.clone() })
    }
}

impl<K, T> Taken<K, T> {
    fn newest_of_the_largest(&mut self, newcomer_has: usize) -> Option<(u64, &mut Party<T>)> {
        let largest = self.parties.values_mut().max_by_key(|party| party.occupants.len());
        // Between parties that differ by one, a place would only pass back and forth.
        let largest = largest.filter(|largest| largest.occupants.len() > newcomer_has + 1)?;
        let number = largest.unprotected().next_back().or(largest.occupants.keys().next_back().copied())?;
        Some((number, largest))
    }

    fn oldest_unprotected(&mut self, may_yield: impl Fn(&K) -> bool) -> Option<(u64, &mut Party<T>)> {
        self.parties
            .iter_mut()
            .filter(|(name, _)| may_yield(name))
            .filter_map(|(_, party)| {
                let oldest = party.unprotected().next()?;
                Some((oldest, party))
            })
            .min_by_key(|(number, _)| *number)
    }
}

impl<T> Party<T> {
    fn unprotected(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.occupants
            .iter()
            .filter(|(_, it)| !it.protected.load(Ordering::Relaxed))
            .map(|(number, _)| *number)
    }
}

impl<K: Eq + Hash, T> Place<K, T> {
    /// Whether the party's other places are to be given up before this one.
    pub fn protect(&self, protected: bool) {
        self.occupant.protected.store(protected, Ordering::Relaxed);
    }

    /// Resolves once the place has gone to a newcomer.
    pub async fn turned_out(&self) {
        self.occupant.turned_out.notified().await;
    }
}

impl<K: Eq + Hash, T> Drop for Place<K, T> {
    fn drop(&mut self) {
        let Taken { total, parties, .. } = &mut *self.places.taken.lock();
        let Some(party) = parties.get_mut(&self.party) else { return };
        *total -= usize::from(party.occupants.remove(&self.number).is_some());
        if party.occupants.is_empty() {
            parties.remove(&self.party);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_party_at_its_own_limit_leaves_room_for_others() {
        let places = Places::for_each(1);
        let first = places.take("a", || ()).unwrap();
        assert!(places.take("a", || ()).is_none() && places.take("b", || ()).is_some());
        drop(first);
        assert!(places.take("a", || ()).is_some());
    }

    #[test]
    fn greedy_parties_end_with_equal_shares_and_leave_nothing_behind() {
        let places = Places::in_all(12);
        let mut held = Vec::new();
        for (party, share) in [("a", 12), ("b", 6), ("c", 4), ("d", 3), ("a", 0)] {
            let before = held.len();
            held.extend(std::iter::from_fn(|| places.take(party, || ())));
            assert_eq!(held.len() - before, share);
        }
        held.retain(|place| place.turned_out().now_or_never().is_none());
        assert_eq!((held.len(), places.taken.lock().total), (12, 12));
        held.clear();
        let taken = places.taken.lock();
        assert!(taken.total == 0 && taken.parties.is_empty());
    }

    #[test]
    fn a_place_for_good_is_kept_until_it_loses_its_protection_though_its_party_is_the_smallest() {
        let places = Places::for_good(4, 4);
        let held = ["a", "a", "a", "b"].map(|party| places.take(party, || ()).unwrap());
        assert!(places.take("c", || ()).is_none());
        held[3].protect(false);
        assert!(places.take("a", || ()).is_some() && held[3].turned_out().now_or_never().is_some());
    }

    #[test]
    fn a_full_party_gives_its_oldest_unprotected_place_to_its_own_newcomer() {
        let places = Places::for_good(3, 9);
        let held = ["b", "a", "a", "a"].map(|party| places.take(party, || ()).unwrap());
        for place in [&held[0], &held[2], &held[3]] {
            place.protect(false);
        }
        let newcomer = places.take("a", || ()).unwrap();
        assert_eq!(
            held.each_ref().map(|it| it.turned_out().now_or_never().is_some()),
            [false, false, true, false]
        );
        held[3].protect(true);
        assert!(places.take("a", || ()).is_none());
        drop((held, newcomer));
        assert_eq!(places.taken.lock().total, 0);
    }

    #[test]
    fn the_newest_unprotected_place_is_given_up_first() {
        let places = Places::in_all(3);
        let held = [(); 3].map(|()| places.take("a", || ()).unwrap());
        held[2].protect(true);
        let _other = places.take("b", || ()).unwrap();
        assert_eq!(held.map(|place| place.turned_out().now_or_never().is_some()), [false, true, false]);
    }
}
