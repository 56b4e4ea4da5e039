//! The connections for keys. Standbys keep these too, to be ready for a takeover.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tenure_protocol::keys::{Answer, Beat};
use tenure_protocol::{AgentId, Moment, PodName, PodUid};

use super::super::obstacle::Obstacle;
use super::super::timer::Timer;
use crate::context::Context;
use crate::{Action, Identity, Lock, Pod, SessionId};

/// Enough for those that leave during a takeover.
const FAREWELLS_KEPT: usize = 256;
/// Most obstacles are gone by then: a takeover, or a lock or a pod that is not in the cache yet.
const PATIENCE: Duration = Duration::from_millis(500);

/// An agent, with its pod.
pub type Process = (PodUid, AgentId);

#[derive(Default)]
pub struct Streams {
    all: BTreeMap<SessionId, Stream>,
    by_process: BTreeMap<Process, SessionId>,
    /// The processes that have lately left for good. A successor need not wait for them.
    farewells: VecDeque<Process>,
    pub timer: Timer,
}

pub struct Stream {
    pub id: SessionId,
    pub process: Process,
    pod: PodName,
    /// Its latest heartbeat and when that arrived, for as long as it wants to be a member.
    pub heard: Option<(Beat, Moment)>,
    /// Since when something has been in its way.
    blocked_since: Option<Moment>,
    told: Option<Obstacle>,
    told_of_termination: bool,
}

impl Streams {
    /// Of two connections from one agent the later stays, and the other is returned.
    pub fn connect(
        &mut self,
        id: SessionId,
        Identity { pod, pod_uid, agent, .. }: Identity,
    ) -> Option<SessionId> {
        let process = (pod_uid, agent);
        let earlier = self.by_process.get(&process).copied();
        if earlier > Some(id) {
            return Some(id);
        }
        self.all.remove(&earlier.unwrap_or(id));
        self.by_process.insert(process.clone(), id);
        let (heard, blocked_since, told, told_of_termination) = Default::default();
        self.all.insert(id, Stream { id, process, pod, heard, blocked_since, told, told_of_termination });
        earlier
    }

    pub fn disconnect(&mut self, id: SessionId) {
        if let Some(stream) = self.all.remove(&id) {
            self.by_process.remove(&stream.process);
        }
    }

    pub fn leave(&mut self, id: SessionId) {
        let Some(stream) = self.all.get_mut(&id) else { return };
        stream.heard = None;
        if !self.farewells.contains(&stream.process) {
            self.farewells.push_front(stream.process.clone());
            self.farewells.truncate(FAREWELLS_KEPT);
        }
    }

    pub fn farewells(&self) -> impl Iterator<Item = &Process> {
        self.farewells.iter()
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Stream> {
        self.all.get_mut(&id)
    }

    pub fn of(&self, process: &Process) -> Option<&Stream> {
        self.all.get(self.by_process.get(process)?)
    }

    /// The process has fallen silent, so it must speak again before it is enrolled again.
    pub fn forget_heartbeat(&mut self, process: &Process) {
        self.of_mut(process).into_iter().for_each(|stream| stream.heard = None);
    }

    /// A member forgets its obstacle when it takes a binding.
    pub fn tell_again(&mut self, process: &Process) {
        self.of_mut(process).into_iter().for_each(|stream| stream.told = None);
    }

    fn of_mut(&mut self, process: &Process) -> Option<&mut Stream> {
        self.all.get_mut(self.by_process.get(process)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stream> {
        self.all.values()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// Tells each what is in its way, once that has lasted.
    pub fn inform(
        &mut self,
        cx: &mut Context,
        lock: Option<&Lock>,
        find: impl Fn(&Context, &Stream) -> Option<Obstacle>,
    ) {
        let now = cx.now.moment;
        for stream in self.all.values_mut() {
            if stream.pod(cx).is_some_and(|pod| pod.terminating.is_some())
                && !std::mem::replace(&mut stream.told_of_termination, true)
            {
                cx.emit(Action::Answer(stream.id, Answer::Terminating));
            }
            let Some(obstacle) = find(cx, stream) else {
                (stream.blocked_since, stream.told) = (None, None);
                continue;
            };
            let due = *stream.blocked_since.get_or_insert(now) + PATIENCE;
            if now < due {
                self.timer.set(due);
            } else if stream.told.as_ref() != Some(&obstacle) {
                let (kind, message) = obstacle.describe(cx, lock, &stream.pod);
                cx.emit(Action::Answer(stream.id, Answer::Blocked { obstacle: kind, message }));
                stream.told = Some(obstacle);
            }
        }
    }

    pub fn forget_what_they_were_told(&mut self) {
        for stream in self.all.values_mut() {
            (stream.blocked_since, stream.told) = (None, None);
        }
    }
}

impl Stream {
    pub fn pod<'a>(&self, cx: &Context<'a>) -> Option<&'a Pod> {
        cx.pods.instance(&self.pod, &self.process.0)
    }
}
