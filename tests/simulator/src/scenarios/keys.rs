//! The runs of locks in mode `Keys`: the storms of the other modes, and single faults with a promised outcome.

use std::time::Duration;

use strum::VariantArray;

use super::faults::Fault;
use super::{CALM_BOUND, Climate, QUIET};
use crate::checks::Check;
use crate::world::{MS, SECOND, Time, World};

/// With every task busy, a request waits for the few that are before it.
const LONGEST_WAIT: Time = 10 * SECOND;
/// The tasks ask so seldom that this long can pass between two holds.
const IDLE: Time = 1500 * MS;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::VariantArray)]
#[strum(prefix = "keys: ")]
pub enum Promise {
    SurviveAShutdown,
    SurviveACrash,
    GoOnWithoutRedis,
    GoOnWithoutTheApiServer,
    SurviveBrokenConnections,
}

impl World {
    pub(super) fn play_keys(&mut self) {
        match self.dice.index(8) {
            0 => self.play_promise(),
            1..=3 => self.play_storm(true),
            _ => self.play_storm(false),
        }
        self.expect_fair_turns();
    }

    fn play_promise(&mut self) {
        let promise = self.dice.pick(Promise::VARIANTS);
        self.count(promise.into());
        let (replicas, extension_limit) = (self.dice.pick(&[2, 3]), Duration::from_mins(30));
        self.climate = Climate { replicas, pods: 3, extension_limit, readers: 30, ..Climate::default() };
        let plan = self.draw_plan(0, &[6]);
        self.plans.push(plan);
        self.start_cluster();
        self.expect_rest(CALM_BOUND, QUIET);
        (self.key_ledger.longest_pause, self.ledger.interruptions) = (0, 0);

        let (fault, pause) = match promise {
            Promise::SurviveAShutdown => (Fault::ControllerShutDown, 300 * MS),
            Promise::SurviveACrash => (Fault::ControllerKilled, 3 * SECOND),
            Promise::GoOnWithoutRedis => (Fault::RedisDown, 0),
            Promise::GoOnWithoutTheApiServer => (Fault::ApiDown, 0),
            Promise::SurviveBrokenConnections => (Fault::AgentDisconnected, 2 * SECOND),
        };
        self.inflict(fault, self.active(), 20 * SECOND);
        self.pass(20 * SECOND);
        let paused = self.key_ledger.longest_pause.max(self.now - self.key_ledger.last_hold_at);
        if paused > pause + IDLE || self.ledger.interruptions > 0 {
            let lost = self.ledger.interruptions;
            self.fail(
                Check::Availability,
                format!("{promise:?}: {lost} losses, and no hold for {} ms", paused / MS),
            );
        }
        self.expect_rest(CALM_BOUND, QUIET);
    }

    /// Among many readers every request gets its turn, and once all are done the active has nothing left.
    fn expect_fair_turns(&mut self) {
        // The storm's long holds end first, and its delayed watches arrive.
        let storm_ends = self.climate.calm_at + super::faults::LONGEST_FAULT;
        let since = self.now.max(storm_ends).max(self.ledger.watches_due);
        self.climate.readers = 90;
        self.pass(since - self.now + LONGEST_WAIT + SECOND);
        self.check_starvation(since, LONGEST_WAIT);
        self.climate.keys_rest = true;
        self.pass(LONGEST_WAIT);
        let Some(active) = self.active() else { return };
        let census =
            self.controllers[active].rules.as_ref().map(|rules| rules.census(self.clocks_of(active)));
        if let Some(left) = census.filter(|it| it.holds + it.hold_waiters + it.key_memory > 0) {
            self.fail(Check::Liveness, format!("the active has something left over: {left:?}"));
        }
    }

    pub(super) fn hit_key_agent(&mut self, fault: Fault, sandbox: usize, span: Time) -> Option<()> {
        let mut alive = self.key_agents_in(sandbox);
        alive.retain(|index| {
            self.key_agents[*index].process.is_alive() && !self.key_agents[*index].process.leaving
        });
        let index = self.dice.any(&alive)?;
        match fault {
            Fault::AgentFrozen => self.freeze_key_agent(index, span),
            Fault::AgentDisconnected => self.break_pipes(index),
            Fault::AgentGaveUp | Fault::WorkExited => {
                self.dismiss_key_agent(index);
                self.replace_key_agent(index);
            }
            // Its tasks go on for as long as they were told that they may.
            Fault::SidecarKilled => {
                self.end_key_agent(index);
                self.replace_key_agent(index);
            }
            _ => return None,
        }
        note!(self, "fault: ... hits k{index}");
        Some(())
    }
}
