//! A lab with two replicas of the controller.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tenure_lab::{Controllers, Credentials, Lab, Sidecar};

use super::{KEYS, LEASE, TENURE};

pub struct Cluster {
    pub controllers: Controllers,
    pub lab: Lab,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        let lab = Lab::start(TENURE).await?;
        let cluster = Self { controllers: lab.controllers().replicas(2).start().await?, lab };
        cluster.create_lock(KEYS, "Keys", "work", LEASE).await?;
        Ok(cluster)
    }

    /// Creates a lock for the pods of `app`, and waits until the controller knows it.
    pub async fn create_lock(&self, name: &str, mode: &str, app: &str, lease: Duration) -> Result<()> {
        let selector = json!({"matchLabels": {"app": app}});
        let spec = json!({"mode": mode, "selector": selector, "leaseDurationSeconds": lease.as_secs()});
        self.lab.create_lock(name, spec).await?;
        self.lab
            .wait_for_status(name, "the lock to be served", |status| status.conditions.first().map(drop))
            .await
    }

    /// Creates a pod of the app `work`.
    pub async fn create_pod(&self, name: &str) -> Result<Credentials> {
        self.lab.create_pod(name, json!({"metadata": {"labels": {"app": "work"}}})).await?;
        self.lab.credentials(name).await
    }

    /// Creates a pod, and starts its sidecar.
    pub async fn sidecar(&self, pod: &str, flags: &[&str]) -> Result<Sidecar> {
        self.lab.sidecar(pod, &self.create_pod(pod).await?, &self.controllers.addresses(), flags).await
    }

    /// Waits until the controller knows that `pod` asks for an Agent lock.
    pub async fn wait_for_contender(&self, lock: &str, pod: &str) -> Result<()> {
        self.lab
            .wait_for_status(lock, &format!("{pod} to contend"), |status| {
                status.members.iter().any(|member| &*member.pod == pod).then_some(())
            })
            .await
    }
}
