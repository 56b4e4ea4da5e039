//! Faults in the combinations that particular rules exist for, which chance alone seldom finds.

use strum::VariantArray;

use super::faults::{Fault, LONGEST_FAULT};
use crate::models::{Host, Kind};
use crate::world::{MS, SECOND, Time, World};

const MOST_REPLICAS: usize = 3;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::VariantArray)]
#[strum(prefix = "aimed: ")]
pub enum Aim {
    /// The active, a holder and perhaps a standby are cut off together, with a Redis of their own.
    Island,
    /// The lock is deleted and made again, Redis is flushed and the active is lost, all at once.
    Wipe,
    /// A term is to end or begin while the active's writes crawl, and then the active is lost.
    LateWrites,
    /// The active lives on extensions while standbys come and go and their requests crawl.
    Extensions,
    /// A term is to end while its holder cannot hear of it, and then the lock or the active changes.
    DeafHolder,
    /// Replicas take over in quick succession, with stale watches.
    Succession,
    /// The controller's Lease is deleted again and again, while replicas see little of it.
    LeaseChurn,
    /// The active stops at an arbitrary moment, just after slow replies, with a holder that only it can reach.
    SlowReplies,
    /// The agents' messages crawl while they give up, ask again and are granted.
    Indecision,
    /// Terms come and go while writes to pods hang, and the active changes or its watch of pods stalls.
    HungWebhook,
    /// Terms and actives change after a snapshot, and etcd is restored to it while a holder is hard to reach.
    Restore,
}

impl World {
    pub fn aim(&mut self) {
        let aim = self.dice.pick(Aim::VARIANTS);
        let (lock, span) = (self.dice.index(self.plans.len()), self.dice.within(5 * SECOND..LONGEST_FAULT));
        let (Some(active), Some(holder)) = (self.active(), self.some_holder(lock)) else { return };
        note!(self, "fault: {aim:?} for {} ms, on c{active} and {}", span / MS, self.sandboxes[holder].uid);
        self.count(aim.into());
        let (host, node) = (self.controllers[active].host(), Host::Node(self.sandboxes[holder].node));
        match aim {
            Aim::Island => self.island(host, node, span),
            Aim::Wipe => self.wipe(active, lock, span),
            Aim::LateWrites => {
                self.disturb_term(active);
                self.within(6 * MS, move |world| world.delay_writes(host, span));
                self.within(2 * SECOND, move |world| world.lose_active(active, span));
                self.sometime(
                    3 * SECOND,
                    &[Fault::LockDeleted, Fault::PodUnready, Fault::RedisFlushed],
                    None,
                );
            }
            Aim::Extensions => self.strain_extensions(host, span),
            Aim::DeafHolder => {
                let others = self.dice.pick::<&[Host]>(&[&Host::ALL, &[Host::Api], &[host]]).to_vec();
                self.separate(&[node], &others, span);
                self.disturb_term(active);
                self.sometime(
                    4 * SECOND,
                    &[Fault::LockDeleted, Fault::LockSuspended, Fault::PodDeleted],
                    None,
                );
                self.within(8 * SECOND, move |world| world.lose_active(active, span));
            }
            Aim::LeaseChurn => {
                for controller in 0..self.controllers.len() {
                    self.stall_watch(controller, Kind::Lease, span);
                    let faults =
                        &[Fault::ApiWritesLate, Fault::ControllerCutFromApi, Fault::WallClockStepped];
                    self.sometime(3 * SECOND, faults, Some(controller));
                    self.sometime(8 * SECOND, &[Fault::LeaseDeleted], None);
                    self.sometime(8 * SECOND, &[Fault::LeaseDeleted, Fault::WorkExited], None);
                }
            }
            Aim::SlowReplies => {
                let (from, delay) =
                    (self.dice.pick(&[Host::Api, Host::Redis]), self.dice.pick(&[SECOND, 2 * SECOND]));
                self.slow_down(from, host, delay, span);
                self.within(4 * SECOND, move |world| world.cut(host, Host::Api, span));
                self.within(10 * SECOND, move |world| world.cut(host, Host::Redis, span));
                let standbys: Vec<_> =
                    (0..MOST_REPLICAS).map(Host::Replica).filter(|it| *it != host).collect();
                self.separate(&[node], &standbys, span);
            }
            Aim::Indecision => {
                for node in (0..self.nodes.len()).map(Host::Node) {
                    let (from, to) = self.dice.pick(&[(node, host), (host, node)]);
                    self.slow_down(from, to, SECOND, span);
                }
                for _ in 0..6 {
                    self.sometime(
                        3 * SECOND,
                        &[Fault::WorkExited, Fault::AgentGaveUp, Fault::AgentGaveUp],
                        None,
                    );
                }
                self.within(3 * SECOND, move |world| world.lose_active(active, span));
            }
            Aim::HungWebhook => self.hang_webhook(active, span),
            Aim::Restore => self.restore_amid_changes(active, span),
            Aim::Succession => {
                for controller in 0..self.controllers.len() {
                    let kind = self.dice.pick(&Kind::ALL);
                    self.stall_watch(controller, kind, span);
                }
                self.disturb_term(active);
                let losses = &[
                    Fault::ControllerShutDown,
                    Fault::ControllerFrozen,
                    Fault::LeaseDeleted,
                    Fault::LockDeleted,
                ];
                for _ in 0..4 {
                    self.sometime(6 * SECOND, losses, None);
                }
            }
        }
    }

    fn sometime(&mut self, within: Time, faults: &'static [Fault], controller: Option<usize>) {
        self.within(within, move |world| {
            if world.climate.stormy {
                let (fault, span) = (world.dice.pick(faults), world.dice.up_to(LONGEST_FAULT));
                world.inflict(fault, controller, span);
            }
        });
    }

    fn disturb_term(&mut self, active: usize) {
        let faults = &[
            Fault::HandoverRequested,
            Fault::WorkExited,
            Fault::PodUnready,
            Fault::PodFinished,
            Fault::LockSuspended,
        ];
        self.sometime(1, faults, Some(active));
    }

    fn delay_writes(&mut self, host: Host, span: Time) {
        self.slow_down(host, Host::Api, self.latest_write, span);
    }

    fn lose_active(&mut self, active: usize, span: Time) {
        let losses = [
            Fault::ControllerKilled,
            Fault::ControllerShutDown,
            Fault::ControllerFrozen,
            Fault::ControllerCutOff,
        ];
        let fault = self.dice.pick(&losses);
        if self.climate.stormy {
            self.inflict(fault, Some(active), span);
        }
    }

    pub fn add_replica(&mut self) {
        let seat = self.climate.replicas;
        if seat < MOST_REPLICAS {
            self.climate.replicas += 1;
            self.start_controller(seat);
            (0..self.agents.len()).for_each(|agent| self.connect(agent, seat));
            (0..self.key_agents.len()).for_each(|agent| self.open_pipe(agent, seat));
        }
    }

    pub fn island(&mut self, active: Host, holder: Host, span: Time) {
        let seats = self.climate.replicas;
        let mut island = vec![active, holder];
        island.extend((0..seats).map(Host::Replica).filter(|_| self.dice.percent(75)));
        note!(self, "fault: ... cuts off {island:?}");
        let mainland: Vec<_> = Host::ALL.into_iter().filter(|host| *host != Host::Redis).collect();
        self.separate(&island, &mainland, span);
        self.join_redis();
        self.split_redis(island, span);
        // Kubernetes replaces the replicas that it has lost touch with.
        self.within(4 * SECOND, Self::add_replica);
        let faults =
            &[Fault::LeaseDeleted, Fault::LockDeleted, Fault::ControllerShutDown, Fault::NodeCordoned];
        self.sometime(8 * SECOND, faults, None);
        self.sometime(SECOND, &[Fault::WallClockStepped, Fault::NodeCordoned], self.controller_at(seats - 1));
    }

    fn wipe(&mut self, active: usize, lock: usize, span: Time) {
        if self.dice.percent(60) {
            // The next term then never gets its record.
            self.api.refusing_until = self.now + self.dice.pick(&[0, 2 * SECOND]);
            self.sometime(1, &[Fault::WorkExited, Fault::PodFinished, Fault::PodForceDeleted], None);
        }
        self.within(2 * SECOND, move |world| {
            world.lose_active(active, span);
            if let Some(holder) = world.some_holder(lock).filter(|_| world.dice.percent(70)) {
                world.separate(&[Host::Node(world.sandboxes[holder].node)], &Host::ALL, span);
            }
            world.delete_lock(lock);
            world.within(SECOND, move |world| world.create_lock(lock));
            world.within(3 * SECOND, Self::flush_redis);
        });
    }

    fn restore_amid_changes(&mut self, active: usize, span: Time) {
        let (age, restart) = (self.dice.within(200 * MS..10 * SECOND), self.dice.percent(50));
        self.restore_etcd_after(age, restart);
        self.disturb_term(active);
        self.sometime(age, &[Fault::WorkExited, Fault::PodDeleted, Fault::LockDeleted], None);
        self.sometime(age, &[Fault::ControllerKilled, Fault::ControllerCutOff, Fault::WorkExited], None);
        self.after(age, move |world| {
            let faults = &[
                Fault::NodeCutOff,
                Fault::RedisFlushed,
                Fault::ControllerCutFromAgents,
                Fault::KubeletStalled,
            ];
            world.sometime(span / 4, faults, None);
            world.sometime(span / 4, faults, None);
        });
    }

    fn hang_webhook(&mut self, active: usize, span: Time) {
        self.inflict(Fault::LabelWriteHeld, None, 0);
        self.disturb_term(active);
        self.within(SECOND, move |world| {
            if world.climate.stormy {
                world.inflict(Fault::PodWritesHung, None, span);
            }
        });
        for _ in 0..4 {
            self.sometime(span, &[Fault::WorkExited, Fault::WorkExited, Fault::PodFinished], None);
        }
        self.sometime(span, &[Fault::ControllerShutDown, Fault::ControllerKilled, Fault::LockDeleted], None);
        self.within(span, move |world| {
            if let Some(active) = world.active().filter(|_| world.climate.stormy) {
                world.stall_watch(active, Kind::Pods, span);
            }
        });
    }

    fn strain_extensions(&mut self, active: Host, span: Time) {
        if self.dice.percent(50) {
            let faults = &[Fault::ControllerKilled, Fault::ControllerFrozen, Fault::RedisSplit];
            let seat = self.dice.index(self.climate.replicas);
            self.sometime(1, faults, self.controller_at(seat));
        }
        self.within(5 * SECOND, move |world| {
            let (from, to) = world.dice.pick(&[(active, Host::Api), (Host::Api, active)]);
            world.cut(from, to, span);
            for other in (0..world.climate.replicas).map(Host::Replica).filter(|host| *host != active) {
                world.within(8 * SECOND, move |world| match world.dice.index(4) {
                    0 => world.delay_writes(other, span),
                    1 => world.separate(&[other], &[Host::Redis], span / 8),
                    2 => world.slow_down(Host::Redis, other, SECOND, span),
                    _ => world.cut(Host::Api, other, span / 4),
                });
            }
        });
    }
}
