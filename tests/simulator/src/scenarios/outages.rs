//! One thing is lost, and the lock must move all the same, within the time that the docs promise.

use std::time::Duration;

use strum::VariantArray;
use tenure_rules::api::{Mode, PodMode};
use tenure_rules::{Input, Priority};

use super::faults::Fault;
use super::rows::AT_ONCE;
use super::{CALM_BOUND, Climate, QUIET};
use crate::checks::Check;
use crate::models::{Host, Kind, POD_NAMES, selector};
use crate::world::{MS, SECOND, Time, World};

const LONG: Time = 120 * SECOND;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::VariantArray)]
#[strum(prefix = "outage: ")]
pub enum Outage {
    ReleasesWithoutTheApiServer,
    ReleasesWithoutRedis,
    PodEndsWithoutRedis,
    NodeLostWithActiveAndRedis,
    ReplicasCrashAndHolderVanishes,
    QuarantinedNodeIsTainted,
    QuarantinedHolderIsDeclaredDead,
    RestartsUnderASlowApiServer,
    ReplicasReplacedUnderWaiters,
}

impl World {
    pub fn play_outage(&mut self) {
        let outage = self.dice.pick(Outage::VARIANTS);
        self.count(outage.into());
        self.climate = Climate {
            replicas: 2,
            pods: POD_NAMES.len(),
            extension_limit: Duration::from_mins(30),
            longest_drain: 10 * MS,
            kubelet_proofs: if matches!(outage, Outage::ReplicasCrashAndHolderVanishes) { 100 } else { 0 },
            ..Climate::default()
        };
        let mut plan = self.draw_plan(0, &[6]);
        let has_agents = !matches!(outage, Outage::PodEndsWithoutRedis);
        plan.modes = if has_agents { &[Mode::Agent] } else { &[Mode::Pod] };
        (plan.slots, plan.pod_mode, plan.shared_key) = (&[1], PodMode::default(), None);
        plan.agents_in_each_pod = has_agents.into();
        self.plans.push(plan);
        self.start_cluster();
        self.expect_rest(10 * SECOND, SECOND);
        let phase = self.dice.within(0..2 * SECOND);
        self.pass(phase);
        note!(self, "outage: {outage:?}");
        if let Err(missed) = self.go_through(outage) {
            self.fail(Check::Availability, format!("{outage:?}: {missed}"));
        }
        self.calm();
        self.expect_rest(CALM_BOUND, QUIET);
    }

    fn go_through(&mut self, outage: Outage) -> Result<(), String> {
        let (active, holder) = self.active().zip(self.some_holder(0)).ok_or("nobody holds")?;
        let node = self.sandboxes[holder].node;
        let has_spare_node = self.sandboxes.iter().any(|it| it.node != node);
        match outage {
            Outage::ReleasesWithoutTheApiServer => {
                self.inflict(Fault::ApiDown, None, LONG);
                self.break_watch(active, Kind::Locks);
                self.pass_the_lock_on(AT_ONCE)
            }
            Outage::ReleasesWithoutRedis => {
                self.inflict(Fault::RedisDown, None, LONG);
                self.pass_the_lock_on(SECOND + AT_ONCE)
            }
            Outage::PodEndsWithoutRedis => {
                self.inflict(Fault::RedisDown, None, LONG);
                self.expect_new_work(4 * SECOND, |world| world.finish_pod(holder))
            }
            Outage::NodeLostWithActiveAndRedis if has_spare_node => {
                self.expect_new_work(9 * SECOND, |world| {
                    world.separate(
                        &[Host::Node(node), Host::Redis, world.controllers[active].host()],
                        &Host::ALL,
                        LONG,
                    );
                })
            }
            Outage::ReplicasCrashAndHolderVanishes => {
                self.crash_every_replica();
                self.kill_agents(holder);
                self.remove_pod(holder);
                self.expect_new_work(15 * SECOND, |_| ())
            }
            Outage::QuarantinedNodeIsTainted if has_spare_node => {
                self.crash_every_replica();
                self.expect_new_work(15 * SECOND, |world| world.switch_off(node, 20 * SECOND))
            }
            Outage::QuarantinedHolderIsDeclaredDead => {
                self.crash_every_replica();
                self.kill_agents(holder);
                self.remove_pod(holder);
                if self.expect_new_work(30 * SECOND, |_| ()).is_ok() {
                    return Err("the quarantine held nothing back".to_owned());
                }
                self.expect_new_work(SECOND, |world| _ = world.force_release(0))
            }
            Outage::RestartsUnderASlowApiServer => {
                self.inflict(Fault::ApiSlow, None, 10 * LONG);
                self.pass(20 * SECOND);
                self.replace_each_replica()?;
                self.expect_new_work(20 * SECOND, |world| world.crash_container(holder, 60 * SECOND))
            }
            Outage::ReplicasReplacedUnderWaiters => self.keep_the_order_of_arrival(),
            _ => Ok(()),
        }
    }

    fn expect_new_work(&mut self, bound: Time, event: impl FnOnce(&mut Self)) -> Result<(), String> {
        let newest = |world: &Self| world.ledger.at_work.iter().filter_map(|work| work.token).max();
        let (before, end) = (self.ledger.grants[0].last().map(|grant| grant.token), self.now + bound);
        event(self);
        while newest(self) <= before {
            if self.now >= end {
                return Err(format!("no new work within {} ms", bound / MS));
            }
            self.pass(10 * MS);
        }
        Ok(())
    }

    fn release(&mut self) {
        (0..self.agents.len()).for_each(|agent| self.stop_job_after(agent, 0));
    }

    fn pass_the_lock_on(&mut self, bound: Time) -> Result<(), String> {
        let interruptions = self.ledger.interruptions;
        for _ in 0..6 {
            let pause = self.dice.up_to(10 * SECOND);
            self.pass(pause);
            self.expect_new_work(bound, Self::release)?;
        }
        if self.ledger.interruptions == interruptions { Ok(()) } else { Err("a term was lost".to_owned()) }
    }

    fn crash_every_replica(&mut self) {
        (0..self.controllers.len()).for_each(|controller| self.replace_controller(controller, 0));
    }

    /// As a rolling update does: the next one goes once the last one's successor is in the Lease.
    fn replace_each_replica(&mut self) -> Result<(), String> {
        let interruptions = self.ledger.interruptions;
        for seat in 0..self.climate.replicas {
            let old = self.controller_at(seat).ok_or("a replica is missing")?;
            self.tell_controller(old, Input::Shutdown);
            let end = self.now + 40 * SECOND;
            while self.controllers[old].is_alive()
                || !self.lists_exactly_the_live_replicas()
                || self.controller_at(seat).is_none()
            {
                if self.now >= end {
                    return Err(format!("c{old} was not replaced"));
                }
                self.pass(100 * MS);
            }
            self.pass(5 * SECOND);
        }
        if self.ledger.interruptions == interruptions { Ok(()) } else { Err("a term was lost".to_owned()) }
    }

    fn keep_the_order_of_arrival(&mut self) -> Result<(), String> {
        self.edit_spec(0, |spec| {
            (spec.pods, spec.selector) = (Vec::new(), Some(selector()));
        });
        for sandbox in 0..self.sandboxes.len() {
            self.edit_pod(sandbox, |pod| pod.priority = Priority::default());
        }
        let mut rounds = [Vec::new(), Vec::new()];
        for round in &mut rounds {
            for _ in POD_NAMES {
                self.pass(100 * MS);
                self.expect_new_work(SECOND, Self::release)?;
                round.extend(self.ledger.grants[0].last().map(|grant| grant.pod.clone()));
            }
            self.replace_each_replica()?;
        }
        if rounds[0] == rounds[1] { Ok(()) } else { Err(format!("the order changed: {rounds:?}")) }
    }
}
