//! The API server: one rising version, preconditions, and a log of changes for watches.

use tenure_protocol::rule;
use tenure_rules::api::LockName;
use tenure_rules::{
    Coverage, Input, Label, LeaseAnswer, LeaseRecord, LeaseView, Lock, Mark, MarkWrite, Outcome, Pod,
    Quarantine, StatusWrite, Version,
};

use super::lock_index;
use crate::trace;
use crate::world::{Time, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Locks,
    Pods,
    Lease,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Locks, Self::Pods, Self::Lease];
}

/// The pods' objects are kept in their [`Sandbox`](super::Sandbox).
#[derive(Default)]
pub struct ApiServer {
    pub version: Version,
    /// When etcd was restored.
    pub restores: Vec<Time>,
    pub restoring_until: Time,
    pub locks: [Option<Lock>; 2],
    pub lease: Option<LeaseView>,
    pub logs: [Vec<Input>; Kind::ALL.len()],
    /// Until then, an admission policy refuses the controller's writes to pods.
    pub refusing_until: Time,
    /// Until then, a webhook hangs: no write to a pod gets a clear answer.
    pub hanging_until: Time,
    /// Until then, each request of a replica waits for so long before it is served, and after.
    pub slow_until: Time,
    pub delays: [Time; 2],
    /// The percentage of the hanging writes that are applied all the same.
    pub applied_while_hanging: u64,
}

impl ApiServer {
    pub fn next_version(&mut self) -> Version {
        self.version += 1;
        self.version
    }

    pub fn record(&self) -> Option<&LeaseRecord> {
        self.lease.as_ref()?.record.as_ref()
    }
}

pub fn set_mark(pod: &mut Pod, lock: &LockName, mark: Mark) {
    let mut marks: Vec<_> = pod.marks.iter().filter(|(name, _)| name != lock).cloned().collect();
    if mark != Mark::default() {
        marks.push((lock.clone(), mark));
    }
    marks.sort_by(|a, b| a.0.cmp(&b.0));
    pod.marks = marks.into();
}

impl World {
    pub fn publish(&mut self, kind: Kind, change: Input) {
        self.api.logs[kind as usize].push(change);
        for controller in 0..self.controllers.len() {
            self.feed_watch(controller, kind);
        }
    }

    pub fn store_lock(&mut self, mut lock: Lock) {
        let index = lock_index(&lock.id.name);
        if self.api.locks[index].as_ref() == Some(&lock) {
            return;
        }
        lock.version = self.api.next_version();
        note!(self, "api: {} v{} {}", lock.uid, lock.version, trace::status(&lock.status));
        self.api.locks[index] = Some(lock.clone());
        self.publish(Kind::Locks, Input::Lock(Box::new(lock)));
    }

    pub fn store_pod(&mut self, sandbox: usize, mut pod: Pod) {
        if self.sandboxes[sandbox].object.as_ref() == Some(&pod) {
            return;
        }
        pod.version = self.api.next_version();
        note!(self, "api: {}", trace::pod(&pod));
        self.sandboxes[sandbox].object = Some(pod.clone());
        self.publish(Kind::Pods, Input::Pod(Box::new(pod)));
        self.wake_kubelet(sandbox);
    }

    pub fn edit_pod(&mut self, sandbox: usize, change: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.sandboxes[sandbox].object.clone() {
            change(&mut pod);
            self.store_pod(sandbox, pod);
        }
    }

    pub fn apply_status(&mut self, writer: usize, write: StatusWrite) -> Outcome<Box<Lock>> {
        let index = lock_index(&write.lock.name);
        let stored = self.api.locks[index].clone().filter(|lock| lock.uid == write.uid);
        match stored {
            Some(lock)
                if rule!(
                    "status-write-has-a-precondition",
                    lock.version == write.version,
                    without = true
                ) =>
            {
                self.check_status(writer, &lock, &write.status);
                self.store_lock(Lock { status: write.status, ..lock });
                self.api.locks[index].clone().map(Box::new).map_or(Outcome::Unknown, Outcome::Applied)
            }
            other => Outcome::Superseded(other.map(Box::new)),
        }
    }

    pub fn apply_mark(&mut self, writer: usize, write: &MarkWrite) -> Outcome<Box<Pod>> {
        let Some((sandbox, pod)) = self.pods().find(|(_, pod)| pod.uid == write.uid) else {
            return Outcome::Superseded(None);
        };
        if rule!("pod-write-has-a-precondition", pod.version != write.version) {
            return Outcome::Superseded(Some(Box::new(pod.clone())));
        }
        if self.now < self.api.refusing_until {
            return Outcome::Refused("denied by a policy".to_owned());
        }
        let was_labelled = pod.mark(&write.lock.name).is_some_and(|mark| mark.label == Label::Held);
        let (lock, mut mark) = (lock_index(&write.lock.name), write.mark.clone());
        if self.controllers[writer].is_old {
            mark.member = pod.mark(&write.lock.name).and_then(|stored| stored.member.clone());
        }
        self.sandboxes[sandbox].forged[lock] = None;
        self.note_record_replaced(writer, lock, sandbox, &mark);
        self.edit_pod(sandbox, |pod| {
            set_mark(pod, &write.lock.name, mark);
            pod.files.iter_mut().for_each(|files| files.generation += i64::from(write.nudge));
        });
        if write.mark.label == Label::Held && !was_labelled {
            self.check_label(lock, sandbox, &write.mark);
        }
        self.sandboxes[sandbox].object.clone().map(Box::new).map_or(Outcome::Unknown, Outcome::Applied)
    }

    pub fn read_lease(&self) -> LeaseAnswer {
        LeaseAnswer::Found(self.api.lease.clone().map(Box::new))
    }

    pub fn apply_lease(&mut self, writer: usize, base: Option<Version>, record: LeaseRecord) -> LeaseAnswer {
        if rule!("lease-write-has-a-precondition", self.api.lease.as_ref().map(|lease| lease.version) != base)
        {
            return self.read_lease();
        }
        if self.trace.is_some() && self.api.record().map(trace::lease) != Some(trace::lease(&record)) {
            note!(self, "api: Lease: {}", trace::lease(&record));
        }
        if record.renewals == 0
            && record.active.as_ref().is_some_and(|it| it.id == self.controllers[writer].id)
        {
            self.ledger.last_to_take_over = Some(writer);
            let standbys =
                self.api.record().filter(|it| it.active.is_some()).map_or_default(|it| &it.standbys[..]);
            self.ledger.has_passed_over_standbys |=
                !standbys.is_empty() && standbys.iter().all(|it| it.id != self.controllers[writer].id);
            let covers_every_term = |it: &Quarantine| it.covers == Coverage::EveryTerm;
            // An old release stores no predecessors.
            self.ledger.is_held_back = record.quarantine.as_ref().is_some_and(covers_every_term)
                && (record.predecessors.is_empty()
                    || record
                        .predecessors
                        .iter()
                        .any(|it| covers_every_term(&it.quarantine) && it.needs.is_empty()));
            self.count("seen: takeover");
        }
        if record.active.as_ref().is_some_and(|it| it.id == self.controllers[writer].id) {
            let active = &mut self.controllers[writer];
            let follows_restore =
                self.api.restores.last().is_some_and(|restore| active.renewed_at <= *restore);
            if follows_restore || record.renewals == 0 {
                active.active_since = self.now;
            }
            self.ledger.has_blind_active |= follows_restore && !active.can_notice_restore;
            active.renewed_at = self.now;
        }
        self.ledger.quarantines.extend(record.epoch.map(|epoch| (epoch, record.quarantine.is_some())));
        LeaseAnswer::Written(self.store_lease(Some(record)))
    }

    pub fn store_lease(&mut self, record: Option<LeaseRecord>) -> Version {
        let view = LeaseView { version: self.api.next_version(), record };
        let version = view.version;
        self.api.lease = Some(view.clone());
        self.publish(Kind::Lease, Input::LeaseSeen(Box::new(view)));
        version
    }

    /// The pods that exist, each with the index of its sandbox.
    pub fn pods(&self) -> impl Iterator<Item = (usize, &Pod)> {
        self.sandboxes.iter().enumerate().filter_map(|(index, it)| Some((index, it.object.as_ref()?)))
    }
}
