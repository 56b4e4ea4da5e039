//! Agents that say that they hold a term of which the active has no record.
//!
//! Status can lose a running term: etcd is restored, or the lock, the pod and the active go at once. The agent's
//! word is then enough to hold back grants, and never enough to end, renew or start a running term.

use std::time::Duration;

use tenure_protocol::{Cause, Moment, Notice};

use super::sessions::Session;
use super::term::UNRECORDED_PROMISE;
use crate::api::{LockId, PodName, Token};
use crate::context::Context;
use crate::{Lock, Sighting};

/// Any pod in the namespace can make such a claim. So from the first one, an active heeds claims to a lock for one
/// lease, and then no more. It heeds them for at least this long, since the lost term may have had a longer lease.
const LEAST_PATIENCE: Duration = Duration::from_mins(1);
/// Bounds the memory and the time that false claims can take.
const MOST_WITNESSES: usize = 64;

/// Boxed, since nearly no lock ever has any.
#[derive(Default)]
pub struct Witnesses(Option<Box<Hearing>>);

struct Hearing {
    began: Moment,
    witnesses: Vec<Witness>,
}

struct Witness {
    sighting: Sighting,
    heard_at: Moment,
    told_to_stop: Option<Moment>,
}

impl Witnesses {
    /// The pod of an agent whose lost term may still be at work.
    pub fn first(&self) -> Option<&PodName> {
        self.0.as_ref()?.witnesses.first().map(|witness| &witness.sighting.pod)
    }

    /// Takes in new claims, tells their agents to stop, and drops those that have stopped.
    pub fn review(
        &mut self,
        cx: &mut Context,
        key: &LockId,
        lock: &Lock,
        sessions: &[Session],
        is_known: impl Fn(Token) -> bool,
    ) {
        let lease = Duration::from_secs(lock.spec.lease_duration_seconds.into());
        let silence = lease.max(UNRECORDED_PROMISE);
        let patience = lease.max(LEAST_PATIENCE);
        if self.0.as_ref().is_none_or(|hearing| cx.now.moment < hearing.began + patience) {
            // An agent that has heard this active has a term that this active knows, or has ended.
            let is_lost = |(it, at): &(Sighting, Moment)| {
                it.epoch != cx.epoch && cx.now.moment < *at + silence && !is_known(it.token)
            };
            let direct = sessions.iter().filter_map(|session| session.sighting(key));
            let claims = direct.chain(cx.sightings.relayed(key).iter().cloned()).filter(is_lost);
            for (sighting, at) in claims.take(MOST_WITNESSES).filter(|(it, _)| !has_stopped(cx, sessions, it))
            {
                self.hear(cx.now.moment, sighting, at);
            }
        }
        let Some(Hearing { began, witnesses }) = self.0.as_deref_mut() else { return };
        let patience_ends = *began + patience;
        witnesses.retain(|Witness { sighting, heard_at, .. }| {
            !is_known(sighting.token)
                && !has_stopped(cx, sessions, sighting)
                && !cx.reached(patience_ends.min(*heard_at + silence))
        });
        for Witness { sighting, heard_at, told_to_stop } in witnesses {
            if let Some(session) = session_of(sessions, sighting)
                && told_to_stop.replace(*heard_at) != Some(*heard_at)
            {
                let (epoch, token) = (cx.epoch, sighting.token);
                session
                    .notify(cx, Notice::Stop { epoch, token, cause: Cause::Forgotten, restartable: false });
            }
        }
    }

    fn hear(&mut self, now: Moment, sighting: Sighting, heard_at: Moment) {
        let witnesses = &mut self
            .0
            .get_or_insert_with(|| Box::new(Hearing { began: now, witnesses: Vec::new() }))
            .witnesses;
        let same = |it: &&mut Witness| {
            (&it.sighting.agent, &it.sighting.pod_uid) == (&sighting.agent, &sighting.pod_uid)
        };
        if let Some(witness) = witnesses.iter_mut().find(same) {
            witness.sighting.token = witness.sighting.token.max(sighting.token);
            witness.heard_at = witness.heard_at.max(heard_at);
        } else if witnesses.len() < MOST_WITNESSES {
            witnesses.push(Witness { sighting, heard_at, told_to_stop: None });
        }
    }
}

fn session_of<'a>(sessions: &'a [Session], sighting: &Sighting) -> Option<&'a Session> {
    sessions.iter().find(|session| session.agent == sighting.agent && session.pod_uid == sighting.pod_uid)
}

fn has_stopped(cx: &Context, sessions: &[Session], sighting: &Sighting) -> bool {
    let pod = cx.pods.instance(&sighting.pod, &sighting.pod_uid);
    session_of(sessions, sighting).is_some_and(|session| session.has_finished(sighting.token))
        || pod.is_some_and(|pod| pod.terminated_agents.contains(&sighting.agent))
}
