//! Learning of terms from what is stored: the lock's status, and the marks on pods.

use tenure_protocol::Cause;

use super::Entry;
use super::ending::waits_for_proof;
use super::keys::TermKey;
use super::term::{Term, whole_seconds};
use crate::api::{LockName, LockSpec, Mode, TermState, TermStatus, Token};
use crate::context::Context;
use crate::pods::NamespacePods;
use crate::{Label, Life, Lock, Pod, Record};

impl Entry {
    pub(super) fn adopt_from_status(&mut self, cx: &mut Context, lock: &Lock) {
        let status = self.recall.correct(&lock.status);
        let (now, last_issued) = (cx.now.moment, status.last_issued());
        self.settle_claim(cx, lock);
        for term in self.duty.terms.iter_mut().filter(|term| !term.retired && !term.is_stray()) {
            match status.terms.iter().find(|named| named.token == term.token) {
                Some(named) if named.state == TermState::Ending => term.begin_ending(now, Cause::Inherited),
                // A predecessor ended it. A term that is missing for any other reason is written back.
                None if term.token <= last_issued && !term.vouched => term.write_off(cx),
                _ => {}
            }
        }
        for named in &status.terms {
            if named.token > self.duty.floor && !self.knows(named.token) {
                let key = (!named.orphaned).then(|| TermKey::new(cx, lock, named.slot)).flatten();
                self.inherit(cx, Term { key, ..Term::new(named.clone(), now) });
                self.duty.renew_at = Some(now);
            }
        }
        self.duty.floor = self.duty.floor.max(last_issued);
    }

    /// The highest token that status or a pod's record shows.
    pub fn highest_stored_token(&self, pods: &NamespacePods) -> Token {
        let records =
            self.marked.iter().filter_map(|name| pods.get(name)?.mark(&self.key.name)?.record.as_ref());
        records.map(|record| record.token).fold(self.highest_token(), Token::max)
    }

    fn knows(&self, token: Token) -> bool {
        self.duty.terms.iter().any(|term| term.token == token)
    }

    /// Earlier actives made no promise after this one took over, or during a quarantine, after its end.
    fn inherit(&mut self, cx: &mut Context, mut term: Term) {
        let last_promise = cx.authority.quarantined_until(term.token).unwrap_or_default().max(cx.now.moment);
        term.promised_until = cx.now.moment + term.lease();
        term.inherited_until = last_promise + term.lease();
        self.add_term(cx, term);
    }

    /// A pod has one term at a time. An older one came from a stale cache, or from a mark that was found
    /// while the grant was on its way.
    pub(super) fn add_term(&mut self, cx: &mut Context, mut term: Term) {
        let older = |it: &&mut Term| it.pod_uid == term.pod_uid && it.token < term.token;
        for older in self.duty.terms.iter_mut().filter(older) {
            // The pod may still believe the older label.
            term.told |= term.agent.is_none() && older.is_running();
            older.write_off(cx);
        }
        self.duty.terms.reserve_exact(1);
        self.duty.terms.push(term);
    }

    /// Finds pods that may believe that they lead, though status does not name them.
    pub(super) fn adopt_from_pods(&mut self, cx: &mut Context, lock: Option<&Lock>) {
        let pods = cx.pods;
        let unexplained = self.marked.iter().filter_map(|name| pods.get(name));
        let mut found: Vec<_> = unexplained.filter_map(|pod| self.unknown_term(cx, lock, pod)).collect();
        found.sort_by_key(|term| std::cmp::Reverse(term.token));
        for mut term in found {
            // A later term in the same slot shows that this one is over.
            if !term.is_stray()
                && self.duty.terms.iter().any(|it| it.slot == term.slot && it.token > term.token)
            {
                term.write_off(cx);
            }
            self.inherit(cx, term);
        }
    }

    fn unknown_term(&self, cx: &Context, lock: Option<&Lock>, pod: &Pod) -> Option<Term> {
        let mark = pod.mark(&self.key.name)?;
        let record = mark.record.as_deref().filter(|record| record.pod_uid == pod.uid);
        // Status is the truth about a lock's own terms, but a deleted lock's was perhaps seen too early.
        let explains = |term: &Term| !term.orphaned || record.is_none_or(|record| record.token <= term.token);
        if self.live_term_of(&pod.uid).is_some_and(explains)
            || is_left_to_another(cx, lock, pod, &self.key.name)
        {
            return None;
        }
        let is_over = |record: &Record| {
            self.duty.terms.iter().any(|it| it.pod_uid == pod.uid && it.token == record.token)
                || (record.token != Token::NONE && record.token <= self.duty.floor)
        };
        let is_stray = mark.label == Label::Held
            && lock.is_none_or(|lock| lock.spec.mode == Mode::Pod)
            && waits_for_proof(lock)
            && pod.life != Life::Finished
            && record.is_none_or(|record| record.agent.is_none())
            && self.live_term_of(&pod.uid).is_none();
        let record = match record.filter(|record| !is_over(record)) {
            Some(record) => record.clone(),
            None if is_stray => Record {
                installation: cx.settings.installation.clone(),
                pod_uid: pod.uid.clone(),
                slot: 0,
                token: Token::NONE,
                lease_duration_seconds: lock
                    .map_or(&LockSpec::default(), |lock| &lock.spec)
                    .lease_duration_seconds,
                agent: None,
                ending: true,
            },
            None => return None,
        };
        let status = TermStatus {
            slot: record.slot,
            pod: pod.name.clone(),
            pod_uid: record.pod_uid,
            node: pod.node.clone(),
            agent: record.agent,
            token: record.token,
            state: TermState::Active,
            acquired_at: whole_seconds(cx.now.wall),
            lease_duration_seconds: record.lease_duration_seconds,
            orphaned: true,
        };
        Some(Term { ending: Some((Cause::LockDeleted, cx.now.moment)), ..Term::new(status, cx.now.moment) })
    }
}

/// Where no lock says who serves it, a mark is for the installation that wrote it to clear.
pub fn is_left_to_another(cx: &Context, lock: Option<&Lock>, pod: &Pod, name: &LockName) -> bool {
    let record = pod.mark(name).and_then(|mark| mark.record.as_ref());
    lock.is_none() && record.is_some_and(|record| record.installation != cx.settings.installation)
}
