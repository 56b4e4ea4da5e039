//! Processes that lock keys: a production [`Member`], and its connections to the replicas. These keep their order, and
//! break where they would lose a frame.

use std::collections::BTreeMap;

use tenure_protocol::Moment;
use tenure_protocol::keys::member::{Effect, Link, Member};
use tenure_protocol::keys::{Answer, Request, RequestId};
use tenure_rules::{Identity, Input, SessionId};

use super::Host;
use super::key_work::Task;
use super::process::{Process, Rules};
use crate::world::{MS, SECOND, Time, World};

pub struct KeyAgent {
    pub process: Process<Member>,
    pub tasks: BTreeMap<RequestId, Task>,
    /// The controller that last renewed it.
    pub renewed_by: Option<usize>,
    connections: [Option<SessionId>; 3],
}

impl Rules for Member {
    const LETTER: char = 'k';
    type Message = (SessionId, Answer);

    fn on_alarm(&mut self, now: Moment) {
        self.tick(now);
    }

    fn next_alarm(&self) -> Option<Moment> {
        Some(self.deadline())
    }

    fn process(world: &mut World, index: usize) -> &mut Process<Self> {
        &mut world.key_agents[index].process
    }

    fn deliver(world: &mut World, _: usize, (session, answer): Self::Message) {
        world.tell_key_agent(session, answer);
    }

    fn carry_out_effects(world: &mut World, index: usize) {
        while let Some(effect) = world.key_agents[index].process.rules.as_mut().and_then(Self::poll) {
            match effect {
                Effect::Beat(beat) => world.tell_every_replica(index, &Request::Beat(beat)),
                Effect::Granted(id, token) => world.begin_task(index, id, token),
                Effect::Denied(id, ..) => drop(world.key_agents[index].tasks.remove(&id)),
                Effect::Revalidated => world.revalidate_tasks(index),
            }
        }
        world.send_requests(index);
    }
}

pub struct Pipe {
    pub agent: usize,
    controller: usize,
    /// Towards the controller, and back: when the last frame arrives; `None` once one has been lost.
    clear_at: [Option<Time>; 2],
    controller_has_it: bool,
}

fn link_to(controller: usize) -> Link {
    controller.try_into().unwrap_or(Link::MAX)
}

impl World {
    pub fn start_key_agent(&mut self, sandbox: usize, lock: usize) {
        let index = self.key_agents.len();
        self.key_agents.push(KeyAgent {
            process: Process::new(index, sandbox, lock, &mut self.dice),
            tasks: BTreeMap::new(),
            renewed_by: None,
            connections: [None; 3],
        });
        note!(self, "k{index}: starts in {} for l{lock}", self.sandboxes[sandbox].uid);
        for seat in 0..self.climate.replicas {
            self.within(50 * MS, move |world| world.open_pipe(index, seat));
        }
        self.keep_asking(index);
    }

    pub fn end_key_agent(&mut self, index: usize) {
        note!(self, "k{index}: ends");
        self.key_agents[index].process.rules = None;
        self.break_pipes(index);
    }

    pub fn key_agent_host(&self, index: usize) -> Host {
        self.host_of(&self.key_agents[index].process)
    }

    fn send_requests(&mut self, index: usize) {
        let most = self.dice.pick(&[1, 2, 100]);
        loop {
            let KeyAgent { process, connections, .. } = &mut self.key_agents[index];
            let Some(rules) = &mut process.rules else { return };
            let Some(link) = rules.wants_to_send() else { return };
            let frame = std::iter::from_fn(|| rules.next_request()).take(most).collect();
            let mut open = connections.iter().flatten().copied();
            if let Some(session) = open.find(|session| link_to(self.pipes[session].controller) == link) {
                self.send_frame(session, frame);
            }
        }
    }

    pub fn tell_every_replica(&mut self, index: usize, request: &Request) {
        for session in self.key_agents[index].connections.into_iter().flatten() {
            self.send_frame(session, vec![request.clone()]);
        }
    }

    fn send_frame(&mut self, session: SessionId, frame: Vec<Request>) {
        let Some(delay) = self.cross(session, 0) else { return };
        self.after(delay, move |world| {
            let Pipe { controller, controller_has_it, .. } = world.pipes[&session];
            if controller_has_it {
                world.tell_controller(controller, Input::Requests(session, frame));
            }
        });
    }

    pub fn answer_key_agent(&mut self, session: SessionId, answer: Answer) {
        if let Some(delay) = self.cross(session, 1) {
            self.after(delay, move |world| world.tell_key_agent(session, answer));
        }
    }

    /// How long the next frame in this direction takes, if it arrives.
    fn cross(&mut self, session: SessionId, direction: usize) -> Option<Time> {
        let Pipe { agent, controller, clear_at, .. } = self.pipes[&session];
        let mut ends = [self.key_agent_host(agent), self.controllers[controller].host()];
        ends.rotate_left(direction);
        let earliest = clear_at[direction]?;
        let arrival = self.travel(ends[0], ends[1]).map(|delay| earliest.max(self.now + delay));
        self.pipes.get_mut(&session)?.clear_at[direction] = arrival;
        if arrival.is_none() {
            self.break_pipe(session);
        }
        Some(arrival? - self.now)
    }

    fn tell_key_agent(&mut self, session: SessionId, answer: Answer) {
        let Pipe { agent: index, controller, .. } = self.pipes[&session];
        let agent = &mut self.key_agents[index];
        match &mut agent.process.backlog {
            _ if !agent.connections.contains(&Some(session)) => {}
            Some(backlog) => backlog.push((session, answer)),
            None => {
                if matches!(answer, Answer::Renewed { .. }) {
                    agent.renewed_by = Some(controller);
                }
                self.step_process(index, |rules: &mut Member, now| {
                    rules.handle(now, link_to(controller), &answer);
                });
            }
        }
    }

    pub fn open_pipe(&mut self, index: usize, seat: usize) {
        if !self.key_agents[index].process.is_alive() {
            return;
        }
        let reached = self.dial(self.key_agent_host(index), seat);
        let Some(controller) = reached.filter(|_| self.key_agents[index].process.is_awake()) else {
            return self.after(300 * MS, move |world| world.open_pipe(index, seat));
        };
        let session = SessionId(self.next_serial());
        self.key_agents[index].connections[seat] = Some(session);
        self.pipes.insert(
            session,
            Pipe { agent: index, controller, clear_at: [Some(0); 2], controller_has_it: true },
        );
        let identity = Identity { keys: true, ..self.identity_of(&self.key_agents[index].process) };
        self.tell_controller(controller, Input::Connected(session, Box::new(identity)));
        self.step_process(index, Member::beat);
    }

    /// Each end learns of it in its own time, and until then frames may still pass.
    pub fn break_pipe(&mut self, session: SessionId) {
        self.within(2 * SECOND, move |world| world.notice_broken_pipe(session));
        let delay = self.dice.up_to(4 * SECOND) + 5 * MS;
        self.after(delay, move |world| {
            let Some(pipe) = world.pipes.get_mut(&session).filter(|pipe| pipe.controller_has_it) else {
                return;
            };
            pipe.controller_has_it = false;
            let controller = pipe.controller;
            world.tell_controller(controller, Input::Disconnected(session));
        });
    }

    fn notice_broken_pipe(&mut self, session: SessionId) {
        let Pipe { agent: index, controller, .. } = self.pipes[&session];
        let seat = self.controllers[controller].seat;
        if self.key_agents[index].process.is_frozen() {
            self.after(100 * MS, move |world| world.notice_broken_pipe(session));
        } else if self.key_agents[index].connections[seat].take_if(|it| *it == session).is_some() {
            self.step_process(index, |rules: &mut Member, _| rules.disconnected(link_to(controller)));
            self.open_pipe(index, seat);
        }
    }

    pub fn break_pipes(&mut self, index: usize) {
        for session in self.key_agents[index].connections.into_iter().flatten() {
            self.break_pipe(session);
        }
    }

    pub fn break_pipes_to(&mut self, controller: usize) {
        let open =
            self.pipes.iter().filter(|(_, pipe)| pipe.controller == controller && pipe.controller_has_it);
        for session in open.map(|(session, _)| *session).collect::<Vec<_>>() {
            self.break_pipe(session);
        }
    }

    pub fn freeze_key_agent(&mut self, index: usize, span: Time) {
        self.freeze_process::<Member>(index, span);
    }
}
