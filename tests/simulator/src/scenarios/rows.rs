//! One event on a quiet cluster, with the outcome that the docs promise for it.

use std::time::Duration;

use strum::VariantArray;
use tenure_rules::Priority;
use tenure_rules::api::{LockStatus, Mode, Token};

use super::faults::Fault;
use super::{Climate, QUIET};
use crate::checks::Check;
use crate::models::{Host, POD_NAMES, Sandbox};
use crate::world::{MS, SECOND, Time, World};

/// Covers the round trips of a grant.
pub const AT_ONCE: Time = 50 * MS;
/// From a container's end to the kubelet's report of it.
const KUBELET_DELAY: Time = 1400 * MS;
/// From a label's removal to the controller's sight of a later heartbeat of the node.
const HEARTBEAT_DELAY: Time = 3 * SECOND;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::VariantArray)]
#[strum(prefix = "row: ")]
pub enum Row {
    ApiDown,
    ApiDownAndRedisBriefly,
    RedisDown,
    RedisFlushed,
    RedisRolledBack,
    ActiveKilled,
    ActiveShutDown,
    ActiveFrozen,
    ActiveCutOff,
    ActiveCutFromApi,
    ActiveCutFromRedis,
    ActiveCutFromAgents,
    StandbyKilled,
    StandbyFrozen,
    StandbyCutOff,
    LockOfAnotherInstallation,
    EtcdRestored,

    BothStoresDown,
    HolderFinished,
    HolderContainerKilled,
    HolderForceDeleted,
    HolderForceDeletedAndGoesOn,
    HolderCutOff,
    ReleasedWhilePodWritesHang,
    HandedOver,
    Preempted,
}

impl World {
    pub fn play_row(&mut self) {
        let row = self.dice.pick(Row::VARIANTS);
        self.count(row.into());
        self.climate = Climate {
            replicas: self.dice.pick(&[2, 3]),
            pods: POD_NAMES.len(),
            extension_limit: Duration::from_mins(30),
            longest_drain: 10 * MS,
            ..Climate::default()
        };
        let leases = self.dice.pick::<&[u32]>(&[&[5], &[6], &[12]]);
        let mut plan = self.draw_plan(0, leases);
        plan.agents_in_each_pod = plan.agents_in_each_pod.min(1);
        if matches!(row, Row::ApiDownAndRedisBriefly | Row::EtcdRestored) {
            (plan.leases, plan.shared_key) = (&[12], None);
        }
        if matches!(row, Row::RedisDown | Row::RedisFlushed | Row::RedisRolledBack | Row::ActiveCutFromRedis)
        {
            plan.shared_key = None;
        }
        self.plans.push(plan);
        self.start_cluster();
        self.expect_rest(10 * SECOND, SECOND);
        let phase = self.dice.within(0..2 * SECOND);
        self.pass(phase);
        let span =
            self.dice.pick(&[SECOND, 3 * SECOND, 10 * SECOND, 40 * SECOND]) + self.dice.within(0..2 * SECOND);
        note!(self, "row: {row:?} for {} ms", span / MS);
        if matches!(row, Row::LockOfAnotherInstallation) {
            self.leave_another_installation_alone();
        } else if matches!(row, Row::EtcdRestored) {
            self.keep_a_newer_term_through_a_restore();
        } else if self.keep_terms_through(row, span).is_none() {
            self.move_term(row);
        }
        self.expect_rest(20 * SECOND, QUIET);
    }

    fn terms_so_far(&self) -> (usize, u64, Vec<Token>) {
        let at_work = self.ledger.at_work.iter().filter_map(|work| work.token).collect();
        (self.ledger.grants[0].len(), self.ledger.interruptions, at_work)
    }

    fn keep_terms_through(&mut self, row: Row, span: Time) -> Option<()> {
        let active = self.active()?;
        let standby = (active + 1) % self.climate.replicas;
        let (before, last_write) = (self.terms_so_far(), self.ledger.last_write);
        let (fault, target) = match row {
            Row::ApiDown => (Fault::ApiDown, active),
            Row::ApiDownAndRedisBriefly => {
                self.after(SECOND, |world| world.inflict(Fault::RedisDown, None, 4 * SECOND));
                (Fault::ApiDown, active)
            }
            Row::RedisDown => (Fault::RedisDown, active),
            Row::RedisFlushed => (Fault::RedisFlushed, active),
            Row::RedisRolledBack => (Fault::RedisRolledBack, active),
            Row::ActiveKilled => (Fault::ControllerKilled, active),
            Row::ActiveShutDown => (Fault::ControllerShutDown, active),
            Row::ActiveFrozen => (Fault::ControllerFrozen, active),
            Row::ActiveCutOff => (Fault::ControllerCutOff, active),
            Row::ActiveCutFromApi => (Fault::ControllerCutFromApi, active),
            Row::ActiveCutFromRedis => (Fault::ControllerCutFromRedis, active),
            Row::ActiveCutFromAgents => (Fault::ControllerCutFromAgents, active),
            Row::StandbyKilled => (Fault::ControllerKilled, standby),
            Row::StandbyFrozen => (Fault::ControllerFrozen, standby),
            Row::StandbyCutOff => (Fault::ControllerCutOff, standby),
            _ => return None,
        };
        self.inflict(fault, Some(target), span);
        self.pass(AT_ONCE);
        if matches!(row, Row::ActiveShutDown) && self.active().is_none_or(|next| next == active) {
            self.fail(
                Check::Availability,
                "no standby took over at once from an active that left".to_owned(),
            );
        }
        self.pass(span);
        let lost_for_good = matches!(fault, Fault::ControllerCutFromApi | Fault::ControllerCutFromRedis);
        if lost_for_good && target == active && span > 20 * SECOND && self.active() == Some(active) {
            self.fail(Check::Availability, format!("{row:?}: no standby took over"));
        }
        self.pass(6 * SECOND);
        // After a takeover or a gap in authority, members get new bindings.
        let keeps_authority = target == standby
            || matches!(row, Row::ApiDown | Row::RedisDown | Row::RedisFlushed | Row::RedisRolledBack);
        let may_write = self.plans[0].agents_in_each_pod > 0 && !keeps_authority;
        if self.terms_so_far() != before || (self.ledger.last_write != last_write && !may_write) {
            self.fail(Check::Availability, format!("{row:?} disturbed a term"));
        } else if let Err(unrest) = self.look_for_unrest() {
            self.fail(Check::Availability, format!("6 s after {row:?}: {unrest}"));
        }
        Some(())
    }

    /// The replicas remember what status has lost, so the term goes on, and the older one does not come back.
    fn keep_a_newer_term_through_a_restore(&mut self) {
        self.restore_etcd_after(SECOND, false);
        self.inflict(Fault::WorkExited, None, 0);
        self.pass(900 * MS);
        let before = self.terms_so_far();
        self.pass(20 * SECOND);
        if self.terms_so_far() != before {
            self.fail(Check::Availability, "a restore disturbed a term".to_owned());
        }
    }

    fn leave_another_installation_alone(&mut self) {
        let Some(mut lock) = self.api.locks[0].clone() else { return };
        (lock.id.name, lock.uid) = ("l1".into(), "l1.0".into());
        lock.status = LockStatus { installation: Some("another".into()), ..LockStatus::default() };
        self.store_lock(lock);
    }

    fn move_term(&mut self, row: Row) {
        let (Some(holder), Some(lock)) = (self.some_holder(0), self.api.locks[0].clone()) else { return };
        let (agent, immediate) = (lock.spec.mode == Mode::Agent, self.plans[0].is_immediate());
        let lease = u64::from(lock.spec.lease_duration_seconds) * SECOND * 102 / 100;
        let retirement = if agent || immediate { 0 } else { HEARTBEAT_DELAY + lease };
        let free =
            POD_NAMES.iter().rposition(|name| lock.status.terms.iter().all(|term| &*term.pod != *name));
        let free = free.unwrap_or_default();
        let mut grants = self.ledger.grants[0].len();
        let bound = match row {
            Row::BothStoresDown => return self.lose_both_stores(agent, lease),
            Row::HolderFinished => {
                self.finish_pod(holder);
                KUBELET_DELAY
            }
            Row::HolderContainerKilled => {
                self.crash_container(holder, 5 * SECOND);
                KUBELET_DELAY + retirement
            }
            Row::HolderForceDeleted => {
                self.remove_pod(holder);
                if immediate { 0 } else { lease }
            }
            Row::HolderForceDeletedAndGoesOn if agent => {
                // Its kubelet does not hear of it, and its work takes no notice of the request to stop.
                self.separate(&[Host::Node(self.sandboxes[holder].node)], &[Host::Api], lease + SECOND);
                self.climate.longest_drain = 60 * SECOND;
                self.remove_pod(holder);
                lease
            }
            Row::ReleasedWhilePodWritesHang if agent => {
                self.api.hanging_until = self.now + 10 * SECOND;
                // The term after this one never gets its record.
                self.inflict(Fault::WorkExited, None, 0);
                self.pass(SECOND);
                grants += 1;
                self.inflict(Fault::WorkExited, None, 0);
                0
            }
            Row::HolderCutOff if agent => {
                let node = self.sandboxes[holder].node;
                self.separate(&[Host::Node(node)], &Host::ALL, lease + 2 * SECOND);
                let spare = |it: &Sandbox| lock.status.terms.iter().all(|term| term.pod_uid != it.uid);
                if !self.sandboxes.iter().any(|it| it.node != node && spare(it)) {
                    return;
                }
                lease
            }
            Row::HandedOver => {
                let token = lock.status.token.unwrap_or(Token(0));
                self.request_handover(0, format!("{token}:{}", POD_NAMES[free]));
                retirement
            }
            Row::Preempted => {
                self.edit_pod(free, |pod| pod.priority = Priority::Of(9));
                self.edit_spec(0, |spec| {
                    spec.preempt = true;
                    spec.pods.sort_by_key(|name| &**name != POD_NAMES[free]);
                });
                lease + retirement
            }
            _ => return,
        };
        self.pass(bound + AT_ONCE);
        let chosen = matches!(row, Row::HandedOver | Row::Preempted).then(|| &self.sandboxes[free].uid);
        let next = self.ledger.grants[0].get(grants);
        if next.is_none_or(|grant| chosen.is_some_and(|pod| grant.pod != *pod)) {
            self.fail(Check::Availability, format!("{row:?}: no fitting successor within {} ms", bound / MS));
        }
        self.edit_spec(0, |spec| spec.preempt = false);
    }

    fn lose_both_stores(&mut self, agent: bool, lease: Time) {
        let (before, span) = (self.terms_so_far(), lease + 2 * SECOND + AT_ONCE);
        self.separate(&[Host::Api, Host::Redis], &Host::ALL, span);
        self.pass(span);
        if agent && !self.ledger.at_work.is_empty() {
            self.fail(Check::Availability, "work goes on without Redis and the API server".to_owned());
        }
        self.pass(2 * lease);
        if self.ledger.at_work.len() != before.2.len() || (!agent && self.terms_so_far() != before) {
            self.fail(Check::Availability, "the holders are not back two leases after the stores".to_owned());
        }
    }
}
