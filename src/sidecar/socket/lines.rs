//! The lines that a client sends and gets.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_client::{Error, Scope, Token};
use tenure_protocol::{Key, LockName, PodName};

use crate::naming;

/// The most bytes of a line, with its newline.
pub const LONGEST_LINE: usize = 65_536;

/// Names a request and its hold on one connection.
pub type Id = u64;

/// Why the sidecar closes a connection.
#[derive(Debug, thiserror::Error)]
pub enum Breach {
    #[error("a line has more than {LONGEST_LINE} bytes")]
    TooLong,
    #[error("a line is not UTF-8")]
    NotText,
    #[error("a line is not a JSON object with an integer \"id\"")]
    Malformed,
    #[error("the id {0} is in use")]
    IdInUse(Id),
    #[error("its socket has failed: {0}")]
    System(#[from] io::Error),
}

/// All requests share one shape, which serde reads several times faster than an enum with a tag.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    id: Id,
    op: Op,
    now: Option<u64>,
    lock: Option<LockName>,
    keys: Option<Vec<Key>>,
    shared: Option<bool>,
    wait_ms: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Op {
    Lock,
    Lead,
    Release,
    Leader,
    Ping,
}

pub struct Line {
    pub id: Id,
    /// The client's clock, in milliseconds.
    pub now: Option<u64>,
    pub request: Result<Request, Failure>,
}

pub enum Request {
    Ask(LockName, Question),
    Release,
    Ping,
}

/// A request whose answer takes time.
pub enum Question {
    Lock(Scope, Option<Duration>),
    Lead(Option<Duration>),
    Leader,
}

impl Line {
    pub fn read(text: &str) -> Result<Self, Breach> {
        #[derive(Deserialize)]
        struct Named {
            id: Id,
        }

        // Serde would also take a list for a struct.
        if !text.trim_start().starts_with('{') {
            return Err(Breach::Malformed);
        }
        match serde_json::from_str::<Fields>(text) {
            Ok(fields) => Ok(Self { id: fields.id, now: fields.now, request: fields.into_request() }),
            Err(error) => {
                let Named { id } = serde_json::from_str(text).map_err(|_| Breach::Malformed)?;
                Ok(Self { id, now: None, request: Err(Failure::bad_request(&error)) })
            }
        }
    }
}

impl Fields {
    fn into_request(self) -> Result<Request, Failure> {
        let missing = |field| Failure::bad_request(&format_args!("missing field `{field}`"));
        let wait = self.wait_ms.map(Duration::from_millis);
        let question = match self.op {
            Op::Lock | Op::Lead | Op::Ping if self.now.is_none() => return Err(missing("now")),
            Op::Release => return Ok(Request::Release),
            Op::Ping => return Ok(Request::Ping),
            Op::Leader => Question::Leader,
            Op::Lead => Question::Lead(wait),
            Op::Lock => {
                let keys = self.keys.ok_or_else(|| missing("keys"))?.into_iter().collect();
                let mut scope = Scope { keys, shared: self.shared.unwrap_or_default() };
                scope.normalize().map_err(Error::denied)?;
                Question::Lock(scope, wait)
            }
        };
        let lock = self.lock.ok_or_else(|| missing("lock"))?;
        naming::lock_name(&lock).map_err(|why| {
            Error::NoSuchLock(format!("name a DistributedLock in the pod's own namespace: {why}"))
        })?;
        Ok(Request::Ask(lock, question))
    }
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    Granted {
        id: Id,
        token: Token,
        slot: u8,
        until: u64,
        margin: u64,
    },
    Renewed {
        ids: Vec<Id>,
        until: u64,
    },
    Stop {
        id: Id,
        message: String,
    },
    Lost {
        id: Id,
        message: String,
    },
    Leader {
        id: Id,
        name: Option<PodName>,
    },
    Pong {
        id: Id,
    },
    Error {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<Id>,
        #[serde(flatten)]
        failure: Failure,
    },
}

#[derive(Serialize)]
pub struct Failure {
    kind: Kind,
    message: String,
}

#[derive(Serialize)]
enum Kind {
    Busy,
    Unavailable,
    NoSuchLock,
    Refused,
    InvalidKey,
    Limit,
    BadRequest,
}

impl Failure {
    pub fn bad_request(why: &dyn std::fmt::Display) -> Self {
        let message = format!("{why}; mend the client by docs/socket.md, or upgrade the sidecar");
        Self { kind: Kind::BadRequest, message }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Busy(_) => Kind::Busy,
            Error::NoSuchLock(_) => Kind::NoSuchLock,
            Error::Refused(_) | Error::Misconfigured(_) => Kind::Refused,
            Error::InvalidKey(_) => Kind::InvalidKey,
            Error::Limit(_) => Kind::Limit,
            _ => Kind::Unavailable,
        };
        Self { kind, message: error.to_string() }
    }
}
