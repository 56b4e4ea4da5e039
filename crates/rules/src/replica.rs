//! One controller replica: routes each input to the locks that it concerns.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tenure_protocol::{Epoch, Moment, Report};

use super::authority::{Authority, Grip};
use super::budget::Budget;
use super::context::Context;
use super::election::{Entry, Timer, is_candidate};
use super::pods::Pods;
use super::sightings::Sightings;
use crate::api::{LockId, LockName, LockUid, Namespace, NodeName, PodName, PodUid};
use crate::{
    Action, Census, Input, ListId, Lock, MarkWrite, Note, Now, Outcome, Pod, SessionId, Settings, Version,
};

/// The rules of one controller process.
///
/// Call [`handle`](Self::handle) for each input and [`tick`](Self::tick) at the
/// [`deadline`](Self::deadline), and carry out what [`poll`](Self::poll) returns.
pub struct Replica {
    settings: Settings,
    authority: Authority,
    pods: Pods,
    cordoned: BTreeSet<NodeName>,
    entries: BTreeMap<LockId, Box<Entry>>,
    sessions: BTreeMap<SessionId, LockId>,
    sightings: Sightings,
    timers: BTreeSet<(Moment, Timer, LockId)>,
    budget: Budget,
    actions: VecDeque<Action>,
    waits_begun: u64,
    peers: Vec<String>,
    epoch: Option<Epoch>,
    grip: Grip,
    /// What [`Authority::stretch`] was when `list` was asked for.
    stretch: Option<(Epoch, u64)>,
    list: ListId,
    synced: BTreeSet<Option<Namespace>>,
}

impl Replica {
    /// A replica that knows nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            authority: Authority::new(settings.me.clone(), settings.extension_limit),
            settings,
            pods: Pods::default(),
            cordoned: BTreeSet::new(),
            entries: BTreeMap::new(),
            sessions: BTreeMap::new(),
            sightings: Sightings::default(),
            timers: BTreeSet::new(),
            budget: Budget::default(),
            actions: VecDeque::new(),
            waits_begun: 0,
            peers: Vec::new(),
            epoch: None,
            grip: Grip::None,
            stretch: None,
            list: ListId::default(),
            synced: BTreeSet::new(),
        }
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub fn deadline(&self) -> Option<Moment> {
        self.timers.first().map(|(due, ..)| *due).into_iter().chain(self.authority.deadline()).min()
    }

    /// Whether this replica has authority.
    pub fn is_active(&self, now: Moment) -> bool {
        self.authority.grip(now) > Grip::None
    }

    /// Whether the Lease names this replica, as the active or as a standby.
    pub fn is_listed(&self) -> bool {
        self.authority.is_listed()
    }

    /// Counts locks, terms and agents.
    pub fn census(&self, now: Now) -> Census {
        let record = self.authority.record();
        let mut census = Census {
            active: self.is_active(now.moment),
            quarantined: record.is_some_and(|record| record.quarantine.is_some()),
            store_up: self.authority.store_is_up(now.moment),
            standbys: record.map_or(0, |record| record.standbys.len()),
            agents: self.sessions.len(),
            ..Census::default()
        };
        if census.active {
            let locks = self.entries.values().filter_map(|entry| entry.lock());
            for lock in
                locks.filter(|lock| lock.status.installation.as_ref() == Some(&self.settings.installation))
            {
                census.count(&lock.status, now.wall);
            }
        }
        census
    }

    /// Lets time pass.
    pub fn tick(&mut self, now: Now) {
        self.follow_authority(now);
        while self.timers.first().is_some_and(|(due, ..)| *due <= now.moment) {
            match self.timers.pop_first() {
                Some((_, Timer::Review, key)) => self.review(now, &key),
                Some((_, Timer::Renew, key)) => self.visit(now, &key, Entry::renew_keys),
                None => {}
            }
        }
        self.serve_turns(now);
    }

    /// Takes one input.
    pub fn handle(&mut self, now: Now, input: Input) {
        self.follow_grip(now);
        match input {
            Input::Lock(lock) => self.observe_lock(now, lock),
            Input::LockDeleted(key, uid) => self.forget_lock(now, &key, &uid),
            Input::Pod(pod) => self.observe_pod(now, pod),
            Input::PodDeleted(namespace, name, uid) => self.forget_pod(now, &namespace, &name, &uid),
            Input::Cordon(node, true) => drop(self.cordoned.insert(node)),
            Input::Cordon(node, false) => drop(self.cordoned.remove(&node)),
            Input::Synced(list, scope) if self.epoch.is_some() && list == self.list => {
                self.finish_sync(now, scope);
            }
            Input::Synced(..) => {}
            Input::WatchLost => self.inform_authority(now, |it, _| it.note_gap()),
            Input::NodeSeen(key, wait) => {
                self.visit(now, &key, |entry, cx| entry.node_seen(cx, wait));
            }
            Input::StatusWritten(key, outcome) => self.status_written(now, &key, outcome),
            Input::MarkWritten(write, outcome) => self.mark_written(now, &write, outcome),
            Input::KeyDone(request, reply) => {
                self.visit(now, &request.lock, |entry, cx| entry.key_done(cx, &request, &reply));
            }
            Input::Connected(id, identity) => {
                let key = identity.lock.clone();
                self.sessions.insert(id, key.clone());
                if let Some(replaced) = self.entry(&key).connect(id, *identity) {
                    self.sessions.remove(&replaced);
                    self.actions.push_back(Action::Close(replaced));
                }
                self.visit(now, &key, Entry::review_for_bystander);
            }
            Input::Report(id, report) => self.report(now, id, report),
            Input::Disconnected(id) => {
                if let Some(key) = self.sessions.remove(&id) {
                    self.visit(now, &key, |entry, cx| entry.disconnect(cx, id));
                }
            }
            Input::LeaseSeen(view) => self.inform_authority(now, |it, _| it.lease_seen(now.moment, *view)),
            Input::LeaseAnswered(answer) => {
                self.inform_authority(now, |it, out| it.lease_answered(now, answer, out));
            }
            Input::Board(notes) => self.board_answered(now, notes.as_deref()),
            Input::Shutdown => self.inform_authority(now, |it, _| it.leave()),
        }
        self.serve_turns(now);
    }

    fn report(&mut self, now: Now, id: SessionId, report: Report) {
        self.authority.heard_an_agent(now.moment);
        let Some(key) = self.sessions.get(&id).cloned() else { return };
        self.visit(now, &key, |entry, cx| entry.report(cx, id, report));
        if self.grip == Grip::None {
            self.sightings.heard(now.moment, id, self.entries.get(&key).and_then(|it| it.unnamed_holder(id)));
        }
    }

    fn board_answered(&mut self, now: Now, notes: Option<&[Note]>) {
        if let Some(notes) = notes {
            let others = notes.iter().filter(|note| note.from != self.settings.me.id);
            for key in self.sightings.read(now.moment, others) {
                self.visit(now, &key, Entry::review_for_bystander);
            }
        }
        self.inform_authority(now, |it, _| it.board_answered(now.moment, notes));
    }

    fn is_synced(&self, namespace: &Namespace) -> bool {
        self.synced.contains(&None) || self.synced.contains(&Some(namespace.clone()))
    }

    /// The answers to its own writes can put the active's cache ahead of a watch. At any other time the watch
    /// is right even with a lower version, which means that etcd was restored.
    fn is_news(&self, namespace: &Namespace, known: Option<Version>, seen: Version) -> bool {
        known.is_none_or(|known| known < seen) || !self.is_synced(namespace)
    }

    fn finish_sync(&mut self, now: Now, scope: Option<Namespace>) {
        let mut keys = self.keys();
        keys.retain(|key| scope.as_ref().is_none_or(|it| *it == key.namespace));
        self.synced.insert(scope);
        let stored =
            keys.iter().map(|key| self.entries[key].highest_stored_token(self.pods.of(&key.namespace)));
        let inherited = stored.filter(|token| !self.authority.has_issued(*token)).max();
        self.authority.narrow_quarantine(inherited.unwrap_or_default());
        for key in &keys {
            self.review(now, key);
        }
    }

    fn inform_authority(&mut self, now: Now, news: impl FnOnce(&mut Authority, &mut VecDeque<Action>)) {
        news(&mut self.authority, &mut self.actions);
        self.follow_authority(now);
        let Some(record) = self.authority.record() else { return };
        let members = record.active.iter().chain(&record.standbys).chain(&record.applicants);
        let peers: BTreeSet<_> =
            members.chain([&self.settings.me]).filter_map(|it| it.address.as_ref()).collect();
        if !peers.iter().copied().eq(&self.peers) {
            self.peers = peers.into_iter().cloned().collect();
            self.actions.push_back(Action::Peers(self.peers.clone()));
        }
    }

    fn follow_authority(&mut self, now: Now) {
        self.authority.step(now, &mut self.sightings, &mut self.actions);
        if self.authority.epoch() != self.epoch {
            (self.epoch, self.grip, self.synced) = (None, Grip::None, BTreeSet::new());
            for key in self.keys() {
                self.visit(now, &key, Entry::stand_down);
            }
            self.epoch = self.authority.epoch();
        }
        let stretch = self.authority.stretch();
        if std::mem::replace(&mut self.stretch, stretch) != stretch && stretch.is_some() {
            (self.list, self.synced) = (ListId(self.list.0 + 1), BTreeSet::new());
            self.actions.push_back(Action::Resync(self.list));
        }
        self.follow_grip(now);
    }

    fn follow_grip(&mut self, now: Now) {
        let before = std::mem::replace(&mut self.grip, self.authority.grip(now.moment));
        if self.grip == Grip::None {
            return self.authority.note_lapse();
        }
        // On the way down, waiting agents are to hear that no grant is possible.
        if self.grip != before {
            for key in self.keys() {
                self.review(now, &key);
                if before == Grip::None {
                    self.visit(now, &key, Entry::renew_keys);
                }
            }
        }
    }

    fn keys(&self) -> Vec<LockId> {
        self.entries.keys().cloned().collect()
    }

    fn review(&mut self, now: Now, key: &LockId) {
        self.visit(now, key, Entry::review);
    }

    fn serve_turns(&mut self, now: Now) {
        while let Some(key) = self.budget.next_turn() {
            self.visit(now, &key, Entry::take_turn);
        }
    }

    fn entry(&mut self, key: &LockId) -> &mut Entry {
        self.entries.entry(key.clone()).or_insert_with(|| Box::new(Entry::new(key.clone())))
    }

    /// Runs one lock's rules, then brings its timers and permits up to date.
    fn visit(&mut self, now: Now, key: &LockId, rules: impl FnOnce(&mut Entry, &mut Context)) {
        let synced = self.is_synced(&key.namespace);
        let Some(entry) = self.entries.get_mut(key) else { return };
        let mut cx = Context {
            now,
            settings: &self.settings,
            pods: self.pods.of(&key.namespace),
            cordoned: &self.cordoned,
            sightings: &self.sightings,
            authority: &mut self.authority,
            budget: &mut self.budget,
            actions: &mut self.actions,
            waits_begun: &mut self.waits_begun,
            epoch: self.epoch.unwrap_or_default(),
            grip: self.grip,
            list: self.list,
            synced,
            any_synced: !self.synced.is_empty(),
            has_turn: false,
            wake: None,
        };
        let before = entry.timers();
        rules(entry, &mut cx);
        entry.return_permits(&mut cx);
        for ((timer, old), (_, new)) in before.into_iter().zip(entry.timers()).filter(|(old, new)| old != new)
        {
            if let Some(due) = old {
                self.timers.remove(&(due, timer, key.clone()));
            }
            self.timers.extend(new.map(|due| (due, timer, key.clone())));
        }
        if entry.is_vacant() {
            self.entries.remove(key);
        }
    }

    fn observe_lock(&mut self, now: Now, lock: Box<Lock>) {
        let key = lock.key.clone();
        let known = self.entry(&key).lock().map(|known| known.version);
        if self.is_news(&key.namespace, known, lock.version) {
            self.set_lock(now, &key, Some(*lock));
        }
    }

    fn forget_lock(&mut self, now: Now, key: &LockId, uid: &LockUid) {
        if self.entries.get(key).and_then(|entry| entry.lock()).is_some_and(|known| known.uid == *uid) {
            self.set_lock(now, key, None);
        }
    }

    fn set_lock(&mut self, now: Now, key: &LockId, lock: Option<Lock>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        self.pods.edit(&key.namespace, |pods| entry.refile(pods, lock.as_ref()));
        self.visit(now, key, |entry, cx| entry.set_lock(cx, lock));
    }

    fn status_written(&mut self, now: Now, key: &LockId, outcome: Outcome<Box<Lock>>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        // An answer from before the latest list may be from before a restore.
        let outcome = if entry.is_writing_status_since(self.list) { outcome } else { Outcome::Unknown };
        let Some(uid) = entry.status_written(now.moment, &outcome) else { return };
        let known = entry.lock().filter(|known| known.uid == uid).map(|known| known.version);
        // An answer only refreshes a lock. Which locks exist is for the watch to say.
        match (outcome, known) {
            (Outcome::Applied(lock) | Outcome::Superseded(Some(lock)), Some(known))
                if lock.version > known =>
            {
                self.set_lock(now, key, Some(*lock));
            }
            (Outcome::Superseded(None), Some(_)) => self.set_lock(now, key, None),
            _ => self.review(now, key),
        }
    }

    fn mark_written(&mut self, now: Now, write: &MarkWrite, outcome: Outcome<Box<Pod>>) {
        let namespace = &write.lock.namespace;
        let (list, entry) = (self.list, self.entry(&write.lock));
        let outcome = if entry.is_writing_mark_since(&write.uid, list) { outcome } else { Outcome::Unknown };
        entry.mark_written(now.moment, &write.uid, &outcome);
        match outcome {
            Outcome::Applied(pod) | Outcome::Superseded(Some(pod))
                if self
                    .pods
                    .of(namespace)
                    .instance(&pod.name, &pod.uid)
                    .is_some_and(|it| it.version < pod.version) =>
            {
                self.observe_pod(now, pod);
            }
            Outcome::Superseded(None) => self.forget_pod(now, namespace, &write.pod, &write.uid),
            _ => {}
        }
        self.review(now, &write.lock);
        self.budget.set_pod_busy(&write.uid, false);
        while let Some(key) = self.budget.next_for_pod(&write.uid) {
            self.review(now, &key);
        }
    }

    fn observe_pod(&mut self, now: Now, pod: Box<Pod>) {
        let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
        let known = self.pods.of(&namespace).get(&name).map(|known| known.version);
        if self.is_news(&namespace, known, pod.version) {
            self.set_pod(now, &namespace, &name, Some(pod));
        }
    }

    fn forget_pod(&mut self, now: Now, namespace: &Namespace, name: &PodName, uid: &PodUid) {
        if self.pods.of(namespace).instance(name, uid).is_some() {
            self.set_pod(now, namespace, name, None);
        }
    }

    fn set_pod(&mut self, now: Now, namespace: &Namespace, name: &PodName, pod: Option<Box<Pod>>) {
        let old = self.pods.edit(namespace, |pods| pods.replace(name, pod));
        let pods = self.pods.of(namespace);
        let (old, new) = (old.as_deref(), pods.get(name));
        let key = |lock: &LockName| LockId { namespace: namespace.clone(), name: lock.clone() };
        let same_facts = old.zip(new).is_some_and(|(old, new)| old.has_same_facts(new));
        let mut concerned = BTreeSet::new();
        for (pod, other) in [(old, new), (new, old)] {
            let Some(pod) = pod else { continue };
            let changed = |(lock, mark): &&_| !same_facts || other.and_then(|it| it.mark(lock)) != Some(mark);
            concerned.extend(pod.marks.iter().filter(changed).map(|(lock, _)| key(lock)));
            if !same_facts && self.epoch.is_some() {
                let chooses = |key: &LockId| {
                    self.entries
                        .get(key)
                        .and_then(|it| it.lock())
                        .is_some_and(|it| is_candidate(&it.spec, pod))
                };
                concerned.extend(pods.locks_near(pod).map(key).filter(chooses));
            }
        }
        for key in concerned {
            let marked = self.pods.of(namespace).get(name).is_some_and(|pod| pod.mark(&key.name).is_some());
            self.entry(&key).set_marked(name, marked);
            self.review(now, &key);
        }
    }
}
