//! What the rules of one lock may see and do.

use std::collections::{BTreeSet, VecDeque};

use tenure_protocol::{Epoch, Installation, LockId, Moment, NodeName, Token, rule};

use crate::authority::{Authority, Strength};
use crate::budget::Budget;
use crate::holds::KeyMemory;
use crate::installations::Installations;
use crate::pods::NamespacePods;
use crate::sightings::Sightings;
use crate::{Action, Announcement, ListId, Lock, Mark, News, NodeSign, Now, Pod, Settings, WaitId};

pub struct Context<'a> {
    pub now: Now,
    pub id: &'a LockId,
    pub settings: &'a Settings,
    pub pods: &'a NamespacePods,
    pub cordoned: &'a BTreeSet<NodeName>,
    pub sightings: &'a Sightings,
    pub authority: &'a mut Authority,
    pub installations: &'a mut Installations,
    pub budget: &'a mut Budget,
    pub key_memory: &'a mut KeyMemory,
    pub actions: &'a mut VecDeque<Action>,
    pub waits_begun: &'a mut u64,
    /// `None` on a standby.
    pub epoch: Option<Epoch>,
    pub strength: Strength,
    /// The latest list of locks and pods that was asked for.
    pub list: ListId,
    /// That list has arrived for this lock's namespace, so the cache can be trusted. It is false for a while after a
    /// takeover, and after any break in the watches or in authority.
    pub is_synced: bool,
    /// It has arrived for some namespace. This lock's may not be watched at all.
    pub any_is_synced: bool,
    /// Once the process is to exit: when it yields at the latest.
    pub leave_by: Option<Moment>,
    /// The installation in the lock's status, if that no longer exists.
    pub vanished_owner: Option<Installation>,
    /// The lock has reached the front of the budget's queue.
    pub has_turn: bool,
}

impl Context<'_> {
    /// Whether the replica may renew running terms.
    pub fn has_authority(&self) -> bool {
        self.strength != Strength::None
    }

    /// Whether the replica may end terms, grant them and write to the API server.
    pub fn may_decide(&self) -> bool {
        rule!("extension-decides-nothing", self.strength == Strength::Leased, without = self.has_authority())
            && rule!("decides-only-after-a-consistent-read", self.is_synced, without = true)
    }

    /// Whether the replica may grant to its members. Any successor waits for them, so an extension is enough.
    pub fn may_grant_ahead(&self) -> bool {
        self.has_authority()
            && rule!("gap-in-authority-stops-grants-to-members", self.authority.is_unbroken(), without = true)
            && self.successors_know_members()
    }

    pub fn successors_know_members(&self) -> bool {
        rule!(
            "every-listed-replica-must-know-members",
            self.authority.successors_know_members(),
            without = true
        )
    }

    /// It is about to yield, and leaves its successor as little to wait for as it can.
    pub fn is_leaving(&self) -> bool {
        self.leave_by.is_some()
    }

    /// Whether another installation serves this lock.
    pub fn leaves_to_another(&self, lock: &Lock) -> bool {
        let owner = lock.status.installation.as_ref();
        owner.is_some_and(|owner| rule!("other-installations-are-left-alone", self.is_another(owner)))
    }

    /// Whether this is another installation, and one that may exist.
    pub fn is_another(&self, installation: &Installation) -> bool {
        *installation != self.settings.installation && !self.installations.is_gone(installation)
    }

    /// Until when an earlier active may go on serving the term or the member with this token.
    pub fn quarantined_until(&self, token: Token) -> Option<Moment> {
        self.authority.quarantined_until(token).filter(|_| self.vanished_owner.is_none())
    }

    /// Whether the lock has a shared key, without which it is never granted, and Redis is down.
    pub fn lacks_redis_for(&self, lock: &Lock) -> bool {
        lock.spec.shared_key.is_some() && !self.authority.store_is_up(self.now.moment)
    }

    /// What this pod carries for this lock.
    pub fn mark_of<'p>(&self, pod: &'p Pod) -> Option<&'p Mark> {
        pod.mark(&self.id.name)
    }

    pub fn await_node(&mut self, node: &NodeName, sign: NodeSign) -> WaitId {
        *self.waits_begun += 1;
        let wait = WaitId(*self.waits_begun);
        self.emit(Action::AwaitNode(self.id.clone(), wait, node.clone(), sign));
        wait
    }

    pub fn emit(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn announce(&mut self, lock: Option<&Lock>, news: News) {
        let uid = lock.map(|lock| lock.uid.clone());
        self.emit(Action::Announce(Box::new(Announcement { lock: self.id.clone(), uid, news })));
    }
}
