//! The tasks of a process that locks keys. They ask for a few keys all the time, and are as slow to stop as they may be.

use tenure_protocol::contender::Validity;
use tenure_protocol::keys::member::Member;
use tenure_protocol::keys::{Request, RequestId, Scope};
use tenure_rules::api::{AgentId, Token};

use super::work::TIME_TO_DIE;
use crate::checks::Check;
use crate::world::{MS, SECOND, Time, World};

const KEYS: [&str; 4] = ["a", "b", "c", "d"];
const MOST_TASKS: usize = 4;

pub struct Task {
    pub scope: Scope,
    pub asked_at: Time,
    /// Once it has its hold.
    pub work: Option<KeyWork>,
}

#[derive(Clone, Copy, Debug)]
pub struct KeyWork {
    pub token: Token,
    valid_until: Time,
}

impl KeyWork {
    /// Work that is frozen past its lease may act late. That is for fencing tokens, so it counts as over.
    pub fn may_be_running(self, now: Time) -> bool {
        now < self.valid_until + TIME_TO_DIE
    }
}

impl World {
    pub fn keep_asking(&mut self, index: usize) {
        let agent = &self.key_agents[index];
        if !agent.process.is_alive() || self.climate.keys_rest {
            return;
        }
        if agent.process.leaving && agent.process.is_awake() && agent.tasks.is_empty() {
            self.tell_every_replica(index, &Request::Leave);
            return self.end_key_agent(index);
        }
        if agent.process.is_awake() && !agent.process.leaving && agent.tasks.len() < MOST_TASKS {
            self.ask_for_keys(index);
        }
        let pause = self.dice.up_to(800 * MS) + MS;
        self.after(pause, move |world| world.keep_asking(index));
    }

    fn ask_for_keys(&mut self, index: usize) {
        let dice = &mut self.dice;
        let keys = (0..dice.pick(&[1, 1, 1, 2, 3])).map(|_| dice.pick(&KEYS).into()).collect();
        let mut scope = Scope { keys, shared: dice.percent(self.climate.readers) };
        let (waits, mut id) = (dice.percent(85), RequestId::default());
        if scope.normalize().is_err() {
            return self.fail(Check::Panic, "a small request is past a limit".to_owned());
        }
        let task = Task { scope: scope.clone(), asked_at: self.now, work: None };
        self.step_process(index, |rules: &mut Member, _| id = rules.acquire(scope, waits));
        self.key_agents[index].tasks.insert(id, task);
        if self.dice.percent(15) {
            self.within(SECOND, move |world| world.cancel_task(index, id));
        }
    }

    fn cancel_task(&mut self, index: usize, id: RequestId) {
        if self.key_agents[index].tasks.get(&id).is_some_and(|task| task.work.is_none()) {
            self.end_task(index, id);
        }
    }

    pub fn begin_task(&mut self, index: usize, id: RequestId, token: Token) {
        let agent = &self.key_agents[index];
        let (Some(held), Some(task)) =
            (agent.process.rules.as_ref().and_then(|rules| rules.held(id)), agent.tasks.get(&id))
        else {
            return self.fail(Check::Grant, format!("k{index} is handed a hold that it does not have"));
        };
        let (scope, work) =
            (task.scope.clone(), KeyWork { token, valid_until: agent.process.clock.when(held.until) });
        self.check_hold(index, &scope, token);
        self.key_agents[index].tasks.entry(id).and_modify(|task| task.work = Some(work));
        let is_long = self.climate.stormy && self.dice.percent(self.climate.long_holds);
        let span = self.dice.within(0..if is_long { 25 * SECOND } else { 400 * MS });
        self.after(span, move |world| world.end_task(index, id));
    }

    fn end_task(&mut self, index: usize, id: RequestId) {
        let agent = &mut self.key_agents[index];
        if agent.process.is_alive() && !agent.process.is_awake() {
            return self.after(200 * MS, move |world| world.end_task(index, id));
        }
        if let Some(Task { work: Some(work), .. }) = agent.tasks.remove(&id) {
            note!(self, "k{index}: is done with #{}", work.token);
        }
        self.step_process(index, |rules: &mut Member, _| rules.release(id));
    }

    pub fn revalidate_tasks(&mut self, index: usize) {
        let (now, agent) = (self.now, &mut self.key_agents[index]);
        let (mut resumed, mut lost) = (false, false);
        for (id, work) in agent.tasks.iter_mut().filter_map(|(id, task)| Some((*id, task.work.as_mut()?))) {
            match agent
                .process
                .rules
                .as_ref()
                .and_then(|rules| rules.held(id))
                .filter(|it| it.validity != Validity::Lapsed)
            {
                Some(held) => {
                    let until = agent.process.clock.when(held.until);
                    resumed |= work.valid_until < now && now < until;
                    work.valid_until = until;
                }
                None => lost = true,
            }
        }
        self.ledger.interruptions += u64::from(lost);
        if resumed {
            self.fail(Check::Resumed, format!("k{index} goes on with a hold that it has lost"));
        }
    }

    pub fn key_agents_in(&self, sandbox: usize) -> Vec<usize> {
        (0..self.key_agents.len())
            .filter(|index| self.key_agents[*index].process.sandbox == sandbox)
            .collect()
    }

    /// It leaves once its holds are over.
    pub fn dismiss_key_agent(&mut self, index: usize) {
        self.key_agents[index].process.leaving = true;
        for id in self.key_agents[index].tasks.keys().copied().collect::<Vec<_>>() {
            self.cancel_task(index, id);
        }
    }

    /// Ends a container's processes with their work, and returns those that its termination log names.
    pub fn kill_key_agents(&mut self, sandbox: usize) -> Vec<AgentId> {
        let mut named = Vec::new();
        for index in self.key_agents_in(sandbox) {
            self.key_agents[index].tasks.clear();
            if self.key_agents[index].process.is_alive() {
                named.push(self.key_agents[index].process.id.clone());
                self.end_key_agent(index);
            }
        }
        named
    }

    /// Starts another process in the place of one that is ending, unless its container ends too.
    pub fn replace_key_agent(&mut self, index: usize) {
        let (sandbox, lock) = (self.key_agents[index].process.sandbox, self.key_agents[index].process.lock);
        self.within(3 * SECOND, move |world| {
            if world.sandboxes[sandbox].is_running() {
                world.start_key_agent(sandbox, lock);
            }
        });
    }
}
