//! A lock's candidates, and which of them is to hold next.

use std::cmp::Reverse;

use tenure_protocol::{LockName, PodName, PodUid, rule};

use super::sessions::{Session, Sessions};
use super::slots::Slots;
use super::standings::Standings;
use crate::api::{LockSpec, Mode, names};
use crate::context::Context;
use crate::eligibility::{is_candidate, is_eligible, priority};
use crate::pods::{NamespacePods, Tag};
use crate::{Lock, News, Pod};

#[derive(Default)]
pub struct Candidates {
    /// Where the pod index has this lock filed.
    tags: Box<[Tag]>,
    plan: Option<Box<Plan>>,
    standings: Option<Box<Standings>>,
    warned_of_priority: Vec<PodUid>,
}

/// Who is to hold after a handover or a preemption.
pub struct Plan {
    /// This pod goes last.
    pub from: PodUid,
    /// This pod goes first.
    pub to: Option<PodName>,
}

impl Candidates {
    /// Files the lock in the pod index under a new spec.
    pub fn refile(&mut self, pods: &mut NamespacePods, name: &LockName, spec: Option<&LockSpec>) {
        pods.unfile_lock(name, &self.tags);
        self.tags = spec.map_or_default(|spec| pods.file_lock(name, spec));
    }

    /// The pods that the lock names or selects.
    pub fn pods<'a>(
        &'a self,
        cx: &Context<'a>,
        spec: &'a LockSpec,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        cx.pods.candidates(spec, &self.tags)
    }

    pub fn set_plan(&mut self, plan: Option<Plan>) {
        self.plan = plan.map(Box::new);
    }

    /// The pod that a plan has chosen to hold next.
    pub fn chosen(&self) -> Option<&PodName> {
        self.plan.as_ref()?.to.as_ref()
    }

    pub fn set_standings(&mut self, standings: Standings) {
        **self.standings.get_or_insert_default() = standings;
    }

    pub fn standings(&self) -> &Standings {
        self.standings.as_deref().unwrap_or(Standings::NONE)
    }

    /// Forgets all but the filing, which a standby keeps too.
    pub fn reset(&mut self) {
        (self.plan, self.standings, self.warned_of_priority) = (None, None, Vec::new());
    }

    pub fn ranking<'a>(&'a self, lock: &'a Lock, sessions: &'a Sessions, slots: &'a Slots) -> Ranking<'a> {
        Ranking { candidates: self, spec: &lock.spec, sessions, slots }
    }

    pub fn warn_of_malformed_priorities(&mut self, cx: &mut Context, lock: &Lock) {
        let Some(selector) = &lock.spec.selector else { return };
        let (pods, warned) = (cx.pods, std::mem::take(&mut self.warned_of_priority));
        for pod in pods.with_malformed_priority().filter(|pod| selector.matches(&pod.labels)) {
            self.warned_of_priority.push(pod.uid.clone());
            if !warned.contains(&pod.uid) {
                let message = format!(
                    "the annotation {} of pod {} is not an integer: until it is, the pod ranks as 0, \
                     and neither preempts nor is preempted",
                    names::PRIORITY_ANNOTATION,
                    pod.name
                );
                cx.announce(Some(lock), News::Warning { reason: "InvalidPriority", message });
            }
        }
    }
}

/// A candidate that could be granted a term now, with its waiter in Agent mode.
#[derive(Clone, Copy)]
pub struct Eligible<'a> {
    pub pod: &'a Pod,
    pub waiter: Option<&'a Session>,
}

/// Compares the eligible candidates.
pub struct Ranking<'a> {
    candidates: &'a Candidates,
    spec: &'a LockSpec,
    sessions: &'a Sessions,
    slots: &'a Slots,
}

impl<'a> Ranking<'a> {
    pub fn eligible(&self, cx: &Context<'a>) -> impl Iterator<Item = Eligible<'a>> + use<'a> {
        let Self { candidates, spec, sessions, slots } = *self;
        let (pods, now, next_token) = (cx.pods, cx.now.moment, slots.next_token(cx));
        let all: Box<dyn Iterator<Item = Eligible<'a>>> = match spec.mode {
            Mode::Pod => Box::new(candidates.pods(cx, spec).map(|pod| Eligible { pod, waiter: None })),
            Mode::Keys => Box::new(std::iter::empty()),
            Mode::Agent => Box::new(
                (sessions.waiters())
                    .filter(move |waiter| !waiter.is_silent(now) && !waiter.has_finished(next_token))
                    .filter_map(|waiter| Some(Eligible { pod: waiter.pod(pods)?, waiter: Some(waiter) }))
                    .filter(|it| is_candidate(spec, it.pod)),
            ),
        };
        all.filter(move |it| is_eligible(spec, it.pod) && slots.occupant_on(&it.pod.uid).is_none())
    }

    /// Whether the pod is of a revision that has yet to prove itself, beside one that works.
    pub fn is_unproved(&self, cx: &Context, pod: &Pod) -> bool {
        self.candidates.standings().unproved(&cx.id.name, pod).is_some()
    }

    /// The best of the eligible candidates that are `wanted`.
    pub fn best(&self, cx: &Context<'a>, wanted: impl Fn(&Pod) -> bool) -> Option<Eligible<'a>> {
        self.best_where(cx, |it| wanted(it.pod))
    }

    pub fn best_where(&self, cx: &Context<'a>, wanted: impl Fn(&Eligible) -> bool) -> Option<Eligible<'a>> {
        let plan = self.candidates.plan.as_deref();
        let is_chosen = |pod: &Pod| plan.is_some_and(|plan| plan.to.as_ref() == Some(&pod.name));
        let leaver = self.slots.all().filter_map(|term| term.pod(cx)).find(|pod| pod.terminating.is_some());
        // `false` sorts first, and each line only breaks the ties of those above it.
        self.eligible(cx).filter(wanted).min_by_key(|&Eligible { pod, waiter }| {
            (
                !is_chosen(pod),
                rule!("unproved-revision-ranks-last", self.is_unproved(cx, pod)),
                !is_chosen(pod) && plan.is_some_and(|plan| plan.from == pod.uid),
                pod.terminating.is_some(),
                pod.is_crashing,
                pod.is_full && cx.mark_of(pod).is_none(),
                Reverse(priority(self.spec, pod).unwrap_or_default()),
                pod.node.as_ref().is_some_and(|node| cx.cordoned.contains(node)),
                !leaver.is_some_and(|leaver| waiter.is_some() && replaces(pod, leaver)),
                waiter.map(Session::place_in_queue),
                // The newest pod, so that a rollout does not tour the old ones.
                Reverse(pod.created),
                &pod.name,
            )
        })
    }
}

/// Whether a rollout has made `new` to take the place of `old`. The other old pods are about to go too.
fn replaces(new: &Pod, old: &Pod) -> bool {
    let revisions = new.revision.as_ref().zip(old.revision.as_ref());
    new.created >= old.created
        && revisions.is_some_and(|(new, old)| new.workload == old.workload && new != old)
}
