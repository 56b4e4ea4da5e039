//! Waiting for a sign from a node. Its heartbeats are watched only while a term waits for one.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::runtime::watcher::Event;
use kube::{Api, Client};
use tenure_rules::{Input, NodeSign, Version, WaitId};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::follow::Follower;
use super::nodes::NodeReader;
use super::slim::parse_version;
use crate::api::{LockId, NodeName};

const NODE_LEASES: &str = "kube-node-lease";

/// When a node's Lease was last renewed, and the version at which that was seen.
type Beat = (Version, Option<MicroTime>);
type Poll = BoxFuture<'static, ()>;

/// The waits in progress.
pub struct NodeHeartbeats {
    reader: Arc<NodeReader>,
    inputs: mpsc::Sender<Input>,
    nodes: HashMap<NodeName, Weak<NodeWatch>>,
    polls: HashMap<NodeName, WeakShared<Poll>>,
    waits: HashMap<WaitId, AbortOnDropHandle<()>>,
}

struct NodeWatch {
    beats: watch::Receiver<Beat>,
    _task: AbortOnDropHandle<()>,
}

impl NodeHeartbeats {
    /// Answers go to `inputs`.
    pub fn new(reader: Arc<NodeReader>, inputs: mpsc::Sender<Input>) -> Self {
        Self { reader, inputs, nodes: HashMap::new(), polls: HashMap::new(), waits: HashMap::new() }
    }

    /// Reports [`Input::NodeSeen`] once the node gives this sign.
    pub fn begin(&mut self, lock: LockId, wait: WaitId, node: NodeName, sign: NodeSign) {
        let (reader, inputs) = (self.reader.clone(), self.inputs.clone());
        let seen = match sign {
            NodeSign::Heartbeat => {
                let beats = self.watch(&node);
                async move { beats.next_beat(&reader, &node).await }.boxed()
            }
            NodeSign::Ready => async move { reader.ready(&node).await }.boxed(),
            NodeSign::OutOfService => self.poll_for_the_taint(node).boxed(),
        };
        let task = tokio::spawn(async move {
            seen.await;
            inputs.send(Input::NodeSeen(lock, wait)).await.ok();
        });
        self.waits.insert(wait, AbortOnDropHandle::new(task));
    }

    fn watch(&mut self, node: &NodeName) -> Arc<NodeWatch> {
        self.nodes.retain(|_, watch| watch.strong_count() > 0);
        let shared = self.nodes.get(node).and_then(Weak::upgrade);
        let shared = shared.unwrap_or_else(|| Arc::new(NodeWatch::start(&self.reader.client, node)));
        self.nodes.insert(node.clone(), Arc::downgrade(&shared));
        shared
    }

    /// One lost pod can have a thousand locks, so all that wait for a node share one poll.
    fn poll_for_the_taint(&mut self, node: NodeName) -> Shared<Poll> {
        self.polls.retain(|_, poll| poll.upgrade().is_some_and(|poll| poll.peek().is_none()));
        if let Some(poll) = self.polls.get(&node).and_then(WeakShared::upgrade) {
            return poll;
        }
        let (reader, polled) = (self.reader.clone(), node.clone());
        let poll = async move { reader.out_of_service(&polled).await }.boxed().shared();
        self.polls.extend(poll.downgrade().map(|weak| (node, weak)));
        poll
    }

    /// Forgets a wait, whether or not it has been answered.
    pub fn end(&mut self, wait: WaitId) {
        self.waits.remove(&wait);
    }
}

fn beat(version: Option<&str>, lease: Option<Lease>) -> Beat {
    (version.map_or_default(parse_version), lease.and_then(|lease| lease.spec?.renew_time))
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

    /// The watch may lag and deliver an old renewal. So this reads the current one, and waits for a later one.
    async fn next_beat(&self, reader: &NodeReader, node: &NodeName) {
        let mut list = reader.list::<Lease>(Some(NODE_LEASES), node).await;
        let (version, renewed) = beat(list.metadata.resource_version.as_deref(), list.items.pop());
        if self.beats.clone().wait_for(|beat| beat.0 > version && beat.1 != renewed).await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
