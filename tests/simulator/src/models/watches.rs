//! Watches: in order for one kind of object, but late, stalled, or replaced by a list that skips history.

use std::collections::BTreeMap;

use tenure_rules::{Input, ListId};

use super::{Host, Kind};
use crate::world::{MS, Time, World};

const RETRY: Time = 400 * MS;

#[derive(Default)]
pub struct Watch {
    /// How much of the log has been sent; `None` if a list is needed.
    position: Option<usize>,
    busy: bool,
    stalled_until: Time,
    /// For each UID that was reported, how to report its deletion.
    reported: BTreeMap<String, Input>,
    /// The resync that the next list answers, and the one that the last list did.
    asked: Option<ListId>,
    answered: Option<ListId>,
}

fn deletion_of(input: &Input) -> Option<(String, Input)> {
    match input {
        Input::Lock(lock) => {
            Some((lock.uid.to_string(), Input::LockDeleted(lock.id.clone(), lock.uid.clone())))
        }
        Input::Pod(pod) => {
            let deletion = Input::PodDeleted(pod.namespace.clone(), pod.name.clone(), pod.uid.clone());
            Some((pod.uid.to_string(), deletion))
        }
        _ => None,
    }
}

impl World {
    fn watch(&mut self, controller: usize, kind: Kind) -> &mut Watch {
        &mut self.controllers[controller].watches[kind as usize]
    }

    pub fn stall_watch(&mut self, controller: usize, kind: Kind, span: Time) {
        let (until, expires) = (self.now + span, self.dice.percent(50));
        self.watch(controller, kind).stalled_until = until;
        self.controllers[controller].trouble_until(until);
        if expires {
            self.after(span, move |world| world.break_watch(controller, kind));
        }
    }

    /// The API server has gone away, or has forgotten the version: the next thing that this watch gets is a list.
    pub fn break_watch(&mut self, controller: usize, kind: Kind) {
        if self.watch(controller, kind).position.take().is_some() && kind != Kind::Lease {
            self.tell_controller(controller, Input::WatchLost);
        }
        self.feed_watch(controller, kind);
    }

    pub fn unstall_watches(&mut self) {
        let watches = self.controllers.iter_mut().flat_map(|controller| &mut controller.watches);
        watches.for_each(|watch| watch.stalled_until = 0);
    }

    pub fn resync(&mut self, controller: usize, list: ListId) {
        for kind in [Kind::Locks, Kind::Pods] {
            let watch = self.watch(controller, kind);
            (watch.position, watch.asked, watch.stalled_until) = (None, Some(list), 0);
            self.feed_watch(controller, kind);
        }
    }

    pub fn feed_watch(&mut self, controller: usize, kind: Kind) {
        if !self.controllers[controller].is_alive() {
            return;
        }
        let (now, host) = (self.now, self.controllers[controller].host());
        let end = self.api.logs[kind as usize].len();
        let watch = self.watch(controller, kind);
        if watch.busy || watch.position == Some(end) {
            return;
        }
        watch.busy = true;
        let (stalled, position) = (now < watch.stalled_until, watch.position);
        let (delay, changes, asked) = match self.round_trip(host, Host::Api).filter(|_| !stalled) {
            Some(delay) => {
                let changes = match position {
                    Some(position) => self.api.logs[kind as usize][position..].to_vec(),
                    None => self.list(controller, kind),
                };
                let watch = self.watch(controller, kind);
                watch.position = Some(end);
                (delay, changes, watch.asked.take())
            }
            None => (RETRY, Vec::new(), None),
        };
        self.ledger.watches_due = self.ledger.watches_due.max(now + delay);
        self.after(delay, move |world| world.deliver_changes(controller, kind, changes, asked));
    }

    fn list(&mut self, controller: usize, kind: Kind) -> Vec<Input> {
        let mut found: Vec<Input> = match kind {
            Kind::Locks => self.api.locks.iter().flatten().cloned().map(Box::new).map(Input::Lock).collect(),
            Kind::Pods => self.pods().map(|(_, pod)| Input::Pod(Box::new(pod.clone()))).collect(),
            Kind::Lease => self.api.lease.iter().cloned().map(Box::new).map(Input::LeaseSeen).collect(),
        };
        let mut missing = std::mem::take(&mut self.watch(controller, kind).reported);
        for (uid, _) in found.iter().filter_map(deletion_of) {
            missing.remove(&uid);
        }
        found.extend(missing.into_values());
        found
    }

    fn deliver_changes(&mut self, controller: usize, kind: Kind, changes: Vec<Input>, asked: Option<ListId>) {
        for change in changes {
            let reported = &mut self.watch(controller, kind).reported;
            match &change {
                Input::LockDeleted(_, uid) => drop(reported.remove(&**uid)),
                Input::PodDeleted(.., uid) => drop(reported.remove(&**uid)),
                other => reported.extend(deletion_of(other)),
            }
            self.tell_controller(controller, change);
        }
        if let Some(list) = asked {
            self.watch(controller, kind).answered = asked;
            if [Kind::Locks, Kind::Pods].iter().all(|kind| self.watch(controller, *kind).answered == asked) {
                self.tell_controller(controller, Input::Synced(list, None));
            }
        }
        self.watch(controller, kind).busy = false;
        self.feed_watch(controller, kind);
    }
}
