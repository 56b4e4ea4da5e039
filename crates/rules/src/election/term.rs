//! One grant to one pod, as the active tracks it.
//!
//! ```text
//! active ──▶ ending ──▶ stopped ──▶ retired ──▶ forgotten
//!            is to      is known    has left    its pod's marks
//!            stop       to have     its slot    are gone
//! ```

use std::time::Duration;

use jiff::Timestamp;
use tenure_protocol::{Cause, Moment};

use super::delivery::Delivery;
use super::keys::TermKey;
use crate::api::{
    AgentId, Installation, LockName, MAX_LEASE_SECONDS, NodeName, PodName, PodUid, TermState, TermStatus,
    Token,
};
use crate::context::Context;
use crate::{Pod, Record};

/// The longest promise to a term that its pod does not record.
pub const UNRECORDED_PROMISE: Duration = Duration::from_secs(6);

#[expect(clippy::struct_excessive_bools, reason = "independent facts, not the states of one machine")]
pub struct Term {
    pub slot: u8,
    pub pod: PodName,
    pub pod_uid: PodUid,
    pub node: Option<NodeName>,
    pub agent: Option<AgentId>,
    /// [`Token::NONE`] for a stray: a pod that had the label without a grant, and may believe that it leads.
    pub token: Token,
    pub acquired_at: Timestamp,
    pub lease_seconds: u32,
    /// Its lock has been deleted.
    pub orphaned: bool,
    pub key: Option<TermKey>,

    pub ending: Option<(Cause, Moment)>,
    pub stopped: Option<Cause>,
    pub retired: bool,

    /// This active granted it.
    pub mine: bool,
    /// The holder may have heard of it: by a grant to the agent, or by the label.
    pub told: bool,
    /// A status write of this active named it, so no predecessor's write can still end it.
    pub vouched: bool,

    /// The end of this active's last promise.
    pub promised_until: Moment,
    /// The end of any promise that an earlier active can have made.
    pub inherited_until: Moment,
    /// The `sent` of the latest report that got a promise.
    pub promised_from: Moment,
    /// The `sent` of the latest report that needs no further answer.
    pub answered: Option<Moment>,

    pub terminating_since: Option<Moment>,
    pub gone_since: Option<Moment>,
    pub delivery: Delivery,
}

impl Term {
    /// A term that this active knows nothing more of than `status` says.
    pub fn new(status: TermStatus, now: Moment) -> Self {
        Self {
            slot: status.slot,
            pod: status.pod,
            pod_uid: status.pod_uid,
            node: status.node,
            agent: status.agent,
            token: status.token,
            acquired_at: status.acquired_at,
            lease_seconds: status.lease_duration_seconds.clamp(1, MAX_LEASE_SECONDS),
            orphaned: status.orphaned,
            key: None,
            ending: (status.state == TermState::Ending).then_some((Cause::Inherited, now)),
            stopped: None,
            retired: false,
            mine: false,
            told: true,
            vouched: false,
            promised_until: now,
            inherited_until: now,
            promised_from: Moment::default(),
            answered: None,
            terminating_since: None,
            gone_since: None,
            delivery: Delivery::NotAwaited,
        }
    }

    pub fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.into())
    }

    pub fn is_stray(&self) -> bool {
        self.token == Token::NONE
    }

    pub fn is_running(&self) -> bool {
        self.stopped.is_none()
    }

    pub fn is_active(&self) -> bool {
        self.ending.is_none() && self.is_running()
    }

    pub fn begin_ending(&mut self, now: Moment, cause: Cause) {
        if self.is_active() {
            (self.ending, self.answered) = (Some((cause, now)), None);
        }
    }

    pub fn pod<'a>(&self, cx: &Context<'a>) -> Option<&'a Pod> {
        cx.pods.instance(&self.pod, &self.pod_uid)
    }

    /// Whether its pod carries its record, from which any later active would learn of it.
    pub fn is_recorded(&self, cx: &Context, lock: &LockName) -> bool {
        self.stored_record(cx, lock).is_some_and(|it| it.token == self.token && it.pod_uid == self.pod_uid)
    }

    /// Whether that record also says rightly whether the term is ending.
    pub fn is_recorded_exactly(&self, cx: &Context, lock: &LockName) -> bool {
        self.stored_record(cx, lock) == Some(&self.record(&cx.settings.installation))
    }

    fn stored_record<'a>(&self, cx: &Context<'a>, lock: &LockName) -> Option<&'a Record> {
        self.pod(cx)?.mark(lock)?.record.as_deref()
    }

    pub fn record(&self, installation: &Installation) -> Record {
        Record {
            installation: installation.clone(),
            pod_uid: self.pod_uid.clone(),
            slot: self.slot,
            token: self.token,
            lease_duration_seconds: self.lease_seconds,
            agent: self.agent.clone(),
            ending: self.agent.is_none() && self.ending.is_some(),
        }
    }

    pub fn status(&self) -> TermStatus {
        TermStatus {
            slot: self.slot,
            pod: self.pod.clone(),
            pod_uid: self.pod_uid.clone(),
            node: self.node.clone(),
            agent: self.agent.clone(),
            token: self.token,
            state: if self.ending.is_some() { TermState::Ending } else { TermState::Active },
            acquired_at: self.acquired_at,
            lease_duration_seconds: self.lease_seconds,
            orphaned: self.orphaned,
        }
    }
}

/// Kubernetes keeps times in whole seconds.
pub fn whole_seconds(wall: Timestamp) -> Timestamp {
    Timestamp::from_second(wall.as_second()).unwrap_or(wall)
}
