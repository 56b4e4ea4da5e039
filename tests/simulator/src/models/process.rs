//! What every process in a pod has, whether it takes a whole lock or keys: a host, a clock, and a way to be frozen.

use tenure_protocol::Moment;
use tenure_rules::Identity;
use tenure_rules::api::AgentId;

use super::clock::{Alarm, Clock};
use super::{Host, POD_NAMES};
use crate::Dice;
use crate::checks::Check;
use crate::world::{Time, World};

/// The production rules that a process runs, and how its model feeds them.
pub trait Rules: Default + 'static {
    /// Begins the name of a process in a trace.
    const LETTER: char;
    /// What a replica sends to it.
    type Message;

    fn on_alarm(&mut self, now: Moment);
    fn next_alarm(&self) -> Option<Moment>;
    fn process(world: &mut World, index: usize) -> &mut Process<Self>;
    fn deliver(world: &mut World, index: usize, message: Self::Message);
    fn carry_out_effects(world: &mut World, index: usize);
}

pub struct Process<R: Rules> {
    pub id: AgentId,
    pub sandbox: usize,
    pub lock: usize,
    /// `None` once the process has ended.
    pub rules: Option<R>,
    pub clock: Clock,
    /// It has been told to exit once its work is over.
    pub leaving: bool,
    /// While it is frozen: the messages that wait for it.
    pub backlog: Option<Vec<R::Message>>,
    alarm: Alarm,
}

impl<R: Rules> Process<R> {
    pub fn new(index: usize, sandbox: usize, lock: usize, dice: &mut Dice) -> Self {
        Self {
            id: format!("{}{index}", R::LETTER).into(),
            sandbox,
            lock,
            rules: Some(R::default()),
            clock: Clock::new(dice),
            leaving: false,
            backlog: None,
            alarm: Alarm::default(),
        }
    }

    pub fn is_alive(&self) -> bool {
        self.rules.is_some()
    }

    pub fn is_frozen(&self) -> bool {
        self.backlog.is_some()
    }

    pub fn is_awake(&self) -> bool {
        self.is_alive() && !self.is_frozen()
    }
}

impl World {
    pub fn host_of(&self, process: &Process<impl Rules>) -> Host {
        Host::Node(self.sandboxes[process.sandbox].node)
    }

    /// The controller that a new connection to this seat reaches now.
    pub fn dial(&mut self, from: Host, seat: usize) -> Option<usize> {
        self.round_trip(from, Host::Replica(seat)).and(self.controller_at(seat))
    }

    pub fn identity_of(&self, process: &Process<impl Rules>) -> Identity {
        let sandbox = &self.sandboxes[process.sandbox];
        Identity {
            lock: self.plans[process.lock].id.clone(),
            pod: POD_NAMES[sandbox.name].into(),
            pod_uid: sandbox.uid.clone(),
            agent: process.id.clone(),
            observe: false,
            runs_a_command: false,
            keys: false,
        }
    }

    /// Does nothing unless the process is awake.
    pub fn step_process<R: Rules>(&mut self, index: usize, step: impl FnOnce(&mut R, Moment)) {
        let now = self.now;
        let Process { rules: Some(rules), backlog: None, clock, .. } = R::process(self, index) else {
            return;
        };
        step(rules, clock.read(now));
        let due = rules.next_alarm().map(|due| clock.when(due).max(now));
        R::carry_out_effects(self, index);
        if let Some(at) = due
            && R::process(self, index).alarm.set(at)
        {
            self.after(at - now, move |world| {
                if R::process(world, index).alarm.rings(at) {
                    world.tick_process::<R>(index);
                }
            });
        }
    }

    fn tick_process<R: Rules>(&mut self, index: usize) {
        let mut spinning = false;
        self.step_process(index, |rules: &mut R, now| {
            rules.on_alarm(now);
            spinning = rules.next_alarm().is_some_and(|due| due <= now);
        });
        if spinning {
            let detail = format!("the deadline of {}{index} is still due after a tick", R::LETTER);
            self.fail(Check::BusyLoop, detail);
        }
    }

    /// Does nothing if the process is frozen already.
    pub fn freeze_process<R: Rules>(&mut self, index: usize, span: Time) {
        let Process { backlog: backlog @ None, .. } = R::process(self, index) else { return };
        *backlog = Some(Vec::new());
        self.after(span, move |world| {
            note!(world, "{}{index}: thaws", R::LETTER);
            for message in R::process(world, index).backlog.take().unwrap_or_default() {
                R::deliver(world, index, message);
            }
            world.tick_process::<R>(index);
        });
    }
}
