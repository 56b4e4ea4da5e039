//! One Keys lock on a bench, with a process that runs the real rules in each of three pods.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tenure_protocol::keys::member::{Effect, Link, Member};
use tenure_protocol::keys::{Answer, Request, RequestId, Scope};
use tenure_protocol::{Binding, Epoch, Token};
use tenure_rules::api::{LockSpec, Mode, Operator, Requirement, Selector};
use tenure_rules::{Identity, Input, Peer, SessionId};

use crate::bench::{Bench, is_lease_request, key, ready_pod};
use crate::queue::{LOCK, SECOND};

const PODS: [&str; 3] = ["a", "b", "c"];
const HERE: Link = 1;
/// An active that the bench's replica knows nothing of.
const ELSEWHERE: Link = 2;

#[derive(Default)]
pub struct Process {
    member: Member,
    session: Option<SessionId>,
    /// All its requests are for one key.
    requests: Vec<RequestId>,
    /// While these are `Some`, what it hears or says is put here and not delivered.
    pub unheard: Option<Vec<Answer>>,
    pub unsent: Option<Vec<Request>>,
    pub never_finishes_restating: bool,
}

pub struct Shop {
    pub bench: Bench,
    pub processes: [Process; 3],
    sessions: u64,
}

impl Deref for Shop {
    type Target = Bench;

    fn deref(&self) -> &Bench {
        &self.bench
    }
}

impl DerefMut for Shop {
    fn deref_mut(&mut self) -> &mut Bench {
        &mut self.bench
    }
}

pub fn scope(key: &str) -> Scope {
    Scope { keys: [key.into()].into_iter().collect(), shared: false }
}

pub fn spec(lease_duration_seconds: u32) -> LockSpec {
    let anyone = Requirement { key: "outsider".into(), operator: Operator::DoesNotExist, values: Vec::new() };
    let selector = Some(Selector { match_expressions: vec![anyone], ..Selector::default() });
    LockSpec { selector, mode: Mode::Keys, lease_duration_seconds, ..LockSpec::default() }
}

pub fn connected(session: SessionId, lock: &str, pod: &str, agent: &str) -> Input {
    let (pod, pod_uid, agent) = (pod.into(), pod.into(), agent.into());
    Input::Connected(
        session,
        Box::new(Identity {
            lock: key(lock),
            pod,
            pod_uid,
            agent,
            observe: false,
            keys: true,
            runs_a_command: false,
        }),
    )
}

impl Shop {
    /// Its active has waited long enough to grant keys, and these processes are members.
    pub fn new(lease_seconds: u32, members: &[usize]) -> Self {
        let mut bench = Bench::new();
        for pod in PODS {
            bench.put_pod(ready_pod(pod));
        }
        bench.put_lock(LOCK, spec(lease_seconds));
        bench.pass(SECOND * lease_seconds * 2);
        let mut shop = Self { bench, processes: Default::default(), sessions: 0 };
        for process in members {
            shop.connect(*process);
        }
        shop.run(SECOND);
        shop
    }

    /// The members keep the long lease, and any wait that goes by the lock's is short.
    pub fn with_long_leases(members: &[usize]) -> Self {
        let mut shop = Self::new(30, members);
        shop.put_lock(LOCK, spec(1));
        shop
    }

    pub fn list_a_standby(&mut self) {
        self.pledger = Some("standby");
        self.edit_lease(|record| record.standbys.push(Peer { id: "standby".into(), ..Peer::default() }));
        self.run(SECOND);
    }

    /// The API server stops answering, and the active goes on by pledges.
    pub fn extend(&mut self) {
        self.list_a_standby();
        self.hold_back(is_lease_request);
        self.run(SECOND * 5);
        assert!(self.has_authority());
    }

    pub fn connect(&mut self, process: usize) {
        self.disconnect(process);
        self.sessions += 1;
        let session = SessionId(self.sessions);
        self.processes[process].session = Some(session);
        self.handle(connected(session, LOCK, PODS[process], PODS[process]));
        self.processes[process].member.beat(self.bench.now().moment);
        self.exchange();
    }

    pub fn disconnect(&mut self, process: usize) {
        if let Some(session) = self.processes[process].session.take() {
            self.processes[process].member.disconnected(HERE);
            self.handle(Input::Disconnected(session));
        }
    }

    pub fn session(&self, process: usize) -> SessionId {
        self.processes[process].session.expect("it is connected")
    }

    /// The replica crashes, and only these processes reach the next.
    pub fn take_over(&mut self, connected: &[usize]) {
        (0..PODS.len()).for_each(|process| self.disconnect(process));
        self.crash();
        for &process in connected {
            self.connect(process);
        }
    }

    pub fn ask(&mut self, process: usize) {
        let Process { member, requests, .. } = &mut self.processes[process];
        requests.push(member.acquire(scope("key"), true));
        self.exchange();
    }

    /// Another active binds this process, and gives it a lease.
    pub fn bind_elsewhere(&mut self, process: usize, lease: Duration) {
        let now = self.now();
        let (epoch, member) =
            (Epoch::with_base(Token(now.wall.as_microsecond())), &mut self.processes[process].member);
        member.handle(
            now.moment,
            ELSEWHERE,
            &Answer::Bind { epoch, binding: Binding::default().next(epoch) },
        );
        member.handle(now.moment, ELSEWHERE, &Answer::Renewed { from: now.moment, lease });
    }

    /// The same, and the key too.
    pub fn grant_elsewhere(&mut self, process: usize, lease: Duration) {
        self.bind_elsewhere(process, lease);
        let (now, Process { member, requests, .. }) = (self.bench.now().moment, &mut self.processes[process]);
        // That active's clock is ahead.
        let token = Token((self.bench.now().wall + SECOND * 100).as_microsecond());
        let id = *requests.push_mut(member.acquire(scope("key"), true));
        member.handle(now, ELSEWHERE, &Answer::Granted(vec![(id, token)]));
        assert!(self.token_of(process).is_some());
    }

    pub fn deliver(&mut self, process: usize, answers: &[Answer]) {
        let now = self.now().moment;
        for answer in answers {
            self.processes[process].member.handle(now, HERE, answer);
        }
        self.exchange();
    }

    /// Delivers frames both ways, until there are none.
    fn exchange(&mut self) {
        let (now, Self { bench, processes, .. }) = (self.now().moment, self);
        loop {
            for Process { member, session, unsent, never_finishes_restating, .. } in processes.iter_mut() {
                let beat =
                    |effect| if let Effect::Beat(beat) = effect { Some(Request::Beat(beat)) } else { None };
                let mut frame: Vec<_> = std::iter::from_fn(|| member.poll()).filter_map(beat).collect();
                let is_for_here = member.wants_to_send() == Some(HERE);
                frame.extend(std::iter::from_fn(|| member.next_request()).filter(|_| is_for_here));
                frame.retain(|request| !(*never_finishes_restating && *request == Request::Restated));
                match (unsent, *session) {
                    (Some(unsent), _) => unsent.extend(frame),
                    (None, Some(session)) if !frame.is_empty() => {
                        bench.handle(Input::Requests(session, frame));
                    }
                    (None, _) => {}
                }
            }
            if bench.answers.is_empty() {
                return;
            }
            for (to, answer) in bench.answers.drain(..) {
                let Some(process) = processes.iter_mut().find(|it| it.session == Some(to)) else { continue };
                match &mut process.unheard {
                    Some(unheard) => unheard.push(answer),
                    None => process.member.handle(now, HERE, &answer),
                }
            }
        }
    }

    /// Lets time pass, and fails if two hold the key at once.
    pub fn run(&mut self, span: Duration) {
        const STEP: Duration = Duration::from_millis(20);
        for _ in 0..span.as_millis() / STEP.as_millis() {
            self.pass(STEP);
            let now = self.now().moment;
            self.processes.iter_mut().for_each(|process| process.member.tick(now));
            self.exchange();
            assert!(self.holders().len() <= 1, "two hold the key");
        }
    }

    pub fn token_of(&self, process: usize) -> Option<Token> {
        let Process { member, requests, .. } = &self.processes[process];
        let mut holds = requests.iter().filter_map(|id| member.held(*id));
        holds.find(|held| !held.valid_for(self.now().moment).is_zero()).map(|held| held.token)
    }

    pub fn holders(&self) -> Vec<usize> {
        (0..PODS.len()).filter(|process| self.token_of(*process).is_some()).collect()
    }

    /// This process asks for the key, and gets it once that is safe.
    pub fn goes_to(&mut self, process: usize) {
        self.ask(process);
        self.run(SECOND * 40);
        assert_eq!(self.holders(), [process]);
    }
}
