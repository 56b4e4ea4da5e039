//! A request for a hold, and the ways to wait for it.

use std::time::Duration;

use tenure_protocol::keys::Scope;
use tenure_protocol::keys::limits::Denial;
use tokio::time::timeout;

use super::hold::Claim;
use super::{Hold, KeyLock};
use crate::Error;
use crate::bid::FIRST_ANSWER;

/// Keys that are to be held together. Dropping a future of this leaves nothing behind, even if its grant is on the way.
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is acquired"]
pub struct KeyRequest {
    lock: KeyLock,
    scope: Scope,
}

impl KeyRequest {
    pub(super) fn new(lock: KeyLock, scope: Scope) -> Self {
        Self { lock, scope }
    }

    /// Lets other shared holds have the same keys. A reader still waits behind a writer that asked first.
    pub fn shared(mut self) -> Self {
        self.scope.shared = true;
        self
    }

    /// Waits in line, also through an outage or a suspension. It fails on a limit, on a lock that does not exist, and
    /// on one that is not open to this pod.
    pub async fn acquire(self) -> Result<Hold, Error> {
        self.ask(true).await
    }

    /// Waits in line for up to `wait`, and then returns [`Error::Busy`], or what keeps this member from any hold.
    /// With no time to wait, it is [`Self::try_acquire`].
    pub async fn acquire_within(self, wait: Duration) -> Result<Hold, Error> {
        if wait.is_zero() {
            return self.try_acquire().await;
        }
        let lock = self.lock.clone();
        timeout(wait, self.ask(true)).await.unwrap_or_else(|_| {
            let is_served = lock.0.shared.with(|state| state.member.is_served(tenure_io::clock::moment()));
            let busy = || Error::denied(Denial::Busy);
            Err(if is_served { busy() } else { lock.hindrance().unwrap_or_else(Error::no_answer) })
        })
    }

    /// Asks once, and returns the controller's first answer. It waits up to eight seconds for that.
    pub async fn try_acquire(self) -> Result<Hold, Error> {
        timeout(FIRST_ANSWER, self.ask(false)).await.unwrap_or_else(|_| Err(Error::no_answer()))
    }

    async fn ask(self, waits: bool) -> Result<Hold, Error> {
        let Self { lock, mut scope } = self;
        scope.normalize().map_err(Error::denied)?;
        let (id, reply) = lock.0.shared.acquire(scope, waits)?;
        let claim = Claim { shared: lock.0.shared.clone(), id };
        let token = reply.await.unwrap_or_else(|_| Err(Error::no_answer()))?;
        Ok(Hold::new(claim, token))
    }
}
