//! Whether the cache of locks and pods can be trusted.
//!
//! A standby's cache may lag, and after a restore of etcd any cache may be ahead. So an active lists everything
//! afresh when it takes over and after each break, and decides nothing in a namespace until that list has arrived.

use std::collections::BTreeSet;

use tenure_protocol::{Namespace, rule};

use crate::authority::Continuity;
use crate::{ListId, Version};

#[derive(Default)]
pub struct Listing {
    /// What the latest list was asked for under; `None` on a standby.
    continuity: Option<Continuity>,
    latest: ListId,
    all_arrived: bool,
    arrived: BTreeSet<Namespace>,
}

impl Listing {
    pub fn latest(&self) -> ListId {
        self.latest
    }

    pub fn covers(&self, namespace: &Namespace) -> bool {
        self.all_arrived || self.arrived.contains(namespace)
    }

    pub fn covers_any(&self) -> bool {
        self.all_arrived || !self.arrived.is_empty()
    }

    /// Returns the list to ask for, if the cache has come into doubt.
    pub fn follow(&mut self, continuity: Option<Continuity>) -> Option<ListId> {
        if self.continuity == continuity {
            return None;
        }
        let next = continuity.map(|_| ListId(self.latest.0 + 1));
        *self = Self { continuity, latest: next.unwrap_or(self.latest), ..Self::default() };
        next
    }

    /// Takes a list of one namespace, or of all. Returns whether it is the one that is awaited.
    pub fn arrived(&mut self, list: ListId, namespace: Option<&Namespace>) -> bool {
        let is_awaited = self.continuity.is_some() && list == self.latest;
        match namespace {
            Some(namespace) if is_awaited => drop(self.arrived.insert(namespace.clone())),
            _ => self.all_arrived |= is_awaited,
        }
        is_awaited
    }

    /// The answers to its own writes can put the active's cache ahead of a watch. At any other time the watch
    /// is right even with a lower version, which means that etcd was restored.
    pub fn is_news(&self, namespace: &Namespace, known: Option<Version>, seen: Version) -> bool {
        known < Some(seen) || rule!("list-overrules-the-cache", !self.covers(namespace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{active_authority, at};

    #[test]
    fn only_the_latest_list_makes_a_namespace_trusted() {
        let mut authority = active_authority(at(0));
        let first = authority.continuity(at(0));
        authority.watch_lost();
        let second = authority.continuity(at(0));
        for (name, list, namespace, then, asks, covered) in [
            ("all", 1, None, first, None, [true, true]),
            ("one namespace", 1, Some("a"), first, None, [true, false]),
            ("an earlier list", 0, None, first, None, [false, false]),
            ("an earlier list of one", 0, Some("a"), first, None, [false, false]),
            ("a break", 1, None, second, Some(ListId(2)), [false, false]),
            ("a standby again", 1, Some("a"), None, None, [false, false]),
        ] {
            let mut listing = Listing::default();
            assert_eq!(listing.follow(first), Some(ListId(1)), "{name}");
            assert_eq!(
                listing.arrived(ListId(list), namespace.map(Into::into).as_ref()),
                list == 1,
                "{name}"
            );
            assert_eq!(listing.follow(then), asks, "{name}");
            assert_eq!(["a", "b"].map(|it| listing.covers(&it.into())), covered, "{name}");
            assert_eq!(listing.covers_any(), covered[0], "{name}");
            let news = [4, 6].map(|seen| listing.is_news(&"a".into(), Some(5), seen));
            assert_eq!(news, [!covered[0], true], "{name}");
        }
    }
}
