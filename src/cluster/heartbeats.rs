//! Waiting for a node's next heartbeat, or for it to be Ready. A node is watched only while a term waits on it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::core::ObjectList;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tenure_rules::{Input, Version, WaitId};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::follow::Follower;
use super::request::{call, path};
use super::slim::parse_version;
use super::{Complaint, DEADLINE};
use crate::api::{LockId, NodeName};

const NODE_LEASES: &str = "kube-node-lease";
const CONCURRENT_READS: usize = 4;
/// Readiness is polled and not watched, since a node that has just sent a heartbeat is nearly always Ready.
const READINESS_INTERVAL: Duration = Duration::from_secs(5);

/// When a node's Lease was last renewed, and the version at which that was seen.
type Beat = (Version, Option<MicroTime>);

/// The waits in progress.
pub struct NodeHeartbeats {
    reader: Arc<Reader>,
    inputs: mpsc::Sender<Input>,
    nodes: HashMap<NodeName, Weak<NodeWatch>>,
    waits: HashMap<WaitId, AbortOnDropHandle<()>>,
}

struct Reader {
    client: Client,
    permits: Semaphore,
    complaint: Complaint,
}

struct NodeWatch {
    beats: watch::Receiver<Beat>,
    _task: AbortOnDropHandle<()>,
}

impl NodeHeartbeats {
    /// Answers go to `inputs`.
    pub fn new(client: Client, inputs: mpsc::Sender<Input>) -> Self {
        let reader =
            Reader { client, permits: Semaphore::new(CONCURRENT_READS), complaint: Complaint::default() };
        Self { reader: Arc::new(reader), inputs, nodes: HashMap::new(), waits: HashMap::new() }
    }

    /// Reports [`Input::NodeSeen`] once the kubelet renews its Lease after now.
    pub fn begin(&mut self, lock: LockId, wait: WaitId, node: NodeName) {
        self.nodes.retain(|_, watch| watch.strong_count() > 0);
        let shared = self.nodes.get(&node).and_then(Weak::upgrade);
        let shared = shared.unwrap_or_else(|| Arc::new(NodeWatch::start(&self.reader.client, &node)));
        self.nodes.insert(node.clone(), Arc::downgrade(&shared));
        let (reader, inputs) = (self.reader.clone(), self.inputs.clone());
        let task = tokio::spawn(async move {
            // The watch may lag and deliver an old renewal. So read the current one, and wait for a later one.
            let (version, renewed) = reader.latest(&node).await;
            let fresh = |beat: &Beat| beat.0 > version && beat.1 != renewed;
            if shared.beats.clone().wait_for(fresh).await.is_ok() {
                inputs.send(Input::NodeSeen(lock, wait)).await.ok();
            }
        });
        self.waits.insert(wait, AbortOnDropHandle::new(task));
    }

    /// Reports [`Input::NodeSeen`] once the node is Ready.
    pub fn await_ready(&mut self, lock: LockId, wait: WaitId, node: NodeName) {
        let (reader, inputs) = (self.reader.clone(), self.inputs.clone());
        let task = tokio::spawn(async move {
            while !reader.is_ready(&node).await {
                tokio::time::sleep(READINESS_INTERVAL).await;
            }
            inputs.send(Input::NodeSeen(lock, wait)).await.ok();
        });
        self.waits.insert(wait, AbortOnDropHandle::new(task));
    }

    /// Forgets a wait, whether or not it has been answered.
    pub fn end(&mut self, wait: WaitId) {
        self.waits.remove(&wait);
    }
}

impl Reader {
    async fn latest(&self, node: &NodeName) -> Beat {
        let mut list = self.list::<Lease>(Some(NODE_LEASES), node).await;
        beat(list.metadata.resource_version.as_deref(), list.items.pop())
    }

    async fn is_ready(&self, node: &NodeName) -> bool {
        let found = self.list::<Node>(None, node).await.items.pop();
        let conditions = found.and_then(|node| node.status?.conditions).unwrap_or_default();
        conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    /// Unlike a get, a list has a version even where the object does not exist.
    async fn list<K>(&self, namespace: Option<&str>, node: &NodeName) -> ObjectList<K>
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
                    tokio::time::sleep(failure.retry_after().max(Duration::from_millis(500))).await;
                }
            }
        }
    }
}

fn beat(version: Option<&str>, lease: Option<Lease>) -> Beat {
    (version.map(parse_version).unwrap_or_default(), lease.and_then(|lease| lease.spec?.renew_time))
}

impl NodeWatch {
    fn start(client: &Client, node: &NodeName) -> Self {
        let api = Api::<Lease>::namespaced(client.clone(), NODE_LEASES);
        let mut follower = Follower::new(api, "node heartbeats", Some(format!("metadata.name={node}")));
        let (sender, beats) = watch::channel(Beat::default());
        let task = tokio::spawn(async move {
            loop {
                if let Event::Apply(mut lease) | Event::InitApply(mut lease) = follower.next().await {
                    sender.send_replace(beat(lease.metadata.resource_version.take().as_deref(), Some(lease)));
                }
            }
        });
        Self { beats, _task: AbortOnDropHandle::new(task) }
    }
}
