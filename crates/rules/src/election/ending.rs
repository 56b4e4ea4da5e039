//! When a term must end, and what proves that it has.
//!
//! | holder | proof that it has stopped |
//! |---|---|
//! | any | it was never told of the term; or the kubelet reports that its pod or its container has ended |
//! | agent | it says so; its node is out of service; or every promise that it can have had has run out |
//! | pod | one lease has passed since its label's removal reached it, or since the pod vanished |
//!
//! A Pod-mode lock with `takeover: Immediate` needs no proof. [`witnesses`](super::witnesses) has the proofs for an
//! agent whose term is lost. A proof that reads a new fact of a pod also needs that in `Pod::has_same_facts`.

use std::time::Duration;

use tenure_protocol::{Cause, Moment, NodeName, Stance, Token, rule};

use super::sessions::Session;
use super::term::{AgentHolder, Origin, Term};
use super::timer::Timer;
use crate::context::Context;
use crate::eligibility::{is_candidate, is_eligible, waits_for_proof};
use crate::{Label, Life, Lock, Pod};

const RENEWAL_POLL: Duration = Duration::from_millis(250);

/// What is known about something that a term waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Yes(Cause),
    /// Not yet, and time alone may change that at this moment.
    NotBefore(Moment),
    No,
}

impl Finding {
    fn at(now: Moment, due: Moment, cause: Cause) -> Self {
        if now >= due { Self::Yes(cause) } else { Self::NotBefore(due) }
    }
}

/// Begins to end a running term that may not go on.
pub fn judge(cx: &Context, lock: Option<&Lock>, term: &mut Term, timer: &mut Timer) {
    let pod = term.pod(cx);
    if pod.is_none() {
        term.mark_gone(cx.now.moment);
    }
    // Someone else may have put the label there.
    if term.agent().is_none() && pod.and_then(|pod| cx.mark_of(pod)).is_some_and(|it| it.label == Label::Held)
    {
        term.mark_told();
    }
    let Some(lock) = lock.filter(|_| term.is_active()) else { return };
    match must_end(cx.now.moment, lock, term, pod) {
        Finding::Yes(cause) => term.begin_ending(cx.now.moment, cause),
        Finding::NotBefore(due) => timer.set(due),
        Finding::No => {}
    }
}

fn must_end(now: Moment, lock: &Lock, term: &mut Term, pod: Option<&Pod>) -> Finding {
    let Some(pod) = pod else { return Finding::Yes(Cause::PodDeleted) };
    let (spec, is_agent) = (&lock.spec, term.agent().is_some());
    let holds_while_it_drains = term.was_told() && waits_for_proof(Some(lock));
    Finding::Yes(if spec.suspend {
        Cause::Suspended
    } else if term.slot() >= spec.slots {
        Cause::Shrunk
    } else if !is_candidate(spec, pod) {
        Cause::Ineligible
    } else if is_agent && pod.life == Life::Finished {
        Cause::Terminated
    } else if is_agent && !term.has_key() {
        Cause::KeyLost
    } else if let Some((holder, grace)) = term.pod_holder_mut().zip(pod.terminating) {
        let overdue = holder.terminating(now, grace);
        return Finding::at(now, if holds_while_it_drains { overdue } else { now }, Cause::PodDeleted);
    } else if !is_agent && pod.life != Life::Finished && !is_eligible(spec, pod) {
        Cause::Ineligible
    } else {
        return Finding::No;
    })
}

/// Stops a running term if there is proof that its holder has stopped.
pub fn look_for_proof(
    cx: &mut Context,
    lock: Option<&Lock>,
    term: &mut Term,
    session: Option<&Session>,
    timer: &mut Timer,
) {
    let finding = if term.agent().is_some() {
        agent_has_stopped(cx, term, session)
    } else if term.pod(cx).is_some_and(has_finished) {
        Finding::Yes(Cause::Terminated)
    } else if cx.may_decide() && !term.is_active() {
        pod_has_stopped(cx, lock, term)
    } else {
        Finding::No
    };
    match finding {
        Finding::Yes(proof) => term.stop(cx, proof),
        Finding::NotBefore(due) => timer.set(due),
        Finding::No => {}
    }
}

fn has_finished(pod: &Pod) -> bool {
    pod.life == Life::Finished
        || rule!("proof-needs-the-kubelet", false, without = pod.life == Life::NotRunning)
}

/// An agent that may be at work: a holder, or a member in doubt.
pub struct Suspect<'a> {
    pub pod: Option<&'a Pod>,
    pub node: Option<&'a NodeName>,
    pub is_connected: bool,
    pub lease: Duration,
    /// Tells whether a quarantine covers it.
    pub token: Token,
}

/// The proofs that need no word from the agent.
pub fn silent_agent_has_stopped(cx: &mut Context, agent: &mut AgentHolder, suspect: &Suspect) -> Finding {
    let (now, &Suspect { pod, node, is_connected, lease, token }) = (cx.now.moment, suspect);
    let container_has_ended = pod.map(|pod| &pod.terminated_agents).is_some_and(|named| {
        rule!("proof-names-the-agent", named.contains(agent.id()), without = !named.is_empty())
    });
    // An agent that is still connected has outlived its pod's containers, and is told to stop instead.
    let is_gone = rule!("connected-agent-outlives-a-finished-pod", !is_connected, without = true);
    if container_has_ended || (is_gone && (pod.is_some_and(has_finished) || agent.is_out_of_service())) {
        return Finding::Yes(Cause::Terminated);
    }
    if !cx.may_decide() {
        return Finding::No;
    }
    // Proof that an earlier replica has ended shortens a quarantine.
    if let Some(until) = cx.quarantined_until(token) {
        agent.inherits_until(until + lease);
    }
    if is_connected {
        agent.declare_dead(false);
    }
    match node.filter(|_| agent.is_only_quarantined(now)) {
        Some(node) => agent.watch_node(cx, node),
        None => agent.stop_waiting_for_node(cx),
    }
    let unseen_until = cx.authority.alone_since(now) + lease;
    // With a slow API server, a replica that found the Lease missing may have renewed the term since then.
    let sure_of = rule!("expiry-needs-a-fresh-lease", cx.authority.last_unrivalled(now), without = now);
    match (agent.next_expiry(now, unseen_until), agent.next_expiry(sure_of, unseen_until)) {
        (Some(due), _) => Finding::NotBefore(due),
        (None, Some(_)) => Finding::NotBefore(now + RENEWAL_POLL),
        (None, None) => Finding::Yes(if agent.is_declared_dead() { Cause::Forced } else { Cause::Expired }),
    }
}

fn agent_has_stopped(cx: &mut Context, term: &mut Term, session: Option<&Session>) -> Finding {
    let (token, lease, pod, node) = (term.token(), term.lease(), term.pod(cx), term.node().cloned());
    let heard = session.and_then(Session::heard);
    // Only the active that granted a term knows which report the grant answered.
    let is_granter = rule!("only-the-granter-trusts-idle", term.origin() == Origin::Granted, without = true);
    let was_told = term.was_told() && rule!("closed-connection-is-no-proof", true, without = heard.is_some());
    let will_never_be_told = !was_told && (heard.is_none() || !term.is_active());
    let Some((agent, token)) = term.agent_mut().zip(token) else { return Finding::No };

    if let Some(heard) = heard {
        if heard.report.finished >= Some(token) || (is_granter && agent.has_given_up(heard.report)) {
            return Finding::Yes(Cause::Released);
        }
        if let Stance::Holding { token: held, epoch } = heard.report.stance
            && rule!(
                "only-this-epoch-lifts-a-quarantine",
                (held, Some(epoch)) == (token, cx.epoch),
                without = true
            )
        {
            agent.inherits_until(heard.at + lease);
        }
    }
    // It has done no work, which is as good as a release.
    if will_never_be_told {
        return Finding::Yes(Cause::Released);
    }
    silent_agent_has_stopped(
        cx,
        agent,
        &Suspect { pod, node: node.as_ref(), is_connected: session.is_some(), lease, token },
    )
}

/// For a Pod-mode term that is ending: whether its pod can no longer believe that it leads.
fn pod_has_stopped(cx: &mut Context, lock: Option<&Lock>, term: &mut Term) -> Finding {
    let (now, lease) = (cx.now.moment, term.lease());
    // There is nothing to wait for, so the wait counts as expired.
    if !term.was_told() || !waits_for_proof(lock) {
        return Finding::Yes(Cause::Expired);
    }
    if let Some(gone) = term.gone_since() {
        return Finding::at(now, gone + rule!("force-deleted-pod-gets-a-lease", lease), Cause::Expired);
    }
    let Some(pod) = term.pod(cx) else { return Finding::No };
    // The record that says "ending" has voided any write of the label that was still on its way.
    let label_is_off = term.is_recorded_exactly(cx)
        && cx.mark_of(pod).is_some_and(|it| {
            rule!("label-comes-off-before-the-wait", it.label != Label::Held, without = true)
        });
    let Some(holder) = term.pod_holder_mut() else { return Finding::No };
    // A label change never reaches the downward API of a terminating pod.
    if !label_is_off || rule!("terminating-pod-never-learns", pod.terminating.is_some()) {
        holder.forget_delivery(cx);
        return Finding::No;
    }
    holder.follow_delivery(cx, pod);
    let Some(delivered) = holder.delivered_at() else { return Finding::No };
    Finding::at(now, delivered + rule!("pod-gets-a-lease-to-learn", lease), Cause::Expired)
}
