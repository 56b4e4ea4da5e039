//! The rules of a lock in mode `Keys`.
//!
//! Status and the pods name the members, and only the active's memory has their holds. So a new active grants nothing
//! until each member has restated its holds, or is over. From then on a request costs no more than a look at the table.
//!
//! ```text
//! Keys         decides whether holds may be granted, and passes requests on
//! ├─ Streams   the connections, and what they were told
//! ├─ Roster    the members. Each `Member` has its lease, and its way from a new connection to being open
//! └─ Table     the holds and the waiters. `exchange` turns what it says into answers
//! ```

mod exchange;
mod member;
mod roster;
mod streams;

use std::time::Duration;

use member::Member;
use roster::Listing;
pub use roster::Roster;
use streams::{Stream, Streams};
use tenure_protocol::keys::Answer;
use tenure_protocol::keys::Request;
use tenure_protocol::keys::limits::WAITERS_OF_A_LOCK;
use tenure_protocol::{AgentId, Epoch, Moment, PodUid, Token, rule};

use super::marks::Marks;
use super::obstacle::Obstacle;
use super::orphans::is_left_to_another;
use super::status_writer::StatusWriter;
use super::term::AgentHolder;
use super::timer::Timer;
use crate::api::{MemberStatus, Mode};
use crate::context::Context;
use crate::eligibility::{is_candidate, is_eligible};
use crate::holds::{Outcomes, Table};
use crate::time::outlast;
use crate::{Action, Census, Identity, Lock, Pod, SessionId, WaitId};

/// Holds are granted only while there are tokens for every waiter, and for a frame of requests.
const TOKENS_IN_HAND: usize = WAITERS_OF_A_LOCK + 10_000;
const TOKEN_RETRY: Duration = Duration::from_millis(50);
/// How many keys of the members that are over are freed in one step.
const SWEEP: usize = 4096;
const NEXT_STEP: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Keys {
    streams: Streams,
    roster: Roster,
    table: Table,
    /// The table's bytes, as the replica's count of memory has them.
    counted: usize,
    /// Since when this replica had been the active, at the last review.
    active_since: Option<Moment>,
    timer: Timer,
}

/// What a review reads of the lock's other parts.
pub struct Parts<'a> {
    /// The members of a newer status than the stored one.
    pub recalled: &'a [MemberStatus],
    pub marks: &'a Marks,
    pub writer: &'a mut StatusWriter,
}

impl Keys {
    /// Whether the members in this lock's status are those of keys.
    pub fn serves(lock: &Lock) -> bool {
        lock.spec.mode == Mode::Keys
    }

    /// Whether there are keys to grant, or members of a deleted lock to wait out.
    pub fn is_needed(cx: &Context, lock: Option<&Lock>, marks: &Marks) -> bool {
        let mut marks = marks.marked().iter().filter_map(|name| cx.mark_of(cx.pods.get(name)?));
        lock.is_some_and(Self::serves) || marks.any(|mark| !mark.key_members.is_empty())
    }

    pub fn highest_listed_binding(lock: Option<&Lock>) -> Option<Token> {
        let listed = &lock.filter(|lock| Self::serves(lock))?.status.members;
        listed.iter().map(|member| member.binding.as_token()).max()
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Whether nothing would be lost by dropping it.
    pub fn is_vacant(&self) -> bool {
        self.streams.len() == 0 && self.roster.is_empty() && self.counted == 0
    }

    pub fn connections(&self) -> usize {
        self.streams.len()
    }

    pub fn count(&self, census: &mut Census) {
        census.key_members += self.roster.iter().count();
        census.holds += self.table.holds();
        census.hold_waiters += self.table.waiters();
    }

    /// Returns the connection that this one replaces.
    pub fn connect(&mut self, session: SessionId, identity: Identity) -> Option<SessionId> {
        self.streams.connect(session, identity)
    }

    pub fn disconnect(&mut self, session: SessionId) {
        self.streams.disconnect(session);
    }

    /// What the member with this agent may have been promised, and whether it is connected.
    pub fn promises_to(&mut self, pod: &PodUid, agent: &AgentId) -> Option<(&mut AgentHolder, bool)> {
        let process = (pod.clone(), agent.clone());
        Some((&mut self.roster.get_mut(&process)?.promises, self.streams.of(&process).is_some()))
    }

    pub fn node_seen(&mut self, wait: WaitId) {
        self.roster.iter_mut().for_each(|(_, member)| member.promises.node_seen(wait));
    }

    /// Forgets all but the connections.
    pub fn stand_down(&mut self, cx: &mut Context) {
        for (_, member) in self.roster.iter_mut() {
            member.promises.stop_waiting_for_node(cx);
            member.unlink(cx, &mut self.table);
        }
        (self.roster, self.table, self.active_since, self.timer) = Default::default();
        self.count_memory(cx);
        if cx.epoch.is_none() {
            self.streams.forget_what_they_were_told();
        }
    }

    pub fn take_timers(&mut self) -> Option<Moment> {
        [&mut self.timer, &mut self.roster.timer, &mut self.streams.timer]
            .into_iter()
            .filter_map(Timer::take)
            .min()
    }

    /// Looks at everything afresh. A lock in another mode counts as none: its name's members are only waited out.
    pub fn review(&mut self, cx: &mut Context, epoch: Epoch, lock: Option<&Lock>, parts: &mut Parts) {
        let (stored, lock) = (lock, lock.filter(|lock| Self::serves(lock)));
        let listing = Listing::of(lock);
        // Before this review starts a write: on a busy lock, one is always in flight by `settle_departures`.
        if cx.may_decide() {
            self.roster.forget_those_who_left(cx, &listing, parts.writer, parts.marks);
        }
        self.learn_of_members(cx, lock, parts);
        if cx.is_synced {
            let marked = parts.marks.marked().iter().filter_map(|name| cx.pods.get(name));
            for pod in marked.filter(|pod| !is_left_to_another(cx, stored, pod)).collect::<Vec<_>>() {
                rule!(
                    "recorded-key-members-are-adopted",
                    self.roster.adopt_recorded(cx, pod, &mut self.table)
                );
            }
        }
        let is_wanted = |cx: &Context, member: &Member| may_lock(lock, member.pod(cx)).is_ok();
        self.roster.dismiss(cx, &mut self.streams, &mut self.table, is_wanted);
        if let Some(lock) = lock.filter(|_| cx.may_decide() && !cx.is_leaving()) {
            for stream in self.streams.iter().filter(|stream| stream.heard.is_some()) {
                if let Ok(pod) = may_lock(Some(lock), stream.pod(cx)) {
                    self.roster.enrol(cx, lock, pod, &stream.process);
                }
            }
        }

        let obstacle = lock.and_then(|lock| self.obstacle(cx, lock));
        if let Some(lock) = lock {
            self.timer.set_after(cx.now.moment, lost_members_end(cx, lock));
        }
        if obstacle == Some(Obstacle::ApiUnavailable) && cx.has_authority() {
            self.timer.set(cx.now.moment + TOKEN_RETRY);
        }
        for (process, member) in self.roster.iter_mut() {
            if member.follow(cx, epoch, self.streams.of(process), &mut self.table) {
                self.streams.tell_again(process);
            }
            self.streams.of(process).inspect(|stream| member.renew(cx, stream, &self.table));
            let may_open = obstacle.is_none() && is_wanted(cx, member) && is_enrolled(cx, &listing, member);
            member.set_open(cx, &mut self.table, may_open && member.is_in_step());
            // A member that has just joined has no timer yet.
            self.timer.set_after(cx.now.moment, member.promises.promised_until());
        }
        if self.table.sweep(SWEEP) {
            self.timer.set(cx.now.moment + NEXT_STEP);
        }
        // Only open members have waiters, and none is open without tokens.
        let mut outcomes = outcomes(cx).unwrap_or(Outcomes { next_token: Token::FIRST, all: Vec::new() });
        self.table.serve(&mut outcomes);
        exchange::send_outcomes(cx, &self.roster, outcomes);
        self.count_memory(cx);
    }

    /// Called last in a review, which may have found that a failed write has landed after all. The members that
    /// the write was about can then join again.
    pub fn settle_departures(
        &mut self,
        cx: &Context,
        lock: Option<&Lock>,
        writer: &StatusWriter,
        marks: &Marks,
    ) {
        if self.roster.has_leftovers()
            && self.roster.forget_those_who_left(cx, &Listing::of(lock), writer, marks)
        {
            self.timer.set(cx.now.moment + NEXT_STEP);
        }
    }

    fn learn_of_members(&mut self, cx: &mut Context, lock: Option<&Lock>, parts: &mut Parts) {
        let since = cx.authority.active_since(cx.now.moment);
        if rule!(
            "lapsed-active-doubts-its-key-members",
            self.active_since.replace(since).is_some_and(|it| it != since)
        ) {
            self.roster.iter_mut().for_each(|(_, member)| member.doubt(cx, &mut self.table));
        }
        for entry in lock.into_iter().flat_map(|lock| lock.status.members.iter().chain(parts.recalled)) {
            // A stale cache can name members that are long gone. Those that are connected need their renewals now.
            let is_connected = || self.streams.of(&(entry.pod_uid.clone(), entry.agent.clone())).is_some();
            if (cx.is_synced || is_connected())
                && rule!("listed-key-members-are-adopted", self.roster.adopt(cx, entry, &mut self.table))
            {
                // One write can then list them all under their new bindings.
                parts.writer.put_off(cx.now.moment);
            }
        }
    }

    /// What keeps every member from new holds.
    pub fn obstacle(&self, cx: &Context, lock: &Lock) -> Option<Obstacle> {
        if lock.spec.suspend {
            Some(Obstacle::Suspended)
        } else if rule!("key-member-in-doubt-holds-back-grants", self.roster.first_in_doubt().is_some()) {
            Some(Obstacle::MemberInDoubt)
        } else if rule!("lost-key-members-are-waited-out", cx.now.moment < lost_members_end(cx, lock)) {
            Some(Obstacle::LostMembers)
        } else {
            outcomes(cx).is_none().then_some(Obstacle::ApiUnavailable)
        }
    }

    /// Tells each connection that is not open what is in its way.
    pub fn inform(&mut self, cx: &mut Context, lock: Option<&Lock>, marks: &Marks, writer: &StatusWriter) {
        let common = lock.and_then(|lock| self.obstacle(cx, lock));
        let roster = &self.roster;
        self.streams.inform(cx, lock, |cx, stream| {
            if lock.is_some_and(|lock| cx.leaves_to_another(lock)) {
                return Some(Obstacle::OtherInstallation);
            }
            let pod = match may_lock(lock, stream.pod(cx)) {
                Ok(pod) => pod,
                Err(obstacle) => return Some(obstacle),
            };
            let member = roster.get(&stream.process);
            if stream.heard.is_none() || member.is_some_and(|member| member.open_session().is_some()) {
                None
            } else if member.is_none() && roster.is_full() {
                Some(Obstacle::TooManyMembers)
            } else if member.is_none() && roster.is_full_in(&pod.uid) {
                Some(Obstacle::TooManyMembersInAPod)
            } else if common.is_some() {
                common.clone()
            } else if !cx.may_decide() || writer.retry().is_failing() {
                Some(Obstacle::ApiUnavailable)
            } else {
                (pod.is_full || marks.cannot_write_to(&pod.uid)).then_some(Obstacle::Unrecorded)
            }
        });
    }

    /// Takes a frame of requests. Returns whether the lock needs a review.
    pub fn handle(
        &mut self,
        cx: &mut Context,
        lock: Option<&Lock>,
        session: SessionId,
        requests: Vec<Request>,
    ) -> bool {
        let Some(stream) = self.streams.get_mut(session) else { return false };
        let (now, table) = (cx.now.moment, &mut self.table);
        let room = cx.key_memory.room(cx.settings.key_memory, &cx.id.namespace, self.counted);
        let mut outcomes = outcomes(cx);
        let mut needs_review = outcomes.is_none() && self.roster.iter().any(|it| it.open_session().is_some());
        if needs_review {
            self.roster.iter_mut().for_each(|(_, member)| member.set_open(cx, table, false));
        }
        let mut member = self.roster.get_mut(&stream.process).filter(|member| member.heeds(session));
        let (mut leaves, mut listing) = (false, None);
        for request in requests {
            let waits = matches!(request, Request::Acquire(..));
            match (request, &mut member) {
                (Request::Acquire(id, scope) | Request::Try(id, scope), Some(member)) => {
                    let Some(outcomes) = outcomes.as_mut().filter(|_| member.open_session().is_some()) else {
                        continue;
                    };
                    let (owner, counted) = ((member.account, id), member.count_request(now));
                    if let Err(denial) =
                        counted.and_then(|()| table.acquire(owner, scope, waits, room, outcomes))
                    {
                        outcomes.all.push((member.account, id, Err(denial)));
                    }
                }
                (Request::Release(id), Some(member)) => {
                    table.release(member.account, id);
                    if let Some(outcomes) = &mut outcomes {
                        table.serve(outcomes);
                    }
                    needs_review |= !table.has_holds_of(member.account) && member.open_session().is_none();
                }
                (Request::Restate(restatement), Some(member)) => member.begin_restating(cx, restatement),
                (Request::Holds(id, token, scope), Some(member)) => {
                    member.restate(id, (token, scope), table, room);
                }
                (Request::Restated, Some(member)) => needs_review |= member.finish_restating(table),
                (Request::Beat(beat), _) if stream.heard.is_none_or(|(last, _)| last.sent < beat.sent) => {
                    needs_review |= stream
                        .heard
                        .replace((beat, now))
                        .is_none_or(|(last, _)| last.binding != beat.binding);
                }
                (Request::Leave, _) => leaves = true,
                (Request::List(cursor), _) => listing = Some(cursor),
                _ => {}
            }
        }
        if let Some(member) = member {
            member.renew(cx, stream, table);
        }
        if let Some((epoch, cursor)) = cx.epoch.zip(listing).filter(|_| may_list(cx, lock, stream)) {
            cx.emit(Action::Answer(
                session,
                Answer::Page(exchange::page(epoch, &self.roster, table, cursor)),
            ));
        }
        if leaves {
            self.streams.leave(session);
        }
        if let Some(outcomes) = outcomes {
            exchange::send_outcomes(cx, &self.roster, outcomes);
        }
        self.count_memory(cx);
        needs_review || leaves
    }

    fn count_memory(&mut self, cx: &mut Context) {
        let before = std::mem::replace(&mut self.counted, self.table.bytes());
        cx.key_memory.update(&cx.id.namespace, before, self.counted);
    }
}

/// The pod, if it may lock keys under this lock.
fn may_lock<'a>(lock: Option<&Lock>, pod: Option<&'a Pod>) -> Result<&'a Pod, Obstacle> {
    let spec = &lock.ok_or(Obstacle::NoLock)?.spec;
    if spec.mode != Mode::Keys {
        return Err(Obstacle::NotKeysMode);
    }
    let pod = pod.filter(|pod| is_eligible(spec, pod)).ok_or(Obstacle::PodGone)?;
    if is_candidate(spec, pod) { Ok(pod) } else { Err(Obstacle::NotCandidate) }
}

fn may_list(cx: &Context, lock: Option<&Lock>, stream: &Stream) -> bool {
    let own = lock.filter(|lock| !cx.leaves_to_another(lock));
    cx.has_authority() && may_lock(own, stream.pod(cx)).is_ok()
}

/// Only a write of this active can have stored its binding, and that has voided any late write of another.
fn is_enrolled(cx: &Context, listing: &Listing, member: &Member) -> bool {
    let is_own = |binding| {
        rule!("key-member-is-listed-by-this-active", binding == member.entry().binding, without = true)
    };
    let is_listed = listing.binding_of(member.entry()).is_some_and(is_own);
    rule!("key-member-is-listed-before-a-grant", is_listed, without = true) && member.is_recorded(cx)
}

/// When the holds have run out of any member that a restore of etcd has wiped out.
fn lost_members_end(cx: &Context, lock: &Lock) -> Moment {
    cx.authority.unbroken_since(cx.now.moment) + outlast(lock.lease())
}

/// `None` unless this replica may grant holds now.
fn outcomes(cx: &Context) -> Option<Outcomes> {
    let may_grant = rule!(
        "holds-need-unbroken-authority",
        cx.has_authority() && cx.authority.is_unbroken(),
        without = true
    );
    let tokens = cx.authority.hold_tokens(cx.now).filter(|_| may_grant)?;
    let in_hand = usize::try_from(tokens.end().0.saturating_sub(tokens.start().0)).unwrap_or_default();
    (in_hand >= TOKENS_IN_HAND).then(|| Outcomes { next_token: *tokens.start(), all: Vec::new() })
}
