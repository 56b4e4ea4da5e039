//! What is not promised. Each excuse is one row of that table in docs/guarantees.md, and a run counts each use.

use strum::VariantArray;
use tenure_protocol::Epoch;
use tenure_rules::api::{LockUid, Token};
use tenure_rules::{KeyOperation, KeyReply, KeyRequest, Mark, Pod};

use super::grants::Claim;
use super::{Actor, Grant, Work};
use crate::models::{Host, Value, lock_index};
use crate::world::{MS, SECOND, Time, World};

/// After a fault, how long an agent may take to notice a broken connection, open another and report; and a
/// standby to pass that on.
const RECOVERY: Time = 4 * SECOND;
/// How long after a renewal an active may go on issuing tokens.
const AUTHORITY: Time = 2100 * MS;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::VariantArray)]
pub enum Excuse {
    #[strum(serialize = "excused: every record of a term was destroyed, and its agent cut off")]
    Traceless,
    #[strum(
        serialize = "excused: every record of a member was destroyed, and its lease outlasted its lock's"
    )]
    TracelessMember,
    #[strum(serialize = "excused: a restore hid the replica that renewed a term, and its agent was cut off")]
    HiddenActive,
    #[strum(serialize = "excused: two actives, of which a restore hid one")]
    TwoActives,
    #[strum(serialize = "excused: an unlisted old replica missed a grant to a member, and Redis its key")]
    OldRelease,
    #[strum(serialize = "excused: a restore changed a Pod-mode holder's label")]
    RestoredLabel,
    #[strum(serialize = "excused: a force-deleted Pod-mode holder outlived its lease")]
    ForceDeleted,
    #[strum(serialize = "excused: a force-deleted Pod-mode holder's lock and active were lost with it")]
    ForceDeletedAndTraceless,
    #[strum(serialize = "excused: Redis lost the value of a shared key")]
    SharedKeyLost,
    #[strum(serialize = "excused: a second primary had the value of a shared key")]
    TwoPrimaries,
    #[strum(serialize = "excused: a token fell, with its records lost and a clock stepped")]
    FallingToken,
}

/// The name under which a run counts each excuse.
pub fn excuse_names() -> impl Iterator<Item = &'static str> {
    Excuse::VARIANTS.iter().map(Into::into)
}

/// What has become of the records of a term.
#[derive(Default)]
pub struct Traces {
    /// A controller has taken it out of status, off its pod or out of Redis. No fault is to blame for that.
    dropped: bool,
    /// The actives that have made promises to it or marked its pod, with the time of each one's last.
    promised_by: Vec<(usize, Option<Epoch>, Time)>,
    /// Its pod has had its record.
    recorded: bool,
    /// A restore has changed what its pod carries.
    restored: bool,
    /// Its slot has been given away already, with this excuse.
    forfeited: Option<Excuse>,
}

impl Traces {
    pub fn of_a_member() -> Self {
        Self { recorded: true, ..Self::default() }
    }
}

impl World {
    pub fn note_key_used(&mut self, request: &KeyRequest, before: Option<Value>, reply: KeyReply) {
        if matches!(reply, KeyReply::Kept | KeyReply::Taken) {
            self.ledger.keyed.entry(request.token).or_insert(self.now);
        }
        let removed = reply == KeyReply::Taken
            || (reply == KeyReply::Kept && request.operation == KeyOperation::Release);
        if let Some(Value::Term(_, token, _)) = before.filter(|_| removed) {
            self.note_dropped(lock_index(&request.lock.name), token);
        }
    }

    pub fn note_record_replaced(&mut self, writer: usize, lock: usize, sandbox: usize, next: &Mark) {
        self.ledger.recorded.extend(next.member.as_ref().map(|member| member.agent.clone()));
        let mark =
            self.sandboxes[sandbox].object.as_ref().and_then(|pod| pod.mark(&self.plans[lock].id.name));
        if let Some(left) = mark.and_then(|mark| mark.member.clone()).filter(|_| next.member.is_none()) {
            self.note_member_dropped(writer, lock, &left.agent);
        }
        if let Some(grant) = next.record.as_ref().and_then(|record| self.ledger.grant_mut(lock, record.token))
        {
            grant.traces.recorded = true;
        }
        let recorded = self.recorded_token(lock, self.sandboxes[sandbox].object.as_ref());
        if let Some(token) =
            recorded.filter(|token| next.record.as_ref().is_none_or(|it| it.token != Some(*token)))
        {
            self.note_dropped(lock, token);
        }
    }

    pub(super) fn note_dropped(&mut self, lock: usize, token: Token) {
        if let Some(grant) = self.ledger.grant_mut(lock, token) {
            grant.traces.dropped = true;
        }
    }

    pub fn note_marks_restored(&mut self, sandbox: usize, restored: Option<&Pod>) {
        for lock in 0..self.plans.len() {
            let pods = [self.sandboxes[sandbox].object.as_ref(), restored];
            let [before, after] = pods.map(|pod| pod.and_then(|pod| pod.mark(&self.plans[lock].id.name)));
            let changed = pods.map(|pod| self.recorded_token(lock, pod).filter(|_| before != after));
            for token in changed.into_iter().flatten() {
                if let Some(grant) = self.ledger.grant_mut(lock, token) {
                    grant.traces.restored = true;
                }
            }
        }
    }

    fn recorded_token(&self, lock: usize, pod: Option<&Pod>) -> Option<Token> {
        let record = pod?.mark(&self.plans[lock].id.name)?.record.as_ref()?;
        record.token.filter(|_| pod.is_some_and(|pod| record.pod_uid == pod.uid))
    }

    pub(super) fn note_claim(&mut self, lock: usize, token: Token) {
        let is_stored = |token: Token| {
            self.api.locks[lock].iter().flat_map(|it| &it.status.terms).any(|term| term.token == token)
                || self.pods().any(|(_, pod)| self.recorded_token(lock, Some(pod)) == Some(token))
        };
        let at_work =
            self.live_work(lock).filter(|work| !self.is_stored_as_a_member(*work)).map(|work| work.token);
        let unrecorded: Vec<_> = at_work.filter(|token| !token.is_some_and(is_stored)).collect();
        if !unrecorded.is_empty() {
            self.ledger.unrecorded_at_claim.insert(token, unrecorded);
        }
    }

    fn is_stored_as_a_member(&self, work: Work) -> bool {
        let Actor::Agent(agent) = work.actor else { return false };
        let (agent, name) = (&self.agents[agent], &self.plans[work.lock].id.name);
        let record = self.sandboxes[agent.process.sandbox]
            .object
            .as_ref()
            .and_then(|pod| pod.mark(name)?.member.as_ref());
        record.is_some_and(|record| record.agent == agent.process.id)
            || self.api.locks[work.lock]
                .iter()
                .flat_map(|it| &it.status.members)
                .any(|it| it.agent == agent.process.id)
    }

    pub(super) fn note_promised(&mut self, controller: usize, lock: usize, token: Token) {
        let (epoch, now) = (self.controllers[controller].epoch, self.now);
        if let Some(Grant { traces, .. }) = self.ledger.grant_mut(lock, token) {
            traces.promised_by.retain(|(by, during, _)| (*by, *during) != (controller, epoch));
            traces.promised_by.push((controller, epoch, now));
        }
    }

    /// An active tells the holder of `token` that it leads. Overlaps are judged as of then.
    pub(super) fn note_holder_told(&mut self, controller: usize, lock: usize, token: Token) {
        let Some(slot) =
            self.ledger.grant(lock, token).filter(|it| it.excused_beside.is_none()).map(|it| it.slot)
        else {
            return;
        };
        let rivals = self.live_work(lock).filter(|work| work.slot == slot);
        let excused: Vec<_> = rivals
            .filter_map(|old| Some((old.token, self.excuse_for_giving_away(controller, old, token)?)))
            .collect();
        for (old, excuse) in &excused {
            self.ledger.grant_mut(lock, *old).into_iter().for_each(|it| it.traces.forfeited = Some(*excuse));
        }
        if let Some(grant) = self.ledger.grant_mut(lock, token) {
            grant.excused_beside = Some(excused);
        }
    }

    fn excuse_for_giving_away(&self, active: usize, old: Work, new: Token) -> Option<Excuse> {
        let Grant { traces, at, lease, .. } = self.ledger.grant(old.lock, old.token)?;
        if traces.forfeited.is_some() {
            return traces.forfeited;
        }
        let (epoch, claim) = (self.controllers[active].epoch, self.ledger.claims.get(&new)?);
        // The new term has its key, or Redis did not answer. Unless a controller removed the old value, it expired or
        // Redis lost it.
        let key_destroyed = self.had_no_redis(claim)
            || traces
                .promised_by
                .iter()
                .any(|(by, ..)| !self.has_had_redis(*by, at.saturating_sub(RECOVERY)));
        let old_claim = old.token.and_then(|token| self.ledger.claims.get(&token));
        if key_destroyed
            && old_claim.is_some_and(|it| self.is_unknown_to(it, claim) || self.is_unknown_to(claim, it))
        {
            return Some(Excuse::OldRelease);
        }
        let remembered = traces.promised_by.iter().any(|(by, during, _)| (*by, *during) == (active, epoch));
        let unrecorded = self.ledger.unrecorded_at_claim.get(&new).is_some_and(|it| it.contains(&old.token));
        let is_lost = unrecorded && !remembered;
        match old.actor {
            Actor::Agent(agent) if !self.reaches_a_replica(agent, active) => {}
            // Its key goes with its lock.
            Actor::Pod(sandbox) if is_lost && self.sandboxes[sandbox].deleted_at.is_some() => {
                return Some(Excuse::ForceDeletedAndTraceless);
            }
            _ => return None,
        }
        // Without a restore, the lock is a new one. The wait before its first grant covers all short promises.
        let quarantined = epoch.and_then(|epoch| self.ledger.quarantines.get(&epoch)) == Some(&true);
        let outlasts_the_wait = (traces.recorded && (*lease > 6 * SECOND || quarantined))
            || self.api.restores.iter().any(|restore| at <= restore);
        if is_lost && key_destroyed && !traces.dropped && outlasts_the_wait {
            return Some(Excuse::Traceless);
        }
        let hidden = |(by, _, last): &(usize, Option<Epoch>, Time)| {
            *by != active && self.is_hidden(*by) && *last > self.controllers[active].active_since
        };
        traces.promised_by.iter().any(hidden).then_some(Excuse::HiddenActive)
    }

    /// Whether one grant went to a member, and the other came from an old replica that was not listed at the time.
    fn is_unknown_to(&self, ahead: &Claim, other: &Claim) -> bool {
        let other = &self.controllers[other.controller];
        ahead.is_ahead && other.is_old && !ahead.standbys.contains(&other.id)
    }

    /// Whether a restore has wiped out this replica's last renewal, and one that could not know has taken over.
    pub(super) fn is_hidden(&self, controller: usize) -> bool {
        self.ledger.has_blind_active
            && self
                .api
                .restores
                .last()
                .is_some_and(|restore| self.controllers[controller].renewed_at <= *restore)
    }

    fn has_had_redis(&self, controller: usize, since: Time) -> bool {
        self.redis.deposed.is_none()
            && self.redis.troubled_at.is_none_or(|at| at < since)
            && self.has_been_clear(self.controllers[controller].host(), Host::Redis, since)
    }

    /// Whether the agent has been in touch with the active, or with a standby that is in touch with everything.
    fn reaches_a_replica(&self, agent: usize, active: usize) -> bool {
        let (since, node) = (self.now.saturating_sub(RECOVERY), self.agent_host(agent));
        let reaches = |replica: usize| {
            let it = &self.controllers[replica];
            it.is_alive() && it.troubled_until <= since && self.has_been_clear(node, it.host(), since)
        };
        let can_relay = |standby: usize| {
            let it = &self.controllers[standby];
            it.started_at <= since
                && self.has_been_clear(it.host(), Host::Api, since)
                && self.has_had_redis(standby, since)
                && self.has_had_redis(active, since)
        };
        let agent = &self.agents[agent];
        agent.process.is_alive()
            && agent.troubled_until <= since
            && (reaches(active)
                || (0..self.controllers.len()).any(|it| it != active && reaches(it) && can_relay(it)))
    }

    pub(super) fn excuse_for_overlap(&self, old: Work, new: Work) -> Option<Excuse> {
        let grant = self.ledger.grant(old.lock, old.token)?;
        match (old.actor, new.actor) {
            (_, Actor::Outsider(since)) => self.excuse_on_a_shared_key(&grant.lock, grant.token, since),
            (Actor::Pod(_), _) if grant.traces.restored => Some(Excuse::RestoredLabel),
            (Actor::Pod(sandbox), _)
                if self.sandboxes[sandbox]
                    .deleted_at
                    .is_some_and(|at| self.now >= at + grant.lease * 99 / 100) =>
            {
                Some(Excuse::ForceDeleted)
            }
            _ => {
                let excused = self.ledger.grant(new.lock, new.token)?.excused_beside.as_ref()?;
                excused.iter().find(|(token, _)| *token == old.token).map(|(_, excuse)| *excuse)
            }
        }
    }

    fn excuse_on_a_shared_key(&self, lock: &LockUid, token: Token, outsider: Time) -> Option<Excuse> {
        let values = [
            Value::Term(lock.clone(), token, false),
            Value::Term(lock.clone(), token, true),
            Value::Outsider(outsider),
        ];
        let is_due = |(value, until): &(Value, Time)| values.contains(value) && self.now < *until;
        if self.redis.lost.iter().any(is_due) {
            return Some(Excuse::SharedKeyLost);
        }
        let (deposed, _) = self.redis.deposed.as_ref()?;
        let is_only_there = |(key, kept)| is_due(kept) && self.redis.primary.keys.get(key) != Some(kept);
        deposed.keys.iter().any(is_only_there).then_some(Excuse::TwoPrimaries)
    }

    /// The old member's lock was replaced by one with a shorter lease, and its pod was force-deleted before the new
    /// member's active took over.
    pub(super) fn excuse_for_overlapping_holds(&self, old: usize, new: usize) -> Option<Excuse> {
        let (its_lock, its_lease) = self.key_ledger.listed.get(&old)?;
        let (old, active) = (&self.key_agents[old].process, self.key_agents[new].renewed_by?);
        let lock = self.api.locks[old.lock].as_ref()?;
        (lock.uid != *its_lock
            && lock.spec.lease_duration_seconds < *its_lease
            && lock.status.members.iter().all(|it| it.agent != old.id)
            && self.sandboxes[old.sandbox].deleted_at? < self.controllers[active].active_since)
            .then_some(Excuse::TracelessMember)
    }

    pub(super) fn excuse_for_a_hold_token(&self) -> Option<Excuse> {
        let lacks_the_ceiling = self.ledger.lease_lost_at.is_some() || self.ledger.has_passed_over_standbys;
        (self.climate.wall_has_stepped && lacks_the_ceiling).then_some(Excuse::FallingToken)
    }

    /// With the controller's Lease lost, and the lock's status lost or behind, only the wall clocks order tokens.
    pub(super) fn may_fall_below(&self, earlier: &Grant, later: &Grant) -> bool {
        // A token that went without Redis can get its key from the grant that repeats it.
        let issued = self.ledger.keyed.get(&earlier.token).map_or(earlier.at, |keyed| earlier.at.min(*keyed));
        let status_lost = earlier.was_ahead
            || earlier.lock != later.lock
            || self.api.restores.iter().any(|restore| earlier.at <= *restore);
        status_lost
            && self.climate.wall_has_stepped
            && self
                .ledger
                .lease_lost_at
                .is_some_and(|at| earlier.above_ceiling || earlier.was_ahead || issued <= at + AUTHORITY)
    }
}
