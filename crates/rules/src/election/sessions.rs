//! The agents that are connected for one lock. Standbys keep these too, to be ready for a takeover.

use std::time::Duration;

use tenure_protocol::{
    AgentId, Binding, Epoch, LockId, Moment, Notice, ObstacleKind, PodName, PodUid, Report, Stance, Token,
    rule,
};

use super::obstacle::Obstacle;
use super::timer::Timer;
use crate::context::Context;
use crate::pods::NamespacePods;
use crate::{Action, Identity, Lock, News, Pod, SessionId, Sighting};

/// A waiter that was heard this recently needs no probe; one that takes longer to answer is passed over.
const PROBE_PATIENCE: Duration = Duration::from_millis(500);
const PROBE_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Sessions {
    all: Vec<Session>,
    pub timer: Timer,
}

/// One agent's connection.
pub struct Session {
    id: SessionId,
    pod: PodName,
    pod_uid: PodUid,
    agent: AgentId,
    observes: bool,
    runs_a_command: bool,
    heard: Option<Heard>,
    /// Its last report of a term, until it says that the work has stopped. Lapsed work may still be dying.
    held: Option<Heard>,
    /// When its reports last changed.
    unchanged_since: Option<Moment>,
    /// How long it had been waiting by then, perhaps before this replica was started.
    had_waited: Duration,
    told: Told,
}

/// What this active has said on this connection, so that it says nothing twice.
#[derive(Default)]
struct Told {
    unanswered: Option<Probes>,
    binding: Option<Binding>,
    /// With whether its revision is unproved.
    obstacle: Option<(Obstacle, bool)>,
    leader: Option<Leader>,
    terminating: bool,
}

#[derive(Clone, Copy)]
struct Probes {
    first: Moment,
    latest: Moment,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Leader {
    Nobody,
    Term(PodName, Token),
    Impossible(Obstacle),
}

/// A report, and when it arrived.
#[derive(Clone, Copy)]
pub struct Heard {
    pub report: Report,
    pub at: Moment,
}

/// What a fresh report amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// A holder says the same as before.
    Heartbeat,
    Other,
}

impl Sessions {
    /// Adds a session. Of two connections from one agent the later stays, and the other is returned.
    pub fn connect(&mut self, id: SessionId, identity: Identity) -> Option<SessionId> {
        let Identity { pod, pod_uid, agent, observe, runs_a_command, .. } = identity;
        if let Some(session) = self.all.iter_mut().find(|session| session.is(&pod_uid, &agent)) {
            let replaced = session.id.min(id);
            (session.id, session.told) = (session.id.max(id), Told::default());
            return Some(replaced);
        }
        self.all.reserve_exact(1);
        self.all.push(Session {
            id,
            pod,
            pod_uid,
            agent,
            observes: observe,
            runs_a_command,
            heard: None,
            held: None,
            unchanged_since: None,
            had_waited: Duration::ZERO,
            told: Told::default(),
        });
        None
    }

    pub fn disconnect(&mut self, id: SessionId) {
        self.all.retain(|session| session.id != id);
    }

    /// Takes a report. Returns `None` for one that a later report has overtaken.
    pub fn report(&mut self, now: Moment, id: SessionId, report: Report) -> Option<(&Session, Word)> {
        let session = self.all.iter_mut().find(|session| session.id == id)?;
        let last = session.heard.map(|heard| heard.report);
        if last.is_some_and(|last| last.sent >= report.sent) {
            return None;
        }
        (session.heard, session.told.unanswered) = (Some(Heard { report, at: now }), None);
        session.held = match report.stance {
            Stance::Holding { .. } => session.heard,
            Stance::Lapsed => rule!("lapsed-witness-may-still-be-dying", session.held),
            Stance::Waiting | Stance::Idle => None,
        };
        if last.is_none_or(|last| (last.stance, last.finished) != (report.stance, report.finished)) {
            (session.unchanged_since, session.told.obstacle) = (Some(now), None);
            session.had_waited = report.since.map_or(Duration::ZERO, |since| report.sent.since(since));
            return Some((session, Word::Other));
        }
        let holds = matches!(report.stance, Stance::Holding { .. });
        let is_heartbeat = holds && last.is_some_and(|last| last.binding == report.binding);
        Some((session, if is_heartbeat { Word::Heartbeat } else { Word::Other }))
    }

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.all.iter().find(|session| session.id == id)
    }

    pub fn of(&self, pod: &PodUid, agent: &AgentId) -> Option<&Session> {
        self.all.iter().find(|session| session.is(pod, agent))
    }

    pub fn of_mut(&mut self, pod: &PodUid, agent: &AgentId) -> Option<&mut Session> {
        self.all.iter_mut().find(|session| session.is(pod, agent))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Session> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.all.iter_mut()
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Session> {
        self.iter().filter(|session| session.is_waiting())
    }

    /// Every report of a term that has reached this replica, directly or through another, and when it did.
    pub fn sightings<'a>(&'a self, cx: &Context<'a>) -> impl Iterator<Item = (Sighting, Moment)> + use<'a> {
        let id = cx.id;
        let direct = self.iter().filter_map(move |session| session.sighting(id));
        direct.chain(cx.sightings.relayed(id).iter().cloned())
    }

    /// Whether this agent is connected to this replica, or has just been heard by another.
    pub fn hears(&self, cx: &Context, pod: &PodUid, agent: &AgentId) -> bool {
        let is_fresh = |at: &Moment| cx.now.moment < *at + PROBE_AGAIN_AFTER;
        let mut relayed = cx.sightings.relayed(cx.id).iter();
        self.of(pod, agent).is_some()
            || relayed.any(|(it, at)| (&it.pod_uid, &it.agent) == (pod, agent) && is_fresh(at))
    }

    /// The same, but a connection is not enough: a holder's heartbeats must be arriving.
    pub fn hears_at_work(&self, cx: &Context, pod: &PodUid, agent: &AgentId) -> bool {
        let is_fresh =
            |it: Heard| it.report.stance != Stance::Lapsed && cx.now.moment < it.at + PROBE_AGAIN_AFTER;
        self.of(pod, agent).map_or_else(|| self.hears(cx, pod, agent), |it| it.heard.is_some_and(is_fresh))
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Asks the chosen waiters for a sign of life, unless there has just been one.
    pub fn probe(&mut self, cx: &mut Context, chosen: impl Fn(&Session) -> bool) {
        let now = cx.now.moment;
        for session in self.all.iter_mut().filter(|session| session.is_waiting() && chosen(session)) {
            let probes = match session.told.unanswered {
                None if session.heard.is_some_and(|heard| now.since(heard.at) < PROBE_PATIENCE) => continue,
                Some(probes) if now < probes.latest + PROBE_AGAIN_AFTER => probes,
                earlier => {
                    session.notify(cx, Notice::Probe);
                    Probes { first: earlier.map_or(now, |probes| probes.first), latest: now }
                }
            };
            session.told.unanswered = Some(probes);
            self.timer.set(probes.latest + PROBE_AGAIN_AFTER);
        }
    }

    /// If this replica becomes the active again, it has to say everything afresh.
    pub fn forget_what_they_were_told(&mut self) {
        self.all.iter_mut().for_each(|session| session.told = Told::default());
    }
}

impl Session {
    pub fn is(&self, pod: &PodUid, agent: &AgentId) -> bool {
        self.agent == *agent && self.pod_uid == *pod
    }

    pub fn agent(&self) -> &AgentId {
        &self.agent
    }

    pub fn pod_uid(&self) -> &PodUid {
        &self.pod_uid
    }

    pub fn pod<'a>(&self, pods: &'a NamespacePods) -> Option<&'a Pod> {
        pods.instance(&self.pod, &self.pod_uid)
    }

    /// Whether it answers "who leads?" for others.
    pub fn observes(&self) -> bool {
        self.observes
    }

    pub fn runs_a_command(&self) -> bool {
        self.runs_a_command
    }

    pub fn heard(&self) -> Option<Heard> {
        self.heard
    }

    /// `None` for an agent that cannot be a member.
    pub fn binding(&self) -> Option<Binding> {
        self.heard?.report.binding
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_since().is_some()
    }

    pub fn waiting_since(&self) -> Option<Moment> {
        self.unchanged_since
            .filter(|_| self.heard.is_some_and(|heard| heard.report.stance == Stance::Waiting))
    }

    /// Lower goes first.
    pub fn place_in_queue(&self) -> impl Ord + use<> {
        // The wait may have begun before this clock's zero.
        let micros = |span: Duration| span.as_micros().cast_signed();
        let began = |heard: Moment| micros(heard.since(Moment::LONG_AGO)) - micros(self.had_waited);
        (self.unchanged_since.map(began), self.id)
    }

    /// Whether it has said that it will never work under this token.
    pub fn has_finished(&self, token: Token) -> bool {
        let finished = self.heard.and_then(|heard| heard.report.finished);
        rule!("agent-ahead-of-the-tokens-is-passed-over", finished >= Some(token))
    }

    /// Its report of a term whose work may be running, and when that arrived.
    pub fn sighting(&self, lock: &LockId) -> Option<(Sighting, Moment)> {
        let Heard { report, at } = self.held?;
        let Stance::Holding { token, .. } = report.stance else { return None };
        let (pod, pod_uid, agent) = (self.pod.clone(), self.pod_uid.clone(), self.agent.clone());
        Some((Sighting { lock: lock.clone(), pod, pod_uid, agent, token, sent: report.sent }, at))
    }

    /// When its oldest unanswered probe makes it count as silent.
    pub fn silent_at(&self) -> Option<Moment> {
        self.told.unanswered.map(|probes| probes.first + PROBE_PATIENCE)
    }

    pub fn is_silent(&self, now: Moment) -> bool {
        self.silent_at().is_some_and(|silent_at| now >= silent_at)
    }

    pub fn notify(&self, cx: &mut Context, notice: Notice) {
        cx.emit(Action::Notify(self.id, notice));
    }

    pub fn tell_obstacle(
        &mut self,
        cx: &mut Context,
        lock: Option<&Lock>,
        obstacle: Obstacle,
        unproved: bool,
    ) {
        if self.told.obstacle.as_ref().is_some_and(|told| (&told.0, told.1) == (&obstacle, unproved)) {
            return;
        }
        let (kind, mut message) = obstacle.describe(cx, lock, &self.pod);
        // Its lock may not exist, so only the pod can show this.
        if matches!(kind, ObstacleKind::NoSuchLock | ObstacleKind::Refused)
            && self.pod(cx.pods).is_some_and(Pod::is_live)
        {
            let (pod, uid) = (self.pod.clone(), self.pod_uid.clone());
            cx.announce(None, News::DeadEnd { pod, uid, message: message.clone() });
        } else if unproved {
            message = format!(
                "{message}. This pod is not Ready until its revision has passed a trial: see `tenure status {} -n {}`",
                cx.id.name, cx.id.namespace
            );
        }
        self.notify(cx, Notice::Blocked { obstacle: kind, message, unproved });
        self.told.obstacle = Some((obstacle, unproved));
    }

    pub fn ask_to_bind(&mut self, cx: &mut Context, epoch: Epoch, binding: Binding) {
        if self.told.binding.replace(binding) != Some(binding) {
            self.notify(cx, Notice::Bind { epoch, binding });
        }
    }

    pub fn tell_terminating(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.told.terminating, true) {
            self.notify(cx, Notice::Terminating);
        }
    }

    pub fn tell_leader(&mut self, cx: &mut Context, epoch: Epoch, lock: Option<&Lock>, leader: &Leader) {
        if !self.observes || self.told.leader.as_ref() == Some(leader) {
            return;
        }
        let (holder, obstacle) = match leader {
            Leader::Nobody => (None, None),
            Leader::Term(pod, token) => (Some((pod.clone(), *token)), None),
            Leader::Impossible(obstacle) => (None, Some(obstacle.describe(cx, lock, &self.pod))),
        };
        self.notify(cx, Notice::Leader { epoch, holder, obstacle });
        self.told.leader = Some(leader.clone());
    }
}
