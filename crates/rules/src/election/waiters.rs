//! Telling each waiter what is in its way, and each observer who leads.

use std::time::Duration;

use tenure_protocol::{Cause, Epoch, Moment, Token, rule};

use super::obstacle::{KeyObstacle, Obstacle};
use super::overview::Overview;
use super::sessions::{Leader, Session, Sessions};
use super::term::Term;
use super::timer::Timer;
use super::{status, trials};
use crate::api::{Mode, PastTerm};
use crate::context::Context;
use crate::eligibility::{is_candidate, is_eligible};
use crate::{Lock, Pod};

/// A lock or pod that was written a moment ago may not be in the cache yet.
const WATCH_LAG: Duration = Duration::from_millis(500);
const SILENT_HOLDER_POLL: Duration = Duration::from_secs(1);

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
        let at_work = terms_at_work(cx, sessions, parts);
        let common = lock.and_then(|lock| common_obstacle(cx, lock, &at_work, parts));
        let leader = leader(cx, lock, parts);
        for session in sessions.iter_mut() {
            if let Some(since) = session.waiting_since()
                && let Some(obstacle) = obstacle_of(cx, lock, session, &at_work, parts, common.as_ref())
            {
                // A heartbeat leads to no review, so look again until a silent holder is back or over.
                if obstacle == Obstacle::AwaitingProof {
                    self.timer.set(cx.now.moment + SILENT_HOLDER_POLL);
                }
                let due = tell_at(&obstacle, since);
                if cx.now.moment >= due {
                    let unproved = lock.is_some_and(|lock| is_held_back(cx, lock, session, parts));
                    session.tell_obstacle(cx, lock, obstacle, unproved);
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

/// Whether the waiter's pod is not to be Ready, because its revision has yet to pass a trial.
fn is_held_back(cx: &Context, lock: &Lock, waiter: &Session, parts: &Overview) -> bool {
    let revision =
        waiter.pod(cx.pods).and_then(|pod| parts.candidates.standings().unproved(&cx.id.name, pod));
    let is_held_outside = lock.spec.shared_key.is_some()
        && matches!(
            parts.granter.obstacle(),
            Some(KeyObstacle::Foreign | KeyObstacle::ForeignForever | KeyObstacle::WrongType)
        );
    revision.is_some_and(|revision| {
        // One that is known to be broken waits for a trial for as long as that takes.
        let is_possible = parts.candidates.standings().failed.contains(revision)
            || (!is_held_outside && trials::is_possible(cx, lock, parts.slots, revision));
        rule!("unproved-standby-is-not-ready", true)
            && rule!("gate-needs-a-possible-trial", is_possible, without = true)
    })
}

/// An obstacle that may only be a message on its way is not told at once, since `--wait 0` exits on it.
fn tell_at(obstacle: &Obstacle, waiting_since: Moment) -> Moment {
    match obstacle {
        Obstacle::NoLock
        | Obstacle::PodGone
        | Obstacle::NotCandidate
        | Obstacle::TokenAhead
        | Obstacle::AwaitingProof
        | Obstacle::MemberInDoubt => waiting_since + WATCH_LAG,
        _ => waiting_since,
    }
}

/// The terms whose work is known to go on.
///
/// A job skips its turn on `Held` and `Resting`, which is right only if another is doing the work or has done it.
/// Otherwise a Job's retry would skip because of its own failed attempt, and the Job would succeed.
fn terms_at_work(cx: &Context, sessions: &Sessions, parts: &Overview) -> Vec<Token> {
    let is_at_work = |term: &&Term| {
        term.was_told()
            && status::counts_as_held(term, cx.now.moment)
            && term.pod(cx).is_some_and(Pod::is_live)
            && term.agent().is_some_and(|agent| sessions.hears_at_work(cx, term.pod_uid(), agent.id()))
    };
    parts.slots.running().filter(is_at_work).filter_map(Term::token).collect()
}

/// What would stop even an eligible candidate; `None` while a grant may be on its way.
fn common_obstacle(cx: &Context, lock: &Lock, at_work: &[Token], parts: &Overview) -> Option<Obstacle> {
    if lock.spec.suspend {
        Some(Obstacle::Suspended)
    } else if parts.slots.running().filter(|term| term.was_told()).count() >= lock.spec.slots.into()
        || parts.slots.running().any(Term::is_stray)
        || parts.witnesses.first().is_some()
    {
        Some(if at_work.is_empty() { Obstacle::AwaitingProof } else { Obstacle::Held })
    } else if parts.interval.rests_until(cx.now.moment, lock).is_some()
        && parts.slots.running().all(Term::was_told)
    {
        Some(Obstacle::Resting)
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

/// Whether the term that began the lock's rest is at work, or has succeeded.
fn rest_is_earned(lock: &Lock, waiter: &Session, at_work: &[Token], parts: &Overview) -> bool {
    // A client reports no exit code. Nor does a `run` whose command never began or was cut short.
    let has_succeeded = |term: &PastTerm| {
        term.cause == Cause::Released && term.exit_code.map_or(!waiter.runs_a_command(), |code| code == 0)
    };
    let history = parts.slots.history().after(&lock.status.history);
    lock.status.last_issued().is_some_and(|last| {
        at_work.contains(&last) || history.iter().any(|term| term.token == last && has_succeeded(term))
    })
}

fn obstacle_of(
    cx: &Context,
    lock: Option<&Lock>,
    waiter: &Session,
    at_work: &[Token],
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
            Some(term) => (term.was_told() && !term.is_held_by(waiter)).then(|| {
                let is_at_work = term.token().is_some_and(|token| at_work.contains(&token));
                if is_at_work { Obstacle::Held } else { Obstacle::AwaitingProof }
            }),
            None if common == Some(&Obstacle::Resting) && !rest_is_earned(lock, waiter, at_work, parts) => {
                Some(Obstacle::RestingWithoutSuccess)
            }
            None => common.cloned(),
        },
    }
}
