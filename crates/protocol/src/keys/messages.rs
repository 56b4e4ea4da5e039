//! The frames after the welcome. A member's frame is a list of requests, and the active's is one answer.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::limits::{Denial, KEYS_IN_A_REQUEST, LONGEST_KEY, TEXT_IN_A_REQUEST};
use crate::{AgentId, Binding, Epoch, Key, Moment, ObstacleKind, PodName, Token, millis};

/// Names a request, and the hold that it becomes, among those of one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RequestId(pub u64);

/// What a hold covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// Its keys, which are granted all at once.
    pub keys: SmallVec<Key, 1>,
    /// Other shared holds may have the same keys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

impl Scope {
    /// Sorts the keys and drops repeats, and says whether they are within the limits.
    pub fn normalize(&mut self) -> Result<(), Denial> {
        if self.keys.len() > 1 {
            self.keys.sort_unstable();
            self.keys.dedup();
            self.keys.shrink_to_fit();
        }
        if self.keys.iter().any(|key| !(1..=LONGEST_KEY).contains(&key.len())) {
            Err(Denial::KeyLength)
        } else if !(1..=KEYS_IN_A_REQUEST).contains(&self.keys.len()) || self.text_len() > TEXT_IN_A_REQUEST {
            Err(Denial::KeyCount)
        } else {
            Ok(())
        }
    }

    /// The bytes of all its keys.
    pub fn text_len(&self) -> usize {
        self.keys.iter().map(|key| key.len()).sum()
    }
}

/// A member's heartbeat, which goes to every replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Beat {
    /// When it was sent, on the member's clock.
    pub sent: Moment,
    /// The last binding that the member has taken.
    pub binding: Binding,
}

/// What a member says of itself before it lists its holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Restatement {
    /// The binding that it has taken.
    pub binding: Binding,
    /// The highest token that it has been granted. An earlier active may have issued that after this one took over.
    pub last_token: Option<Token>,
    /// What is left of the promise that it goes by.
    #[serde(with = "millis")]
    pub promised_for: Duration,
}

/// A message from a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// It lives, and wants to be a member.
    Beat(Beat),
    /// It has taken a binding. All its holds follow, by rising id.
    Restate(Restatement),
    /// One of those holds.
    Holds(RequestId, Token, Scope),
    /// It has no others.
    Restated,
    /// Asks for a hold, and waits in line for it.
    Acquire(RequestId, Scope),
    /// Asks for a hold only if it can be had at once.
    Try(RequestId, Scope),
    /// Gives up a hold, or a place in line. It has no answer.
    Release(RequestId),
    /// It holds nothing, and will never ask again. This goes to every replica.
    Leave,
    /// Asks for a page of the holds and waiters. Any candidate may, without being a member.
    List(Cursor),
}

/// A message from the active.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// Asks the member to heed only this connection from now on, and to restate its holds on it.
    Bind {
        /// The active that speaks.
        epoch: Epoch,
        /// Above the member's present binding, or the same if this active gave it that.
        binding: Binding,
    },
    /// None of the member's holds goes to anyone else for a while.
    Renewed {
        /// The `sent` of the beat that this answers.
        from: Moment,
        /// For how long, counted from `from`.
        #[serde(with = "millis")]
        lease: Duration,
    },
    /// The member may ask for holds.
    Open,
    /// The active has forgotten the member's waiters, and ignores new ones until the next `Open`.
    Closed,
    /// These requests are now holds.
    Granted(Vec<(RequestId, Token)>),
    /// These requests are over.
    Denied {
        /// Why.
        denial: Denial,
        /// The same in words, with the active's own limits.
        message: String,
        /// The requests.
        ids: Vec<RequestId>,
    },
    /// Why the member is not open.
    Blocked {
        /// What is in the way.
        obstacle: ObstacleKind,
        /// The obstacle in words, with its cure.
        message: String,
    },
    /// The member's pod is being deleted.
    Terminating,
    /// Answers [`Request::List`].
    Page(Page),
    /// The replicas' addresses have changed. A standby sends this too.
    Peers(Vec<String>),
}

/// Where a page begins: at this member, by the active's own numbering, and at this request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor(pub u64, pub RequestId);

/// Some of a lock's holds and waiters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The active that speaks. A cursor means nothing to another.
    pub epoch: Epoch,
    /// The cursor that was asked for.
    pub from: Cursor,
    /// The holds and waiters.
    pub entries: Vec<Listed>,
    /// `None` on the last page.
    pub next: Option<Cursor>,
    /// A member that may hold keys has yet to say which.
    pub partial: bool,
}

/// A hold, or a request that waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// The member's pod.
    pub pod: PodName,
    /// The member.
    pub agent: AgentId,
    /// What it holds, or waits for.
    pub scope: Scope,
    /// The token of a hold.
    pub token: Option<Token>,
    /// For a waiter: lower is served first.
    pub arrival: Option<u64>,
}
