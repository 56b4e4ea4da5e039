//! The terms of one lock, and which of them occupy a slot.

use tenure_protocol::{Cause, Moment, PodUid, Token, rule};

use super::ending;
use super::sessions::Sessions;
use super::spent::Spent;
use super::term::{AgentHolder, Origin, Phase, Term, next_renewal};
use super::timer::Timer;
use crate::api::{LockStatus, TermState};
use crate::context::Context;
use crate::{KeyOperation, Lock, News, Sighting, WaitId};

#[derive(Default)]
pub struct Slots {
    terms: Vec<Term>,
    /// The highest token seen in status. A term up to it that status does not name is over.
    last_in_status: Option<Token>,
    spent: Spent,
    renew_keys_at: Option<Moment>,
    pub timer: Timer,
}

impl Slots {
    /// Every term that is remembered, retired ones included.
    pub fn all(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter()
    }

    /// The terms that occupy a slot.
    pub fn occupants(&self) -> impl Iterator<Item = &Term> {
        self.all().filter(|term| term.occupies_slot())
    }

    /// The terms whose holders may be at work.
    pub fn running(&self) -> impl Iterator<Item = &Term> {
        self.all().filter(|term| term.is_running())
    }

    pub fn running_mut(&mut self) -> impl Iterator<Item = &mut Term> {
        self.terms.iter_mut().filter(|term| term.is_running())
    }

    pub fn occupant_on(&self, pod: &PodUid) -> Option<&Term> {
        self.occupants().find(|term| term.pod_uid() == pod)
    }

    pub fn is_occupied(&self, slot: u8) -> bool {
        let occupies =
            |term: &&Term| rule!("ending-terms-occupy-their-slots", true, without = term.is_active());
        self.occupants().filter(occupies).any(|term| term.slot() == slot)
    }

    pub fn last_in_status(&self) -> Option<Token> {
        self.last_in_status
    }

    pub fn highest_token(&self) -> Option<Token> {
        self.all().map(Term::token).fold(self.last_in_status, Option::max)
    }

    /// The token of the next grant. The lock's own tokens count too, in case the controller's Lease has been lost.
    pub fn next_token(&self, cx: &Context) -> Token {
        let above_own = rule!("token-is-above-the-locks-last", self.highest_token().map(|it| it.plus(1)));
        cx.authority.next_token(cx.now).max(above_own).unwrap_or(Token::FIRST)
    }

    /// Remembers a grant that was given up.
    pub fn spend(&mut self, now: Moment, term: &Term) {
        self.spent.add(now, term);
    }

    pub fn is_spent(&self, token: Token) -> bool {
        self.spent.has_token(token)
    }

    /// Whether the term that is reported occupies a slot, or is known to be over.
    pub fn explains(&self, sighting: &Sighting) -> bool {
        let is_reported = |term: &Term| {
            term.token().is_some_and(|it| sighting.is_of(it, term.agent().map(AgentHolder::id)))
        };
        self.occupants().any(is_reported) || self.spent.explains(sighting)
    }

    /// A pod has one term at a time. An older one came from a stale cache, or from a mark that was found
    /// while the grant was on its way.
    pub fn add(&mut self, cx: &mut Context, mut term: Term) {
        for older in &mut self.terms {
            if older.pod_uid() == term.pod_uid() && rule!("a-pod-has-one-term", older.token() < term.token())
            {
                // The pod may still believe the older label.
                if term.agent().is_none() && older.is_running() {
                    term.mark_told();
                }
                older.write_off(cx);
            }
        }
        self.terms.reserve_exact(1);
        self.terms.push(term);
    }

    /// Takes over what earlier actives have written to status: the terms that they began, and those that they ended.
    pub fn adopt_from_status(&mut self, cx: &mut Context, lock: &Lock, status: &LockStatus) {
        let (now, last_issued) = (cx.now.moment, status.last_issued());
        for term in self.terms.iter_mut().filter(|term| term.occupies_slot() && !term.is_stray()) {
            let was_ended = term.origin() == Origin::Inherited && term.token() <= last_issued;
            let was_passed = rule!("overtaken-term-is-not-written-back", term.origin() == Origin::Rewritten)
                && term.token() < last_issued;
            match status.terms.iter().find(|named| Some(named.token) == term.token()) {
                Some(named) if rule!("ending-is-inherited", named.state == TermState::Ending) => {
                    term.begin_ending(now, Cause::Inherited);
                }
                None if rule!("term-that-a-predecessor-ended-is-dropped", was_ended) => term.write_off(cx),
                // An active that a restore has since wiped out went on without this term. Only a later term in its
                // slot shows that it is over.
                None if was_passed => {
                    if status.terms.iter().any(|it| it.slot == term.slot() && Some(it.token) > term.token()) {
                        term.write_off(cx);
                    } else {
                        term.begin_ending(now, Cause::Inherited);
                    }
                }
                // A term that is missing for any other reason is written back.
                _ => {}
            }
        }
        for named in status.terms.iter().filter(|named| named.token >= Token::FIRST) {
            let token = Some(named.token);
            if token > self.last_in_status && self.all().all(|term| term.token() != token) {
                self.add(cx, Term::from_status(cx, lock, named));
                self.renew_keys_by(now);
            }
        }
        self.last_in_status = self.last_in_status.max(last_issued);
    }

    /// A status write of this active has landed.
    pub fn status_applied(&mut self, status: &LockStatus) {
        self.terms.iter_mut().filter(|term| status.names(term.token())).for_each(Term::mark_rewritten);
    }

    pub fn disown(&mut self) {
        self.terms.iter_mut().for_each(Term::disown);
    }

    pub fn orphan(&mut self, cx: &mut Context) {
        self.terms.iter_mut().for_each(|term| term.orphan(cx));
    }

    pub fn begin_ending(&mut self, now: Moment, cause: Cause, chosen: impl Fn(&Term) -> bool) {
        self.running_mut().filter(|term| chosen(term)).for_each(|term| term.begin_ending(now, cause));
    }

    /// A write that gives this pod the label has been sent.
    pub fn label_sent(&mut self, pod: &PodUid) {
        let told_by_label = |term: &&mut Term| term.pod_uid() == pod && term.agent().is_none();
        self.terms.iter_mut().filter(told_by_label).for_each(Term::mark_told);
    }

    /// Returns whether a term was waiting for this sign.
    pub fn node_seen(&mut self, now: Moment, wait: WaitId) -> bool {
        self.terms.iter_mut().filter_map(Term::pod_holder_mut).any(|holder| holder.node_seen(now, wait))
    }

    /// Begins to end the terms that may not go on.
    pub fn judge(&mut self, cx: &Context, lock: Option<&Lock>) {
        for term in self.terms.iter_mut().filter(|term| term.is_running()) {
            ending::judge(cx, lock, term, &mut self.timer);
        }
    }

    pub fn look_for_proof(&mut self, cx: &mut Context, lock: Option<&Lock>, sessions: &Sessions) {
        for term in self.terms.iter_mut().filter(|term| term.is_running()) {
            ending::look_for_proof(cx, lock, term, term.session(sessions), &mut self.timer);
        }
    }

    /// Frees the slots of stopped terms. It waits for no write to their pods: their records hold back the label.
    pub fn retire_stopped(&mut self, cx: &mut Context, lock: Option<&Lock>) {
        for term in &mut self.terms {
            if let Some((cause, token)) = term.retire(cx).zip(term.token()) {
                self.spent.add(cx.now.moment, term);
                cx.announce(lock, News::Ended { pod: term.pod_name().clone(), token, cause });
            }
        }
    }

    /// Forgets the retired terms that nothing stored names any more.
    pub fn forget_retired(&mut self, cx: &Context, lock: Option<&Lock>, sessions: &Sessions) {
        debug_assert!(
            self.all().all(|term| !matches!(term.phase(), Phase::Stopped(_))),
            "{}: a stopped term still has its slot",
            cx.id
        );
        let named = |term: &Term| lock.is_some_and(|lock| lock.status.names(term.token()));
        self.terms.retain(|term| term.occupies_slot() || named(term) || term.is_recorded(cx));
        self.spent.forget_old(cx, sessions, &mut self.timer);
    }

    /// Drops everything, and leaves the keys to the next active.
    pub fn clear(&mut self, cx: &mut Context) {
        for mut term in std::mem::take(self).terms {
            term.stop_waiting_for_node(cx);
        }
    }

    pub fn renew_keys_at(&self) -> Option<Moment> {
        self.renew_keys_at
    }

    pub fn renew_keys_by(&mut self, latest: Moment) {
        self.renew_keys_at = Some(self.renew_keys_at.map_or(latest, |due| due.min(latest)));
    }

    pub fn schedule_key_renewal(&mut self, now: Moment) {
        match self.all().filter(|term| term.needs_key_renewals()).map(Term::lease).min() {
            Some(shortest) => self.renew_keys_by(next_renewal(now, shortest)),
            None => self.renew_keys_at = None,
        }
    }

    /// Renews, or restores, every key. A key that is missing or foreign proves nothing about its holder.
    pub fn renew_keys(&mut self, cx: &mut Context) {
        if cx.has_authority() {
            for term in self.all().filter(|term| term.needs_key_renewals()) {
                let renew = KeyOperation::Renew(term.key_lifetime(term.lease()));
                term.use_key(cx, rule!("missing-key-is-restored", renew, without = KeyOperation::Release));
            }
        }
        self.renew_keys_at = None;
        self.schedule_key_renewal(cx.now.moment);
    }
}
