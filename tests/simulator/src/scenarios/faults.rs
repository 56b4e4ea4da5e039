//! The faults of a storm. Each prefers the active and the holders, where it matters most.

use tenure_protocol::Token;
use tenure_rules::{Input, Life, Priority};

use crate::checks::Actor;
use crate::models::{Host, Kind, POD_NAMES, Trap};
use crate::world::{MS, SECOND, Time, World};

pub const LONGEST_FAULT: Time = 25 * SECOND;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::VariantArray)]
#[strum(prefix = "fault: ")]
pub enum Fault {
    ControllerKilled,
    ControllerShutDown,
    ControllerFrozen,
    ControllerCutOff,
    ControllerCutFromApi,
    ControllerCutFromRedis,
    ControllerCutFromAgents,
    WallClockStepped,
    WatchStalled,
    ApiWritesLate,
    ApiRepliesLate,

    ApiDown,
    ApiSlow,
    EtcdRestored,
    PodWritesRefused,
    PodWritesHung,
    LabelWriteHeld,
    StatusWriteHeld,
    TakeoverHeld,
    GrantHeld,
    LeaseDeleted,
    LeaseGarbled,
    RedisDown,
    RedisFlushed,
    RedisRolledBack,
    RedisSplit,
    NetworkNoisy,
    LinkCutOneWay,
    LinkSlow,
    NetworkPartitioned,

    NodeCutOff,
    NodeLost,
    NodeOutOfService,
    NodeCutFromApi,
    KubeletSluggish,
    KubeletStalled,
    NetworkPluginDown,
    NodeCordoned,
    PodDeleted,
    PodForceDeleted,
    PodFinished,
    PodUnready,
    PodRelabelled,
    PriorityChanged,
    ContainerKilled,
    LabelForged,
    LabelStripped,

    AgentFrozen,
    AgentDisconnected,
    AgentGaveUp,
    SidecarKilled,
    WorkExited,

    LockDeleted,
    LockSuspended,
    LockResized,
    LeaseDurationChanged,
    PreemptToggled,
    HandoverRequested,
    ReleaseForced,
}

impl World {
    /// The live controller that the Lease names.
    pub fn active(&self) -> Option<usize> {
        let id = &self.api.record()?.active.as_ref()?.id;
        self.controllers.iter().position(|it| it.id == *id && it.is_alive())
    }

    /// The sandbox of one of this lock's holders.
    pub fn some_holder(&mut self, lock: usize) -> Option<usize> {
        let status = &self.api.locks[lock].as_ref()?.status;
        let members = status.members.iter().filter(|_| self.plays_keys).map(|member| &member.pod_uid);
        let holding = members.chain(status.terms.iter().map(|term| &term.pod_uid));
        let holders = self.pods().filter(|(_, pod)| holding.clone().any(|uid| *uid == pod.uid));
        let holders: Vec<_> = holders.map(|(index, _)| index).collect();
        self.dice.any(&holders)
    }

    pub fn strike(&mut self, controller: Option<usize>) {
        if self.climate.stormy {
            let fault = self.dice.pick(&self.climate.faults);
            let span = self.dice.up_to(LONGEST_FAULT);
            self.inflict(fault, controller, span);
        }
    }

    pub fn inflict(&mut self, fault: Fault, controller: Option<usize>, span: Time) {
        let lock = self.dice.index(self.plans.len());
        let seat = self.dice.index(self.climate.replicas);
        let controller =
            controller.or(self.active().filter(|_| self.dice.percent(65))).or(self.controller_at(seat));
        let pods: Vec<_> = self.pods().map(|(index, _)| index).collect();
        let sandbox = self
            .some_holder(lock)
            .filter(|_| !self.climate.stormy || self.dice.percent(65))
            .or(self.dice.any(&pods));
        note!(self, "fault: {fault:?} for {} ms", span / MS);
        let fired = controller.and_then(|it| self.hit_controller(fault, it, span)).is_some()
            || self.hit_services(fault, span).is_some()
            || sandbox.and_then(|it| self.hit_pod(fault, it, lock, span)).is_some()
            || sandbox.and_then(|it| self.hit_agent(fault, it, span)).is_some()
            || sandbox.and_then(|it| self.hit_key_agent(fault, it, span)).is_some()
            || self.hit_lock(fault, lock, span).is_some();
        if fired {
            self.count(fault.into());
        }
    }

    fn hit_controller(&mut self, fault: Fault, index: usize, span: Time) -> Option<()> {
        let controller = Some(&self.controllers[index]).filter(|it| it.is_alive())?;
        let (host, seat) = (controller.host(), controller.seat);
        match fault {
            Fault::ControllerKilled => self.end_controller(index, span),
            Fault::ControllerShutDown => self.tell_controller(index, Input::Shutdown),
            Fault::ControllerFrozen => self.freeze_controller(index, span),
            Fault::ControllerCutOff => self.separate(&[host], &Host::ALL, span),
            Fault::ControllerCutFromApi => self.separate(&[host], &[Host::Api], span),
            Fault::ControllerCutFromRedis => self.separate(&[host], &[Host::Redis], span),
            Fault::ControllerCutFromAgents => self.separate(&[host], &[0, 1, 2].map(Host::Node), span),
            Fault::WallClockStepped => {
                self.climate.wall_offsets[seat] =
                    self.dice.pick(&[-3600, -10, 0, 10, 3600]) * SECOND.cast_signed();
                self.climate.wall_has_stepped = true;
            }
            Fault::WatchStalled => {
                let kind = self.dice.pick(&Kind::ALL);
                self.stall_watch(index, kind, span);
            }
            Fault::ApiWritesLate => self.slow_down(host, Host::Api, self.latest_write, span),
            Fault::ApiRepliesLate => self.slow_down(Host::Api, host, 1200 * MS, span),
            _ => return None,
        }
        note!(self, "fault: ... hits c{index}");
        Some(())
    }

    fn hit_services(&mut self, fault: Fault, span: Time) -> Option<()> {
        match fault {
            Fault::ApiDown => self.separate(&[Host::Api], &Host::ALL, span),
            Fault::ApiSlow => {
                let latency = self.dice.pick(&[400 * MS, 1500 * MS, 3 * SECOND]);
                let before = self.dice.pick(&[0, latency / 2, latency]);
                (self.api.slow_until, self.api.delays) = (self.now + span, [before, latency - before]);
            }
            Fault::EtcdRestored => {
                let restart = self.dice.percent(40);
                self.restore_etcd_after(span / 2, restart);
            }
            Fault::LabelWriteHeld => self.network.traps.push(Trap::Label),
            Fault::StatusWriteHeld => self.network.traps.push(Trap::Status),
            Fault::TakeoverHeld => self.network.traps.push(Trap::Takeover),
            Fault::GrantHeld => self.network.traps.push(Trap::Grant),
            Fault::PodWritesRefused => self.api.refusing_until = self.now + span,
            Fault::PodWritesHung => {
                self.api.hanging_until = self.now + span;
                self.api.applied_while_hanging = self.dice.pick(&[0, 0, 10, 50]);
            }
            Fault::LeaseDeleted | Fault::LeaseGarbled => {
                self.api.lease.take()?;
                self.ledger.lease_lost_at = Some(self.now);
                if matches!(fault, Fault::LeaseGarbled) {
                    self.store_lease(None);
                }
            }
            Fault::RedisDown => self.separate(&[Host::Redis], &Host::ALL, span),
            Fault::RedisFlushed => self.flush_redis(),
            Fault::RedisRolledBack => {
                self.redis.snapshot = self.redis.primary.clone();
                self.after(span / 4, |world| world.replace_redis(world.redis.snapshot.clone()));
            }
            Fault::RedisSplit => {
                let users =
                    [0, 1, 2].map(Host::Replica).into_iter().filter(|_| self.dice.percent(50)).collect();
                self.join_redis();
                self.split_redis(users, span);
            }
            Fault::NetworkNoisy => self.network.noisy_until = self.now + span,
            Fault::LinkCutOneWay | Fault::LinkSlow => {
                let replica = Host::Replica(self.dice.index(self.climate.replicas));
                let other =
                    self.dice.pick(&[Host::Api, Host::Redis, Host::Node(0), Host::Node(1), Host::Node(2)]);
                let (from, to) = self.dice.pick(&[(replica, other), (other, replica)]);
                note!(self, "fault: ... hits {from:?} to {to:?}");
                match self.dice.pick(&[300 * MS, SECOND, 4 * SECOND]) {
                    delay if matches!(fault, Fault::LinkSlow) => self.slow_down(from, to, delay, span),
                    _ => self.cut(from, to, span),
                }
            }
            Fault::NetworkPartitioned => {
                let side: Vec<_> = Host::ALL.into_iter().filter(|_| self.dice.percent(40)).collect();
                note!(self, "fault: ... cuts off {side:?}");
                self.separate(&side, &Host::ALL, span);
            }
            _ => return None,
        }
        Some(())
    }

    fn hit_pod(&mut self, fault: Fault, index: usize, lock: usize, span: Time) -> Option<()> {
        let node = self.sandboxes[index].node;
        match fault {
            Fault::NodeCutOff => self.separate(&[Host::Node(node)], &Host::ALL, span),
            Fault::NodeLost => {
                self.separate(&[Host::Node(node)], &Host::ALL, span);
                // The control plane changes the pod's status without the kubelet, or evicts it.
                let life = self.dice.pick(&[Life::Running, Life::NotRunning]);
                self.within(span, move |world| world.edit_pod(index, |pod| pod.life = life));
            }
            Fault::NodeOutOfService => self.switch_off(node, span),
            Fault::NodeCutFromApi => self.separate(&[Host::Node(node)], &[Host::Api], span),
            Fault::KubeletSluggish => self.nodes[node].sluggish_until = self.now + span,
            Fault::KubeletStalled => self.nodes[node].stalled_until = self.now + span,
            Fault::NetworkPluginDown => {
                self.nodes[node].unready_until = self.nodes[node].unready_until.max(self.now + span);
                self.set_unready(index, true);
                self.after(span, move |world| world.set_unready(index, false));
            }
            Fault::NodeCordoned => {
                let cordoned = self.dice.percent(70);
                for controller in 0..self.controllers.len() {
                    self.tell_controller(controller, Input::Cordon(format!("n{node}").into(), cordoned));
                }
            }
            Fault::PodDeleted => self.delete_pod(index),
            Fault::PodForceDeleted => self.remove_pod(index),
            Fault::PodFinished => self.finish_pod(index),
            Fault::PodUnready => {
                self.set_unready(index, true);
                self.after(span, move |world| world.set_unready(index, false));
            }
            Fault::PodRelabelled => {
                let app = self.dice.pick(&["web", "other"]);
                self.edit_pod(index, |pod| pod.labels = [("app", app)].into_iter().collect());
            }
            Fault::PriorityChanged => {
                let priority = self.dice.pick(&[Priority::Of(-1), Priority::Of(5), Priority::Malformed]);
                self.edit_pod(index, |pod| pod.priority = priority);
            }
            Fault::ContainerKilled => self.crash_container(index, span / 2),
            Fault::LabelForged if !self.plays_keys => self.forge_label(index, lock).then_some(())?,
            Fault::LabelStripped => self.strip_label(index, lock).then_some(())?,
            _ => return None,
        }
        note!(self, "fault: ... hits {} on Node({node})", self.sandboxes[index].uid);
        Some(())
    }

    fn hit_agent(&mut self, fault: Fault, sandbox: usize, span: Time) -> Option<()> {
        let mut alive = self.agents_in(sandbox);
        alive.retain(|index| self.agents[*index].process.is_alive());
        let index = self.dice.any(&alive)?;
        let at_work = self.ledger.at_work.iter().any(|work| work.actor == Actor::Agent(index));
        match fault {
            Fault::AgentFrozen => self.freeze_agent(index, span),
            Fault::AgentDisconnected => self.break_connections(index),
            Fault::AgentGaveUp if !at_work => self.give_up_waiting(index, span),
            Fault::SidecarKilled => self.crash_sidecar(index),
            Fault::WorkExited if at_work => self.stop_job_after(index, 0),
            _ => return None,
        }
        note!(self, "fault: ... hits a{index}");
        Some(())
    }

    fn hit_lock(&mut self, fault: Fault, index: usize, span: Time) -> Option<()> {
        let token = self.api.locks[index].as_ref()?.status.token.unwrap_or(Token(0));
        match fault {
            Fault::LockDeleted => {
                self.delete_lock(index);
                self.within(span / 2, move |world| world.create_lock(index));
            }
            Fault::LockSuspended => {
                self.edit_spec(index, |spec| spec.suspend = true);
                self.after(span / 2, move |world| world.edit_spec(index, |spec| spec.suspend = false));
            }
            Fault::LockResized if self.plans[index].slots.len() > 1 => {
                let slots = self.dice.pick(self.plans[index].slots);
                self.edit_spec(index, |spec| spec.slots = slots);
            }
            Fault::LeaseDurationChanged => {
                let lease = self.dice.pick(&[1, 2, 6, 12]);
                self.edit_spec(index, |spec| spec.lease_duration_seconds = lease);
            }
            Fault::ReleaseForced => self.force_release(index)?,
            Fault::PreemptToggled if !self.plays_keys => {
                self.edit_spec(index, |spec| spec.preempt = !spec.preempt);
            }
            Fault::HandoverRequested => {
                let request = match self.dice.index(5) {
                    0 => "soon".to_owned(),
                    1 | 2 => token.to_string(),
                    _ => format!("{token}:{}", self.dice.pick(&POD_NAMES)),
                };
                self.request_handover(index, request);
            }
            _ => return None,
        }
        Some(())
    }
}
