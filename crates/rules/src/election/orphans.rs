//! Finding pods that may believe that they lead, though status does not name them: the holders of a deleted lock,
//! and strays, which someone gave the label by hand.

use std::cmp::Reverse;

use tenure_protocol::{PodName, Token, rule};

use super::slots::Slots;
use super::term::Term;
use crate::api::{LockSpec, Mode};
use crate::context::Context;
use crate::eligibility::waits_for_proof;
use crate::{Label, Life, Lock, Mark, Pod, Record};

/// Adds a term for each of the `marked` pods that no known term explains.
///
/// `written` is the token of a grant whose status write may land at any time. It outdates older records as if it
/// had: a record that appears only now has landed late, and its term was waited out before that grant began.
pub fn adopt(
    cx: &mut Context,
    lock: Option<&Lock>,
    marked: &[PodName],
    written: Option<Token>,
    slots: &mut Slots,
) {
    let over_up_to = slots.accounted_for().max(rule!("written-grant-outdates-a-late-record", written));
    let pods = marked.iter().filter_map(|name| cx.pods.get(name));
    let mut found: Vec<_> = pods.filter_map(|pod| unknown_term(cx, lock, pod, over_up_to, slots)).collect();
    found.sort_by_key(|term| Reverse(term.token()));
    for mut term in found {
        // A later term in the same slot shows that this one is over.
        if !term.is_stray() && slots.all().any(|it| it.slot() == term.slot() && it.token() > term.token()) {
            term.write_off(cx);
        }
        slots.add(cx, term);
    }
}

fn unknown_term(
    cx: &Context,
    lock: Option<&Lock>,
    pod: &Pod,
    over_up_to: Option<Token>,
    slots: &Slots,
) -> Option<Term> {
    let mark = cx.mark_of(pod)?;
    let record = mark.record.as_deref().filter(|record| record.pod_uid == pod.uid);
    let known = slots.occupant_on(&pod.uid);
    // The last status that was seen of a deleted lock may not have been its last. So a newer record beats it.
    let is_outdated =
        |term: &Term| term.is_orphaned() && record.is_some_and(|record| record.token > term.token());
    if known.is_some_and(|term| !rule!("newer-record-beats-a-stale-term", is_outdated(term)))
        || is_left_to_another(cx, lock, pod)
    {
        return None;
    }
    let is_over = |record: &Record| {
        slots.all().any(|term| *term.pod_uid() == pod.uid && term.token() == record.token)
            || (record.token.is_some() && record.token <= over_up_to)
    };
    if let Some(record) = record.filter(|record| rule!("recorded-terms-are-adopted", !is_over(record))) {
        return Some(Term::from_record(cx, pod, record));
    }
    let may_believe_its_label = mark.label == Label::Held
        && lock.is_none_or(|lock| lock.spec.mode == Mode::Pod)
        && waits_for_proof(lock)
        && pod.life != Life::Finished
        && record.is_none_or(|record| record.agent.is_none());
    let is_stray = rule!("stray-label-is-retired-in-full", may_believe_its_label && known.is_none());
    is_stray.then(|| Term::from_record(cx, pod, &stray_record(cx, lock, pod)))
}

fn stray_record(cx: &Context, lock: Option<&Lock>, pod: &Pod) -> Record {
    Record {
        installation: cx.settings.installation.clone(),
        pod_uid: pod.uid.clone(),
        slot: 0,
        token: None,
        lease_duration_seconds: lock.map_or(&LockSpec::default(), |lock| &lock.spec).lease_duration_seconds,
        agent: None,
        ending: true,
    }
}

/// Where no lock says who serves it, a mark is for the installation that wrote it to clear.
pub fn is_left_to_another(cx: &Context, lock: Option<&Lock>, pod: &Pod) -> bool {
    let Some(Mark { record, member, key_members, .. }) = cx.mark_of(pod).filter(|_| lock.is_none()) else {
        return false;
    };
    let members = member.as_deref().into_iter().chain(key_members);
    let mut writers = record.iter().map(|it| &it.installation).chain(members.map(|it| &it.installation));
    writers.any(|writer| cx.is_another(writer))
}
