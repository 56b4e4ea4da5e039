//! The parts of one lock, and steps that set them up.

use super::*;
use crate::api::LockSpec;
use crate::{Mark, TokenAnnotation};

pub struct Scene {
    pub world: World,
    pub lock: Lock,
    /// Only a place to keep the parts: no test runs a review.
    pub parts: Election,
    reports: u64,
}

impl Scene {
    pub fn new(mode: Mode) -> Self {
        let mut world = World::new();
        for name in ["a", "b", "c"] {
            world.pods.replace(&name.into(), Some(Box::new(pod(name))));
        }
        Self { world, lock: lock(mode), parts: Election::default(), reports: 0 }
    }

    pub fn with(&mut self, step: impl FnOnce(&mut Self)) -> &mut Self {
        step(self);
        self
    }

    pub fn run(&mut self, step: impl FnOnce(&mut Election, &mut Context, &Lock)) -> &mut Self {
        self.with(|s| step(&mut s.parts, &mut s.world.cx(), &s.lock))
    }

    pub fn at(&mut self, time: u64) -> &mut Self {
        self.with(|s| s.world.time = time)
    }

    /// The active has just renewed the Lease.
    pub fn renewed(&mut self) -> &mut Self {
        let (now, actions) = (now(self.world.time), &mut std::collections::VecDeque::new());
        let authority = &mut self.world.authority;
        // So long after the last write, it reads the Lease first.
        let view = crate::LeaseView { version: 2, record: authority.record().cloned() };
        for answer in [crate::LeaseAnswer::Found(Some(Box::new(view))), crate::LeaseAnswer::Written(3)] {
            authority.step(now, &mut self.world.sightings, actions);
            authority.lease_answered(now, answer, actions);
        }
        self
    }

    pub fn extended(&mut self) -> &mut Self {
        self.with(|s| s.world.strength = Strength::Extended)
    }

    pub fn spec(&mut self, edit: impl FnOnce(&mut LockSpec)) -> &mut Self {
        self.with(|s| edit(&mut s.lock.spec))
    }

    pub fn lease(&mut self, seconds: u32) -> &mut Self {
        self.spec(|it| it.lease_duration_seconds = seconds)
    }

    pub fn slots(&mut self, slots: u8) -> &mut Self {
        self.spec(|it| it.slots = slots)
    }

    pub fn shared(&mut self) -> &mut Self {
        self.spec(|it| it.shared_key = Some("shared".into()))
    }

    pub fn immediate(&mut self) -> &mut Self {
        self.spec(|it| it.pod_mode = Some(PodMode { takeover: Takeover::Immediate, ..PodMode::default() }))
    }

    pub fn pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) -> &mut Self {
        let mut pod = self.world.pods.replace(&name.into(), None).unwrap();
        edit(&mut pod);
        self.with(|s| drop(s.world.pods.replace(&name.into(), Some(pod))))
    }

    pub fn life(&mut self, name: &str, life: Life) -> &mut Self {
        self.pod(name, |it| it.life = life)
    }

    /// With a grace period of 30 s.
    pub fn terminating(&mut self, name: &str) -> &mut Self {
        self.pod(name, |it| it.terminating = Some(30))
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        self.with(|s| drop(s.world.pods.replace(&name.into(), None)))
    }

    pub fn draft(&mut self, name: &str, slot: u8, token: i64) -> Term {
        let agent = (self.lock.spec.mode == Mode::Agent).then(|| name.into());
        Term::draft(&self.world.cx(), &self.lock, slot, Token(token), &pod(name), agent.as_ref())
    }

    /// Pod a has term 7, and has not been told.
    pub fn granted(&mut self) -> &mut Self {
        let term = self.draft("a", 0, 7);
        self.run(|it, cx, _| it.slots.add(cx, term))
    }

    /// The holder has been told, and an agent has been promised one lease.
    pub fn holds(&mut self, name: &str, slot: u8, token: i64) -> &mut Self {
        let mut term = self.draft(name, slot, token);
        term.mark_told();
        if let Some(agent) = term.agent_mut() {
            agent.granted(at(self.world.time) + self.lock.lease());
        }
        self.run(|it, cx, _| it.slots.add(cx, term))
    }

    pub fn held(&mut self) -> &mut Self {
        self.holds("a", 0, 7)
    }

    /// This active has ended such a term.
    pub fn spent(&mut self, name: &str, token: i64) -> &mut Self {
        let term = self.draft(name, 0, token);
        self.run(|it, cx, _| it.slots.spend(cx.now.moment, &term))
    }

    /// Pod a has term 7 from an earlier active.
    pub fn inherited(&mut self) -> &mut Self {
        let agent = (self.lock.spec.mode == Mode::Agent).then(|| "a".into());
        self.lock.status.terms = vec![TermStatus { agent, ..named("a", 7) }];
        self.adopt()
    }

    pub fn adopt(&mut self) -> &mut Self {
        self.run(|it, cx, lock| it.slots.adopt_from_status(cx, lock, &lock.status))
    }

    pub fn find_orphans(&mut self) -> &mut Self {
        self.run(|it, cx, lock| {
            orphans::adopt(cx, Some(lock), it.marks.marked(), it.granter.written_token(), &mut it.slots);
        })
    }

    pub fn ending(&mut self) -> &mut Self {
        self.run(|it, cx, _| it.slots.begin_ending(cx.now.moment, Handover, |_| true))
    }

    pub fn judge(&mut self) -> &mut Self {
        self.run(|it, cx, lock| it.slots.judge(cx, Some(lock)))
    }

    pub fn mark(&mut self, name: &str, edit: impl FnOnce(&mut Mark)) -> &mut Self {
        self.parts.marks.set_marked(&name.into(), true);
        self.pod(name, |pod| {
            let mut mark = pod.mark(&"lock".into()).cloned().unwrap_or_default();
            edit(&mut mark);
            pod.marks = [("lock".into(), mark)].into();
        })
    }

    /// Pod a carries the record of its term as that is now.
    pub fn recorded(&mut self) -> &mut Self {
        let record = self.parts.slots.occupant_on(&"a".into()).unwrap().record(&self.world.cx());
        self.mark("a", |it| it.record = Some(Box::new(record)))
    }

    /// The pod carries the record of a term in slot 0 that this active does not have.
    pub fn old_record(&mut self, name: &str, token: i64) -> &mut Self {
        let record = self.draft(name, 0, token).record(&self.world.cx());
        self.mark(name, |it| it.record = Some(Box::new(record)))
    }

    pub fn labelled(&mut self, name: &str) -> &mut Self {
        self.mark(name, |it| (it.label, it.token) = (Label::Held, TokenAnnotation::Of(Token(7))))
    }

    pub fn connect(&mut self, name: &str, id: u64) -> Option<SessionId> {
        let (lock, pod, pod_uid, agent) = (self.lock.id.clone(), name.into(), name.into(), name.into());
        self.parts.sessions.connect(
            SessionId(id),
            Identity { lock, pod, pod_uid, agent, observe: false, keys: false, runs_a_command: false },
        )
    }

    pub fn says(&mut self, name: &str, stance: Stance) -> &mut Self {
        self.report(name, stance, None)
    }

    pub fn finished(&mut self, name: &str, token: i64) -> &mut Self {
        self.report(name, Waiting, Some(Token(token)))
    }

    fn report(&mut self, name: &str, stance: Stance, finished: Option<Token>) -> &mut Self {
        let id = name.as_bytes()[0].into();
        if self.parts.sessions.get(SessionId(id)).is_none() {
            self.connect(name, id);
        }
        self.reports += 1;
        let report = Report::new(at(self.reports), stance, finished);
        self.parts.sessions.report(at(self.world.time), SessionId(id), report).unwrap();
        self
    }

    /// Takes the actions so far.
    pub fn sent(&mut self) -> String {
        self.world.actions.drain(..).filter_map(brief).collect::<Vec<_>>().join(", ")
    }

    /// Drops the actions and the timers so far.
    pub fn then(&mut self) -> &mut Self {
        self.world.actions.clear();
        self.parts.take_timers();
        self
    }
}
