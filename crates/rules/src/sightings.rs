//! Holders that status does not name. A standby passes those that it hears to the active, through the board in
//! Redis, so an agent is a witness for as long as it reaches any replica.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_protocol::{Moment, rule};

use crate::api::{AgentId, LockId, PodName, PodUid, Token};
use crate::{Note, SessionId};

/// Bounds a note.
const MOST_PASSED_ON: usize = 256;
/// So that false reports in one namespace leave room for the others.
const MOST_OF_ONE_NAMESPACE: usize = 64;
/// Several heartbeats, so that one which is late leaves no gap.
const KEPT_FOR: Duration = Duration::from_secs(2);

/// An agent's report that it holds a term.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    /// The lock.
    pub lock: LockId,
    /// The agent's pod.
    pub pod: PodName,
    /// That pod's UID.
    pub pod_uid: PodUid,
    /// The agent.
    pub agent: AgentId,
    /// The term.
    pub token: Token,
    /// When the agent sent it. This tells a new report from one that a dead replica has left on the board.
    pub sent: Moment,
}

impl Sighting {
    /// Whether it reports this term. The token alone does not show that: after a restore of etcd, with a clock that
    /// is behind, an active issues the same tokens as one that the restore has wiped out.
    pub(crate) fn is_of(&self, token: Token, agent: Option<&AgentId>) -> bool {
        self.token == token
            && rule!("token-can-repeat-after-a-restore", Some(&self.agent) == agent, without = true)
    }
}

/// Each sighting, with when this replica first had it.
#[derive(Default)]
pub struct Sightings {
    own: BTreeMap<SessionId, (Sighting, Moment)>,
    relayed: BTreeMap<LockId, Vec<(Sighting, Moment)>>,
}

impl Sightings {
    /// Takes what the latest report on a connection amounts to.
    pub fn heard(&mut self, now: Moment, session: SessionId, sighting: Option<Sighting>) {
        self.own.remove(&session);
        let Some(sighting) = sighting else { return };
        let neighbours =
            self.own.values().filter(|(it, _)| it.lock.namespace == sighting.lock.namespace).count();
        if rule!("standby-passes-witnesses-on", self.own.len() < MOST_PASSED_ON)
            && neighbours < MOST_OF_ONE_NAMESPACE
        {
            self.own.insert(session, (sighting, now));
        }
    }

    /// What this replica's next note is to carry.
    pub fn for_the_board(&mut self, now: Moment) -> Vec<Sighting> {
        self.own.retain(|_, (_, at)| now < *at + KEPT_FOR);
        self.own.values().map(|(sighting, _)| sighting.clone()).collect()
    }

    /// Takes the other replicas' notes, and returns the locks of which they have news.
    pub fn read<'a>(&mut self, now: Moment, notes: impl Iterator<Item = &'a Note>) -> BTreeSet<LockId> {
        let (before, mut news) = (std::mem::take(&mut self.relayed), BTreeSet::new());
        for sighting in notes.flat_map(|note| &note.sightings) {
            let known = before.get(&sighting.lock).into_iter().flatten().find(|(it, _)| it == sighting);
            news.extend(known.is_none().then(|| sighting.lock.clone()));
            let at = known.map_or(now, |(_, at)| *at);
            self.relayed.entry(sighting.lock.clone()).or_default().push((sighting.clone(), at));
        }
        news
    }

    /// What other replicas have heard about this lock.
    pub fn relayed(&self, lock: &LockId) -> &[(Sighting, Moment)] {
        self.relayed.get(lock).map_or(&[], Vec::as_slice)
    }
}
