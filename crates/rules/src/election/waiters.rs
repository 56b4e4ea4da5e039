//! Telling each waiter what is in its way, and each observer who leads.

use std::time::Duration;

use tenure_protocol::{Epoch, Moment};

use super::obstacle::Obstacle;
use super::overview::Overview;
use super::sessions::{Leader, Session, Sessions};
use super::term::Term;
use super::timer::Timer;
use crate::Lock;
use crate::api::Mode;
use crate::context::Context;
use crate::eligibility::{is_candidate, is_eligible};

/// A lock or pod that was written a moment ago may not be in the cache yet.
const WATCH_LAG: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Waiters {
    pub timer: Timer,
}

impl Waiters {
    pub fn inform(
        &mut self,
        cx: &mut Context,
        epoch: Epoch,
        lock: Option<&Lock>,
        sessions: &mut Sessions,
        parts: &Overview,
    ) {
        if sessions.is_empty() {
            return;
        }
        let common = lock.and_then(|lock| common_obstacle(cx, lock, parts));
        let leader = leader(cx, lock, parts);
        for session in sessions.iter_mut() {
            if let Some(since) = session.waiting_since()
                && let Some(obstacle) = obstacle_of(cx, lock, session, parts, common.as_ref())
            {
                let due = tell_at(&obstacle, since);
                if cx.now.moment >= due {
                    session.tell_obstacle(cx, lock, obstacle);
                } else {
                    self.timer.set(due);
                }
            }
            if session.pod(cx.pods).is_some_and(|pod| pod.terminating.is_some()) {
                session.tell_terminating(cx);
            }
            session.tell_leader(cx, epoch, lock, &leader);
        }
    }
}

fn leader(cx: &Context, lock: Option<&Lock>, parts: &Overview) -> Leader {
    let leading = parts.slots.running().filter(|term| term.was_told() && !term.is_stray());
    let first = leading.min_by_key(|term| term.slot());
    match (first.and_then(|term| Some((term.pod_name(), term.token()?))), lock) {
        (Some((pod, token)), _) => Leader::Term(pod.clone(), token),
        (None, None) => Leader::Impossible(Obstacle::NoLock),
        (None, Some(lock)) if cx.leaves_to_another(lock) => Leader::Impossible(Obstacle::OtherInstallation),
        (None, Some(lock)) if lock.spec.mode == Mode::Keys => Leader::Impossible(Obstacle::KeysMode),
        (None, Some(_)) => Leader::Nobody,
    }
}

/// An obstacle that may only be a message on its way is not told at once, since `--wait 0` exits on it.
fn tell_at(obstacle: &Obstacle, waiting_since: Moment) -> Moment {
    match obstacle {
        Obstacle::NoLock
        | Obstacle::PodGone
        | Obstacle::NotCandidate
        | Obstacle::TokenAhead
        | Obstacle::MemberInDoubt => waiting_since + WATCH_LAG,
        _ => waiting_since,
    }
}

/// What would stop even an eligible candidate; `None` while a grant may be on its way.
fn common_obstacle(cx: &Context, lock: &Lock, parts: &Overview) -> Option<Obstacle> {
    if lock.spec.suspend {
        Some(Obstacle::Suspended)
    } else if parts.slots.running().filter(|term| term.was_told()).count() >= lock.spec.slots.into()
        || parts.slots.running().any(Term::is_stray)
        || parts.witnesses.first().is_some()
    {
        Some(Obstacle::Held)
    } else if parts.granter.term().is_some_and(Term::is_ahead) {
        None
    } else if parts.members.first_in_doubt().is_some() {
        Some(Obstacle::MemberInDoubt)
    } else if !cx.may_decide() || parts.writer.retry().is_failing() {
        Some(Obstacle::ApiUnavailable)
    } else {
        parts.granter.obstacle().cloned().map(Obstacle::Key)
    }
}

fn obstacle_of(
    cx: &Context,
    lock: Option<&Lock>,
    waiter: &Session,
    parts: &Overview,
    common: Option<&Obstacle>,
) -> Option<Obstacle> {
    let Some(lock) = lock else { return Some(Obstacle::NoLock) };
    if cx.leaves_to_another(lock) {
        return Some(Obstacle::OtherInstallation);
    }
    match lock.spec.mode {
        Mode::Pod => return Some(Obstacle::PodMode),
        Mode::Keys => return Some(Obstacle::KeysMode),
        Mode::Agent => {}
    }
    if cx.settings.forbids_key_of(lock) {
        return Some(Obstacle::ForbiddenKey);
    }
    match waiter.pod(cx.pods).filter(|pod| is_eligible(&lock.spec, pod)) {
        None => Some(Obstacle::PodGone),
        Some(pod) if !is_candidate(&lock.spec, pod) => Some(Obstacle::NotCandidate),
        Some(_) if waiter.has_finished(parts.slots.next_token(cx)) => Some(Obstacle::TokenAhead),
        // A pod has one term at a time, so another process in the waiter's own pod can be in its way.
        Some(pod) => match parts.slots.occupant_on(&pod.uid).filter(|term| term.is_running()) {
            Some(term) => (term.was_told() && !term.is_held_by(waiter)).then_some(Obstacle::Held),
            None => common.cloned(),
        },
    }
}
