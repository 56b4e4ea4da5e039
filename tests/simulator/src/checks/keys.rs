//! The checks of keys: exclusion and tokens as the tasks see them, and order as a replica's frames show it.

use std::collections::{BTreeMap, BTreeSet};

use tenure_protocol::Key;
use tenure_protocol::keys::{Answer, Request, RequestId, Scope};
use tenure_rules::api::{ConditionStatus, LockUid, Token};
use tenure_rules::{Action, Input, SessionId};

use super::Check;
use crate::world::{Time, World};

type Asker = (SessionId, RequestId);

#[derive(Default)]
pub struct KeyLedger {
    /// For each key of each lock: the highest token of an exclusive hold, and of any.
    highest: BTreeMap<(usize, Key), [Option<Token>; 2]>,
    /// The connections whose requests a replica takes.
    open: BTreeSet<SessionId>,
    /// The requests that a replica has taken and not answered, in the order of their arrival.
    waiting: Vec<Waiter>,
    arrivals: u64,
    held: BTreeSet<Asker>,
    /// What the present step has granted.
    just_granted: Vec<Waiter>,
    /// For each member that has had a hold: the lock whose status listed it then, and its lease in seconds.
    pub(super) listed: BTreeMap<usize, (LockUid, u32)>,
    pub last_hold_at: Time,
    pub longest_pause: Time,
}

struct Waiter {
    asker: Asker,
    arrival: u64,
    /// The controller, and the lock.
    place: (usize, usize),
    scope: Scope,
}

fn have_a_key_in_common(a: &Scope, b: &Scope) -> bool {
    a.keys.iter().any(|key| b.keys.contains(key))
}

impl World {
    /// Called as a task begins to work under a hold.
    pub fn check_hold(&mut self, index: usize, scope: &Scope, token: Token) {
        note!(
            self,
            "k{index}: holds {:?} with #{token}{}",
            scope.keys,
            if scope.shared { ", shared" } else { "" }
        );
        self.count("seen: hold");
        let (lock, now) = (self.key_agents[index].process.lock, self.now);
        let mut rivals = Vec::new();
        for (other, agent) in
            self.key_agents.iter().enumerate().filter(|(_, agent)| agent.process.lock == lock)
        {
            let clashes = |it: &Scope| !(it.shared && scope.shared) && have_a_key_in_common(it, scope);
            let work = agent.tasks.values().filter(|task| clashes(&task.scope)).filter_map(|task| task.work);
            rivals.extend(work.filter(|work| work.may_be_running(now)).map(|work| (other, work.token)));
        }
        for (other, theirs) in rivals {
            match self.excuse_for_overlapping_holds(other, index) {
                Some(excuse) => drop(self.counts.insert(excuse.into(), 1)),
                None => self
                    .fail(Check::Exclusion, format!("k{index} holds #{token} beside #{theirs} of k{other}")),
            }
        }
        if let Some(stored) = &self.api.locks[lock]
            && let Some(it) =
                stored.status.members.iter().find(|it| it.agent == self.key_agents[index].process.id)
        {
            self.key_ledger.listed.insert(index, (stored.uid.clone(), it.lease_duration_seconds));
        }

        for key in &scope.keys {
            let [of_writers, of_all] = self.key_ledger.highest.entry((lock, key.clone())).or_default();
            // Two readers can hear of their holds in either order.
            let earlier = if scope.shared { *of_writers } else { *of_all };
            *of_all = Some(token).max(*of_all);
            *of_writers = (!scope.shared).then_some(token).max(*of_writers);
            let Some(earlier) = earlier.filter(|earlier| *earlier >= token) else { continue };
            match self.excuse_for_a_hold_token() {
                Some(excuse) => drop(self.counts.insert(excuse.into(), 1)),
                None => self.fail(Check::Token, format!("{key} is held with #{token} after #{earlier}")),
            }
        }
        let ledger = &mut self.key_ledger;
        ledger.longest_pause = ledger.longest_pause.max(now - ledger.last_hold_at);
        ledger.last_hold_at = now;
    }

    /// Called with each input that a replica takes.
    pub fn note_requests(&mut self, controller: usize, input: &Input) {
        let ledger = &mut self.key_ledger;
        match input {
            Input::Disconnected(session) => ledger.close(*session),
            Input::Requests(session, requests) => {
                let place = (controller, self.key_agents[self.pipes[session].agent].process.lock);
                for request in requests {
                    ledger.take(*session, place, request);
                }
            }
            _ => {}
        }
    }

    /// Called with each action of a replica.
    pub fn note_answer(&mut self, action: &Action) {
        let ledger = &mut self.key_ledger;
        match action {
            Action::Close(session) | Action::Answer(session, Answer::Closed) => ledger.close(*session),
            Action::Answer(session, Answer::Open) => drop(ledger.open.insert(*session)),
            Action::Answer(session, Answer::Denied { ids, .. }) => {
                ledger.waiting.retain(|it| it.asker.0 != *session || !ids.contains(&it.asker.1));
            }
            Action::Answer(session, Answer::Granted(grants)) => {
                let is_granted = |it: &mut Waiter| grants.iter().any(|(id, _)| it.asker == (*session, *id));
                ledger.just_granted.extend(ledger.waiting.extract_if(.., is_granted));
                ledger.held.extend(grants.iter().map(|(id, _)| (*session, *id)));
            }
            _ => {}
        }
    }

    /// Called when a replica has done all that one input leads to.
    pub fn check_order(&mut self) {
        for granted in std::mem::take(&mut self.key_ledger.just_granted) {
            let was_first = |it: &&Waiter| {
                it.place == granted.place
                    && it.arrival < granted.arrival
                    && have_a_key_in_common(&it.scope, &granted.scope)
            };
            if let Some(passed) = self.key_ledger.waiting.iter().find(was_first) {
                self.fail(Check::Order, format!("{:?} has passed {:?}", granted.asker, passed.asker));
            }
        }
    }

    /// Fails if a request that was made since then has waited for longer than `bound`.
    pub fn check_starvation(&mut self, since: Time, bound: Time) {
        let locks = &self.api.locks;
        let served = self
            .key_agents
            .iter()
            .filter(|agent| agent.process.is_alive() && locks[agent.process.lock].is_some());
        let mut waiting = served.flat_map(|agent| agent.tasks.values()).filter(|task| task.work.is_none());
        if let Some(task) = waiting.find(|task| task.asked_at.max(since) + bound < self.now) {
            self.fail(Check::Starvation, format!("a request for {:?} is never granted", task.scope));
        }
    }

    /// What a Keys lock at rest looks like.
    pub(super) fn look_at_keys(&self, index: usize) -> Result<(), &'static str> {
        let (lock, name) = (self.api.locks[index].as_ref(), &self.plans[index].id.name);
        let running = || {
            self.key_agents
                .iter()
                .filter(|it| it.process.lock == index && it.process.is_alive() && lock.is_some())
        };
        let wanted: BTreeSet<_> = running().map(|agent| &agent.process.id).collect();
        let listed = lock.iter().flat_map(|lock| &lock.status.members).map(|it| &it.agent);
        let marks = self.pods().filter_map(|(_, pod)| pod.mark(name));
        let recorded = marks.flat_map(|mark| &mark.key_members).map(|it| &it.agent);
        if wanted != listed.collect() || wanted != recorded.collect() {
            return Err("does not list and record exactly its live members");
        }
        if !running().all(|agent| {
            agent.process.rules.as_ref().is_some_and(|it| it.is_served(agent.process.clock.read(self.now)))
        }) {
            return Err("has a member that cannot lock");
        }
        let mut conditions = lock.iter().flat_map(|lock| &lock.status.conditions);
        if conditions.all(|it| it.status == ConditionStatus::True) {
            Ok(())
        } else {
            Err("has a condition that is not True")
        }
    }
}

impl KeyLedger {
    fn take(&mut self, session: SessionId, place: (usize, usize), request: &Request) {
        match request {
            Request::Acquire(id, scope) | Request::Try(id, scope) => {
                let asker = (session, *id);
                let is_repeated =
                    self.held.contains(&asker) || self.waiting.iter().any(|it| it.asker == asker);
                if self.open.contains(&session) && !is_repeated {
                    self.arrivals += 1;
                    self.waiting.push(Waiter { asker, arrival: self.arrivals, place, scope: scope.clone() });
                }
            }
            Request::Release(id) => {
                self.held.remove(&(session, *id));
                self.waiting.retain(|it| it.asker != (session, *id));
            }
            Request::Restate(_) => self.held.retain(|(owner, _)| *owner != session),
            _ => {}
        }
    }

    fn close(&mut self, session: SessionId) {
        self.open.remove(&session);
        self.waiting.retain(|it| it.asker.0 != session);
    }
}
