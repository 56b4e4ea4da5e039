//! Pods, with the lab in the part of the kubelet. A pod has one container, `main`, unless it is
//! given more; all of them are reported alike.

use anyhow::Result;
use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use crate::Lab;

impl Lab {
    /// The pods in the lab's namespace.
    pub fn pods(&self) -> Api<Pod> {
        self.api()
    }

    /// Creates a Pending pod on the lab's node. `overlay` is merged into its manifest, as in
    /// `json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": node}})`.
    pub async fn create_pod(&self, name: &str, overlay: Value) -> Result<Pod> {
        let mut pod: Pod = serde_json::from_value(json!({
            "metadata": {"name": name},
            "spec": {
                "nodeName": self.node,
                "automountServiceAccountToken": false,
                "containers": [{"name": "main", "image": "example"}],
            },
        }))?;
        pod.merge_from(serde_json::from_value(overlay)?);
        Ok(self.pods().create(&PostParams::default(), &pod).await?)
    }

    /// [`create_pod`](Self::create_pod), then [`set_ready`](Self::set_ready).
    pub async fn ready_pod(&self, name: &str, overlay: Value) -> Result<Pod> {
        self.create_pod(name, overlay).await?;
        self.set_ready(name, true).await
    }

    /// Creates plain pods that run and are Ready.
    pub async fn ready_pods(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.ready_pod(name, json!({})).await?;
        }
        Ok(())
    }

    /// Binds a pod that has no node to the lab's, as the scheduler would.
    pub async fn schedule_pod(&self, name: &str) -> Result<()> {
        let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": self.node}});
        self.pods().create_subresource::<_, Value>("binding", name, &PostParams::default(), &binding).await?;
        Ok(())
    }

    /// Reports that the container runs, and whether the pod is Ready.
    pub async fn set_ready(&self, name: &str, ready: bool) -> Result<Pod> {
        self.report_container(name, "Running", ready, &json!({"running": {}}), None).await
    }

    /// Reports that the container has ended with this termination message, and is due to restart.
    pub async fn terminate_container(&self, name: &str, message: &str) -> Result<Pod> {
        self.report_container(name, "Running", false, &terminated(137, message), None).await
    }

    /// Reports that the container runs again, after one that left this termination message.
    pub async fn restart_container(&self, name: &str, message: &str) -> Result<Pod> {
        self.report_container(name, "Running", true, &json!({"running": {}}), Some(terminated(137, message)))
            .await
    }

    /// Reports that the pod has succeeded, and its container has ended: proof that it has stopped.
    pub async fn finish_pod(&self, name: &str) -> Result<Pod> {
        self.report_container(name, "Succeeded", false, &terminated(0, ""), None).await
    }

    /// Reports that the pod has failed, and its container has ended with this termination message.
    pub async fn fail_pod(&self, name: &str, message: &str) -> Result<Pod> {
        self.report_container(name, "Failed", false, &terminated(137, message), None).await
    }

    /// Reports that the kubelet has taken up the pod's present spec.
    pub async fn sync_pod(&self, name: &str) -> Result<Pod> {
        let generation = self.pods().get(name).await?.metadata.generation;
        self.patch_pod_status(name, json!({"observedGeneration": generation})).await
    }

    /// Deletes the pod gracefully. It stays terminating until [`force_delete_pod`](Self::force_delete_pod);
    /// a kubelet would report [`finish_pod`](Self::finish_pod) first.
    pub async fn delete_pod(&self, name: &str) -> Result<()> {
        self.pods().delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// Removes the pod from the API at once.
    pub async fn force_delete_pod(&self, name: &str) -> Result<()> {
        self.pods().delete(name, &DeleteParams::default().grace_period(0)).await?;
        Ok(())
    }

    /// Applies a merge patch to the pod.
    pub async fn patch_pod(&self, name: &str, patch: Value) -> Result<Pod> {
        Ok(self.pods().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    /// Merges `status` into the pod's status.
    pub async fn patch_pod_status(&self, name: &str, status: Value) -> Result<Pod> {
        let patch = Patch::Merge(json!({"status": status}));
        Ok(self.pods().patch_status(name, &PatchParams::default(), &patch).await?)
    }

    async fn report_container(
        &self,
        name: &str,
        phase: &str,
        ready: bool,
        state: &Value,
        last: Option<Value>,
    ) -> Result<Pod> {
        let containers = self.pods().get(name).await?.spec.unwrap_or_default().containers;
        let statuses = containers.into_iter().map(|container| {
            json!({
                "name": container.name,
                "image": container.image,
                "imageID": container.image,
                "ready": ready,
                "started": state.get("running").is_some(),
                "restartCount": u8::from(last.is_some()),
                "state": state,
                "lastState": last.clone().unwrap_or_else(|| json!({})),
            })
        });
        let status = json!({
            "phase": phase,
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": statuses.collect::<Vec<_>>(),
        });
        self.patch_pod_status(name, status).await
    }
}

fn terminated(exit_code: u8, message: &str) -> Value {
    let reason = if exit_code == 0 { "Completed" } else { "Error" };
    json!({"terminated": {"exitCode": exit_code, "reason": reason, "message": message}})
}
