//! How much of a replica agents may use. `docs/sizing.md` adds these up against the chart's memory limit.

use std::fmt::Display;
use std::io;
use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::ration::Ration;

const CONNECTIONS: usize = 11_000;
const UNAUTHENTICATED: usize = 1024;
pub const CONNECTIONS_PER_POD: usize = 2048;
/// These count as connections too, and have far larger buffers.
pub const KEY_CONNECTIONS: usize = 1024;
pub const KEY_CONNECTIONS_PER_NAMESPACE: usize = 768;
pub const KEY_CONNECTIONS_PER_POD: usize = 128;

/// A second. Leaves room for a lock that changes hands every 0.1 ms.
pub const REPORTS_PER_CONNECTION: NonZeroU32 = NonZeroU32::new(10_000).unwrap();
/// Leaves room for 1,000 locks with the shortest lease.
pub const REPORTS_PER_POD: NonZeroU32 = NonZeroU32::new(20_000).unwrap();
pub const REPORTS_PER_NAMESPACE: NonZeroU32 = NonZeroU32::new(30_000).unwrap();

/// The limits that depend on how many files the process may open.
pub struct Limits {
    pub connections: usize,
    /// Connections before their hello.
    pub lobby: usize,
    /// Connections that await a `TokenReview`.
    pub reviews: usize,
}

impl Limits {
    /// Raises the limit on open files, and leaves some of them for Redis and the API server.
    pub fn claim_open_files() -> io::Result<Self> {
        let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, files, files)?;
        let files = usize::try_from(files).unwrap_or(usize::MAX);
        let lobby = (files / 16).min(UNAUTHENTICATED);
        Ok(Self { connections: (files / 4 * 3).min(CONNECTIONS), lobby, reviews: lobby / 2 })
    }
}

/// A limit that agents have met. It reads as the cause and its cure, both for the agent and for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Limit {
    #[error(
        "the controller is at its limit of {0} connections, and this namespace has its share of them; add another \
         installation"
    )]
    Connections(usize),
    #[error("this pod is at its limit of {0} connections; spread its locks over more pods")]
    PodConnections(usize),
    #[error(
        "the controller is at its limit of {KEY_CONNECTIONS} connections for keys, or this namespace at its limit of \
         {KEY_CONNECTIONS_PER_NAMESPACE}; add another installation"
    )]
    KeyConnections,
    #[error("this pod is at its limit of {0} connections for keys; share one client in each process")]
    PodKeyConnections(usize),
    #[error("the controller is at its limit of {0} connections that have not said hello")]
    Lobby(usize),
    #[error("the controller is at its limit of {0} tokens that await review; try again")]
    Reviews(usize),
    #[error(
        "the token has awaited review for the limit of {0:?}; check the API server's health, and try again"
    )]
    ReviewWait(Duration),
    #[error("this {0} is at its limit of {1} reports a second, and is slowed down")]
    Reports(&'static str, NonZeroU32),
    #[error("this agent is at its limit of {0} unread notices")]
    Unread(usize),
    #[error("this agent has sent a frame over its limit of {0} bytes")]
    Frame(usize),
    #[error("this agent has sent more than its limit of {0} bytes without ending a frame")]
    Unframed(usize),
}

impl Limit {
    /// Logs that `party`, a namespace or an address, has met this limit, unless that was logged lately.
    pub fn log(self, party: &impl Display, pod: Option<&str>) {
        static EACH: LazyLock<Ration<(Limit, String)>> =
            LazyLock::new(|| Ration::new(1, Duration::from_mins(1)));
        static ALL: LazyLock<Ration<Limit>> = LazyLock::new(|| Ration::new(20, Duration::from_secs(1)));

        if EACH.allows(&(self, party.to_string())) && ALL.allows(&self) {
            tracing::warn!(from = %party, pod, "agents have met a limit: {self}");
        }
    }

    /// The limit that caused `error`, if one did.
    pub fn behind(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}
