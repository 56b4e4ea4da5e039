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
