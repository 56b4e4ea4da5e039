//! Sorts the errors of Redis into faults.
//!
//! A server's own text is never passed on: it varies, and may quote a password.

use redis::{ErrorKind, RedisError};
use tenure_rules::StoreFault;

/// The first phrase that an error's text contains decides. Codes alone would not do: Redis 6 wraps
/// errors in scripts, and the Cluster client turns those of connecting into text.
const PHRASES: &[(&str, StoreFault)] = &[
    ("unknown command", StoreFault::UnknownCommand),
    ("no permissions", StoreFault::Denied),
    ("No permissions", StoreFault::Denied),
    ("The user executing the script", StoreFault::Denied),
    ("invalid peer certificate", StoreFault::Certificate),
    ("WRONGPASS", StoreFault::Credentials),
    ("NOAUTH", StoreFault::Credentials),
    ("without any password configured", StoreFault::Credentials),
    ("protected mode", StoreFault::Credentials),
    ("read only replica", StoreFault::ReadOnly),
    ("Link with MASTER is down", StoreFault::ReadOnly),
    ("is loading the dataset", StoreFault::Loading),
    ("when used memory", StoreFault::OutOfMemory),
    ("MISCONF", StoreFault::CannotSave),
    ("NOREPLICAS", StoreFault::TooFewReplicas),
    ("busy running a script", StoreFault::Busy),
    ("max number of clients", StoreFault::TooManyClients),
    ("DB index is out of range", StoreFault::NoDatabase),
    ("WRONGTYPE", StoreFault::BoardType),
    ("not allowed in cluster mode", StoreFault::IsCluster),
    ("cluster support disabled", StoreFault::NotCluster),
    ("No such master", StoreFault::UnknownPrimary),
];

pub fn fault_of(error: &RedisError) -> StoreFault {
    let text = error.to_string();
    match (error.code(), PHRASES.iter().find(|(phrase, _)| text.contains(phrase))) {
        (Some("NOPERM"), _) => StoreFault::Denied,
        (Some("NOSCRIPT"), _) => StoreFault::NoScript,
        (Some("MOVED" | "ASK"), _) => StoreFault::IsCluster,
        (Some("CLUSTERDOWN"), _) => StoreFault::ClusterDown,
        (_, Some((_, fault))) => fault.clone(),
        _ if error.kind() == ErrorKind::AuthenticationFailed => StoreFault::Credentials,
        _ if error.kind() == ErrorKind::Parse => StoreFault::NotRedis,
        (Some(code), None) => StoreFault::Refused(code.chars().take(20).collect()),
        (None, None) => StoreFault::Unreachable,
    }
}

/// False where the right server has answered, and would say the same on a new connection.
pub fn may_heal_by_reconnecting(fault: &StoreFault) -> bool {
    !matches!(
        fault,
        StoreFault::Denied
            | StoreFault::OutOfMemory
            | StoreFault::CannotSave
            | StoreFault::TooFewReplicas
            | StoreFault::Busy
            | StoreFault::NoScript
            | StoreFault::BoardType
            | StoreFault::Refused(_)
    )
}
