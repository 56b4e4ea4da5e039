//! What can keep a lock from being granted, and the words for it.

use tenure_protocol::keys::limits::{MEMBERS_IN_A_POD, MEMBERS_OF_A_LOCK};
use tenure_protocol::{ObstacleKind, PodName};

use crate::api::{Reason, names};
use crate::context::Context;
use crate::{KeyReply, Lock, StoreFault};

pub const FORBIDDEN_KEY: &str = "this installation does not allow this sharedKey for this namespace: add a prefix \
    of it to the chart value sharedKeys. Tenure's own keys are never allowed";
pub const SUSPENDED: &str = "spec.suspend is set: unset it to grant the lock again";
pub const RESTING: &str = "spec.minIntervalSeconds has not passed since the last term began";

pub const LOST_MEMBERS: &str = "the controller has been interrupted, or has just started, and cannot rule out members \
    that status has lost: it grants keys once their lease has run out";

/// What keeps one waiter from a term, or one member from new holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoLock,
    OtherInstallation,
    PodMode,
    KeysMode,
    NotKeysMode,
    ForbiddenKey,
    PodGone,
    NotCandidate,
    TokenAhead,
    Suspended,
    Held,
    AwaitingProof,
    Resting,
    RestingWithoutSuccess,
    MemberInDoubt,
    LostMembers,
    TooManyMembers,
    TooManyMembersInAPod,
    Unrecorded,
    ApiUnavailable,
    Key(KeyObstacle),
}

/// Why a grant could not take its Redis key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyObstacle {
    Foreign,
    ForeignForever,
    WrongType,
    /// The key belongs to a term of this lock that the active does not know.
    LostTerm,
    Store(StoreFault),
}

impl Obstacle {
    /// What the waiter in this pod is told.
    pub fn describe(&self, cx: &Context, stored: Option<&Lock>, pod: &PodName) -> (ObstacleKind, String) {
        use ObstacleKind::{Busy, NoSuchLock, Refused, Unavailable};

        let lock = cx.id;
        match self {
            Self::NoLock => (
                NoSuchLock,
                format!(
                    "there is no lock {lock}: check the name, apply a DistributedLock with mode: Agent or Keys, \
                     and make sure that the controller watches this namespace"
                ),
            ),
            Self::OtherInstallation => (
                Refused,
                format!("another installation of Tenure serves lock {lock}: point --controller at that one"),
            ),
            Self::PodMode => (
                Refused,
                format!(
                    "lock {lock} is in mode Pod: check the name, or delete it and create it again with mode: Agent"
                ),
            ),
            Self::KeysMode => (
                Refused,
                format!("lock {lock} is in mode Keys: name a key, with --key or in the client's call"),
            ),
            Self::NotKeysMode => (
                Refused,
                format!(
                    "lock {lock} has no keys: it is not in mode Keys. Name a lock that is, or take this one whole"
                ),
            ),
            Self::LostMembers => (Unavailable, format!("lock {lock} must wait: {LOST_MEMBERS}")),
            Self::TooManyMembers => (
                Refused,
                format!(
                    "lock {lock} is at its limit of {MEMBERS_OF_A_LOCK} members: share one client in each process"
                ),
            ),
            Self::TooManyMembersInAPod => (
                Refused,
                format!(
                    "pod {pod} is at its limit of {MEMBERS_IN_A_POD} members of lock {lock}: share one client in each \
                     process"
                ),
            ),
            Self::Unrecorded => (
                Unavailable,
                format!(
                    "the controller cannot record a member on pod {pod}: see `tenure status {} -n {}`",
                    lock.name, lock.namespace
                ),
            ),
            Self::ForbiddenKey => (Refused, format!("lock {lock}: {FORBIDDEN_KEY}")),
            Self::PodGone => {
                (Refused, format!("pod {pod} has finished or been deleted: use the token of a running pod"))
            }
            Self::NotCandidate => (
                Refused,
                format!(
                    "pod {pod} is not a candidate of lock {lock}: add it to spec.pods, or make spec.selector match it"
                ),
            ),
            Self::TokenAhead => (
                Refused,
                format!(
                    "this agent has had a higher token than lock {lock} can now issue, as when the lock and the \
                     controller's Lease are lost and a clock steps back: check what relies on its tokens, then restart it"
                ),
            ),
            Self::Suspended => (Unavailable, format!("lock {lock} is suspended, as {SUSPENDED}")),
            Self::Held => (Busy, format!("lock {lock} is held by another process")),
            Self::AwaitingProof => (
                Unavailable,
                format!(
                    "lock {lock} cannot be granted until its last holder is known to have stopped: see `tenure status {} -n {}`",
                    lock.name, lock.namespace
                ),
            ),
            Self::Resting => (Busy, format!("lock {lock} rests, as {RESTING}")),
            Self::RestingWithoutSuccess => (
                Unavailable,
                format!("the last work under lock {lock} is not known to have succeeded, and {RESTING}"),
            ),
            Self::MemberInDoubt => (
                Unavailable,
                format!(
                    "lock {lock} cannot be granted until an agent that may hold it answers: see `tenure status {} -n {}`",
                    lock.name, lock.namespace
                ),
            ),
            Self::ApiUnavailable => (
                Unavailable,
                format!(
                    "lock {lock} cannot be granted while the controller cannot write to the API server: see its log"
                ),
            ),
            Self::Key(key) => key.describe_to_a_waiter(cx, stored),
        }
    }
}

impl KeyObstacle {
    /// What Redis's answer to a claim means; `None` if the grant has the key.
    pub fn of(reply: &Result<KeyReply, StoreFault>) -> Option<Self> {
        Some(match reply {
            Ok(KeyReply::Kept | KeyReply::Taken) => return None,
            Ok(KeyReply::Foreign(_) | KeyReply::Missing) => Self::Foreign,
            Ok(KeyReply::ForeignForever) => Self::ForeignForever,
            Ok(KeyReply::WrongType) => Self::WrongType,
            Ok(KeyReply::OtherTerm(..)) => Self::LostTerm,
            Err(fault) => Self::Store(fault.clone()),
        })
    }

    fn describe_to_a_waiter(&self, cx: &Context, lock: Option<&Lock>) -> (ObstacleKind, String) {
        let (_, why) = self.describe(cx, lock);
        if matches!(self, Self::Foreign | Self::ForeignForever) {
            (ObstacleKind::Busy, format!("lock {} is held outside Tenure: {why}", cx.id))
        } else {
            (ObstacleKind::Unavailable, format!("lock {} cannot be granted: {why}", cx.id))
        }
    }

    /// What the lock's status says.
    pub fn describe(&self, cx: &Context, lock: Option<&Lock>) -> (Reason, String) {
        let (reason, what) = match self {
            Self::Store(fault) => return (Reason::StoreUnavailable, fault.to_string()),
            Self::Foreign => (
                Reason::HeldExternally,
                "has another party's value: the lock is granted when that is released or expires",
            ),
            Self::ForeignForever => {
                (Reason::HeldExternally, "has another party's value with no expiry: delete the key")
            }
            Self::WrongType => (Reason::HeldExternally, "has the wrong type, not a string: delete the key"),
            Self::LostTerm => (
                Reason::AwaitingProof,
                "belongs to a term that status does not name, as after a restore of etcd: \
                 the lock is granted when the key expires",
            ),
        };
        // A grant tries the slots in turn. Naming the one that failed would cost a status write for each try.
        let first = names::slot_key(&cx.settings.installation, cx.id, 0);
        let key = match lock.map(|lock| (&lock.spec.shared_key, lock.spec.slots)) {
            Some((Some(shared), _)) => shared.clone(),
            Some((None, 2..)) => format!("{first} (or that of another slot)"),
            _ => first,
        };
        (reason, format!("the Redis key {key} {what}"))
    }
}
