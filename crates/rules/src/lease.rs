//! What replicas tell each other: through the controller's Lease, and through the board in Redis.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_protocol::{Epoch, Moment, millis, zero_for_none};

use crate::api::{NodeName, PodName, PodUid, Token};
use crate::{Now, Sighting, Version};

/// Bounds the Lease while dead standbys cannot be told from live ones.
const MAX_STANDBYS: usize = 8;
const MAX_PREDECESSORS: usize = 16;
/// Room for the wall clock to go on until the next renewal: one second.
const TOKENS_FOR_THE_CLOCK: i64 = 1_000_000;
/// Tokens below the ceiling that are only counted off, so that grants go on while the Lease cannot be written. With
/// those for the clock they make the 2 s of a takeover, so a successor's tokens are not ahead of the clock.
const TOKEN_RESERVE: i64 = 1_000_000;

/// One controller process. When release 0.1 writes the Lease, it keeps only the id and the address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// Random for each process: a restarted replica remembers none of its pledges.
    pub id: String,
    /// Where agents reach it, as `IP:PORT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// As the active, it would wait for a lock's members.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub knows_members: bool,
    /// Where it runs, so that a successor can find out that it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<ReplicaPod>,
}

/// The pod of a controller process, in the controller's namespace. It runs one such process at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaPod {
    /// Its name.
    pub name: PodName,
    /// Its UID.
    pub uid: PodUid,
    /// Its node.
    pub node: NodeName,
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
    /// The active's epoch; `None` in a placeholder: a Lease that has just been created, and says nothing yet.
    #[serde(with = "zero_for_none")]
    pub epoch: Option<Epoch>,
    /// Counts the active's writes. Standbys write too, so the version does not show that it lives.
    pub renewals: u64,
    /// No token above this has been issued. `None` in a placeholder whose creator knows of no token.
    #[serde(with = "zero_for_none")]
    pub ceiling: Option<Token>,
    /// How long one renewal or extension gives authority for.
    #[serde(rename = "authorityMs", with = "millis")]
    pub authority: Duration,
    /// How long after a renewal the active may go on by extensions.
    #[serde(rename = "extensionLimitMs", with = "millis")]
    pub extension_limit: Duration,
    /// The replicas whose pledges an extension needs. Only the active changes this.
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
    /// Each earlier active that the quarantine is for. Release 0.1 drops this, and goes by the whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub predecessors: Vec<Predecessor>,
    /// For how long each active has followed the last in plain sight, so that status can have lost no member.
    #[serde(rename = "unbrokenMs", with = "millis", default, skip_serializing_if = "Duration::is_zero")]
    pub unbroken: Duration,
}

impl LeaseRecord {
    /// The earlier actives that may still be renewing terms.
    pub(crate) fn predecessors(&self) -> Vec<Predecessor> {
        match self.quarantine {
            Some(quarantine) if self.predecessors.is_empty() => {
                vec![Predecessor { quarantine, needs: Vec::new() }]
            }
            _ => self.predecessors.clone(),
        }
    }

    pub(crate) fn with_predecessors(self, mut predecessors: Vec<Predecessor>) -> Self {
        let quarantine = predecessors.iter().map(|it| it.quarantine).reduce(|a, b| Quarantine {
            covers: Token::from(a.covers).max(b.covers.into()).into(),
            remaining: a.remaining.max(b.remaining),
        });
        if predecessors.len() > MAX_PREDECESSORS {
            predecessors.clear();
        }
        Self { quarantine, predecessors, ..self }
    }
}

/// An earlier active that may still be renewing terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predecessor {
    /// Which terms, and for how long.
    pub quarantine: Quarantine,
    /// The replicas that it cannot go on without: itself and its standbys. Empty if they are not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Peer>,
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
    /// The terms that an earlier active may be renewing.
    #[serde(rename = "before")]
    pub covers: Coverage,
    /// How long it goes on, from the moment that this was written.
    #[serde(rename = "remainingMs", with = "millis")]
    pub remaining: Duration,
}

/// Which terms a quarantine is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Token", into = "Token")]
pub enum Coverage {
    /// No active has read yet which terms there are.
    EveryTerm,
    /// Those with lower tokens than this.
    Below(Token),
}

impl Coverage {
    const STORED_FOR_EVERY_TERM: Token = Token(i64::MAX);

    /// Whether it includes the term with this token.
    pub fn includes(self, token: Token) -> bool {
        match self {
            Self::EveryTerm => true,
            Self::Below(limit) => token < limit,
        }
    }
}

impl From<Token> for Coverage {
    fn from(stored: Token) -> Self {
        if stored == Self::STORED_FOR_EVERY_TERM { Self::EveryTerm } else { Self::Below(stored) }
    }
}

impl From<Coverage> for Token {
    fn from(coverage: Coverage) -> Self {
        match coverage {
            Coverage::EveryTerm => Coverage::STORED_FOR_EVERY_TERM,
            Coverage::Below(limit) => limit,
        }
    }
}

/// A replica's latest message on the board.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// The replica's id.
    pub from: String,
    /// From the active: the pledge that it asks of every standby.
    #[serde(rename = "heartbeat", default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Pledge>,
    /// From a standby: the last request that it has agreed to.
    #[serde(rename = "answer", default, skip_serializing_if = "Option::is_none")]
    pub pledge: Option<Pledge>,
    /// From a standby that asks to be listed while the API server is slow. Its own write would never land between
    /// two renewals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applicant: Option<Peer>,
    /// From a standby: the holders that it hears, and that status does not name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sightings: Vec<Sighting>,
}

/// A standby's word that it will not take over for a while. The active drafts it, and the standby posts it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pledge {
    /// The active's epoch.
    pub epoch: Epoch,
    /// When the request was sent, on the active's clock.
    pub sent: Moment,
    /// How long the pledge lasts.
    #[serde(rename = "authorityMs", with = "millis")]
    pub authority: Duration,
    /// The standby's own tokens would be above this, which stands in for the ceiling that the Lease cannot record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Token>,
}

/// Appends the newcomers, and keeps the latest replicas.
pub fn enlist(list: &mut Vec<Peer>, newcomers: impl IntoIterator<Item = Peer>) {
    for newcomer in newcomers {
        match list.iter_mut().find(|listed| listed.id == newcomer.id) {
            Some(listed) => *listed = newcomer,
            None => list.push(newcomer),
        }
    }
    list.drain(..list.len().saturating_sub(MAX_STANDBYS));
}

pub fn ceiling_above(last: Token, now: Now) -> Token {
    last.max(now.as_token().plus(TOKENS_FOR_THE_CLOCK)).plus(TOKEN_RESERVE)
}

/// A token that follows the wall clock, but leaves the reserve below the ceiling to be counted off. The clock runs
/// past the ceiling in an extension, or when it steps.
pub fn token_by_the_clock(counted: Token, by_clock: Token, ceiling: Option<Token>) -> Token {
    counted.max(ceiling.map_or(by_clock, |ceiling| by_clock.min(ceiling.plus(-TOKEN_RESERVE))))
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use tenure_protocol::LockId;

    use super::*;
    use crate::Record;
    use crate::fixture::{EPOCH, lease_record, ms};

    /// Replicas of two releases share the Lease and the board during an upgrade.
    #[track_caller]
    fn assert_stored_as<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(
        value: &T,
        json: &str,
    ) {
        assert_eq!(serde_json::to_string(value).unwrap(), json);
        assert_eq!(serde_json::from_str::<T>(json).unwrap(), *value, "{json}");
    }

    #[test]
    fn no_epoch_and_no_ceiling_are_stored_as_zero() {
        let rest = r#""authorityMs":2000,"extensionLimitMs":10000,"standbys":[],"reach":{"store":false,"agents":false}"#;
        for (epoch, ceiling, fields) in [
            (None, None, r#""epoch":0,"renewals":3,"ceiling":0"#),
            (Some(EPOCH), Some(Token(3000)), r#""epoch":1000,"renewals":3,"ceiling":3000"#),
        ] {
            let record = LeaseRecord { epoch, ceiling, ..lease_record(None, &[]) };
            assert_stored_as(&record, &format!(r#"{{"active":null,{fields},{rest}}}"#));
        }
    }

    #[test]
    fn a_quarantine_of_every_term_is_stored_as_the_highest_token() {
        for (covers, json) in [
            (Coverage::EveryTerm, r#"{"before":9223372036854775807,"remainingMs":5}"#),
            (Coverage::Below(Token(8)), r#"{"before":8,"remainingMs":5}"#),
        ] {
            assert_stored_as(&Quarantine { covers, remaining: ms(5) }, json);
        }
    }

    #[test]
    fn a_note_stores_a_request_as_heartbeat_and_a_pledge_as_answer() {
        let some = Some(Pledge {
            epoch: EPOCH,
            sent: Moment::from_origin(ms(1)),
            authority: ms(2000),
            ceiling: None,
        });
        for (request, pledge, field) in [(some, None, "heartbeat"), (None, some, "answer")] {
            let json = format!(r#"{{"from":"x","{field}":{{"epoch":1000,"sent":1000,"authorityMs":2000}}}}"#);
            assert_stored_as(&Note { from: "x".into(), request, pledge, ..Note::default() }, &json);
        }
    }

    #[test]
    fn a_note_carries_sightings() {
        let sighting = Sighting {
            lock: LockId { namespace: "ns".into(), name: "l".into() },
            pod: "p".into(),
            pod_uid: "u".into(),
            agent: "a".into(),
            token: Token(7),
            sent: Moment::from_origin(ms(1)),
        };
        let json = r#"{"from":"x","sightings":[{"lock":{"namespace":"ns","name":"l"},"pod":"p","podUid":"u","agent":"a","token":7,"sent":1000}]}"#;
        assert_stored_as(&Note { from: "x".into(), sightings: vec![sighting], ..Note::default() }, json);
    }

    #[test]
    fn a_pods_record_says_ending_only_when_it_is_and_has_token_zero_for_a_stray() {
        for (token, ending, fields) in [
            (Some(Token(7)), false, r#""token":7,"leaseDurationSeconds":6"#),
            (None, true, r#""token":0,"leaseDurationSeconds":6,"ending":true"#),
        ] {
            let (installation, pod_uid) = ("i".into(), "u".into());
            let record = Record {
                installation,
                pod_uid,
                slot: 0,
                token,
                lease_duration_seconds: 6,
                agent: None,
                ending,
            };
            assert_stored_as(&record, &format!(r#"{{"installation":"i","podUID":"u","slot":0,{fields}}}"#));
        }
    }
}
