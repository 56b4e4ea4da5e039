//! What the rules of one lock may see and do.

use std::collections::{BTreeSet, VecDeque};

use tenure_protocol::{Epoch, Moment};

use super::authority::{Authority, Grip};
use super::budget::Budget;
use super::pods::NamespacePods;
use super::sightings::Sightings;
use crate::api::NodeName;
use crate::{Action, ListId, Now, Settings};

pub struct Context<'a> {
    pub now: Now,
    pub settings: &'a Settings,
    pub pods: &'a NamespacePods,
    pub cordoned: &'a BTreeSet<NodeName>,
    pub sightings: &'a Sightings,
    pub authority: &'a mut Authority,
    pub budget: &'a mut Budget,
    pub actions: &'a mut VecDeque<Action>,
    pub waits_begun: &'a mut u64,
    pub epoch: Epoch,
    pub grip: Grip,
    /// The latest list of locks and pods that was asked for: at the takeover, or after losing touch with the API server.
    pub list: ListId,
    /// That list has arrived.
    pub synced: bool,
    /// That is so for some namespace, if not for this one, which may not be watched at all.
    pub any_synced: bool,
    /// The budget has called this lock.
    pub has_turn: bool,
    /// When the lock must be reviewed again.
    pub wake: Option<Moment>,
}

impl Context<'_> {
    /// Whether the replica may end terms, grant them and write to the API server.
    pub fn may_decide(&self) -> bool {
        self.grip == Grip::Leased && self.synced
    }

    /// Whether `moment` has come. If not, the lock is reviewed when it does.
    pub fn reached(&mut self, moment: Moment) -> bool {
        let reached = self.now.moment >= moment;
        if !reached {
            self.wake = Some(self.wake.map_or(moment, |wake| wake.min(moment)));
        }
        reached
    }

    pub fn emit(&mut self, action: Action) {
        self.actions.push_back(action);
    }
}
