//! Nodes and their heartbeats. A node is silent unless a test makes it beat.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::Lab;
use crate::lab::create;

impl Lab {
    /// The cluster's nodes, for example to cordon one.
    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    /// Creates a node with its Lease, and returns its full name, which no other lab uses.
    pub async fn create_node(&self, suffix: &str) -> Result<String> {
        let name = format!("{}-{suffix}", self.namespace);
        create(&self.nodes(), json!({"metadata": {"name": name}})).await?;
        self.set_node_ready(&name, true).await?;
        self.heartbeat(&name).await?;
        Ok(name)
    }

    /// Reports whether a node is Ready.
    pub async fn set_node_ready(&self, node: &str, ready: bool) -> Result<()> {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
        let patch = Patch::Merge(json!({"status": {"conditions": [condition]}}));
        self.nodes().patch_status(node, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Says that a node is off, as an operator does after it has stopped being Ready.
    pub async fn put_out_of_service(&self, node: &str) -> Result<()> {
        self.set_node_ready(node, false).await?;
        let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"});
        let patch = Patch::Merge(json!({"spec": {"taints": [taint]}}));
        self.nodes().patch(node, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Renews a node's Lease once, as its kubelet would.
    pub async fn heartbeat(&self, node: &str) -> Result<()> {
        renew(self.client.clone(), node).await
    }

    /// Renews a node's Lease twice a second, until the result is dropped.
    pub fn keep_beating(&self, node: &str) -> AbortOnDropHandle<()> {
        let (client, node) = (self.client.clone(), node.to_owned());
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                // Like a kubelet, it carries on through an outage of the API server.
                renew(client.clone(), &node).await.ok();
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }))
    }
}

async fn renew(client: Client, node: &str) -> Result<()> {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": node},
        "spec": {"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": MicroTime(jiff::Timestamp::now())},
    });
    let leases = Api::<Lease>::namespaced(client, "kube-node-lease");
    leases.patch(node, &PatchParams::apply("kubelet"), &Patch::Apply(lease)).await?;
    Ok(())
}
