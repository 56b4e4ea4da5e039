//! A request to the controller, made in an annotation of a lock.

use anyhow::{Context, Result, anyhow, bail};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::cluster::{Cluster, Failure};
use super::mirror::{self, Mirror};
use super::output;
use crate::api::{DistributedLock, LockStatus, RefusedRequest};

pub struct Request {
    pub cluster: Cluster,
    /// The lock just before the request.
    pub before: DistributedLock,
    pub annotation: &'static str,
    pub value: String,
    /// Where status shows a refusal.
    pub refused: fn(&LockStatus) -> Option<&RefusedRequest>,
}

pub fn status_of(lock: &DistributedLock) -> LockStatus {
    lock.status.clone().unwrap_or_default()
}

impl Request {
    /// Sets the annotation if the lock passes `check`. The write names the version that was checked.
    pub async fn make(&mut self, check: impl Fn(&DistributedLock) -> Result<()>) -> Result<()> {
        let name = self.before.name_any();
        loop {
            if self.refusal(&status_of(&self.before)).is_some() {
                self.before = self.clear_earlier_refusal().await?;
            }
            check(&self.before)?;
            let patch = Patch::Merge(json!({"metadata": {
                "resourceVersion": self.before.resource_version(),
                "annotations": {self.annotation: self.value},
            }}));
            match self.cluster.ask(self.cluster.locks().patch(&name, &PatchParams::default(), &patch)).await {
                Err(Failure::Conflict(_)) => {}
                Err(failure @ Failure::Unreachable { .. }) => {
                    bail!(
                        "the request may have been made, so see {}: {failure}",
                        super::output::status_command(&self.before)
                    )
                }
                written => return Ok(written.map(drop)?),
            }
            let reread = self.cluster.lock(&name).await?;
            self.before = self.same_lock(Some(&reread))?.clone();
        }
    }

    /// Status keeps a refusal until the annotation changes, so the same request must be withdrawn before it is
    /// repeated.
    async fn clear_earlier_refusal(&self) -> Result<DistributedLock> {
        self.withdraw().await?;
        let mut locks = self.watch().await?;
        loop {
            let lock = self.same_lock(locks.objects().next())?;
            if self.refusal(&status_of(lock)).is_none() {
                return Ok(lock.clone());
            }
            locks.changes().await?;
        }
    }

    /// Removes the annotation, if it still has this request.
    pub async fn withdraw(&self) -> Result<()> {
        let pointer = format!("/metadata/annotations/{}", self.annotation.replace('/', "~1"));
        let patch = Patch::<()>::Json(serde_json::from_value(json!([
            {"op": "test", "path": pointer, "value": self.value},
            {"op": "remove", "path": pointer},
        ]))?);
        let (locks, name) = (self.cluster.locks(), self.before.name_any());
        let remove = async {
            match locks.patch(&name, &PatchParams::default(), &patch).await {
                // The patch's `test` failed: the annotation is gone, or holds another request.
                Err(kube::Error::Api(status)) if status.is_invalid() => Ok(()),
                written => written.map(drop),
            }
        };
        let cure =
            || format!("the request may still stand: remove the lock's annotation {}", self.annotation);
        self.cluster.ask(remove).await.with_context(cure)
    }

    pub async fn watch(&self) -> Result<Mirror<DistributedLock>, Failure> {
        Mirror::start(&self.cluster, self.cluster.locks(), mirror::named(&self.before.name_any())).await
    }

    pub fn same_lock<'a>(&self, lock: Option<&'a DistributedLock>) -> Result<&'a DistributedLock> {
        let same = lock.filter(|lock| lock.uid() == self.before.uid());
        same.ok_or_else(|| anyhow!("lock {} has been deleted", self.before.name_any()))
    }

    pub fn refusal(&self, status: &LockStatus) -> Option<String> {
        let refused = (self.refused)(status).filter(|it| it.request == self.value);
        refused.map(|refused| output::plain(&refused.message))
    }
}
