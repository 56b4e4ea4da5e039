//! What replicas tell each other: through the controller's Lease, and through the board in Redis.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_protocol::{Epoch, Moment, millis};

use crate::api::Token;
use crate::{Sighting, Version};

/// One controller process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// Random for each process: a restarted replica remembers none of its promises.
    pub id: String,
    /// Where agents reach it, as `IP:PORT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// The controller's Lease as the API server has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseView {
    /// Its `resourceVersion`.
    pub version: Version,
    /// Its content; `None` if that cannot be read.
    pub record: Option<LeaseRecord>,
}

/// The content of the controller's Lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRecord {
    /// The active; `None` once it has yielded.
    pub active: Option<Peer>,
    /// The active's epoch; [`Token::NONE`] in a Lease that has just been created, and says nothing yet.
    pub epoch: Epoch,
    /// Counts the active's writes. Standbys write too, so the version does not show that it lives.
    pub renewals: u64,
    /// No token above this has been issued.
    pub ceiling: Token,
    /// How long one renewal or extension gives authority for.
    #[serde(rename = "authorityMs", with = "millis")]
    pub authority: Duration,
    /// How long after a renewal the active may go on by extensions.
    #[serde(rename = "extensionLimitMs", with = "millis")]
    pub extension_limit: Duration,
    /// The replicas whose promises an extension needs. Only the active changes this.
    pub standbys: Vec<Peer>,
    /// Replicas that ask to be listed as standbys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applicants: Vec<Peer>,
    /// What the active can reach.
    pub reach: Reach,
    /// A standby that believes it would do better. The active's next renewal clears this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Challenge>,
    /// Set while an earlier active may still be renewing terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,
}

/// What a replica is in touch with, besides the API server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    /// Redis accepts its writes.
    pub store: bool,
    /// It has just heard from an agent.
    pub agents: bool,
}

impl Reach {
    /// Whether this covers all that `other` does, and more.
    pub fn exceeds(self, other: Self) -> bool {
        self != other && self.store >= other.store && self.agents >= other.agents
    }
}

/// A standby's request that the active yield. Writing it also shows that the standby can write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenge {
    /// The standby's id.
    pub from: String,
    /// What the standby can reach.
    pub reach: Reach,
}

/// A period in which silence from an agent does not show that its term has lapsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantine {
    /// It covers terms with tokens below this.
    pub before: Epoch,
    /// How long it goes on, from the moment that this was written.
    #[serde(rename = "remainingMs", with = "millis")]
    pub remaining: Duration,
}

impl Quarantine {
    /// The value of `before` until an active has read which terms there are.
    pub const EVERY_TERM: Token = Token(i64::MAX);
}

/// A replica's latest message on the board.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// The replica's id.
    pub from: String,
    /// From the active: its latest heartbeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Heartbeat>,
    /// From a standby: the heartbeat after which it promises not to take over for a while.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Heartbeat>,
    /// From a standby: the holders that it hears, and that status does not name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sightings: Vec<Sighting>,
}

/// The active's request for an extension of its authority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The active's epoch.
    pub epoch: Epoch,
    /// When it was sent, on the active's clock.
    pub sent: Moment,
    /// How long a promise must last.
    #[serde(rename = "authorityMs", with = "millis")]
    pub authority: Duration,
}
