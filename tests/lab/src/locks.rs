//! Creating, changing and waiting for locks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Event;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tenure::api::{
    Condition, ConditionType, DistributedLock, LockId, LockStatus, Reason, TermState, TermStatus, names,
};

use crate::Lab;
use crate::lab::create;

impl Lab {
    /// The locks in the lab's namespace.
    pub fn locks(&self) -> Api<DistributedLock> {
        self.api()
    }

    /// Creates a lock from its spec, as in `json!({"pods": ["a"], "mode": "Agent"})`.
    pub async fn create_lock(&self, name: &str, spec: Value) -> Result<DistributedLock> {
        create(&self.locks(), json!({"metadata": {"name": name}, "spec": spec})).await
    }

    /// Merges `spec` into the lock's spec.
    pub async fn patch_lock(&self, name: &str, spec: Value) -> Result<DistributedLock> {
        self.merge_into_lock(name, json!({"spec": spec})).await
    }

    /// Sets the handover annotation to `request`.
    pub async fn request_handover(&self, name: &str, request: &str) -> Result<DistributedLock> {
        let annotations = json!({names::HANDOVER_ANNOTATION: request});
        self.merge_into_lock(name, json!({"metadata": {"annotations": annotations}})).await
    }

    /// Requests a handover, and waits until it has begun.
    pub async fn hand_over(&self, name: &str, request: &str) -> Result<()> {
        let token = names::Handover::parse(request).context("the request is malformed")?.token;
        self.request_handover(name, request).await?;
        self.wait_for_status(name, &format!("the handover {request} to begin"), |status| {
            status
                .terms
                .iter()
                .all(|term| term.token != token || term.state != TermState::Active)
                .then_some(())
        })
        .await
    }

    async fn merge_into_lock(&self, name: &str, patch: Value) -> Result<DistributedLock> {
        Ok(self.locks().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    /// Deletes a lock.
    pub async fn delete_lock(&self, name: &str) -> Result<()> {
        self.locks().delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// The lock's status; the default if it has none.
    pub async fn status(&self, lock: &str) -> Result<LockStatus> {
        Ok(self.locks().get(lock).await?.status.unwrap_or_default())
    }

    /// Waits until `pick` finds something in the lock's status.
    pub async fn wait_for_status<T>(
        &self,
        lock: &str,
        what: &str,
        pick: impl Fn(LockStatus) -> Option<T>,
    ) -> Result<T> {
        self.eventually(what, async || pick(self.status(lock).await?).context("the status does not show it"))
            .await
    }

    /// Waits until `pod` has an Active term.
    pub async fn wait_for_holder(&self, lock: &str, pod: &str) -> Result<TermStatus> {
        self.wait_for_status(lock, &format!("{pod} to hold {lock}"), |status| {
            status.terms.into_iter().find(|term| &*term.pod == pod && term.state == TermState::Active)
        })
        .await
    }

    /// Waits until exactly `pods`, given in order, can be granted the lock ahead of status.
    pub async fn wait_for_members(&self, lock: &str, pods: &[&str]) -> Result<()> {
        let record = format!("{}{lock}", names::MEMBER_ANNOTATION_PREFIX);
        self.eventually(&format!("{pods:?} to be the members of {lock}"), async || {
            let (members, epoch) = (self.status(lock).await?.members, self.authority().await?.epoch);
            let listed: Vec<_> = members.iter().map(|member| &*member.pod).collect();
            ensure!(listed == pods, "status lists {listed:?}");
            for member in &members {
                let is_current = epoch.is_some_and(|epoch| member.binding.as_token() >= epoch.base());
                ensure!(is_current, "{} is an earlier active's member", member.pod);
                let pod = self.pods().get(&member.pod).await?;
                ensure!(pod.annotations().contains_key(&record), "{} has no record", member.pod);
            }
            Ok(())
        })
        .await?;
        // The active has yet to hear that its writes have landed. By its second renewal from now, it has.
        let renewals = self.authority().await?.renewals;
        self.eventually("two renewals of the Lease", async || {
            ensure!(self.authority().await?.renewals >= renewals + 2, "there have been fewer");
            Ok(())
        })
        .await
    }

    /// Waits until the Held condition has `reason`, and describes the present spec.
    pub async fn wait_for_reason(&self, lock: &str, reason: Reason) -> Result<Condition> {
        self.eventually(&format!("the reason {reason} on {lock}"), async || {
            let lock = self.locks().get(lock).await?;
            let status = lock.status.context("the lock has no status")?;
            ensure!(Some(status.observed_generation) == lock.metadata.generation, "the status is stale");
            let held = status.condition(ConditionType::Held).context("there is no Held condition")?;
            ensure!(held.reason == reason, "the reason is {}", held.reason);
            Ok(held.clone())
        })
        .await
    }

    /// Checks for `period` that `term` stays as it is.
    pub async fn term_lasts(&self, lock: &str, term: &TermStatus, period: Duration) -> Result<()> {
        self.throughout(period, &format!("{} to keep {lock}", term.pod), async || {
            ensure!(self.status(lock).await?.terms.contains(term), "the term {} changed", term.token);
            Ok(())
        })
        .await
    }

    /// The names of the pods that a Service on the lock's label would select, in order.
    pub async fn labelled(&self, lock: &str) -> Result<Vec<String>> {
        let selector = format!("{}{lock}={}", names::HELD_LABEL_PREFIX, names::HELD_LABEL_VALUE);
        let pods = self.pods().list(&ListParams::default().labels(&selector)).await?;
        Ok(pods.iter().map(ResourceExt::name_any).collect())
    }

    /// Waits until exactly `pods`, given in order, carry the lock's label.
    pub async fn wait_for_labels(&self, lock: &str, pods: &[&str]) -> Result<()> {
        self.eventually(&format!("the label of {lock} on {pods:?}"), async || {
            let labelled = self.labelled(lock).await?;
            ensure!(labelled == pods, "it is on {labelled:?}");
            Ok(())
        })
        .await
    }

    /// The Events about a lock.
    pub async fn events(&self, lock: &str) -> Result<Vec<Event>> {
        let about = ListParams::default().fields(&format!("involvedObject.name={lock}"));
        Ok(self.api::<Event>().list(&about).await?.items)
    }

    /// Waits for an Event about a lock with this reason.
    pub async fn wait_for_event(&self, lock: &str, reason: &str) -> Result<Event> {
        self.eventually(&format!("the Event {reason} on {lock}"), async || {
            let events = self.events(lock).await?;
            events.into_iter().find(|event| event.reason.as_deref() == Some(reason)).context("there is none")
        })
        .await
    }

    /// The Redis key of one slot of a lock.
    pub fn key(&self, lock: &str, slot: u8) -> String {
        names::slot_key(
            &self.installation,
            &LockId { namespace: (&self.namespace).into(), name: lock.into() },
            slot,
        )
    }
}
