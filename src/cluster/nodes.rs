//! Consistent reads of nodes and their Leases. A watch could show a state that has since been undone.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::core::v1::Node;
use kube::core::ObjectList;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::request::{call, path};
use super::{Complaint, DEADLINE};
use crate::api::NodeName;

const CONCURRENT_READS: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Reads a few nodes at a time, and keeps trying.
pub struct NodeReader {
    pub(super) client: Client,
    permits: Semaphore,
    complaint: Complaint,
}

impl NodeReader {
    /// A reader that uses this client.
    pub fn new(client: Client) -> Self {
        Self { client, permits: Semaphore::new(CONCURRENT_READS), complaint: Complaint::default() }
    }

    pub(super) async fn ready(&self, node: &NodeName) {
        self.wait_for(node, is_ready).await;
    }

    /// Kubernetes itself goes by the taint only on a node that is not Ready, and so does this.
    pub(super) async fn out_of_service(&self, node: &NodeName) {
        self.wait_for(node, |node| {
            let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_ref());
            taints.into_iter().flatten().any(|taint| taint.key == OUT_OF_SERVICE) && !is_ready(node)
        })
        .await;
    }

    async fn wait_for(&self, node: &NodeName, test: fn(&Node) -> bool) {
        while !self.list(None, node).await.items.first().is_some_and(test) {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Unlike a get, a list has a version even where the object does not exist.
    pub(super) async fn list<K>(&self, namespace: Option<&str>, node: &NodeName) -> ObjectList<K>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
    {
        let _permit = self.permits.acquire().await;
        let path = format!("{}?fieldSelector=metadata.name%3D{node}", path::<K>(namespace, ""));
        loop {
            match call(&self.client, Method::GET, &path, None, DEADLINE).await {
                Ok(list) => {
                    self.complaint.withdraw("reading node heartbeats");
                    return list;
                }
                Err(failure) => {
                    self.complaint.raise(&failure.explain("read node heartbeats"));
                    sleep(failure.retry_after().max(Duration::from_millis(500))).await;
                }
            }
        }
    }
}

fn is_ready(node: &Node) -> bool {
    let conditions = node.status.as_ref().and_then(|status| status.conditions.as_ref());
    conditions.into_iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
