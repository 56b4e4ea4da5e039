//! Agent processes: a production [`Contender`], and its connections to the replicas.

use tenure_protocol::contender::{Contender, Effect, Held};
use tenure_protocol::{Binding, Moment, Notice, ObstacleKind, Report, Stance};
use tenure_rules::api::{AgentId, Mode, Token};
use tenure_rules::{Identity, Input, SessionId};

use super::clock::{Alarm, Clock};
use super::{Host, old_release};
use crate::checks::Check;
use crate::world::{MS, SECOND, Time, World};

pub struct Agent {
    pub id: AgentId,
    pub sandbox: usize,
    pub lock: usize,
    /// `None` once the process has ended.
    pub rules: Option<Contender>,
    /// It is of a release that knows nothing of members.
    pub is_old: bool,
    /// As it last reported it.
    pub binding: Option<Binding>,
    pub clock: Clock,
    /// The term, as the contender last gave it.
    pub term: Option<Held>,
    /// The token of the work that runs.
    pub job: Option<Token>,
    /// The end of the last validity that the work was given.
    pub valid_until: Time,
    /// It has been told to exit once its work has drained.
    pub leaving: bool,
    /// While it is frozen: the notices that wait for it.
    pub backlog: Option<Vec<Notice>>,
    /// Until when it was frozen, or when a fault last broke its connections.
    pub troubled_until: Time,
    /// For each seat, the controller and the session.
    connections: [Option<(usize, SessionId)>; 3],
    alarm: Alarm,
}

impl World {
    pub fn start_agent(&mut self, sandbox: usize, lock: usize) {
        let index = self.agents.len();
        self.agents.push(Agent {
            id: format!("a{index}").into(),
            sandbox,
            lock,
            rules: Some(Contender::default()),
            is_old: self.dice.percent(self.climate.old_agents),
            binding: None,
            clock: Clock::new(&mut self.dice),
            term: None,
            job: None,
            valid_until: 0,
            leaving: false,
            backlog: None,
            troubled_until: 0,
            connections: [None; 3],
            alarm: Alarm::default(),
        });
        note!(self, "a{index}: starts in {} for l{lock}", self.sandboxes[sandbox].uid);
        self.step_agent(index, Contender::acquire);
        for seat in 0..self.climate.replicas {
            self.within(50 * MS, move |world| world.connect(index, seat));
        }
    }

    pub fn end_agent(&mut self, index: usize) {
        note!(self, "a{index}: ends");
        self.agents[index].rules = None;
        self.break_connections(index);
    }

    pub fn agent_host(&self, index: usize) -> Host {
        Host::Node(self.sandboxes[self.agents[index].sandbox].node)
    }

    pub fn step_agent(&mut self, index: usize, step: impl FnOnce(&mut Contender, Moment)) {
        let agent = &mut self.agents[index];
        let Some(rules) = agent.rules.as_mut().filter(|_| agent.backlog.is_none()) else { return };
        let clock = agent.clock;
        step(rules, clock.read(self.now));
        let deadline = rules.deadline();
        while let Some(effect) = self.agents[index].rules.as_mut().and_then(Contender::poll) {
            match effect {
                Effect::Send(report) => {
                    self.agents[index]
                        .term
                        .take_if(|_| matches!(report.stance, Stance::Waiting | Stance::Idle));
                    let report = if self.agents[index].is_old { old_release::report(report) } else { report };
                    self.agents[index].binding = report.binding;
                    self.send_report(index, report);
                }
                Effect::Hold(term) => self.supervise(index, term),
            }
        }
        let Some(at) = deadline.map(|deadline| clock.when(deadline).max(self.now)) else { return };
        if self.agents[index].alarm.set(at) {
            self.after(at - self.now, move |world| {
                if world.agents[index].alarm.rings(at) {
                    world.tick_agent(index);
                }
            });
        }
    }

    pub fn tick_agent(&mut self, index: usize) {
        let mut spinning = false;
        self.step_agent(index, |rules, now| {
            rules.tick(now);
            spinning = rules.deadline().is_some_and(|deadline| deadline <= now);
        });
        if spinning {
            self.fail(Check::BusyLoop, format!("the deadline of a{index} is still due after a tick"));
        }
    }

    pub fn connect(&mut self, index: usize, seat: usize) {
        if self.agents[index].rules.is_none() {
            return;
        }
        let reached = self.round_trip(self.agent_host(index), Host::Replica(seat)).is_some();
        let awake = self.agents[index].backlog.is_none();
        let Some(controller) = self.controller_at(seat).filter(|_| reached && awake) else {
            return self.after(700 * MS, move |world| world.connect(index, seat));
        };
        let (session, agent) = (SessionId(self.next_serial()), &mut self.agents[index]);
        agent.connections[seat] = Some((controller, session));
        let sandbox = &self.sandboxes[agent.sandbox];
        let identity = Identity {
            lock: self.plans[agent.lock].id.clone(),
            pod: super::POD_NAMES[sandbox.name].into(),
            pod_uid: sandbox.uid.clone(),
            agent: agent.id.clone(),
            observe: index.is_multiple_of(4),
            keys: false,
        };
        self.controllers[controller].sessions.insert(session, index);
        self.tell_controller(controller, Input::Connected(session, Box::new(identity)));
        self.step_agent(index, Contender::report);
    }

    /// Each end learns of it in its own time, and until then messages may still pass.
    pub fn break_connection(&mut self, index: usize, controller: usize, session: SessionId) {
        self.within(2 * SECOND, move |world| {
            let seat = world.controllers[controller].seat;
            if world.agents[index].connections[seat].take_if(|it| *it == (controller, session)).is_some() {
                world.connect(index, seat);
            }
        });
        self.within(4 * SECOND, move |world| {
            if world.controllers[controller].sessions.remove(&session).is_some() {
                world.tell_controller(controller, Input::Disconnected(session));
            }
        });
    }

    pub fn break_connections(&mut self, index: usize) {
        self.agents[index].troubled_until = self.agents[index].troubled_until.max(self.now);
        for (controller, session) in self.agents[index].connections.into_iter().flatten() {
            self.break_connection(index, controller, session);
        }
    }

    /// When a message arrives: never, once or twice, and in no particular order.
    fn arrivals(&mut self, from: Host, to: Host) -> [Option<Time>; 2] {
        let first = self.travel(from, to);
        let again = (first.is_some() && self.noise_strikes(10)).then(|| self.dice.up_to(10 * SECOND));
        if again.is_some() {
            self.count("seen: message repeated");
        }
        [first, again]
    }

    fn send_report(&mut self, index: usize, report: Report) {
        for (controller, session) in self.agents[index].connections.into_iter().flatten() {
            let arrivals = self.arrivals(self.agent_host(index), self.controllers[controller].host());
            if arrivals[0].is_none() {
                self.break_connection(index, controller, session);
            }
            for delay in arrivals.into_iter().flatten() {
                self.after(delay, move |world| {
                    if world.controllers[controller].sessions.contains_key(&session) {
                        world.tell_controller(controller, Input::Report(session, report));
                    }
                });
            }
        }
    }

    pub fn notify_agent(&mut self, controller: usize, session: SessionId, notice: &Notice) {
        let Some(&index) = self.controllers[controller].sessions.get(&session) else { return };
        let arrivals = self.arrivals(self.controllers[controller].host(), self.agent_host(index));
        if arrivals[0].is_none() {
            self.break_connection(index, controller, session);
        }
        for delay in arrivals.into_iter().flatten() {
            let notice = notice.clone();
            self.after(delay, move |world| world.tell_agent(index, notice));
        }
    }

    pub fn tell_agent(&mut self, index: usize, notice: Notice) {
        let agent = &mut self.agents[index];
        let is_wanted = self.api.locks[agent.lock].as_ref().is_some_and(|lock| lock.spec.mode == Mode::Agent);
        let refused = matches!(notice, Notice::Blocked { obstacle: ObstacleKind::Refused, .. });
        match &mut agent.backlog {
            Some(backlog) => backlog.push(notice),
            // It exits, and is started again.
            None if refused && is_wanted && agent.job.is_none() && agent.rules.is_some() => {
                self.crash_sidecar(index);
            }
            None => self.step_agent(index, |rules, now| rules.handle(now, &notice)),
        }
    }
}
