//! Bringing the labels and annotations of pods in line with the terms.
//!
//! A write can land at any later time, for as long as its pod stays unchanged. So a pod gets a term's record
//! first, and its label in a second write. Whichever active sees a record then knows that a label may be on its
//! way, and gives that slot's label to no other pod until it has changed the record, which voids that write.

use std::time::Duration;

use tenure_protocol::Moment;

use super::Entry;
use super::adopt::is_left_to_another;
use super::retry::Retry;
use super::term::Term;
use crate::api::{PodName, PodUid, TermState, Token};
use crate::budget::Place;
use crate::context::Context;
use crate::{Action, Label, ListId, Lock, Mark, MarkWrite, Outcome, Pod, Version};

/// A write to a pod that is in flight, or has failed and is to be tried again.
pub struct PendingMark {
    pod: PodName,
    uid: PodUid,
    /// A failure says nothing about later versions of the pod.
    version: Version,
    /// While it is in flight: the latest list when it was sent.
    in_flight: Option<ListId>,
    refusal: Option<String>,
    retry: Retry,
}

impl PendingMark {
    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }
}

pub fn refusal(pending: &[PendingMark]) -> Option<(&PodName, &str)> {
    pending.iter().find_map(|it| Some((&it.pod, it.refusal.as_deref()?)))
}

impl Entry {
    pub(super) fn forget_settled_marks(&mut self, cx: &Context) {
        let unsettled = |it: &PendingMark| {
            cx.pods.instance(&it.pod, &it.uid).is_some_and(|pod| pod.version == it.version)
        };
        self.pending_marks.retain(|it| it.is_in_flight() || unsettled(it));
    }

    pub(super) fn write_marks(&mut self, cx: &mut Context, lock: Option<&Lock>) {
        if !cx.reached(self.duty.marks_after) {
            return;
        }
        let (pods, was_refused) = (cx.pods, refusal(&self.pending_marks).is_some());
        let others = self
            .marked
            .iter()
            .chain(self.pending_marks.iter().map(|it| &it.pod))
            .filter_map(|name| pods.get(name));
        let mut concerned: Vec<&Pod> =
            self.live_terms().filter_map(|term| term.pod(cx)).chain(others).collect();
        concerned.sort_by_key(|pod| &pod.name);
        concerned.dedup_by_key(|pod| &pod.name);

        // Remove, confirm, add: no label goes on while one too many, or its slot's last one, may be out.
        let maybe_labelled = concerned.iter().filter(|pod| self.may_be_labelled(pod)).count();
        let has_room = lock.is_some_and(|lock| maybe_labelled <= lock.spec.slots.into());
        let slots: Vec<_> =
            concerned.iter().filter_map(|pod| Some((&pod.uid, self.recorded_slot(pod)?))).collect();
        for pod in concerned {
            let is_clear =
                |term: &Term| slots.iter().all(|(uid, slot)| *slot != term.slot || **uid == pod.uid);
            let may_add = has_room && self.live_term_of(&pod.uid).is_some_and(is_clear);
            let desired = self.desired_mark(cx, lock, pod, may_add);
            // An empty mark that is stored stands for an annotation that cannot be read.
            let stored = pod.mark(&self.key.name);
            let differs = |mark: &Mark| stored != Some(mark).filter(|mark| **mark != Mark::default());
            let nudge = self.live_term_of(&pod.uid).is_some_and(|term| term.delivery.needs_a_nudge(pod));
            match desired.filter(|mark| nudge || differs(mark)) {
                Some(mark) => self.write_mark(cx, pod, mark, nudge),
                None => self.drop_needless_mark(&pod.uid),
            }
        }
        if was_refused && refusal(&self.pending_marks).is_none() {
            // Status was drawn up before the refusal was dropped, so another review must correct it.
            cx.reached(cx.now.moment + Duration::from_millis(1));
        }
    }

    fn drop_needless_mark(&mut self, pod: &PodUid) {
        self.pending_marks.retain(|it| it.uid != *pod || it.is_in_flight());
        self.pending_marks.iter_mut().filter(|it| it.uid == *pod).for_each(|it| it.refusal = None);
    }

    fn recorded_slot(&self, pod: &Pod) -> Option<u8> {
        let record = pod.mark(&self.key.name)?.record.as_ref()?;
        (record.token != Token::NONE && record.pod_uid == pod.uid).then_some(record.slot)
    }

    fn may_be_labelled(&self, pod: &Pod) -> bool {
        let had_term = |mark: &Mark| mark.record.as_ref().is_some_and(|record| record.token != Token::NONE);
        self.live_term_of(&pod.uid).is_some_and(|term| !term.is_stray())
            || pod.mark(&self.key.name).is_some_and(|mark| mark.label == Label::Held || had_term(mark))
    }

    /// What the pod is to carry; `None` to leave it as it is for now.
    fn desired_mark(&self, cx: &Context, lock: Option<&Lock>, pod: &Pod, may_add: bool) -> Option<Mark> {
        let mut named =
            lock.iter().flat_map(|lock| &lock.status.terms).filter(|named| named.pod_uid == pod.uid);
        let Some(term) = self.live_term_of(&pod.uid) else {
            // The record goes only after status has let go of the term.
            let keep = named.next().is_some() || is_left_to_another(cx, lock, pod, &self.key.name);
            return (!keep).then(Mark::default);
        };
        let labelled = pod
            .mark(&self.key.name)
            .is_some_and(|it| it.label == Label::Held && it.token == Some(term.token));
        let label = if term.is_active() {
            labelled || (may_add && term.is_recorded_exactly(cx, &self.key.name))
        } else if term.agent.is_some() {
            labelled
        } else {
            // Until status says `Ending`, a successor would put the label back.
            named.all(|named| named.state == TermState::Ending).then_some(false)?
        };
        Some(term.mark(cx, label))
    }

    fn write_mark(&mut self, cx: &mut Context, pod: &Pod, mark: Mark, nudge: bool) {
        let earlier = self.pending_marks.iter().position(|it| it.uid == pod.uid);
        let must_wait = earlier
            .map(|index| &self.pending_marks[index])
            .is_some_and(|it| it.is_in_flight() || !cx.reached(it.retry.at));
        let grants = self.live_term_of(&pod.uid).is_some_and(|term| term.mine && term.is_active());
        let place = if grants && earlier.is_none() { Place::Front } else { Place::Back };
        if must_wait || cx.budget.must_wait_for_pod(&pod.uid, &self.key) || !self.take_permit(cx, place) {
            return;
        }
        let index = earlier.unwrap_or_else(|| {
            self.pending_marks.push(PendingMark {
                pod: pod.name.clone(),
                uid: pod.uid.clone(),
                version: pod.version,
                in_flight: None,
                refusal: None,
                retry: Retry::default(),
            });
            self.pending_marks.len() - 1
        });
        self.pending_marks[index].in_flight = Some(cx.list);
        if mark.label == Label::Held {
            let labelled =
                self.duty.terms.iter_mut().filter(|term| term.pod_uid == pod.uid && term.agent.is_none());
            labelled.for_each(|term| term.told = true);
        }
        cx.budget.set_pod_busy(&pod.uid, true);
        let (lock, uid) = (self.key.clone(), pod.uid.clone());
        cx.emit(Action::WriteMark(MarkWrite {
            lock,
            pod: pod.name.clone(),
            uid,
            version: pod.version,
            mark,
            nudge,
        }));
    }

    pub fn is_writing_mark_since(&self, pod: &PodUid, list: ListId) -> bool {
        self.pending_marks.iter().any(|it| it.uid == *pod && it.in_flight == Some(list))
    }

    pub fn mark_written(&mut self, now: Moment, pod: &PodUid, outcome: &Outcome<Box<Pod>>) {
        let Some(pending) = self.pending_marks.iter_mut().find(|it| it.uid == *pod) else { return };
        pending.in_flight = None;
        // The delay matters only if the pod stays at this version.
        pending.retry.failed(now);
        if let Outcome::Refused(refusal) = outcome {
            pending.refusal = Some(refusal.clone());
            pending.retry.refused(now);
        }
    }
}

impl Term {
    fn mark(&self, cx: &Context, labelled: bool) -> Mark {
        Mark {
            label: if labelled { Label::Held } else { Label::Absent },
            token: labelled.then_some(self.token),
            record: Some(Box::new(self.record(&cx.settings.installation))),
        }
    }
}
