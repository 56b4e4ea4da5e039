//! Taking an operator's word that a holder or a member is dead, from the annotation `tenure.dev/release`.
//!
//! The word stands in for a quarantine, or for a sign from a pod's node. Every promise that this active knows of is
//! still waited out.

use tenure_protocol::{AgentId, PodName, PodUid, rule};

use super::keys::Keys;
use super::members::Members;
use super::refusals::Refusals;
use super::sessions::Sessions;
use super::slots::Slots;
use super::term::Term;
use crate::api::RefusedRequest;
use crate::api::names::{RELEASE_ANNOTATION, Release};
use crate::context::Context;
use crate::{Lock, News};

#[derive(Default)]
pub struct Forcing {
    refusals: Refusals,
    announced: Option<Box<Release>>,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "the annotation {RELEASE_ANNOTATION} must be <number>:<pod>, with a term's token or a member's binding"
    )]
    Malformed,
    #[error(
        "the agent in pod {0} is still heard, so it is not dead: stop it, or end its term with `tenure handover` if it has one"
    )]
    StillHeard(PodName),
    #[error("pod {0} is still eligible, so it is not known to be in trouble: use `tenure handover`")]
    StillEligible(PodName),
}

impl Forcing {
    pub fn refused(&self) -> Option<&RefusedRequest> {
        self.refusals.standing()
    }

    pub fn review(
        &mut self,
        cx: &mut Context,
        lock: &Lock,
        sessions: &Sessions,
        slots: &mut Slots,
        (members, keys): (&mut Members, Option<&mut Keys>),
    ) {
        let Some(request) = self.refusals.open(lock.release.as_ref(), lock.status.refused_release.as_ref())
        else {
            return;
        };
        let outcome = match keys.filter(|_| Keys::serves(lock)) {
            Some(keys) => force_key_members(request, keys),
            None => force(cx, request, sessions, slots, members),
        };
        match outcome {
            Ok(Some(release)) if self.announced.as_deref() != Some(&release) => {
                let message = format!(
                    "an operator has declared pod {} dead, so the lock moves on without proof, within one lease",
                    release.pod
                );
                cx.announce(Some(lock), News::Warning { reason: "ForcedRelease", message });
                self.announced = Some(Box::new(release));
            }
            Ok(_) => {}
            Err(refusal) => self.refusals.refuse(cx, lock, "ReleaseRefused", request, &refusal),
        }
    }
}

/// Returns the request, unless it is void.
fn force(
    cx: &Context,
    request: &str,
    sessions: &Sessions,
    slots: &mut Slots,
    members: &mut Members,
) -> Result<Option<Release>, Refusal> {
    let release = Release::parse(request).ok_or(Refusal::Malformed)?;
    let is_named = |term: &&mut Term| term.token() == Some(release.number) && *term.pod_name() == release.pod;
    let process: (PodUid, AgentId) = if let Some(term) = slots.running_mut().find(is_named) {
        match term.agent() {
            Some(agent) => (term.pod_uid().clone(), agent.id().clone()),
            None if term.is_active() => return Err(Refusal::StillEligible(release.pod)),
            None => {
                term.mark_gone(cx.now.moment);
                return Ok(Some(release));
            }
        }
    } else if let Some(member) = members
        .status()
        .into_iter()
        .find(|it| it.binding.as_token() == release.number && it.pod == release.pod)
    {
        (member.pod_uid, member.agent)
    } else {
        return Ok(None);
    };

    let (pod, agent) = &process;
    if rule!("forced-release-is-refused-while-heard", sessions.hears(cx, pod, agent)) {
        return Err(Refusal::StillHeard(release.pod));
    }
    let holders = slots.running_mut().filter(|term| term.pod_uid() == pod).filter_map(Term::agent_mut);
    holders
        .filter(|it| it.id() == agent)
        .chain(members.suspect_mut(pod, agent))
        .for_each(|it| it.declare_dead(true));
    Ok(Some(release))
}

/// A pod's members often share their binding. The word is for those of them that are not heard.
fn force_key_members(request: &str, keys: &mut Keys) -> Result<Option<Release>, Refusal> {
    let release = Release::parse(request).ok_or(Refusal::Malformed)?;
    let mut named = keys.roster().status();
    named.retain(|it| it.binding.as_token() == release.number && it.pod == release.pod);
    let mut any_is_silent = false;
    for member in &named {
        if let Some((promises, false)) = keys.promises_to(&member.pod_uid, &member.agent) {
            promises.declare_dead(true);
            any_is_silent = true;
        }
    }
    match (named.is_empty(), any_is_silent) {
        (true, _) => Ok(None),
        (false, true) => Ok(Some(release)),
        (false, false) => Err(Refusal::StillHeard(release.pod)),
    }
}
