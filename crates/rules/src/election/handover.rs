//! Ending a healthy term on purpose: by request, or for a candidate of higher priority.

use std::time::Duration;

use tenure_protocol::{Cause, Moment};

use super::Entry;
use super::ranking::{Applicant, priority};
use super::term::Term;
use crate::api::names::{HANDOVER_ANNOTATION, Handover};
use crate::api::{AgentId, Mode, PodName, PodUid, RefusedHandover};
use crate::context::Context;
use crate::{Lock, News, Pod};

const LONGEST_FIRST_HOLD_OFF: Duration = Duration::from_secs(10);
const LONGEST_HOLD_OFF: Duration = Duration::from_mins(30);
/// A pod that has not had to preempt for this long is no longer held to be crashing.
const FLAP_MEMORY: Duration = Duration::from_hours(1);

/// Plans for who holds next. Most locks have none, so they are boxed.
#[derive(Default)]
pub struct Succession {
    plan: Option<Box<Plan>>,
    pub refused: Option<Box<RefusedHandover>>,
    /// Whether a refusal by an earlier active has been read from status.
    resumed: bool,
    challenger: Option<Box<Challenger>>,
    last_preemption: Option<Box<Preemption>>,
}

struct Plan {
    from: PodUid,
    to: Option<PodName>,
}

struct Challenger {
    process: (PodUid, Option<AgentId>),
    since: Moment,
}

struct Preemption {
    by: PodName,
    at: Moment,
    hold_off: Duration,
}

impl Succession {
    /// Puts the chosen successor first and the pod that is handing over last.
    pub fn rank(&self, pod: &Pod) -> u8 {
        match &self.plan {
            Some(plan) if plan.to.as_ref() == Some(&pod.name) => 0,
            Some(plan) if plan.from == pod.uid => 2,
            _ => 1,
        }
    }

    pub fn fulfilled(&mut self) {
        self.plan = None;
    }
}

impl Entry {
    pub(super) fn plan_handover(&mut self, cx: &mut Context, lock: &Lock) {
        let succession = &mut self.duty.succession;
        if !std::mem::replace(&mut succession.resumed, true) {
            succession.refused = lock.status.refused_handover.clone().map(Box::new);
        }
        // A refusal stands, so that a forgotten annotation never ends a term by surprise.
        succession.refused.take_if(|refused| Some(&refused.request) != lock.handover.as_ref());
        let Some(request) = lock.handover.as_ref().filter(|_| succession.refused.is_none()) else { return };
        if let Err(message) = self.begin_handover(cx, lock, request) {
            self.announce(cx, News::Warning { reason: "HandoverRefused", message: message.clone() });
            self.duty.succession.refused =
                Some(Box::new(RefusedHandover { request: request.clone(), message }));
        }
    }

    fn begin_handover(&mut self, cx: &Context, lock: &Lock, request: &str) -> Result<(), String> {
        let Handover { token, to } = Handover::parse(request).ok_or_else(|| {
            format!("the annotation {HANDOVER_ANNOTATION} must be <token> or <token>:<pod>, with the holder's token")
        })?;
        let Some(index) = self.duty.terms.iter().position(|term| term.token == token && term.is_running())
        else {
            return Ok(());
        };
        if self.duty.terms[index].is_active() {
            self.check_successor(cx, lock, &self.duty.terms[index], to.as_ref())?;
        }
        let term = &mut self.duty.terms[index];
        term.begin_ending(cx.now.moment, Cause::Handover);
        self.duty.succession.plan = Some(Box::new(Plan { from: term.pod_uid.clone(), to }));
        Ok(())
    }

    fn check_successor(
        &self,
        cx: &Context,
        lock: &Lock,
        term: &Term,
        to: Option<&PodName>,
    ) -> Result<(), String> {
        let spec = &lock.spec;
        let wanted = |it: &Applicant| it.pod.terminating.is_none() && to.is_none_or(|to| *to == it.pod.name);
        let needs = match spec.mode {
            Mode::Pod => spec.pod_mode.unwrap_or_default().eligibility.to_string(),
            Mode::Agent => "waiting with a connected agent".to_owned(),
        };
        let Some(successor) = self.best(cx, spec, self.applicants(cx, spec).filter(wanted)) else {
            return Err(match to.map(|name| (name, cx.pods.get(name))) {
                None => format!("no other candidate is {needs}: start one first"),
                Some((name, None)) => format!("pod {name} does not exist in this namespace"),
                Some((name, Some(pod))) if self.live_term_of(&pod.uid).is_some() => {
                    format!("pod {name} holds this lock already")
                }
                Some((name, _)) => format!("pod {name} is not eligible: it must be a candidate, and {needs}"),
            });
        };
        let holder = term.pod(cx).and_then(|pod| priority(spec, pod));
        if spec.preempt && holder.zip(priority(spec, successor.pod)).is_some_and(|(old, new)| old > new) {
            return Err(format!(
                "{} would preempt {} and take the lock back: change their priorities, or unset spec.preempt",
                term.pod, successor.pod.name
            ));
        }
        if !cx.authority.store_is_up(cx.now.moment) {
            return Err("Redis is unavailable, so no successor could be granted: ask again when it is back"
                .to_owned());
        }
        Ok(())
    }

    /// Displaces the weakest holder, once a better candidate has stayed eligible for a while.
    pub(super) fn preempt(&mut self, cx: &mut Context, lock: &Lock) {
        let previous = self.duty.succession.challenger.take();
        let Some((index, pod, process)) = self.preemption_due(cx, lock) else { return };
        let now = cx.now.moment;
        let succession = &mut self.duty.succession;
        let since = previous.filter(|it| it.process == process).map_or(now, |it| it.since);
        // A pod that keeps crashing keeps coming back to preempt, and waits longer each time.
        let repeat =
            succession.last_preemption.as_ref().filter(|it| it.by == pod && now.since(it.at) < FLAP_MEMORY);
        let hold_off = repeat.map_or_else(
            || LONGEST_FIRST_HOLD_OFF.min(Duration::from_secs(lock.spec.lease_duration_seconds.into())),
            |last| LONGEST_HOLD_OFF.min(last.hold_off * 4),
        );
        if !cx.reached(since + hold_off) {
            succession.challenger = Some(Box::new(Challenger { process, since }));
        } else if cx.authority.store_is_up(now) {
            let term = &mut self.duty.terms[index];
            term.begin_ending(now, Cause::Preempted);
            succession.plan = Some(Box::new(Plan { from: term.pod_uid.clone(), to: None }));
            succession.last_preemption = Some(Box::new(Preemption { by: pod, at: now, hold_off }));
        } else {
            // Nobody could be granted the slot: start over.
            succession.challenger = Some(Box::new(Challenger { process, since: now }));
            cx.reached(now + hold_off);
        }
    }

    fn preemption_due(
        &self,
        cx: &Context,
        lock: &Lock,
    ) -> Option<(usize, PodName, (PodUid, Option<AgentId>))> {
        let spec = &lock.spec;
        if !spec.preempt
            || self.live_terms().count() < spec.slots.into()
            || !self.live_terms().all(Term::is_active)
        {
            return None;
        }
        let holders = self.duty.terms.iter().enumerate().filter(|(_, term)| term.is_active());
        let (weakest, index) =
            holders.filter_map(|(index, term)| Some((priority(spec, term.pod(cx)?)?, index))).min()?;
        let stronger =
            |it: &Applicant| it.pod.terminating.is_none() && priority(spec, it.pod) > Some(weakest);
        let Applicant { pod, session } = self.best(cx, spec, self.applicants(cx, spec).filter(stronger))?;
        Some((index, pod.name.clone(), (pod.uid.clone(), session.map(|session| session.agent.clone()))))
    }
}
