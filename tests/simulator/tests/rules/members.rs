//! Exact sequences with members, whose agents run the real rules unless a test has one lie.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tenure_protocol::contender::{Contender, Effect, Held};
use tenure_protocol::{Binding, Notice, Report, Seat, Stance};
use tenure_rules::api::{LockSpec, Mode};
use tenure_rules::{Action, Input, Mark, MemberRecord, SessionId};

use crate::bench::{Bench, ready_pod};

const LOCK: &str = "lock";
const SECOND: Duration = Duration::from_secs(1);
const PODS: [&str; 3] = ["a", "b", "c"];
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

#[derive(Default)]
struct Agent {
    contender: Contender,
    term: Option<Held>,
    is_connected: bool,
}

/// One Agent lock, with an agent in each of [`PODS`].
struct Queue {
    bench: Bench,
    agents: [Agent; 3],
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

fn session(agent: usize) -> SessionId {
    SessionId(agent as u64)
}

impl Queue {
    fn on(mut bench: Bench) -> Self {
        for pod in PODS {
            bench.put_pod(ready_pod(pod));
        }
        let pods = PODS.map(Into::into).into();
        bench.put_lock(LOCK, LockSpec { pods, mode: Mode::Agent, ..LockSpec::default() });
        Self { bench, agents: Default::default() }
    }

    /// `a` holds, and all three are members.
    fn full() -> Self {
        let mut queue = Self::on(Bench::new());
        for agent in [A, B, C] {
            queue.join(agent);
        }
        queue.run(SECOND);
        assert_eq!((queue.at_work(), queue.status(LOCK).members.len()), (vec![A], 3));
        queue
    }

    fn join(&mut self, agent: usize) {
        self.agents[agent].contender.acquire(self.bench.now().moment);
        self.reconnect(agent);
    }

    fn reconnect(&mut self, agent: usize) {
        self.connect(session(agent), LOCK, PODS[agent], PODS[agent]);
        self.agents[agent].is_connected = true;
        self.agents[agent].contender.report(self.bench.now().moment);
        self.exchange();
    }

    fn release(&mut self, agent: usize) {
        self.agents[agent].term = None;
        self.agents[agent].contender.release(self.bench.now().moment);
        self.exchange();
    }

    fn take_over(&mut self) {
        self.agents.iter_mut().for_each(|agent| agent.is_connected = false);
        self.replace_the_replica();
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
            delivered.iter().for_each(|(to, notice)| agents[*to].contender.handle(now, notice));
        }
    }

    /// Lets time pass, and fails if two work at once.
    fn run(&mut self, span: Duration) {
        const STEP: Duration = Duration::from_millis(20);
        for _ in 0..span.as_millis() / STEP.as_millis() {
            self.pass(STEP);
            let now = self.now().moment;
            self.agents.iter_mut().for_each(|agent| agent.contender.tick(now));
            self.exchange();
            assert!(self.at_work().len() <= 1, "two are at work");
        }
    }

    fn at_work(&self) -> Vec<usize> {
        let works = |term: Held| !term.valid_for(self.now().moment).is_zero();
        (0..PODS.len()).filter(|agent| self.agents[*agent].term.is_some_and(works)).collect()
    }

    /// `b` says that an earlier active granted it the slot, and then releases that term.
    fn b_lies(&mut self) {
        let epoch = self.lease().record.and_then(|record| record.epoch).expect("there is an active");
        let token = epoch.base().plus(-1);
        self.agents[B].is_connected = false;
        self.connect(session(B), LOCK, "b", "b");
        let mut binding = Binding::default().next(epoch).next(epoch).next(epoch);
        for stance in [Stance::Waiting, Stance::Holding { token, epoch }, Stance::Idle] {
            self.run(SECOND / 10);
            for (_, notice) in self.bench.notices.extract_if(.., |(to, _)| *to == session(B)) {
                if let Notice::Bind { binding: asked, .. } = notice {
                    binding = asked;
                }
            }
            let finished = (stance == Stance::Idle).then_some(token);
            let seat = Some(Seat { slot: 0, lease: 6 * SECOND });
            let report =
                Report { binding: Some(binding), seat, ..Report::new(self.now().moment, stance, finished) };
            self.handle(Input::Report(session(B), report));
        }
    }
}

fn is_api_write(action: &Action) -> bool {
    matches!(action, Action::WriteStatus(_) | Action::WriteMark(_))
}

#[test]
fn a_successor_adopts_the_term_that_status_never_named() {
    let mut queue = Queue::full();
    queue.hold_back(is_api_write);
    queue.release(A);
    assert_eq!((queue.at_work(), queue.status(LOCK).holder.as_deref()), (vec![B], Some("a")));
    queue.take_over();
    queue.reconnect(B);
    queue.reconnect(C);
    queue.run(20 * SECOND);
    assert_eq!((queue.at_work(), queue.status(LOCK).holder.as_deref()), (vec![B], Some("b")));
}

pub fn a_member_that_lies_does_not_depose_a_holder() {
    let mut queue = Queue::full();
    queue.take_over();
    queue.reconnect(A);
    queue.reconnect(C);
    queue.b_lies();
    queue.run(20 * SECOND);
    assert_eq!((queue.at_work(), queue.status(LOCK).holder.as_deref()), (vec![A], Some("a")));
}

#[test]
fn a_member_that_lies_does_not_cut_short_the_wait_for_a_silent_holder() {
    let mut queue = Queue::full();
    queue.take_over();
    queue.reconnect(C);
    queue.b_lies();
    queue.run(4 * SECOND);
    assert!(queue.at_work().is_empty());
    queue.run(10 * SECOND);
    assert_eq!(queue.at_work(), [C]);
}

#[test]
fn records_that_a_user_writes_without_end_make_few_members() {
    let mut queue = Queue::on(Bench::new());
    for number in 0..100 {
        let record = MemberRecord {
            installation: "bench".into(),
            pod_uid: "a".into(),
            agent: number.to_string().into(),
            binding: Binding::default(),
            lease_duration_seconds: 3600,
        };
        let mark = Mark { member: Some(Box::new(record)), ..Mark::default() };
        queue.edit_pod("a", |pod| pod.marks = [(LOCK.into(), mark)].into());
    }
    assert!((1..=4).contains(&queue.status(LOCK).members.len()));
}

#[test]
fn under_an_older_crd_status_comes_to_rest_and_names_each_holder_first() {
    let mut bench = Bench::new();
    bench.prunes_members = true;
    let mut queue = Queue::on(bench);
    queue.join(A);
    queue.join(B);
    queue.run(SECOND);
    let writes = queue.status_writes;
    queue.run(10 * SECOND);
    assert_eq!(queue.status_writes, writes);
    queue.release(A);
    assert_eq!((queue.at_work(), queue.status(LOCK).holder.as_deref()), (vec![B], Some("b")));
}
