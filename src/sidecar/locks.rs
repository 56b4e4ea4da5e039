//! What the socket needs from whoever decides.

use std::time::Duration;

use tenure_client::{Error, Observer, Scope};
use tenure_protocol::PodName;
use tenure_protocol::contender::Held;

/// Dropping a future of this leaves the line. With no `wait` it waits for ever, and with zero it asks once.
pub trait Locks: Send + Sync + 'static {
    type Grant: Grant;

    fn lock(
        &self,
        lock: &str,
        scope: Scope,
        wait: Option<Duration>,
    ) -> impl Future<Output = Result<Self::Grant, Error>> + Send;

    /// `process` is the application's id, where the kernel gives it.
    fn lead(
        &self,
        lock: &str,
        process: Option<i32>,
        wait: Option<Duration>,
    ) -> impl Future<Output = Result<Self::Grant, Error>> + Send;

    fn leader(&self, lock: &str) -> impl Future<Output = Result<Option<PodName>, Error>> + Send;
}

/// A hold or a term.
pub trait Grant: Send + 'static {
    /// `None` once it is lost.
    fn held(&self) -> Option<Held>;

    /// For a term, which the controller can ask for at any time.
    fn observer(&self) -> Option<Observer>;

    /// Says that the work has stopped.
    fn release(self);
}
