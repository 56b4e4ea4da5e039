//! Restoring etcd from a snapshot: objects and their versions go back, while everything that runs goes on.

use tenure_rules::{LeaseView, Lock, Pod, Version};

use super::kubelets::Container;
use super::{Host, Kind};
use crate::world::{MS, SECOND, Time, World};

/// Stopping the API server, restoring etcd and starting both again takes at least this long.
const SHORTEST_DOWNTIME: Time = SECOND;

struct Snapshot {
    version: Version,
    locks: [Option<Lock>; 2],
    lease: Option<LeaseView>,
    /// For each sandbox: its pod, and which of its labels were hand-made.
    pods: Vec<(Option<Pod>, [bool; 2])>,
}

impl World {
    /// Takes a snapshot now, and restores it after `age`.
    pub fn restore_etcd_after(&mut self, age: Time, restart_controllers: bool) {
        let pods =
            self.sandboxes.iter().map(|it| (it.object.clone(), it.forged.each_ref().map(Option::is_some)));
        let (version, locks, lease) = (self.api.version, self.api.locks.clone(), self.api.lease.clone());
        let snapshot = Snapshot { version, locks, lease, pods: pods.collect() };
        self.after(age, move |world| {
            if !world.climate.is_over {
                world.restore(snapshot, restart_controllers);
            }
        });
    }

    fn restore(&mut self, snapshot: Snapshot, restart_controllers: bool) {
        let (downtime, bumped) = (SHORTEST_DOWNTIME + self.dice.up_to(8 * SECOND), self.dice.percent(50));
        note!(self, "api: restored to v{}, back in {} ms", snapshot.version, downtime / MS);
        self.count("seen: etcd restored");
        self.separate(&[Host::Api], &Host::ALL, downtime);
        self.api.restores.push(self.now);
        self.api.restoring_until = self.api.restoring_until.max(self.now + downtime);
        (self.ledger.lease_lost_at, self.ledger.last_to_take_over) = (Some(self.now), None);
        // etcd can be told to go on from a higher revision. The objects have their old versions even then.
        self.api.version = if bumped { self.api.version.max(snapshot.version) } else { snapshot.version };
        (self.api.locks, self.api.lease) = (snapshot.locks, snapshot.lease);
        let mut pods = snapshot.pods.into_iter();
        for index in 0..self.sandboxes.len() {
            let (pod, forged) = pods.next().unwrap_or_default();
            self.restore_pod(index, pod, forged);
        }
        for name in 0..self.climate.pods {
            self.after(downtime, move |world| world.create_pod(name));
        }
        let restored_lease = self.api.lease.as_ref().map_or(0, |lease| lease.version);
        for controller in 0..self.controllers.len() {
            self.controllers[controller].can_notice_restore =
                self.controllers[controller].lease_seen > restored_lease;
            if restart_controllers && self.controllers[controller].is_alive() {
                let delay = self.dice.within(0..2 * downtime);
                self.replace_controller(controller, delay);
            }
            for kind in Kind::ALL {
                self.break_watch(controller, kind);
            }
        }
    }

    fn restore_pod(&mut self, index: usize, pod: Option<Pod>, forged: [bool; 2]) {
        self.note_marks_restored(index, pod.as_ref());
        let sandbox = &mut self.sandboxes[index];
        if pod.is_none() && sandbox.object.is_some() {
            sandbox.deleted_at = Some(self.now);
        }
        (sandbox.object, sandbox.forged) = (pod, forged.map(|forged| forged.then(Vec::new)));
        if matches!(sandbox.container, Container::Stopping | Container::Finished) {
            self.within(10 * SECOND, move |world| world.delete_pod(index));
        }
        self.wake_kubelet(index);
    }
}
