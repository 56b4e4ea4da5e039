//! The guard that a granted request becomes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tenure_io::clock;
use tenure_protocol::Token;
use tenure_protocol::contender::Held;
use tenure_protocol::keys::RequestId;

use super::shared::Shared;
use crate::Stop;

/// A request or a hold, which ends when this is dropped.
pub struct Claim {
    pub shared: Arc<Shared>,
    pub id: RequestId,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shared.release(self.id);
    }
}

/// A hold ran out before it was released, so another may have had its keys meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the hold was lost before it was released, since the controller did not renew its lease in time")]
pub struct Lost;

/// The right to work on some keys, renewed for as long as this value lives. Dropping it releases them.
#[must_use = "dropping a hold releases its keys"]
pub struct Hold {
    claim: Claim,
    token: Token,
}

impl Hold {
    pub(super) fn new(claim: Claim, token: Token) -> Self {
        Self { claim, token }
    }

    /// The fencing token: higher than that of every earlier hold on any of its keys.
    pub fn token(&self) -> Token {
        self.token
    }

    /// For how long from now nobody else can take its keys, whatever fails. Zero once it is lost, for good.
    pub fn valid_for(&self) -> Duration {
        self.held().map_or(Duration::ZERO, |held| held.valid_for(clock::moment()))
    }

    /// Resolves when renewals have stopped, and a quarter of the lease is left to wind the work down.
    pub async fn stopping(&self) -> Stop {
        self.wait_for(Stop::of).await.unwrap_or(Stop::Lapsed)
    }

    /// Resolves when the hold is lost, and the work must be abandoned at once.
    pub async fn lost(&self) {
        self.wait_for(|_| None::<()>).await;
    }

    /// Releases the keys as dropping does, and says whether they were held until now.
    pub fn release(self) -> Result<(), Lost> {
        self.held().map(drop).ok_or(Lost)
    }

    /// For `tenure run`. `None` once the hold is lost.
    #[doc(hidden)]
    pub fn held(&self) -> Option<Held> {
        self.claim.shared.held(self.claim.id)
    }

    /// For `tenure run`. Returns `None` once the hold is lost.
    #[doc(hidden)]
    pub async fn wait_for<T>(&self, check: impl Fn(&Held) -> Option<T>) -> Option<T> {
        let found = |held: Option<Held>| held.map_or(Some(None), |held| check(&held).map(Some));
        self.claim.shared.wait_for(|state| found(state.held(self.claim.id))).await
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("token", &self.token).finish_non_exhaustive()
    }
}
