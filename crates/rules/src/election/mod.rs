//! The rules of one lock.
//!
//! [`Entry::review`] looks at everything afresh and does whatever is due, so it is safe to call at any
//! time. Each of its steps has a file of its own.

mod adopt;
mod delivery;
mod ending;
mod grant;
mod handover;
mod keys;
mod marks;
mod promises;
mod ranking;
mod reasons;
mod recall;
mod retry;
mod sessions;
mod status;
mod term;
mod waiters;
mod witnesses;

use std::sync::Arc;

use grant::{Claim, Setback};
use handover::Succession;
use keys::SpentTokens;
use marks::PendingMark;
use promises::Extension;
pub use ranking::{is_candidate, is_eligible, priority};
use recall::Recall;
use retry::Retry;
use sessions::Session;
use tenure_protocol::{Cause, Moment};
use term::Term;
use witnesses::Witnesses;

use super::authority::Grip;
use super::budget::Place;
use super::context::Context;
use super::pods::{NamespacePods, Tag};
use crate::api::{LockId, LockUid, PodName, PodUid, Token};
use crate::{Action, Announcement, ListId, Lock, News, Version};

/// Everything that is kept under one lock name. It outlives the object, as its terms do.
pub struct Entry {
    key: LockId,
    lock: Option<Arc<Lock>>,
    recall: Recall,
    tags: Box<[Tag]>,
    /// The pods that carry a mark for this lock, sorted.
    marked: Vec<PodName>,
    sessions: Vec<Session>,
    duty: Duty,
    // Requests in flight are kept outside `duty`, because their answers can outlast an epoch.
    writing_status: Option<(LockUid, Version, ListId)>,
    pending_marks: Vec<PendingMark>,
    extension: Option<Box<Extension>>,
    permits: usize,
    queued: bool,
}

/// What the active knows beyond the API server's objects. Each epoch starts it afresh.
#[derive(Default)]
struct Duty {
    terms: Vec<Term>,
    /// The highest token seen in status. A term up to it that status does not name is over.
    floor: Token,
    spent: SpentTokens,
    witnesses: Witnesses,
    claim: Option<Box<Claim>>,
    setback: Option<Setback>,
    claim_retry: Retry,
    status_retry: Retry,
    /// No pod is written before this.
    marks_after: Moment,
    succession: Succession,
    warned_of_priority: Vec<PodUid>,
    review_at: Option<Moment>,
    renew_at: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Review,
    Renew,
}

impl Entry {
    pub fn new(key: LockId) -> Self {
        Self {
            key,
            lock: None,
            recall: Recall::default(),
            tags: Box::default(),
            marked: Vec::new(),
            sessions: Vec::new(),
            duty: Duty::default(),
            writing_status: None,
            pending_marks: Vec::new(),
            extension: None,
            permits: 0,
            queued: false,
        }
    }

    pub fn lock(&self) -> Option<&Lock> {
        self.lock.as_deref()
    }

    pub fn timers(&self) -> [(Timer, Option<Moment>); 2] {
        [(Timer::Review, self.duty.review_at), (Timer::Renew, self.duty.renew_at)]
    }

    pub fn is_vacant(&self) -> bool {
        let idle = self.permits == 0 && !self.queued && self.extension.is_none();
        let known = self.lock.is_some() || !self.marked.is_empty() || !self.sessions.is_empty();
        idle && !known && self.duty.terms.is_empty() && self.timers().iter().all(|(_, due)| due.is_none())
    }

    /// Keeps the pod index in step with the spec that is about to be set.
    pub fn refile(&mut self, pods: &mut NamespacePods, next: Option<&Lock>) {
        if self.lock().map(|lock| &lock.spec) != next.map(|lock| &lock.spec) {
            pods.unfile_lock(&self.key.name, &self.tags);
            self.tags = next.map(|lock| pods.file_lock(&self.key.name, &lock.spec)).unwrap_or_default();
        }
    }

    pub fn set_lock(&mut self, cx: &mut Context, lock: Option<Lock>) {
        if self.lock().map(|lock| &lock.uid) != lock.as_ref().map(|lock| &lock.uid) {
            self.abandon_claim(cx);
            for term in &mut self.duty.terms {
                term.orphaned = true;
                term.begin_ending(cx.now.moment, Cause::LockDeleted);
                if term.agent.is_none() {
                    term.release_key(cx, &self.key);
                }
            }
            let Duty { terms, floor, spent, witnesses, renew_at, .. } = std::mem::take(&mut self.duty);
            self.duty = Duty { terms, floor, spent, witnesses, renew_at, ..Duty::default() };
        }
        self.recall.update(self.lock.as_deref(), lock.as_ref());
        self.lock = lock.map(Arc::new);
        self.review(cx);
    }

    pub fn set_marked(&mut self, pod: &PodName, marked: bool) {
        match (self.marked.binary_search(pod), marked) {
            (Err(position), true) => self.marked.insert(position, pod.clone()),
            (Ok(position), false) => drop(self.marked.remove(position)),
            _ => {}
        }
    }

    /// Forgets all that belonged to an epoch, or to a lock that another installation has taken.
    pub fn stand_down(&mut self, cx: &mut Context) {
        for mut term in std::mem::take(&mut self.duty).terms {
            term.delivery.forget(cx);
        }
        self.pending_marks.retain(PendingMark::is_in_flight);
        if cx.epoch == Token::NONE {
            self.sessions.iter_mut().for_each(Session::forget_what_it_was_told);
        }
    }

    pub fn take_turn(&mut self, cx: &mut Context) {
        (self.queued, cx.has_turn) = (false, true);
        self.review(cx);
    }

    pub fn review(&mut self, cx: &mut Context) {
        if cx.epoch == Token::NONE {
            return;
        }
        self.return_permits(cx);
        if self.belongs_to_another(cx) {
            self.stand_down(cx);
        } else {
            self.serve(cx, self.lock.clone().as_deref());
        }
        if (cx.synced || (cx.any_synced && self.lock.is_none())) && cx.grip > Grip::None {
            self.inform_waiters(cx);
        }
        self.duty.review_at = cx.wake;
    }

    fn serve(&mut self, cx: &mut Context, lock: Option<&Lock>) {
        if let Some(lock) = lock {
            self.adopt_from_status(cx, lock);
        }
        if !cx.synced {
            self.disown_grants(cx);
        }
        if cx.may_decide() {
            self.adopt_from_pods(cx, lock);
            self.hear_witnesses(cx, lock);
            self.judge_terms(cx, lock);
        }
        self.look_for_proof(cx, lock);
        self.answer_holders(cx);
        self.schedule_renewal(cx);
        if !cx.may_decide() {
            return self.abandon_unwritten_claim(cx);
        }
        self.forget_settled_marks(cx);
        self.retire_stopped(cx);
        if let Some(lock) = lock.filter(|lock| Self::has_waited_out_unknown_terms(cx, lock)) {
            self.warn_of_malformed_priorities(cx, lock);
            let grant_is_imminent = self.grant(cx, lock);
            if !grant_is_imminent {
                self.write_status(cx, lock);
            }
        }
        self.write_marks(cx, lock);
        self.forget_retired(cx, lock);
    }

    fn belongs_to_another(&self, cx: &Context) -> bool {
        let owner = self.lock().and_then(|lock| lock.status.installation.as_ref());
        owner.is_some_and(|owner| *owner != cx.settings.installation)
    }

    /// A deleted lock of this name may have left a term that no pod records. Such a term got only short
    /// promises, which a new active waits out. A new process also gives the witnesses of lost terms time to find it.
    fn has_waited_out_unknown_terms(cx: &mut Context, lock: &Lock) -> bool {
        let is_new = lock.status.installation.is_none();
        cx.reached(cx.authority.found_at())
            && (!is_new || cx.reached(cx.authority.active_since() + term::UNRECORDED_PROMISE))
    }

    fn hear_witnesses(&mut self, cx: &mut Context, lock: Option<&Lock>) {
        let Some(lock) = lock else { return };
        let Duty { terms, spent, witnesses, .. } = &mut self.duty;
        let is_known =
            |token| spent.contains(token) || terms.iter().any(|it| !it.retired && it.token == token);
        witnesses.review(cx, &self.key, lock, &self.sessions, is_known);
        if witnesses.first().is_some() {
            // A grant that has reached status, but not its holder, can still be taken back.
            for term in terms.iter_mut().filter(|term| !term.told) {
                term.begin_ending(cx.now.moment, Cause::Forgotten);
            }
        }
    }

    /// The terms that occupy a slot.
    fn live_terms(&self) -> impl Iterator<Item = &Term> {
        self.duty.terms.iter().filter(|term| !term.retired)
    }

    fn live_term_of(&self, pod: &PodUid) -> Option<&Term> {
        self.live_terms().find(|term| term.pod_uid == *pod)
    }

    /// Takes a permit for one API write, or joins the queue for one.
    fn take_permit(&mut self, cx: &mut Context, place: Place) -> bool {
        let granted = cx.budget.acquire(&self.key.namespace, cx.has_turn);
        if granted {
            self.permits += 1;
        } else if !std::mem::replace(&mut self.queued, true) {
            cx.budget.enqueue(&self.key, place);
        }
        granted
    }

    pub fn return_permits(&mut self, cx: &mut Context) {
        let status =
            self.writing_status.is_some() || self.duty.claim.as_ref().is_some_and(|it| it.is_unwritten());
        let needed = usize::from(status) + self.pending_marks.iter().filter(|it| it.is_in_flight()).count();
        if self.permits > needed {
            cx.budget.release(&self.key.namespace, self.permits - needed);
            self.permits = needed;
        }
    }

    fn announce(&self, cx: &mut Context, news: News) {
        let uid = self.lock().map(|lock| lock.uid.clone());
        cx.emit(Action::Announce(Box::new(Announcement { lock: self.key.clone(), uid, news })));
    }
}
