//! One Agent lock on a bench, with an agent that runs the real rules in each of three pods.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tenure_protocol::contender::{Contender, Effect, Held};
use tenure_protocol::{Notice, ObstacleKind};
use tenure_rules::api::{LockSpec, Mode};
use tenure_rules::{Action, Input, SessionId};

use crate::bench::{Bench, ready_pod};

pub const LOCK: &str = "lock";
pub const SECOND: Duration = Duration::from_secs(1);
const PODS: [&str; 3] = ["a", "b", "c"];
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
pub const NOBODY: [usize; 0] = [];

#[derive(Default)]
pub struct Agent {
    contender: Contender,
    pub term: Option<Held>,
    pub is_connected: bool,
    /// The last obstacle that it was told of, and whether its revision was unproved.
    pub blocked: Option<(ObstacleKind, bool)>,
    /// While this is `Some`, its grants are put here and not delivered.
    pub late_grants: Option<Vec<Notice>>,
}

pub struct Queue {
    pub bench: Bench,
    pub agents: [Agent; 3],
}

impl Deref for Queue {
    type Target = Bench;

    fn deref(&self) -> &Bench {
        &self.bench
    }
}

impl DerefMut for Queue {
    fn deref_mut(&mut self) -> &mut Bench {
        &mut self.bench
    }
}

pub fn session(agent: usize) -> SessionId {
    SessionId(agent as u64)
}

impl Queue {
    pub fn on(mut bench: Bench, lease_duration_seconds: u32) -> Self {
        for pod in PODS {
            bench.put_pod(ready_pod(pod));
        }
        let pods = PODS.map(Into::into).into();
        bench.put_lock(
            LOCK,
            LockSpec { pods, mode: Mode::Agent, lease_duration_seconds, ..LockSpec::default() },
        );
        Self { bench, agents: Default::default() }
    }

    /// `a` holds, and all three are members.
    pub fn full(lease_seconds: u32) -> Self {
        let mut queue = Self::on(Bench::new(), lease_seconds);
        queue.fill();
        queue
    }

    pub fn fill(&mut self) {
        for agent in [A, B, C] {
            self.join(agent);
        }
        self.run(SECOND);
        assert_eq!((self.at_work(), self.status(LOCK).members.len()), (vec![A], 3));
    }

    /// `a` releases, and `b` gets a term that nothing stored names.
    pub fn pass_ahead_of_status(&mut self) {
        self.hold_back(|action| matches!(action, Action::WriteStatus(_) | Action::WriteMark(_)));
        self.release(A);
        assert_eq!((self.at_work(), self.holder()), (vec![B], Some("a")));
    }

    pub fn holder(&self) -> Option<&str> {
        self.status(LOCK).holder.as_deref()
    }

    pub fn deliver_late_grants(&mut self, agent: usize) {
        let (now, agent) = (self.bench.now().moment, &mut self.agents[agent]);
        agent.late_grants.take().iter().flatten().for_each(|grant| agent.contender.handle(now, grant));
        self.exchange();
    }

    pub fn join(&mut self, agent: usize) {
        self.join_in_the_pod_of(agent, agent);
    }

    pub fn join_in_the_pod_of(&mut self, agent: usize, host: usize) {
        self.agents[agent].contender.acquire(self.bench.now().moment);
        self.connect_from(agent, PODS[host]);
    }

    pub fn reconnect(&mut self, agent: usize) {
        self.connect_from(agent, PODS[agent]);
    }

    fn connect_from(&mut self, agent: usize, pod: &str) {
        self.connect(session(agent), LOCK, pod, PODS[agent]);
        self.agents[agent].is_connected = true;
        self.agents[agent].contender.report(self.bench.now().moment);
        self.exchange();
    }

    pub fn release(&mut self, agent: usize) {
        self.agents[agent].term = None;
        self.agents[agent].contender.release(self.bench.now().moment);
        self.exchange();
    }

    /// Releases, and waits again.
    pub fn requeue(&mut self, agent: usize) {
        self.agents[agent].term = None;
        self.agents[agent].contender.acquire(self.bench.now().moment);
        self.exchange();
    }

    pub fn take_over(&mut self) {
        self.agents.iter_mut().for_each(|agent| agent.is_connected = false);
        self.crash();
        self.wait_for_authority();
    }

    /// Delivers messages both ways, until there are none.
    fn exchange(&mut self) {
        let now = self.now().moment;
        loop {
            for (index, agent) in self.agents.iter_mut().enumerate() {
                while let Some(effect) = agent.contender.poll() {
                    match effect {
                        Effect::Hold(term) => agent.term = Some(term),
                        Effect::Send(report) if agent.is_connected => {
                            self.bench.handle(Input::Report(session(index), report));
                        }
                        Effect::Send(_) => {}
                    }
                }
            }
            let Self { bench, agents } = self;
            let reaches =
                |to: SessionId| (0..PODS.len()).find(|it| session(*it) == to && agents[*it].is_connected);
            let delivered: Vec<_> = bench.notices.extract_if(.., |(to, _)| reaches(*to).is_some()).collect();
            let delivered: Vec<_> =
                delivered.into_iter().filter_map(|(to, it)| Some((reaches(to)?, it))).collect();
            if delivered.is_empty() {
                return;
            }
            for (to, notice) in delivered {
                if let Notice::Blocked { obstacle, unproved, .. } = notice {
                    agents[to].blocked = Some((obstacle, unproved));
                }
                match (&mut agents[to].late_grants, &notice) {
                    (Some(late), Notice::Granted(_)) => late.push(notice),
                    _ => agents[to].contender.handle(now, &notice),
                }
            }
        }
    }

    /// Lets time pass, and fails if two work at once.
    pub fn run(&mut self, span: Duration) {
        const STEP: Duration = Duration::from_millis(20);
        for _ in 0..span.as_millis() / STEP.as_millis() {
            self.pass(STEP);
            let now = self.now().moment;
            self.agents.iter_mut().for_each(|agent| agent.contender.tick(now));
            self.exchange();
            assert!(self.at_work().len() <= 1, "two are at work");
        }
    }

    pub fn at_work(&self) -> Vec<usize> {
        let works = |term: Held| !term.valid_for(self.now().moment).is_zero();
        (0..PODS.len()).filter(|agent| self.agents[*agent].term.is_some_and(works)).collect()
    }
}
