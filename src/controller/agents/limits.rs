//! How much of a replica agents may use.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use governor::Quota;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;

pub const CONNECTIONS_PER_POD: usize = 2048;
/// Leaves room for a lock that changes hands every few milliseconds.
pub const REPORTS_PER_CONNECTION: Quota = Quota::per_second(NonZeroU32::new(1000).unwrap());
/// Leaves room for 1,000 locks with the shortest lease.
pub const REPORTS_PER_POD: Quota = Quota::per_second(NonZeroU32::new(15_000).unwrap());

/// The limits that depend on how many files the process may open.
pub struct Limits {
    pub connections: usize,
    /// Applies twice: to connections before their hello, and to those that await a `TokenReview`.
    pub unauthenticated: usize,
}

impl Limits {
    /// Raises the limit on open files, and leaves some of them for Redis and the API server.
    pub fn claim_open_files() -> io::Result<Self> {
        let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, files, files)?;
        let files = usize::try_from(files).unwrap_or(usize::MAX);
        Ok(Self { connections: (files / 4 * 3).min(50_000), unauthenticated: (files / 16).min(1024) })
    }
}

/// Counts connections or requests against a total limit, and a limit for each party, such as a pod or an address. The
/// places of one party share one `T`.
pub struct Places<K, T> {
    each: usize,
    total: usize,
    taken: Mutex<Taken<K, T>>,
}

struct Taken<K, T> {
    total: usize,
    parties: HashMap<K, (usize, Arc<T>)>,
}

/// Which limit was met, and its size.
#[derive(Debug, PartialEq, Eq)]
pub enum Full {
    Party(usize),
    Total(usize),
}

/// Given back when dropped.
pub struct Place<K: Eq + Hash, T> {
    places: Arc<Places<K, T>>,
    party: K,
    pub shared: Arc<T>,
}

impl<K: Clone + Eq + Hash, T> Places<K, T> {
    pub fn new(each: usize, total: usize) -> Arc<Self> {
        Arc::new(Self { each, total, taken: Mutex::new(Taken { total: 0, parties: HashMap::new() }) })
    }

    pub fn take(self: &Arc<Self>, party: K, share: impl FnOnce() -> T) -> Result<Place<K, T>, Full> {
        let Taken { total, parties } = &mut *self.taken.lock();
        if *total >= self.total {
            return Err(Full::Total(self.total));
        }
        let (count, shared) = parties.entry(party.clone()).or_insert_with(|| (0, Arc::new(share())));
        if *count >= self.each {
            return Err(Full::Party(self.each));
        }
        *count += 1;
        *total += 1;
        Ok(Place { places: self.clone(), party, shared: shared.clone() })
    }
}

impl<K: Eq + Hash, T> Drop for Place<K, T> {
    fn drop(&mut self) {
        let Taken { total, parties } = &mut *self.places.taken.lock();
        *total -= 1;
        match parties.get_mut(&self.party) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(parties.remove(&self.party)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_party_at_its_limit_leaves_room_for_others_and_nothing_behind() {
        let places = Places::new(2, 3);
        let mut held = vec![places.take("a", || ()).unwrap(), places.take("a", || ()).unwrap()];
        assert_eq!(places.take("a", || ()).err(), Some(Full::Party(2)));
        held.push(places.take("b", || ()).unwrap());
        assert_eq!(places.take("c", || ()).err(), Some(Full::Total(3)));
        held.remove(0);
        held.push(places.take("a", || ()).unwrap());
        held.clear();
        assert!(places.taken.lock().parties.is_empty());
    }
}
