//! Ending healthy terms so that another pod can hold: on request, for a trial, or for a better candidate.

use tenure_protocol::{Cause, Moment, Token};

use super::candidates::{Candidates, Plan};
use super::handover::Handovers;
use super::preemption::Preemption;
use super::sessions::Sessions;
use super::slots::Slots;
use super::trials::Trials;
use crate::Lock;
use crate::api::{PastTerm, Revision, RevisionStatus};
use crate::context::Context;

#[derive(Default)]
pub struct Planner {
    pub handovers: Handovers,
    pub preemption: Preemption,
    trials: Option<Box<Trials>>,
}

/// The other parts that a plan depends on.
pub struct Parts<'a> {
    pub slots: &'a mut Slots,
    pub sessions: &'a Sessions,
    pub candidates: &'a mut Candidates,
    /// Nothing is known that would hold up the next grant.
    pub is_clear: bool,
    /// `spec.minIntervalSeconds` has yet to pass.
    pub rests: bool,
}

impl Planner {
    /// Works out which revisions are proved, which the ranking and the waiters go by.
    pub fn take_stock(&mut self, cx: &Context, lock: &Lock, slots: &Slots, candidates: &mut Candidates) {
        if self.trials.is_none() && Trials::is_needed(cx, lock, slots) {
            self.trials = Some(Box::new(Trials::resume(cx, lock)));
        }
        if let Some(trials) = &mut self.trials {
            candidates.set_standings(trials.take_stock(cx, lock, slots, candidates));
        }
    }

    pub fn review(&mut self, cx: &mut Context, lock: &Lock, parts: &mut Parts) {
        // While a term is ending, no trial begins and nothing is preempted, so the earlier causes go first.
        for cause in [Cause::Handover, Cause::TrialFailed, Cause::Trial, Cause::Crashing, Cause::Preempted] {
            let Parts { slots, sessions, candidates, is_clear, rests } = parts;
            let ranking = candidates.ranking(lock, sessions, slots);
            let trials =
                self.trials.as_mut().filter(|_| lock.min_interval().is_none() && !cx.lacks_redis_for(lock));
            let due = match cause {
                Cause::Handover => {
                    let due = self.handovers.review(cx, lock, slots, &ranking, *rests);
                    let unproved =
                        due.as_ref().and_then(|due| unproved_successor(cx, slots, candidates, due));
                    trials
                        .into_iter()
                        .zip(unproved)
                        .for_each(|(it, revision)| it.begin_on_request(cx, revision));
                    due
                }
                Cause::TrialFailed => trials.and_then(|it| it.overdue(cx, slots, &ranking)),
                Cause::Trial => {
                    trials.filter(|_| *is_clear).and_then(|it| it.begin(cx, lock, slots, &ranking))
                }
                Cause::Crashing => self.preemption.of_crashing(cx, lock, slots, sessions, &ranking),
                _ => self.preemption.of_weakest(cx, lock, slots, &ranking),
            };
            if let Some((token, plan)) = due {
                slots.begin_ending(cx.now.moment, cause, |term| term.token() == Some(token));
                candidates.set_plan(Some(plan));
            }
        }
    }

    /// Takes the terms that have just left their slots.
    pub fn ended(
        &mut self,
        cx: &mut Context,
        lock: Option<&Lock>,
        candidates: &Candidates,
        terms: &[PastTerm],
    ) {
        let Some((trials, lock)) = self.trials.as_mut().zip(lock.filter(|it| it.min_interval().is_none()))
        else {
            return;
        };
        for term in terms {
            let pod = cx.pods.get(&term.pod).filter(|pod| pod.is_live());
            let successor = candidates.chosen().and_then(|name| cx.pods.get(name));
            if let Some(revision) = pod.and_then(|pod| candidates.standings().unproved(&cx.id.name, pod))
                // A handover within the revision asks for a trial, and must not fail that very trial.
                && (term.cause != Cause::Handover || successor.and_then(|it| it.revision.as_deref()) != Some(revision))
            {
                trials.ended(cx, lock, revision, term);
            }
        }
    }

    pub fn revisions(&self) -> Vec<RevisionStatus> {
        self.trials.as_ref().map_or_default(|trials| trials.status())
    }

    pub fn take_timers(&mut self) -> Option<Moment> {
        let trials = self.trials.as_mut().and_then(|trials| trials.timer.take());
        trials.into_iter().chain(self.preemption.timer.take()).min()
    }
}

/// The unproved revision that a handover leads to. A request stands while its term drains, and counts only at first.
fn unproved_successor<'a>(
    cx: &Context<'a>,
    slots: &Slots,
    candidates: &Candidates,
    (token, plan): &(Token, Plan),
) -> Option<&'a Revision> {
    slots.running().find(|term| term.token() == Some(*token) && term.is_active())?;
    candidates.standings().unproved(&cx.id.name, cx.pods.get(plan.to.as_ref()?)?)
}
