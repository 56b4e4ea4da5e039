//! One member of a Keys lock, as the active tracks it.
//!
//! ```text
//! a candidate's process ──▶ Joining ──┐  it takes a binding,
//!                                     ├─ and restates its holds ──▶ Confirmed
//! found, stored ──────────▶ InDoubt ──┘
//! ```
//!
//! From any of these it leaves by saying so, or by the proofs that end a term.

use std::time::Duration;

use tenure_protocol::keys::limits::{Denial, REQUESTS_A_SECOND};
use tenure_protocol::keys::{Answer, RequestId, Restatement, Scope};
use tenure_protocol::{Binding, Epoch, Moment, Token, rule};

use super::super::ending::{self, Finding, Suspect};
use super::super::term::AgentHolder;
use super::streams::Stream;
use crate::api::{MAX_LEASE_SECONDS, MemberStatus, valid_lease};
use crate::authority::Strength;
use crate::context::Context;
use crate::holds::{AccountId, Restated, Room, Table};
use crate::time::outlast;
use crate::{Action, MemberRecord, Pod, SessionId};

/// Its holds are renewed while it restates them, but one that never finishes must not hold its lock up for ever.
const LONGEST_RESTATEMENT: Duration = Duration::from_secs(20);

pub struct Member {
    entry: MemberStatus,
    pub account: AccountId,
    pub promises: AgentHolder,
    standing: Standing,
    /// The binding that this active has given it. Status keeps the first, so that a later one costs no write.
    binding: Option<Binding>,
    /// The connection that this active has asked it to heed, and how far it has got there.
    link: Option<(SessionId, Step)>,
    /// It has holds that no known active can have granted, as after a restore of etcd. They are left to run out.
    has_strange_holds: bool,
    /// When it first began the restatement that it has yet to finish, and when the promise ends that it then went by.
    restating: Option<(Moment, Moment)>,
    /// The second in which it is making requests, and how many it has made.
    rate: Option<(Moment, u32)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Nothing stored names it.
    Joining,
    /// Another active may have granted it holds.
    InDoubt,
    /// The table has all its holds.
    Confirmed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Asked,
    /// With the last hold so far.
    Restating(Option<RequestId>),
    /// The table could not take one of its holds.
    Refused,
    Closed,
    Open,
}

impl Member {
    pub fn joining(cx: &Context, entry: MemberStatus, account: AccountId) -> Self {
        Self::new(cx, entry, account, Standing::Joining, None)
    }

    pub fn found(cx: &Context, entry: MemberStatus, account: AccountId) -> Self {
        let quarantined_until =
            rule!("quarantine-holds-keys", cx.quarantined_until(entry.binding.as_token()));
        Self::new(cx, entry, account, Standing::InDoubt, quarantined_until)
    }

    fn new(
        cx: &Context,
        mut entry: MemberStatus,
        account: AccountId,
        standing: Standing,
        quarantined_until: Option<Moment>,
    ) -> Self {
        entry.lease_duration_seconds = valid_lease(entry.lease_duration_seconds);
        let promises =
            AgentHolder::inherited(entry.agent.clone(), cx.now.moment, entry.lease(), quarantined_until);
        let (binding, link, has_strange_holds, restating, rate) = Default::default();
        Self { entry, account, promises, standing, binding, link, has_strange_holds, restating, rate }
    }

    pub fn entry(&self) -> &MemberStatus {
        &self.entry
    }

    pub fn is_joining(&self) -> bool {
        self.standing == Standing::Joining
    }

    pub fn is_in_doubt(&self) -> bool {
        self.standing == Standing::InDoubt
    }

    pub fn is_confirmed(&self) -> bool {
        self.standing == Standing::Confirmed
    }

    pub fn pod<'a>(&self, cx: &Context<'a>) -> Option<&'a Pod> {
        cx.pods.instance(&self.entry.pod, &self.entry.pod_uid)
    }

    pub fn is_recorded(&self, cx: &Context) -> bool {
        is_recorded(cx, &self.entry)
    }

    /// The connection on which it takes grants.
    pub fn open_session(&self) -> Option<SessionId> {
        self.link.filter(|(_, step)| *step == Step::Open).map(|(session, _)| session)
    }

    /// Whether a request on this connection speaks of the holds that the table has.
    pub fn heeds(&self, session: SessionId) -> bool {
        self.link.is_some_and(|(link, _)| link == session)
    }

    /// Whether it has restated its holds on its present connection, and they can be renewed.
    pub fn is_in_step(&self) -> bool {
        matches!(self.link, Some((_, Step::Closed | Step::Open))) && !self.has_strange_holds
    }

    /// Another active may have come and gone.
    pub fn doubt(&mut self, cx: &mut Context, table: &mut Table) {
        self.unlink(cx, table);
        self.binding = None;
        if self.is_confirmed() {
            self.standing = Standing::InDoubt;
            self.promises =
                AgentHolder::inherited(self.entry.agent.clone(), cx.now.moment, self.entry.lease(), None);
        }
    }

    pub fn unlink(&mut self, cx: &mut Context, table: &mut Table) {
        self.set_open(cx, table, false);
        self.link = None;
    }

    pub fn set_open(&mut self, cx: &mut Context, table: &mut Table, open: bool) {
        match &mut self.link {
            Some((session, step @ Step::Closed)) if open => {
                *step = Step::Open;
                cx.emit(Action::Answer(*session, Answer::Open));
            }
            Some((session, step @ Step::Open)) if !open => {
                *step = Step::Closed;
                cx.emit(Action::Answer(*session, Answer::Closed));
                table.forget_waiters_of(self.account);
            }
            _ => {}
        }
    }

    /// Whether its connection is still the one that was bound, and no other active has bound it since.
    pub fn is_linked_to(&self, stream: &Stream) -> bool {
        self.heeds(stream.id) && stream.heard.is_some_and(|(beat, _)| Some(beat.binding) <= self.binding)
    }

    /// Asks it to heed this connection, unless it does. Returns whether it has asked.
    pub fn follow(
        &mut self,
        cx: &mut Context,
        epoch: Epoch,
        stream: Option<&Stream>,
        table: &mut Table,
    ) -> bool {
        self.has_strange_holds &= table.has_holds_of(self.account);
        if stream.is_some_and(|stream| self.is_linked_to(stream)) {
            return false;
        }
        self.unlink(cx, table);
        let Some((session, (beat, _))) = stream.and_then(|stream| Some((stream.id, stream.heard?))) else {
            return false;
        };
        let own = self.binding.filter(|own| *own >= beat.binding);
        // In an extension, a higher binding may be a successor's.
        let may_raise =
            rule!("extension-takes-no-member-back", cx.strength == Strength::Leased, without = true);
        let raised = || may_raise.then(|| beat.binding.max(self.entry.binding).next(epoch));
        let Some(binding) = own.or_else(raised).filter(|_| cx.has_authority()) else { return false };
        (self.binding, self.link) = (Some(binding), Some((session, Step::Asked)));
        cx.emit(Action::Answer(session, Answer::Bind { epoch, binding }));
        true
    }

    pub fn begin_restating(
        &mut self,
        cx: &mut Context,
        Restatement { binding, last_token, promised_for }: Restatement,
    ) {
        let now = cx.now.moment;
        let is_awaited =
            rule!("restatement-answers-the-last-bind", self.binding == Some(binding), without = true);
        if let Some((_, step @ Step::Asked)) = self.link.as_mut().filter(|_| is_awaited) {
            *step = Step::Restating(None);
            // It takes no renewal from an earlier active any more.
            self.promises.inherits_until(now + self.entry.lease());
            let began = self.restating.map_or(now, |(began, _)| began);
            self.restating =
                Some((began, now + outlast(promised_for.min(Duration::from_secs(MAX_LEASE_SECONDS.into())))));
            if let Some(token) =
                rule!("successor-is-above-its-members-tokens", last_token).filter(|_| self.is_in_doubt())
            {
                cx.authority.heard_of_hold_token(token);
            }
        }
    }

    pub fn restate(&mut self, id: RequestId, hold: (Token, Scope), table: &mut Table, room: Room) {
        let room = if self.is_in_doubt() { room.for_recovery() } else { room };
        let Some((_, step @ Step::Restating(_))) = &mut self.link else { return };
        let Step::Restating(previous) = std::mem::replace(step, Step::Restating(Some(id))) else { return };
        match rule!(
            "restated-holds-are-adopted",
            table.restate((self.account, id), previous, hold, room),
            without = Restated::Known
        ) {
            Restated::Known => {}
            Restated::New => {
                self.has_strange_holds |=
                    rule!("strange-hold-is-not-renewed", self.standing != Standing::InDoubt);
            }
            Restated::Refused => *step = Step::Refused,
        }
    }

    /// Returns whether that was news.
    pub fn finish_restating(&mut self, table: &mut Table) -> bool {
        let Some((_, step)) = &mut self.link else { return false };
        let (Step::Restating(last), Some(binding)) = (*step, self.binding) else { return false };
        table.finish_restating(self.account, last);
        *step = Step::Closed;
        // A restore can have wiped out that it joined with a longer lease.
        if let Some((_, until)) = self.restating.take().filter(|_| table.has_holds_of(self.account)) {
            rule!("restated-holds-keep-their-promise", self.promises.lasts_until(until));
        }
        if std::mem::replace(&mut self.standing, Standing::Confirmed) != Standing::Confirmed {
            (self.entry.binding, self.entry.orphaned) = (binding, false);
        }
        true
    }

    pub fn count_request(&mut self, now: Moment) -> Result<(), Denial> {
        self.rate.take_if(|(since, _)| now >= *since + Duration::from_secs(1));
        let (_, count) = self.rate.get_or_insert((now, 0));
        *count = count.saturating_add(1);
        if *count > REQUESTS_A_SECOND { Err(Denial::Rate) } else { Ok(()) }
    }

    /// Answers its latest heartbeat, once.
    pub fn renew(&mut self, cx: &mut Context, stream: &Stream, table: &Table) {
        let is_restating = matches!(self.link, Some((_, Step::Restating(_))))
            && !(self.is_joining() || self.has_strange_holds)
            && self.restating.is_some_and(|(began, _)| cx.now.moment < began + LONGEST_RESTATEMENT);
        let may_renew = (self.is_in_step() || is_restating) && self.is_linked_to(stream);
        let Some((beat, at)) = stream.heard.filter(|_| may_renew) else { return };
        if !rule!("renewal-of-keys-needs-authority", cx.has_authority(), without = true) {
            return;
        }
        let lease = self.entry.lease();
        // A successor would find no sign of a member whose pod does not record it, once its lock is deleted.
        let is_promised = rule!("renewal-of-keys-needs-the-record", self.is_recorded(cx), without = true);
        if is_promised && self.promises.awaits_answer_to(beat.sent) {
            self.promises.answered_up_to(beat.sent);
            cx.emit(Action::Answer(stream.id, Answer::Renewed { from: beat.sent, lease }));
        }
        // One that waits for its record stays too.
        if is_promised || !(is_restating || table.has_holds_of(self.account)) {
            self.promises.promised(beat.sent, at + rule!("holds-last-until-the-promise-ends", lease));
        }
    }

    /// Whether there is proof that its work has stopped.
    pub fn has_stopped(&mut self, cx: &mut Context, is_connected: bool) -> Finding {
        let suspect = Suspect {
            pod: self.pod(cx),
            node: self.entry.node.as_ref(),
            is_connected,
            lease: self.entry.lease(),
            token: self.entry.binding.as_token(),
        };
        ending::silent_agent_has_stopped(cx, &mut self.promises, &suspect)
    }

    pub fn into_entry(mut self, cx: &mut Context, table: &mut Table) -> MemberStatus {
        self.unlink(cx, table);
        self.promises.stop_waiting_for_node(cx);
        table.close(self.account);
        self.entry
    }
}

pub fn records_on<'a>(cx: &Context, pod: &'a Pod) -> impl Iterator<Item = &'a MemberRecord> + use<'a> {
    let records = cx.mark_of(pod).into_iter().flat_map(|mark| &mark.key_members);
    records.filter(|record| record.pod_uid == pod.uid)
}

pub fn is_recorded(cx: &Context, entry: &MemberStatus) -> bool {
    let pod = cx.pods.instance(&entry.pod, &entry.pod_uid);
    pod.is_some_and(|pod| records_on(cx, pod).any(|record| record.agent == entry.agent))
}
