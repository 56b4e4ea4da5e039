//! Ending the weakest holder's term, once a candidate of higher priority has stayed eligible for a while.

use std::time::Duration;

use tenure_protocol::{AgentId, Moment, PodName, PodUid, Token};

use super::candidates::{Eligible, Plan, Ranking};
use super::slots::Slots;
use super::term::Term;
use super::timer::Timer;
use crate::context::Context;
use crate::eligibility::priority;
use crate::{Lock, Pod};

const LONGEST_FIRST_HOLD_OFF: Duration = Duration::from_secs(10);
const LONGEST_HOLD_OFF: Duration = Duration::from_mins(30);
/// A pod that has not had to preempt for this long is no longer taken to be crashing.
const FLAP_MEMORY: Duration = Duration::from_hours(1);

/// Boxed, since most locks never preempt.
#[derive(Default)]
pub struct Preemption {
    rival: Option<Box<Rival>>,
    last: Option<Box<Last>>,
    pub timer: Timer,
}

/// The process that is waiting to preempt.
struct Rival {
    process: (PodUid, Option<AgentId>),
    since: Moment,
}

struct Last {
    by: PodName,
    at: Moment,
    hold_off: Duration,
}

impl Preemption {
    /// The term that is to end, if any.
    pub fn review(
        &mut self,
        cx: &Context,
        lock: &Lock,
        slots: &Slots,
        ranking: &Ranking,
    ) -> Option<(Token, Plan)> {
        let (now, previous) = (cx.now.moment, self.rival.take());
        let (weakest, its_priority) = weakest_holder(cx, lock, slots)?;
        let stronger =
            |pod: &Pod| pod.terminating.is_none() && priority(&lock.spec, pod) > Some(its_priority);
        let Eligible { pod, waiter } = ranking.best(cx, stronger)?;

        let process = (pod.uid.clone(), waiter.map(|waiter| waiter.agent().clone()));
        let mut since = previous.filter(|it| it.process == process).map_or(now, |it| it.since);
        let hold_off = self.hold_off(now, lock, &pod.name);
        if now >= since + hold_off {
            if !cx.lacks_redis_for(lock) {
                self.last = Some(Box::new(Last { by: pod.name.clone(), at: now, hold_off }));
                return Some((weakest.token()?, Plan { from: weakest.pod_uid().clone(), to: None }));
            }
            // Nobody could be granted the slot, so the wait starts over.
            since = now;
        }
        self.rival = Some(Box::new(Rival { process, since }));
        self.timer.set(since + hold_off);
        None
    }

    /// A pod that keeps crashing keeps coming back to preempt, and waits longer each time.
    fn hold_off(&self, now: Moment, lock: &Lock, pod: &PodName) -> Duration {
        match self.last.as_ref().filter(|last| last.by == *pod && now.since(last.at) < FLAP_MEMORY) {
            Some(last) => LONGEST_HOLD_OFF.min(last.hold_off * 4),
            None => LONGEST_FIRST_HOLD_OFF.min(lock.lease()),
        }
    }
}

/// `None` while a slot is free or about to be, since a rival can then have that one.
fn weakest_holder<'a>(cx: &Context, lock: &Lock, slots: &'a Slots) -> Option<(&'a Term, i64)> {
    if !lock.spec.preempt
        || slots.occupants().count() < lock.spec.slots.into()
        || !slots.occupants().all(Term::is_active)
    {
        return None;
    }
    let holders = slots.occupants().filter_map(|term| Some((term, priority(&lock.spec, term.pod(cx)?)?)));
    holders.min_by_key(|(_, priority)| *priority)
}
