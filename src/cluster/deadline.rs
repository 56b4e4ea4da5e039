//! A deadline for a whole call to the API server. kube has timeouts only for single reads and writes.

use std::time::Duration;

/// When to stop waiting for an answer. The API server may still apply the request later.
pub const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("waited {}", humantime::format_duration(*.0))]
struct Late(Duration);

/// Fails `call` after `deadline`, with the same kind of error as a broken connection gives.
pub async fn within<T>(deadline: Duration, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(deadline, call).await.map_err(|_| kube::Error::Service(Late(deadline).into()))?
}
