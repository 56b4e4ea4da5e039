//! The entry to the library.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_protocol::ObstacleKind;
use tenure_protocol::keys::limits::Denial;

use super::dialer::{Caller, Dialer};
use super::{Bid, KeyListing, KeyLock, Term};

/// Where the chart puts the controller.
pub const DEFAULT_CONTROLLER: &str = "tenure.tenure-system.svc:7443";
/// Where the examples mount the pod's token.
pub const DEFAULT_TOKEN_FILE: &str = "/var/run/secrets/tenure/token";
/// Where the examples mount the CA.
pub const DEFAULT_CA_FILE: &str = "/var/run/secrets/tenure/ca.crt";

/// Where the controller is, and how each side proves itself. The defaults suit the chart.
#[derive(Clone, Debug)]
pub struct Config {
    /// Replicas or a headless Service, each as `host:port`. One that answers is enough to find the rest.
    pub controllers: Vec<String>,
    /// A pod-bound `ServiceAccount` token with audience `tenure`. It is read for each connection.
    pub token_file: PathBuf,
    /// The certificate from the `ConfigMap` `tenure-ca`. It is read for each connection.
    pub ca_file: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            controllers: vec![DEFAULT_CONTROLLER.to_owned()],
            token_file: DEFAULT_TOKEN_FILE.into(),
            ca_file: DEFAULT_CA_FILE.into(),
        }
    }
}

/// Why a bid has no term, or a request no hold. Each message names the cause and its cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Someone else is known to hold the lock.
    #[error("{0}")]
    Busy(String),
    /// No controller answers, or it can grant nothing: the lock is suspended, or a store is down.
    #[error("{0}")]
    Unavailable(String),
    /// The pod's namespace has no lock of this name. That may change.
    #[error("{0}")]
    NoSuchLock(String),
    /// The token is not valid, or the lock is not open to this pod. That may change.
    #[error("{0}")]
    Refused(String),
    /// The token is of the wrong kind, or the name is not a lock's. Waiting cannot help.
    #[error("{0}")]
    Misconfigured(String),
    /// A key is empty or too long, or a request has no keys or too many.
    #[error("{0}")]
    InvalidKey(String),
    /// The request for keys is past a limit of rate, count or memory. The holds that exist go on.
    #[error("{0}")]
    Limit(String),
}

impl Error {
    pub(crate) fn blocked(obstacle: ObstacleKind, message: String) -> Self {
        match obstacle {
            ObstacleKind::Busy => Self::Busy(message),
            ObstacleKind::Refused => Self::Refused(message),
            ObstacleKind::NoSuchLock => Self::NoSuchLock(message),
            ObstacleKind::Unavailable => Self::Unavailable(message),
        }
    }

    /// For `tenure dev`, which has no controller to word a denial.
    #[doc(hidden)]
    pub fn denied(denial: Denial) -> Self {
        Self::denied_as(denial, denial.to_string())
    }

    pub(crate) fn denied_as(denial: Denial, message: String) -> Self {
        match denial {
            Denial::Busy => Self::Busy(message),
            Denial::KeyLength | Denial::KeyCount => Self::InvalidKey(message),
            _ => Self::Limit(message),
        }
    }

    /// For `tenure sidecar`.
    #[doc(hidden)]
    pub fn no_answer() -> Self {
        Self::Unavailable("no active controller has answered; run `tenure doctor`".to_owned())
    }
}

/// Asks for locks as one pod. Clones share their credentials, TLS configuration, DNS answers and memberships.
#[derive(Clone)]
pub struct Client {
    dialer: Arc<Dialer>,
    key_locks: Arc<Mutex<BTreeMap<String, KeyLock>>>,
}

impl Client {
    /// Makes a client. Nothing is read or dialled until the first bid.
    pub fn new(config: Config) -> Self {
        Self { dialer: Arc::new(Dialer::new(config)), key_locks: Arc::default() }
    }

    /// A client for another pod, which shares this one's TLS configuration and DNS answers.
    #[must_use]
    pub fn with_token_file(&self, token_file: impl Into<PathBuf>) -> Self {
        Self { dialer: Arc::new(self.dialer.with_token_file(token_file.into())), key_locks: Arc::default() }
    }

    /// Waits for a term on `lock`, through everything but [`Error::Misconfigured`].
    pub async fn acquire(&self, lock: &str) -> Result<Term, Error> {
        self.bid(lock).acquire().await
    }

    /// Asks once, and returns the controller's first answer.
    pub async fn try_acquire(&self, lock: &str) -> Result<Term, Error> {
        self.bid(lock).acquire_within(Duration::ZERO).await
    }

    /// Connects for `lock`, without asking for it yet. Bids exclude each other, also within one process.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn bid(&self, lock: &str) -> Bid {
        Bid::start(self.dialer.clone(), Caller::new(lock))
    }

    /// As [`Self::bid`], and the bid's [`Observer`](super::Observer) also learns who leads.
    pub fn observing_bid(&self, lock: &str) -> Bid {
        Bid::start(self.dialer.clone(), Caller { observe: true, ..Caller::new(lock) })
    }

    /// As [`Self::bid`] or [`Self::observing_bid`], for `tenure run`.
    #[doc(hidden)]
    pub fn bid_for_a_command(&self, lock: &str, observe: bool) -> Bid {
        Bid::start(self.dialer.clone(), Caller { observe, command: true, ..Caller::new(lock) })
    }

    /// The keys under a lock in mode `Keys`. The first call makes this client a member of it, and later ones share that.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn keys(&self, lock: &str) -> KeyLock {
        let mut known = self.key_locks.lock();
        known.get(lock).filter(|known| !known.is_closed()).cloned().unwrap_or_else(|| {
            let joined = KeyLock::join(self.dialer.clone(), lock);
            known.retain(|_, known| !known.is_closed());
            known.insert(lock.to_owned(), joined.clone());
            joined
        })
    }

    /// Lists who holds and who waits under a lock in mode `Keys`, without becoming a member. The list is read in pages,
    /// so it is no snapshot.
    pub async fn list_keys(&self, lock: &str) -> Result<KeyListing, Error> {
        super::keys::list(self.dialer.clone(), lock).await
    }
}
