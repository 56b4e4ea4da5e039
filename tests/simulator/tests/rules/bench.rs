//! One replica whose every request succeeds at once, unless a test says otherwise.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenure_protocol::keys::Answer;
use tenure_protocol::{Moment, Notice, Report, Stance};
use tenure_rules::api::{LockId, LockSpec, LockStatus, PodName};
use tenure_rules::{
    Action, Census, Identity, Input, KeyOperation, KeyReply, Label, LeaseAnswer, LeaseRecord, LeaseView,
    Life, ListId, Lock, Mark, MarkWrite, Note, Now, Outcome, Peer, Pledge, Pod, Replica, SessionId, Settings,
    StoreFault, Version,
};

/// What the API server has.
#[derive(Clone, Default)]
pub struct Stored {
    pub lease: Option<Box<LeaseView>>,
    pub locks: BTreeMap<LockId, Lock>,
    pub pods: BTreeMap<PodName, Pod>,
}

#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Bench {
    replica: Replica,
    elapsed: Duration,
    version: Version,
    pub stored: Stored,
    pub redis_is_down: bool,
    /// This standby pledges whenever it is asked.
    pub pledger: Option<&'static str>,
    /// That standby is of a release that drops the ceiling of a pledge.
    pub pledger_is_old: bool,
    /// The last note of a replica that has crashed, and of the present one.
    board: [Option<Note>; 2],
    pub wall_clock_lag: Duration,
    /// Agents that connect from now on are `tenure run`, not clients.
    pub agents_run_commands: bool,
    pub notices: Vec<(SessionId, Notice)>,
    pub answers: Vec<(SessionId, Answer)>,
    /// The requests of this kind are not answered, and wait in `held_back`.
    withheld_kind: Option<fn(&Action) -> bool>,
    held_back: Vec<Action>,
    /// The API server refuses writes to this pod.
    pub unwritable: Option<PodName>,
    /// While this is `Some`, writes that add a label time out, and are put here.
    pub hung_labels: Option<Vec<MarkWrite>>,
    /// The CRD is one that lacks `status.members`.
    pub prunes_members: bool,
    pub status_writes: usize,
    lists_at_once: bool,
    wanted_list: ListId,
}

pub fn ready_pod(name: &str) -> Pod {
    Pod { namespace: "ns".into(), name: name.into(), uid: name.into(), life: Life::Ready, ..Pod::default() }
}

pub fn key(lock: &str) -> LockId {
    LockId { namespace: "ns".into(), name: lock.into() }
}

fn settings(id: &str, namespaces: &[&str]) -> Settings {
    Settings {
        me: Peer { id: id.into(), knows_members: true, ..Peer::default() },
        installation: "bench".into(),
        no_trace_at: None,
        watch_namespaces: namespaces.iter().copied().map(Into::into).collect(),
        extension_limit: Duration::from_mins(30),
        key_memory: 320 << 20,
        shared_keys: Vec::new(),
    }
}

pub fn is_status_write(action: &Action) -> bool {
    matches!(action, Action::WriteStatus(_))
}

pub fn is_lease_request(action: &Action) -> bool {
    matches!(action, Action::ReadLease | Action::WriteLease(..))
}

impl Bench {
    /// A replica that has been the active for long enough to grant.
    pub fn new() -> Self {
        Self::watching(&[])
    }

    /// The same, but it watches only these namespaces, and each list waits for [`Self::list`].
    pub fn watching(namespaces: &[&str]) -> Self {
        let (stored, notices, withheld_kind, held_back, unwritable, hung_labels) = Default::default();
        let mut bench = Self {
            replica: Replica::new(settings("me", namespaces)),
            prunes_members: false,
            status_writes: 0,
            elapsed: Duration::from_mins(1),
            version: 0,
            stored,
            redis_is_down: false,
            pledger: None,
            pledger_is_old: false,
            agents_run_commands: false,
            board: [None, None],
            wall_clock_lag: Duration::ZERO,
            answers: Vec::new(),
            notices,
            withheld_kind,
            held_back,
            unwritable,
            hung_labels,
            lists_at_once: namespaces.is_empty(),
            wanted_list: ListId::default(),
        };
        bench.pass(Duration::from_secs(10));
        bench
    }

    /// The replica crashes with its requests, and another starts from what is stored.
    pub fn crash(&mut self) {
        self.replica = Replica::new(settings(&format!("successor-{}", self.version), &[]));
        (self.withheld_kind, self.held_back) = (None, Vec::new());
        (self.notices, self.answers, self.board) = (Vec::new(), Vec::new(), [self.board[1].take(), None]);
        self.everything().into_iter().for_each(|input| self.handle(input));
    }

    /// The replica crashes, and the next finds no trace before it reads the Lease and the board.
    pub fn crash_without_a_trace(&mut self) {
        let no_trace_at = Some(self.now().moment);
        self.crash();
        self.replica = Replica::new(Settings { no_trace_at, ..settings("founder", &[]) });
    }

    pub fn wipe_the_board(&mut self) {
        self.board = [None, None];
    }

    pub fn wait_for_authority(&mut self) {
        for _ in 0..2000 {
            if self.has_authority() {
                return;
            }
            self.pass(Duration::from_millis(10));
        }
        panic!("the replica does not take over");
    }

    /// etcd goes back. The replica sees that in the Lease first, and then in its watches.
    pub fn restore(&mut self, backup: Stored) {
        self.stored = backup;
        self.pass(Duration::from_millis(600));
        self.everything().into_iter().for_each(|input| self.handle(input));
    }

    /// Time passes, and the replica gets no CPU.
    pub fn freeze(&mut self, span: Duration) {
        self.elapsed += span;
    }

    /// Another replica writes the Lease.
    pub fn edit_lease(&mut self, change: impl FnOnce(&mut LeaseRecord)) {
        let mut record = self.record();
        change(&mut record);
        self.version += 1;
        self.stored.lease = Some(Box::new(LeaseView { version: self.version, record: Some(record) }));
        self.handle(Input::LeaseSeen(self.lease()));
    }

    pub fn record(&self) -> LeaseRecord {
        self.lease().record.expect("the Lease is readable")
    }

    fn everything(&self) -> Vec<Input> {
        let pods = self.stored.pods.values().map(|pod| Input::Pod(Box::new(pod.clone())));
        pods.chain(self.stored.locks.values().map(|lock| Input::Lock(Box::new(lock.clone())))).collect()
    }

    pub fn now(&self) -> Now {
        Now {
            moment: Moment::from_origin(self.elapsed),
            wall: Timestamp::UNIX_EPOCH + self.elapsed - self.wall_clock_lag,
        }
    }

    pub fn pass(&mut self, span: Duration) {
        let end = self.elapsed + span;
        while let Some(due) =
            self.replica.deadline().map(|due| due.since(Moment::LONG_AGO)).filter(|due| *due <= end)
        {
            self.elapsed = self.elapsed.max(due);
            self.replica.tick(self.now());
            self.serve();
        }
        self.elapsed = end;
    }

    pub fn handle(&mut self, input: Input) {
        self.replica.handle(self.now(), input);
        self.serve();
    }

    pub fn put_pod(&mut self, pod: Pod) {
        let marks = self.stored.pods.get(&pod.name).map_or_default(|stored| stored.marks.clone());
        let pod = self.store_pod(Pod { marks, ..pod });
        self.handle(Input::Pod(pod));
    }

    pub fn put_lock(&mut self, name: &str, spec: LockSpec) {
        let status = self.stored.locks.get(&key(name)).map_or_default(|stored| stored.status.clone());
        let lock = Lock {
            id: key(name),
            uid: name.into(),
            version: 0,
            generation: 1,
            handover: None,
            release: None,
            spec,
            status,
        };
        let lock = self.store_lock(lock);
        self.handle(Input::Lock(lock));
    }

    pub fn status(&self, lock: &str) -> &LockStatus {
        &self.stored.locks[&key(lock)].status
    }

    pub fn edit_lock(&mut self, name: &str, change: impl FnOnce(&mut Lock)) {
        let mut lock = self.stored.locks[&key(name)].clone();
        change(&mut lock);
        let lock = self.store_lock(lock);
        self.handle(Input::Lock(lock));
    }

    pub fn delete_lock(&mut self, name: &str) {
        let lock = self.stored.locks.remove(&key(name)).expect("the lock exists");
        self.handle(Input::LockDeleted(lock.id, lock.uid));
    }

    pub fn pod(&self, name: &str) -> &Pod {
        &self.stored.pods[&name.into()]
    }

    pub fn edit_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let mut pod = self.pod(name).clone();
        change(&mut pod);
        let pod = self.store_pod(pod);
        self.handle(Input::Pod(pod));
    }

    pub fn list(&mut self, namespace: &str) {
        self.handle(Input::Synced(self.wanted_list, Some(namespace.into())));
    }

    pub fn hold_back(&mut self, kind: fn(&Action) -> bool) {
        self.withheld_kind = Some(kind);
    }

    /// Lets time pass until a request is held back, and takes it.
    pub fn next_held_back(&mut self) -> Action {
        for _ in 0..10_000 {
            if let Some(request) = self.held_back.pop() {
                return request;
            }
            self.pass(Duration::from_millis(1));
        }
        panic!("no request is sent");
    }

    pub fn let_through(&mut self) {
        self.withheld_kind = None;
        let request = self.next_held_back();
        let answer = self.answer(request).expect("the request has an answer");
        self.handle(answer);
    }

    pub fn census(&self) -> Census {
        self.replica.census(self.now())
    }

    pub fn has_authority(&self) -> bool {
        self.replica.has_authority(self.now().moment)
    }

    pub fn lease(&self) -> Box<LeaseView> {
        self.stored.lease.clone().expect("the Lease exists")
    }

    pub fn connect(&mut self, session: SessionId, lock: &str, pod: &str, agent: &str) {
        let identity = Identity {
            lock: key(lock),
            pod: pod.into(),
            pod_uid: pod.into(),
            agent: agent.into(),
            observe: true,
            keys: false,
            runs_a_command: self.agents_run_commands,
        };
        self.handle(Input::Connected(session, Box::new(identity)));
    }

    pub fn report(&mut self, session: SessionId, stance: Stance) {
        self.pass(Duration::from_millis(1));
        let report = Report::new(self.now().moment, stance, None);
        self.handle(Input::Report(session, report));
    }

    fn store_pod(&mut self, pod: Pod) -> Box<Pod> {
        self.version += 1;
        let pod = Pod { version: self.version, ..pod };
        self.stored.pods.insert(pod.name.clone(), pod.clone());
        Box::new(pod)
    }

    fn store_lock(&mut self, lock: Lock) -> Box<Lock> {
        self.version += 1;
        let lock = Lock { version: self.version, ..lock };
        self.stored.locks.insert(lock.id.clone(), lock.clone());
        Box::new(lock)
    }

    fn serve(&mut self) {
        for _ in 0..10_000 {
            let Some(action) = self.replica.poll() else { return };
            if self.withheld_kind.is_some_and(|kind| kind(&action)) {
                self.held_back.push(action);
            } else if let Some(answer) = self.answer(action) {
                self.replica.handle(self.now(), answer);
            }
        }
        panic!("the replica never runs out of things to do, such as {:?}", self.replica.poll());
    }

    /// Carries out a request, and returns its answer without handing that over.
    pub fn answer(&mut self, action: Action) -> Option<Input> {
        Some(match action {
            Action::WriteMark(write) if self.unwritable.as_ref() == Some(&write.pod) => {
                Input::MarkWritten(write, Outcome::Refused("denied by a policy".to_owned()))
            }
            Action::WriteMark(write) if write.mark.label == Label::Held && self.hung_labels.is_some() => {
                self.hung_labels.as_mut()?.push(write.clone());
                Input::MarkWritten(write, Outcome::Unknown)
            }
            Action::Resync(list) => {
                self.wanted_list = list;
                self.lists_at_once.then(|| {
                    for input in self.everything() {
                        self.replica.handle(self.now(), input);
                    }
                    Input::Synced(list, None)
                })?
            }
            Action::Post(_) if self.redis_is_down => Input::Board(None),
            Action::Post(note) => {
                let echo = note
                    .request
                    .map(|it| Pledge { ceiling: it.ceiling.filter(|_| !self.pledger_is_old), ..it });
                let pledge =
                    self.pledger.map(|from| Note { from: from.into(), pledge: echo, ..Note::default() });
                self.board[1] = Some(note);
                Input::Board(Some(self.board.iter().flatten().cloned().chain(pledge).collect()))
            }
            Action::WriteLease(base, _) if base != self.stored.lease.as_ref().map(|lease| lease.version) => {
                Input::LeaseAnswered(LeaseAnswer::Found(self.stored.lease.clone()))
            }
            Action::ReadLease => Input::LeaseAnswered(LeaseAnswer::Found(self.stored.lease.clone())),
            Action::WriteLease(_, record) => {
                self.version += 1;
                self.stored.lease =
                    Some(Box::new(LeaseView { version: self.version, record: Some(*record) }));
                Input::LeaseAnswered(LeaseAnswer::Written(self.version))
            }
            Action::Key(request) if matches!(request.operation, KeyOperation::Claim(..)) => Input::KeyDone(
                request,
                if self.redis_is_down { Err(StoreFault::Unreachable) } else { Ok(KeyReply::Taken) },
            ),
            Action::WriteStatus(write) if write.version != self.stored.locks[&write.lock].version => {
                let current = Box::new(self.stored.locks[&write.lock].clone());
                Input::StatusWritten(write.lock, Outcome::Superseded(Some(current)))
            }
            Action::WriteStatus(write) => {
                self.status_writes += 1;
                let mut lock = Lock { status: write.status, ..self.stored.locks[&write.lock].clone() };
                lock.status.members.retain(|_| !self.prunes_members);
                let changes_nothing = lock.status == self.stored.locks[&write.lock].status;
                let stored = if changes_nothing { Box::new(lock) } else { self.store_lock(lock) };
                Input::StatusWritten(write.lock, Outcome::Applied(stored))
            }
            Action::WriteMark(write) => {
                let pod = self.stored.pods[&write.pod].clone();
                let mut marks: BTreeMap<_, _> = pod.marks.iter().cloned().collect();
                marks.insert(write.lock.name.clone(), write.mark.clone());
                let marks = marks.into_iter().filter(|(_, mark)| *mark != Mark::default()).collect();
                Input::MarkWritten(write, Outcome::Applied(self.store_pod(Pod { marks, ..pod })))
            }
            Action::Notify(session, notice) => {
                self.notices.push((session, notice));
                return None;
            }
            Action::Answer(session, answer) => {
                self.answers.push((session, answer));
                return None;
            }
            _ => return None,
        })
    }
}
