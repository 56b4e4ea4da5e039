//! Bringing the labels and annotations of pods in line with the terms.
//!
//! A write can land at any later time, for as long as its pod stays unchanged. So a pod gets a term's record
//! first, and its label in a second write. Whichever active sees a record then knows that a label may be on its
//! way, and gives that slot's label to no other pod until it has changed the record, which voids that write.

use std::time::Duration;

use tenure_protocol::{Moment, PodName, PodUid, rule};

use super::keys::Roster;
use super::members::Members;
use super::orphans::is_left_to_another;
use super::permits::Permits;
use super::slots::Slots;
use super::term::{Origin, Term};
use super::timer::{Retry, Timer};
use crate::api::TermState;
use crate::budget::Place;
use crate::context::Context;
use crate::{Action, Label, ListId, Lock, Mark, MarkWrite, Outcome, Pod, TokenAnnotation, Version};

/// Writes to pods wait this long after a grant to an agent, so that they do not compete with the start of its work.
const HEAD_START: Duration = Duration::from_millis(5);
const TRIES_BEFORE_COMPLAINING: u8 = 3;

#[derive(Default)]
pub struct Marks {
    /// The pods that carry a mark for this lock, sorted.
    marked: Vec<PodName>,
    writes: Vec<Write>,
    paused_until: Option<Moment>,
    pub timer: Timer,
}

/// A write to a pod that is in flight, or has failed and is to be tried again.
struct Write {
    pod: PodName,
    uid: PodUid,
    /// A failure says nothing about later versions of the pod.
    version: Version,
    /// While it is in flight: the latest list when it was sent. Its answer can outlast an epoch.
    in_flight: Option<ListId>,
    refusal: Option<String>,
    /// How many tries in a row have had no clear answer.
    unanswered: u8,
    retry: Retry,
}

impl Marks {
    pub fn marked(&self) -> &[PodName] {
        &self.marked
    }

    pub fn set_marked(&mut self, pod: &PodName, marked: bool) {
        match (self.marked.binary_search(pod), marked) {
            (Err(position), true) => self.marked.insert(position, pod.clone()),
            (Ok(position), false) => drop(self.marked.remove(position)),
            _ => {}
        }
    }

    pub fn in_flight(&self) -> usize {
        self.writes.iter().filter(|write| write.in_flight.is_some()).count()
    }

    /// Whether a write to this pod is in flight that was sent after this list was asked for.
    pub fn is_writing_since(&self, pod: &PodUid, list: ListId) -> bool {
        self.writes.iter().any(|write| write.uid == *pod && write.in_flight == Some(list))
    }

    /// Whether a write to this pod is in flight, or may yet land.
    pub fn is_writing_to(&self, pod: &PodUid) -> bool {
        self.writes.iter().any(|write| write.uid == *pod)
    }

    /// A pod that the API server does not let the controller write, and its words.
    pub fn refusal(&self) -> Option<(&PodName, &str)> {
        self.writes.iter().find_map(|write| Some((&write.pod, write.refusal.as_deref()?)))
    }

    /// Whether writes to this pod are refused, or keep timing out.
    pub fn cannot_write_to(&self, pod: &PodUid) -> bool {
        let fails = |write: &Write| write.refusal.is_some() || write.unanswered >= TRIES_BEFORE_COMPLAINING;
        self.writes.iter().any(|write| write.uid == *pod && fails(write))
    }

    /// A pod to which writes keep timing out.
    pub fn hung(&self) -> Option<&PodName> {
        self.writes.iter().find(|write| write.unanswered >= TRIES_BEFORE_COMPLAINING).map(|write| &write.pod)
    }

    pub fn give_head_start(&mut self, now: Moment) {
        // Pauses are kept apart, so that a lock that changes hands all the time still gets its marks.
        if self.paused_until.is_none_or(|until| now >= until + HEAD_START) {
            self.paused_until = Some(now + HEAD_START);
        }
    }

    pub fn end_pause(&mut self) {
        self.paused_until = None;
    }

    pub fn forget_failures(&mut self) {
        self.writes.retain(|write| write.in_flight.is_some());
    }

    /// Forgets the failures on pods that have changed since.
    pub fn forget_outdated_failures(&mut self, cx: &Context) {
        let is_current = |write: &Write| {
            cx.pods.instance(&write.pod, &write.uid).is_some_and(|pod| pod.version == write.version)
        };
        self.writes.retain(|write| write.in_flight.is_some() || is_current(write));
    }

    /// Writes each pod whose mark is not what it should be.
    pub fn write(
        &mut self,
        cx: &mut Context,
        lock: Option<&Lock>,
        slots: &mut Slots,
        (members, roster): (&Members, Option<&Roster>),
        permits: &mut Permits,
    ) {
        if let Some(until) = self.paused_until.filter(|until| cx.now.moment < *until) {
            return self.timer.set(until);
        }
        let concerned =
            self.concerned_pods(cx, slots, members.pods().chain(roster.into_iter().flat_map(Roster::pods)));
        let labels = LabelsOut::among(cx, lock, &concerned, slots);
        for pod in concerned {
            // A successor would take the record of a term that status does not name for that of a deleted lock.
            let term = slots
                .occupant_on(&pod.uid)
                .filter(|term| rule!("status-comes-before-the-record", !term.is_ahead(), without = true));
            let nudge = term.and_then(Term::pod_holder).is_some_and(|holder| holder.needs_a_nudge(pod));
            // An empty mark that is stored stands for an annotation that cannot be read, and is removed too.
            let differs =
                |mark: &Mark| cx.mark_of(pod) != Some(mark).filter(|mark| **mark != Mark::default());
            let mark =
                with_members(cx, lock, pod, (members, roster), desired_mark(cx, lock, pod, term, &labels));
            let Some(mark) = mark.filter(|mark| nudge || differs(mark)) else {
                self.drop_needless_write(&pod.uid);
                continue;
            };
            if pod.is_full && cx.mark_of(pod).is_none() {
                self.drop_needless_write(&pod.uid);
                continue;
            }
            let completes_a_grant =
                term.is_some_and(|term| term.origin() == Origin::Granted && term.is_active());
            if self.begin_write(cx, pod, completes_a_grant, permits) {
                if mark.label == Label::Held {
                    slots.label_sent(&pod.uid);
                }
                let (lock, uid, version) = (cx.id.clone(), pod.uid.clone(), pod.version);
                cx.emit(Action::WriteMark(MarkWrite {
                    lock,
                    pod: pod.name.clone(),
                    uid,
                    version,
                    mark,
                    nudge,
                }));
            }
        }
    }

    fn concerned_pods<'a, 'b>(
        &'b self,
        cx: &Context<'a>,
        slots: &Slots,
        of_members: impl Iterator<Item = &'b PodName>,
    ) -> Vec<&'a Pod> {
        let others = self.marked.iter().chain(self.writes.iter().map(|write| &write.pod)).chain(of_members);
        let holders = slots.occupants().filter_map(|term| term.pod(cx));
        let mut pods: Vec<&Pod> = holders.chain(others.filter_map(|name| cx.pods.get(name))).collect();
        pods.sort_by_key(|pod| &pod.name);
        pods.dedup_by_key(|pod| &pod.name);
        pods
    }

    fn drop_needless_write(&mut self, pod: &PodUid) {
        self.writes.retain(|write| write.uid != *pod || write.in_flight.is_some());
        self.writes
            .iter_mut()
            .filter(|write| write.uid == *pod)
            .for_each(|write| (write.refusal, write.unanswered) = (None, 0));
    }

    /// Returns whether a write to this pod may be sent now, and if so counts it as in flight.
    fn begin_write(
        &mut self,
        cx: &mut Context,
        pod: &Pod,
        completes_a_grant: bool,
        permits: &mut Permits,
    ) -> bool {
        let earlier = self.writes.iter_mut().find(|write| write.uid == pod.uid);
        if earlier.as_ref().is_some_and(|write| write.in_flight.is_some()) {
            return false;
        }
        if let Some(due) = earlier.as_ref().and_then(|write| write.retry.due_after(cx.now.moment)) {
            self.timer.set(due);
            return false;
        }
        let place = if completes_a_grant && earlier.is_none() { Place::Front } else { Place::Back };
        if cx.budget.must_wait_for_pod(&pod.uid, cx.id) || !permits.take(cx, place) {
            return false;
        }
        cx.budget.set_pod_busy(&pod.uid, true);
        match earlier {
            Some(write) => write.in_flight = Some(cx.list),
            None => self.writes.push(Write {
                pod: pod.name.clone(),
                uid: pod.uid.clone(),
                version: pod.version,
                in_flight: Some(cx.list),
                refusal: None,
                unanswered: 0,
                retry: Retry::default(),
            }),
        }
        true
    }

    pub fn answered(&mut self, now: Moment, pod: &PodUid, outcome: &Outcome<Box<Pod>>) {
        let Some(write) = self.writes.iter_mut().find(|write| write.uid == *pod) else { return };
        write.in_flight = None;
        // A write that has landed changes the pod's version, and this delay is then forgotten.
        write.retry.failed(now);
        write.unanswered =
            if matches!(outcome, Outcome::Unknown) { write.unanswered.saturating_add(1) } else { 0 };
        if let Outcome::Refused(refusal) = outcome {
            write.refusal = Some(refusal.clone());
            write.retry.refused(now);
        }
    }
}

/// The labels that are out, or may be on their way.
struct LabelsOut<'a> {
    within_slots: bool,
    recorded_slots: Vec<(&'a PodUid, u8)>,
}

impl<'a> LabelsOut<'a> {
    fn among(cx: &Context, lock: Option<&Lock>, pods: &[&'a Pod], slots: &Slots) -> Self {
        let granted_record = |pod: &'a Pod| cx.mark_of(pod)?.record.as_ref().filter(|it| it.token.is_some());
        let may_be_labelled = |pod: &&&'a Pod| {
            slots.occupant_on(&pod.uid).is_some_and(|term| !term.is_stray())
                || cx.mark_of(pod).is_some_and(|mark| mark.label == Label::Held)
                || granted_record(pod).is_some()
        };
        let count = pods.iter().filter(may_be_labelled).count();
        let recorded_slot = |pod: &&'a Pod| {
            granted_record(pod).filter(|it| it.pod_uid == pod.uid).map(|it| (&pod.uid, it.slot))
        };
        Self {
            within_slots: lock.is_some_and(|lock| {
                rule!("labels-stay-within-slots", count <= lock.spec.slots.into(), without = true)
            }),
            recorded_slots: pods.iter().filter_map(recorded_slot).collect(),
        }
    }

    /// No label goes on while one too many, or the last one of the same slot, may be out.
    fn have_room_for(&self, term: &Term) -> bool {
        let is_taken =
            self.recorded_slots.iter().any(|(pod, slot)| *slot == term.slot() && *pod != term.pod_uid());
        self.within_slots && !rule!("labels-of-a-slot-go-in-series", is_taken)
    }
}

/// Adds the members' records to what the pod is to carry for its term.
fn with_members(
    cx: &Context,
    lock: Option<&Lock>,
    pod: &Pod,
    (members, roster): (&Members, Option<&Roster>),
    for_term: Option<Mark>,
) -> Option<Mark> {
    let (stored, member) = (cx.mark_of(pod), members.record_for(cx, lock, pod));
    let key_members = roster.map_or_default(|roster| roster.records_for(cx, pod));
    let is_unchanged = stored.and_then(|mark| mark.member.as_ref()) == member.as_ref()
        && stored.map_or(&[][..], |mark| &mark.key_members) == &*key_members;
    if for_term.is_none() && (is_unchanged || is_left_to_another(cx, lock, pod)) {
        return None;
    }
    Some(Mark { member, key_members, ..for_term.or_else(|| stored.cloned()).unwrap_or_default() })
}

/// What the pod is to carry, given its term; `None` to leave it as it is for now.
fn desired_mark(
    cx: &Context,
    lock: Option<&Lock>,
    pod: &Pod,
    term: Option<&Term>,
    labels: &LabelsOut,
) -> Option<Mark> {
    let mut in_status =
        lock.iter().flat_map(|lock| &lock.status.terms).filter(|named| named.pod_uid == pod.uid);
    let Some(term) = term else {
        // While status names the term, a successor would put the record back.
        let keep =
            rule!("record-outlasts-status", in_status.next().is_some()) || is_left_to_another(cx, lock, pod);
        return (!keep).then(Mark::default);
    };
    let annotation = term.token().map_or(TokenAnnotation::Absent, TokenAnnotation::Of);
    let has_label = cx.mark_of(pod).is_some_and(|mark| mark.label == Label::Held && mark.token == annotation);
    let labelled = if term.is_active() {
        has_label
            || (labels.have_room_for(term)
                && rule!("record-comes-before-the-label", term.is_recorded_exactly(cx), without = true))
    } else if term.agent().is_some() {
        // An agent holds through its drain.
        has_label
    } else if rule!(
        "status-says-ending-before-the-label-goes",
        in_status.any(|it| it.state != TermState::Ending)
    ) {
        // Until status says `Ending`, a successor would put the label back.
        return None;
    } else {
        false
    };
    Some(Mark {
        label: if labelled { Label::Held } else { Label::Absent },
        token: if labelled { annotation } else { TokenAnnotation::Absent },
        record: Some(Box::new(term.record(cx))),
        ..Mark::default()
    })
}
