//! One member, as the active tracks it.
//!
//! ```text
//! a waiter ───────▶ Joining ──┐  it takes the binding          it holds nothing,
//!                             ├──────────────────────▶ Bound ── and is not wanted ──▶ Left
//! found, stored ──▶ InDoubt ──┘                                                        ▲
//!                      └────────────── proof that it has stopped ─────────────────────┘
//! ```

use tenure_protocol::{AgentId, Binding, Epoch, Moment, PodUid, Stance, Token, rule};

use super::super::ending::{self, Finding, Suspect};
use super::super::sessions::{Session, Sessions};
use super::super::slots::Slots;
use super::super::term::{AgentHolder, Term};
use super::super::timer::Timer;
use crate::api::{MAX_SLOTS, MemberStatus, valid_lease};
use crate::authority::Strength;
use crate::context::Context;
use crate::{Lock, Pod};

pub struct Member {
    entry: MemberStatus,
    /// The binding that this active has asked it to take, and has yet to hear that it has.
    asked: Option<Binding>,
    state: State,
}

enum State {
    /// Nothing stored names it yet.
    Joining,
    /// An earlier active may have granted it a term.
    InDoubt(AgentHolder),
    /// It holds only what this active knows of.
    Bound,
    /// It is remembered while something stored names it, so that it is not adopted again.
    Left,
}

impl Member {
    pub fn joining(lock: &Lock, pod: &Pod, agent: &AgentId) -> Self {
        Self { entry: MemberStatus::of_a_newcomer(lock, pod, agent), asked: None, state: State::Joining }
    }

    pub fn from_status(cx: &Context, listed: &MemberStatus) -> Self {
        let lease_duration_seconds = valid_lease(listed.lease_duration_seconds);
        let entry = MemberStatus { lease_duration_seconds, ..listed.clone() };
        let quarantined_until =
            rule!("quarantine-holds-members", cx.quarantined_until(entry.binding.as_token()));
        let mut member = Self { entry, asked: None, state: State::Joining };
        member.suspect_from(cx, quarantined_until);
        member
    }

    /// What status is to say of it, if it [is to be listed](Self::is_to_be_listed).
    pub fn entry(&self) -> &MemberStatus {
        &self.entry
    }

    pub fn is(&self, pod: &PodUid, agent: &AgentId) -> bool {
        self.entry.agent == *agent && self.entry.pod_uid == *pod
    }

    pub fn is_bound(&self) -> bool {
        matches!(self.state, State::Bound)
    }

    pub fn has_left(&self) -> bool {
        matches!(self.state, State::Left)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.suspect().is_some()
    }

    pub fn is_to_be_listed(&self) -> bool {
        self.is_bound() || self.is_in_doubt()
    }

    /// While it is in doubt: what it may have been promised.
    pub fn suspect(&self) -> Option<&AgentHolder> {
        if let State::InDoubt(holder) = &self.state { Some(holder) } else { None }
    }

    pub fn suspect_mut(&mut self) -> Option<&mut AgentHolder> {
        if let State::InDoubt(holder) = &mut self.state { Some(holder) } else { None }
    }

    pub fn pod<'a>(&self, cx: &Context<'a>) -> Option<&'a Pod> {
        cx.pods.instance(&self.entry.pod, &self.entry.pod_uid)
    }

    pub fn session<'a>(&self, sessions: &'a Sessions) -> Option<&'a Session> {
        sessions.of(&self.entry.pod_uid, &self.entry.agent)
    }

    /// Its entry in the stored status, which may have an older binding.
    pub fn listing<'a>(&self, lock: Option<&'a Lock>) -> Option<&'a MemberStatus> {
        lock?.status.members.iter().find(|listed| self.is(&listed.pod_uid, &listed.agent))
    }

    pub fn is_recorded(&self, cx: &Context) -> bool {
        let record = self.pod(cx).and_then(|pod| cx.mark_of(pod)?.member.as_deref());
        record.is_some_and(|record| self.is(&record.pod_uid, &record.agent))
    }

    pub fn has_a_term(&self, slots: &Slots) -> bool {
        slots.occupants().any(|term| term.agent().is_some_and(|agent| self.is(term.pod_uid(), agent.id())))
    }

    /// Another active may have granted it a term. It is not one of those in a quarantine, whose bindings are void.
    pub fn doubt(&mut self, cx: &Context) {
        if self.is_bound() {
            self.suspect_from(cx, None);
        }
    }

    fn suspect_from(&mut self, cx: &Context, quarantined_until: Option<Moment>) {
        let agent = self.entry.agent.clone();
        self.state = State::InDoubt(AgentHolder::inherited(
            agent,
            cx.now.moment,
            self.entry.lease(),
            quarantined_until,
        ));
    }

    pub fn orphan(&mut self) {
        self.entry.orphaned = true;
    }

    pub fn leave(&mut self, cx: &mut Context) {
        self.enter(cx, State::Left);
    }

    fn enter(&mut self, cx: &mut Context, state: State) {
        if let State::InDoubt(mut holder) = std::mem::replace(&mut self.state, state) {
            holder.stop_waiting_for_node(cx);
        }
        self.asked = None;
    }

    /// Has the agent take a binding of this active, and learns from its answer what it holds. That can take the place
    /// of a term that is `unvouched`.
    pub fn confirm(
        &mut self,
        cx: &mut Context,
        epoch: Epoch,
        lock: Option<&Lock>,
        sessions: &mut Sessions,
        slots: &mut Slots,
        unvouched: &[Token],
    ) {
        let Some(session) = sessions.of_mut(&self.entry.pod_uid, &self.entry.agent) else { return };
        let Some(reported) = session.binding() else { return };
        // In an extension, the higher binding may be a successor's.
        let may_ask = cx.strength == Strength::Leased;
        if may_ask && reported > self.entry.binding {
            self.doubt(cx);
        }
        if self.is_bound() || self.has_left() {
            return;
        }
        if rule!(
            "member-confirms-by-a-new-binding",
            self.asked == Some(reported),
            without = self.asked.is_some()
        ) {
            if self.learn_what_it_holds(cx, epoch, lock, session, slots, unvouched) {
                self.entry.binding = self.asked.unwrap_or(reported);
                self.enter(cx, State::Bound);
            }
        } else if may_ask {
            let binding = self.asked.filter(|asked| *asked > reported);
            let binding = binding.unwrap_or_else(|| reported.max(self.entry.binding).next(epoch));
            self.asked = Some(binding);
            session.ask_to_bind(cx, epoch, binding);
        }
    }

    /// Returns whether this active now knows of all the work that the agent may be doing.
    fn learn_what_it_holds(
        &self,
        cx: &mut Context,
        epoch: Epoch,
        lock: Option<&Lock>,
        session: &Session,
        slots: &mut Slots,
        unvouched: &[Token],
    ) -> bool {
        let Some(heard) = session.heard() else { return false };
        let token = match heard.report.stance {
            Stance::Waiting | Stance::Idle => return true,
            Stance::Lapsed => return rule!("lapsed-member-may-still-be-dying", false, without = true),
            // When the Lease has been lost, an earlier active can have the higher epoch, and go on renewing.
            Stance::Holding { epoch: heeded, .. } if heeded != epoch => return false,
            Stance::Holding { token, .. } => token,
        };
        if session.sighting(cx.id).is_some_and(|(sighting, _)| slots.explains(&sighting)) {
            return true;
        }
        // No agent's word can raise the lock's tokens beyond those of the earlier actives.
        let is_possible = self.is_in_doubt() && (Token::FIRST..epoch.base()).contains(&token);
        let Some(seat) = heard.report.seat.filter(|seat| is_possible && seat.slot < MAX_SLOTS) else {
            return false;
        };
        // Nor can it free a slot: the term that it displaces leaves a member in doubt, who still holds back grants.
        let stands = |term: &Term| {
            let is_vouched_for = term.is_running() && term.token().is_some_and(|it| !unvouched.contains(&it));
            term.token() >= Some(token) || rule!("members-word-frees-no-slot", is_vouched_for)
        };
        if slots.all().any(|term| term.slot() == seat.slot && stands(term)) {
            return false;
        }
        let term = Term::from_member(cx, lock, &self.entry, token, seat);
        rule!("members-term-is-adopted", slots.add_reported(cx, lock, term));
        true
    }

    /// A release is no proof here, since an earlier active may have answered it with another grant.
    pub fn look_for_proof(&mut self, cx: &mut Context, sessions: &Sessions, timer: &mut Timer) {
        let (pod, session, lease) = (self.pod(cx), self.session(sessions), self.entry.lease());
        let State::InDoubt(agent) = &mut self.state else { return };
        let suspect = Suspect {
            pod,
            node: self.entry.node.as_ref(),
            is_connected: session.is_some(),
            lease,
            token: self.entry.binding.as_token(),
        };
        match ending::silent_agent_has_stopped(cx, agent, &suspect) {
            Finding::Yes(_) => self.leave(cx),
            Finding::NotBefore(due) => timer.set(due),
            Finding::No => {}
        }
    }
}
