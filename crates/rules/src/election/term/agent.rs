//! A holder in Agent mode. It stops its work by itself when its promises run out, so time is proof enough.

use std::time::Duration;

use tenure_protocol::{AgentId, Moment, NodeName, Report, Stance, rule};

use crate::context::Context;
use crate::{Action, NodeSign, WaitId};

/// The agent, and what it may have been promised.
pub struct AgentHolder {
    id: AgentId,
    /// The end of this active's last promise.
    promised_until: Moment,
    /// The end of any promise that an earlier active can have made; `None` if this active granted the term.
    inherited_until: Option<Moment>,
    /// The `sent` of the latest report that got a promise.
    promised_from: Option<Moment>,
    /// The `sent` of the latest report that needs no further answer.
    answered: Option<Moment>,
    node: Node,
    /// An operator has said that it is dead, which no quarantine outweighs.
    declared_dead: bool,
}

/// What is known of the agent's node. It is asked about only while a quarantine holds the agent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    Unknown,
    Watched(WaitId),
    OutOfService,
}

impl AgentHolder {
    pub fn new(id: AgentId, now: Moment) -> Self {
        Self {
            id,
            promised_until: now,
            inherited_until: None,
            promised_from: None,
            answered: None,
            node: Node::Unknown,
            declared_dead: false,
        }
    }

    /// An earlier active's last promise was made before now. In a quarantine, it can be made until that ends.
    pub fn inherited(id: AgentId, now: Moment, lease: Duration, quarantined_until: Option<Moment>) -> Self {
        let lease = rule!("inherited-term-gets-a-full-lease", lease);
        let last_promise = quarantined_until.map_or(now, |until| until.max(now));
        Self {
            promised_until: now + lease,
            inherited_until: Some(last_promise + lease),
            ..Self::new(id, now)
        }
    }

    pub fn id(&self) -> &AgentId {
        &self.id
    }

    pub fn promised_until(&self) -> Moment {
        self.promised_until
    }

    /// Whether this active has made it a promise.
    pub fn was_promised(&self) -> bool {
        self.promised_from.is_some()
    }

    /// Gives the agent until then to take up a grant.
    pub fn granted(&mut self, until: Moment) {
        self.promised_until = until;
    }

    /// The agent counts from `sent`, and this active from the report's arrival, which is later.
    pub fn promised(&mut self, sent: Moment, until: Moment) {
        self.promised_until = self.promised_until.max(until);
        self.promised_from = self.promised_from.max(Some(sent));
    }

    /// It goes by a promise that this active has not made.
    pub fn lasts_until(&mut self, until: Moment) {
        self.promised_until = self.promised_until.max(until);
    }

    /// No promise of an earlier active lasts beyond `latest`, as when the agent has said that it ignores them.
    pub fn inherits_until(&mut self, latest: Moment) {
        self.inherited_until = self.inherited_until.map(|until| until.min(latest));
    }

    /// Whether the report or heartbeat that was sent then has yet to be answered.
    pub fn awaits_answer_to(&self, sent: Moment) -> bool {
        self.answered < Some(sent)
    }

    pub fn answered_up_to(&mut self, sent: Moment) {
        self.answered = Some(sent);
    }

    /// The answer to its latest report has changed.
    pub fn answer_again(&mut self) {
        self.answered = None;
    }

    /// Whether this report shows that the agent refuses every grant that this active has sent it.
    pub fn has_given_up(&self, report: Report) -> bool {
        report.stance == Stance::Idle
            && rule!(
                "idle-agent-may-yet-start-a-newer-grant",
                Some(report.sent) > self.promised_from,
                without = true
            )
    }

    /// The end of any promise that has yet to run out; `None` once all have. `unseen_until` covers the promises of
    /// an active that a restore has wiped from the Lease.
    pub fn next_expiry(&self, now: Moment, unseen_until: Moment) -> Option<Moment> {
        let own = rule!("term-lasts-until-its-promise-ends", Some(self.promised_until));
        let inherited = rule!("quarantine-holds-terms", self.inherited_until.filter(|_| !self.declared_dead));
        [own, inherited, Some(unseen_until)].into_iter().flatten().find(|end| now < *end)
    }

    pub fn declare_dead(&mut self, is_dead: bool) {
        self.declared_dead = is_dead;
    }

    pub fn is_declared_dead(&self) -> bool {
        self.declared_dead
    }

    pub fn watch_node(&mut self, cx: &mut Context, node: &NodeName) {
        if self.node == Node::Unknown {
            self.node = Node::Watched(cx.await_node(node, NodeSign::OutOfService));
        }
    }

    pub fn node_seen(&mut self, wait: WaitId) {
        if self.node == Node::Watched(wait) {
            self.node = Node::OutOfService;
        }
    }

    pub fn is_out_of_service(&self) -> bool {
        self.node == Node::OutOfService
    }

    pub fn stop_waiting_for_node(&mut self, cx: &mut Context) {
        if let Node::Watched(wait) = std::mem::replace(&mut self.node, Node::Unknown) {
            cx.emit(Action::CancelNodeWait(wait));
        }
    }

    /// Whether the agent is silent here, and only a promise that an earlier active may have made keeps its term.
    pub fn is_only_quarantined(&self, now: Moment) -> bool {
        self.promised_until <= now && Some(now) < self.inherited_until
    }
}
