//! The frames of a connection between an agent and a replica.
//!
//! The agent sends a [`Hello`], the replica answers with a [`Message`], and from then on the agent sends
//! only [`Report`](crate::Report)s, unless both have agreed on [`keys`](crate::keys). Add only optional fields and new kinds of message.

use serde::{Deserialize, Serialize};

use crate::{AgentId, LockName, Notice, PodName};

/// The protocol and its version, as TLS negotiates it.
pub const ALPN: &[u8] = b"tenure/1";
/// The name in every replica's certificate. Agents dial pod IPs, which no certificate could list.
pub const SERVER_NAME: &str = "controller.tenure.dev";
/// The audience of an agent's token.
pub const AUDIENCE: &str = "tenure";
/// The largest frame, in bytes.
pub const MAX_FRAME: usize = 16 * 1024;
/// The Secret with the CA in the controller's namespace, and the `ConfigMap` with its certificate in others.
pub const CA_NAME: &str = "tenure-ca";

/// An agent's first frame. It has no `Debug`, so that its secrets cannot reach a log.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The lock, in the namespace of the agent's pod.
    pub lock: LockName,
    /// The agent.
    pub agent: AgentId,
    /// Whether to send [`Notice::Leader`].
    #[serde(default)]
    pub observe: bool,
    /// The connection is for [`keys`](crate::keys).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keys: bool,
    /// It is `tenure run`, whose last report of a term has the exit code of its command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub command: bool,
    /// A pod-bound `ServiceAccount` token.
    pub token: String,
    /// The ticket from an earlier [`Welcome`] of any replica.
    #[serde(default)]
    pub ticket: Option<String>,
}

/// A frame from a replica.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Message {
    /// The agent is admitted.
    Welcome(Welcome),
    /// The agent is not admitted, and the connection closes.
    Refusal(Refusal),
    /// The replicas have changed.
    Peers {
        /// Their addresses, as `ip:port`.
        peers: Vec<String>,
    },
    /// The active speaks about the lock.
    Notice {
        /// What it says.
        notice: Notice,
    },
    /// From a newer controller.
    #[serde(other)]
    Unknown,
}

/// The answer to a good [`Hello`].
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// Random for each process, so that an agent can tell two addresses of one replica apart from two replicas.
    pub replica: u32,
    /// The pod that the agent acts as.
    pub pod: PodName,
    /// The replicas' addresses, as `ip:port`.
    pub peers: Vec<String>,
    /// Proves the same identity to any replica, without the API server.
    pub ticket: String,
    /// The hello asked for [`keys`](crate::keys), and this replica knows them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keys: bool,
}

/// The answer to a bad [`Hello`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// Whether asking again can help.
    pub ground: Ground,
    /// The cause and its cure.
    pub message: String,
}

/// Why an agent is not admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ground {
    /// The agent is set up wrongly, and no fresh token will mend that.
    Misconfigured,
    /// The token is not valid. The next one may be.
    Unauthenticated,
    /// The replica is at a limit, or cannot reach the API server.
    #[serde(other)]
    Unavailable,
}
