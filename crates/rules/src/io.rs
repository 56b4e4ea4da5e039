//! Everything that goes into a [`Replica`](super::Replica), and everything that comes out.
//!
//! An action that names an input as its answer must get exactly one, however it fared. A write whose outcome is
//! unknown may land at any later time.

use std::time::Duration;

use tenure_protocol::keys::{Answer, Request};
use tenure_protocol::{Cause, Notice, Report};

use crate::api::{
    AgentId, Installation, LockId, LockStatus, LockUid, Namespace, NodeName, PodName, PodUid, Token,
};
use crate::{LeaseRecord, LeaseView, Lock, Mark, Note, Peer, Pod, StoreFault, Version};

/// Something that happened.
#[derive(Clone, Debug)]
pub enum Input {
    /// A list or a watch showed this lock.
    Lock(Box<Lock>),
    /// The lock with this UID is gone.
    LockDeleted(LockId, LockUid),
    /// A list or a watch showed this pod.
    Pod(Box<Pod>),
    /// The pod with this UID is gone.
    PodDeleted(Namespace, PodName, PodUid),
    /// A node was cordoned (true) or uncordoned.
    Cordon(NodeName, bool),
    /// A watch of locks or pods has broken off, and cannot go on from where it was.
    WatchLost,
    /// Answers [`Action::Resync`] for one namespace, or for all. One that cannot be listed stops no other.
    Synced(ListId, Option<Namespace>),
    /// Answers [`Action::AwaitNode`].
    NodeSeen(LockId, WaitId),
    /// Answers [`Action::AwaitReplicas`] with the id of one that has ended.
    ReplicaEnded(String),
    /// Answers [`Action::AwaitInstallation`].
    InstallationGone(Installation),
    /// Answers [`Action::WriteStatus`].
    StatusWritten(LockId, Outcome<Box<Lock>>),
    /// Answers [`Action::WriteMark`].
    MarkWritten(MarkWrite, Outcome<Box<Pod>>),
    /// Answers [`Action::Key`].
    KeyDone(KeyRequest, Result<KeyReply, StoreFault>),
    /// A watch showed the controller's Lease. This only saves time.
    LeaseSeen(Box<LeaseView>),
    /// Answers [`Action::ReadLease`] or [`Action::WriteLease`].
    LeaseAnswered(LeaseAnswer),
    /// Answers [`Action::Post`] with every note on the board; `None` if Redis failed.
    Board(Option<Vec<Note>>),
    /// An agent has proved which pod it runs in.
    Connected(SessionId, Box<Identity>),
    /// An agent spoke.
    Report(SessionId, Report),
    /// An agent spoke on a connection for keys. Those of one connection come in order, and none is left out.
    Requests(SessionId, Vec<Request>),
    /// Asks for [`Action::Vetted`] on a connection for keys, whether or not it has been reported as connected.
    Vet(SessionId, Box<Identity>),
    /// An agent's connection closed.
    Disconnected(SessionId),
    /// The process is to exit. [`Action::Exit`] follows.
    Shutdown,
}

/// Something to do.
#[derive(Clone, Debug)]
pub enum Action {
    /// List all locks and pods afresh with a consistent read, report each, report as deleted those
    /// that were reported before and are missing, and then answer [`Input::Synced`]. Keep trying.
    /// A later `Resync` replaces this one.
    Resync(ListId),
    /// Answer [`Input::NodeSeen`] once the node gives this sign. Keep trying.
    AwaitNode(LockId, WaitId, NodeName, NodeSign),
    /// That sign is no longer wanted.
    CancelNodeWait(WaitId),
    /// Answer [`Input::ReplicaEnded`] for each of these processes once there is proof that it has ended. Keep trying.
    /// A later `AwaitReplicas` replaces this one.
    AwaitReplicas(Vec<Peer>),
    /// Answer [`Input::InstallationGone`] once there is proof that this one no longer exists. Keep trying.
    AwaitInstallation(Installation),
    /// Replace a lock's status, and answer [`Input::StatusWritten`].
    WriteStatus(Box<StatusWrite>),
    /// Make a pod carry exactly this mark for a lock, and answer [`Input::MarkWritten`].
    WriteMark(MarkWrite),
    /// Run a script in Redis, and for a `Claim` or an `Extend` answer [`Input::KeyDone`].
    Key(KeyRequest),
    /// Read the controller's Lease consistently, and answer [`Input::LeaseAnswered`].
    ReadLease,
    /// Replace the controller's Lease if it has this version, or with `None` create it, and answer
    /// [`Input::LeaseAnswered`].
    WriteLease(Option<Version>, Box<LeaseRecord>),
    /// Replace this replica's note on the board in Redis, and answer [`Input::Board`].
    Post(Note),
    /// Send this to an agent.
    Notify(SessionId, Notice),
    /// Send this on a connection for keys, after all that went before it; or else close the connection.
    Answer(SessionId, Answer),
    /// Whether the cache shows that this connection may carry holds. One that may not can be closed to make room.
    Vetted(SessionId, bool),
    /// Close a connection that the same agent has replaced. The rules have already forgotten it.
    Close(SessionId),
    /// Tell all agents that these are now the replicas' addresses.
    Peers(Vec<String>),
    /// Log, count and publish this. Dropping it harms no term.
    Announce(Box<Announcement>),
    /// The replica has given up any authority, so the process may end.
    Exit,
}

/// What a node can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeSign {
    /// Its kubelet has renewed its Lease, after a read that was made when the wait began.
    Heartbeat,
    /// A read that was made since the wait began finds it Ready.
    Ready,
    /// Such a read finds the taint `node.kubernetes.io/out-of-service`, by which an operator says that it is off.
    OutOfService,
}

/// How a write with a precondition fared.
#[derive(Clone, Debug)]
pub enum Outcome<T> {
    /// It was applied, with this result.
    Applied(T),
    /// The precondition failed. This is what a read made after that found; `None` if the object with
    /// that UID is gone.
    Superseded(Option<T>),
    /// The API server refused it, and would again: RBAC, a webhook or validation.
    Refused(String),
    /// It may have been applied, or may yet be.
    Unknown,
}

/// How a request for the controller's Lease fared.
#[derive(Clone, Debug)]
pub enum LeaseAnswer {
    /// The write was applied, and the Lease now has this version.
    Written(Version),
    /// A read found this; `None` if there is no Lease. After a write, it means that the precondition
    /// failed and that this is what a read made after that found.
    Found(Option<Box<LeaseView>>),
    /// No telling. A write may have been applied, or may yet be.
    Failed,
}

/// A new status, with its preconditions.
#[derive(Clone, Debug)]
pub struct StatusWrite {
    /// The lock.
    pub lock: LockId,
    /// The UID that it must have.
    pub uid: LockUid,
    /// The version that it must have.
    pub version: Version,
    /// The whole status.
    pub status: LockStatus,
}

/// A new mark for a pod, with its preconditions.
#[derive(Clone, Debug)]
pub struct MarkWrite {
    /// The lock, in the pod's namespace.
    pub lock: LockId,
    /// The pod.
    pub pod: PodName,
    /// The UID that it must have.
    pub uid: PodUid,
    /// The version that it must have.
    pub version: Version,
    /// What it is to carry. The default mark removes everything.
    pub mark: Mark,
    /// Also raise the pod's generation, by a change to its spec that has no other effect.
    pub nudge: bool,
}

/// An operation on the Redis key of one term. Running it twice, or late, is harmless.
///
/// The term's value is [`value_prefix`](crate::api::names::value_prefix) followed by the token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRequest {
    /// The lock that the answer is for.
    pub lock: LockId,
    /// The Redis key.
    pub key: String,
    /// The lock's UID, from which the value is made.
    pub uid: LockUid,
    /// The term's token.
    pub token: Token,
    /// Status does not name the term yet. Its value then ends in
    /// [`AHEAD_SUFFIX`](crate::api::names::AHEAD_SUFFIX), and either form counts as its own.
    pub ahead: bool,
    /// What to do.
    pub operation: KeyOperation,
}

/// What to do with a term's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOperation {
    /// For a grant: take a key that is missing or has this token, whose term is known to be over; or extend the
    /// term's own value.
    Claim(Duration, Option<Token>),
    /// For a running term: take a key that is missing or has a lower token, or extend the term's own value.
    Renew(Duration),
    /// For a shared key: extend the term's own value, and never set one.
    Extend(Duration),
    /// Delete the key if it has the term's value.
    Release,
}

/// What Redis found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyReply {
    /// The key had the term's value, and was extended or deleted.
    Kept,
    /// The key now has the term's value, and did not before.
    Taken,
    /// The key is missing, and was left so.
    Missing,
    /// To a claim: the key has the value of this other term of the same lock, and expires after this long.
    OtherTerm(Token, Duration),
    /// The key has another value, which expires after this long.
    Foreign(Duration),
    /// The key has another value, which never expires.
    ForeignForever,
    /// The key is not a string.
    WrongType,
}

/// Names one agent connection to this replica. Later connections have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// Names one [`Action::Resync`]. The default stands for the lists with which a process starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ListId(pub u64);

/// Names one wait for a [`NodeSign`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitId(pub u64);

/// Who is on the other end of a connection.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The lock it asks about, in the namespace of its pod.
    pub lock: LockId,
    /// Its pod, from its credentials.
    pub pod: PodName,
    /// Its pod's UID, from its credentials.
    pub pod_uid: PodUid,
    /// The process.
    pub agent: AgentId,
    /// Whether it wants [`Notice::Leader`].
    pub observe: bool,
    /// Whether the connection is for keys.
    pub keys: bool,
    /// Whether it is `tenure run`.
    pub runs_a_command: bool,
}

/// Something that users should hear of.
#[derive(Clone, Debug)]
pub struct Announcement {
    /// The lock.
    pub lock: LockId,
    /// The lock's UID, unless it has been deleted.
    pub uid: Option<LockUid>,
    /// What happened.
    pub news: News,
}

/// What happened to a lock.
#[derive(Clone, Debug)]
pub enum News {
    /// A term began.
    Granted {
        /// The holder.
        pod: PodName,
        /// Its token.
        token: Token,
        /// Its slot.
        slot: u8,
        /// How long this took from the moment that a slot was free and a candidate eligible.
        latency: Duration,
    },
    /// A term ended.
    Ended {
        /// The holder.
        pod: PodName,
        /// Its token.
        token: Token,
        /// Why.
        cause: Cause,
    },
    /// An agent waits for a lock that it cannot have until someone mends something. This is about its pod.
    DeadEnd {
        /// The pod.
        pod: PodName,
        /// Its UID.
        uid: PodUid,
        /// The problem and its cure.
        message: String,
    },
    /// Something needs a user's attention.
    Warning {
        /// A fixed name for the kind of problem.
        reason: &'static str,
        /// The problem and its cure.
        message: String,
    },
}
