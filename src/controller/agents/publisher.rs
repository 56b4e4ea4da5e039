//! Keeps the CA's certificate in a `ConfigMap` in each namespace that has an Agent lock.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ObjectMeta, Patch, PatchParams};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::MissedTickBehavior;
use tracing::warn;

use super::ca::{CERTIFICATE, Keys};
use crate::api::Namespace;
use crate::api::names::CA_NAME;
use crate::cluster::refusal::namespace_is_terminating;
use crate::cluster::{DEADLINE, within};

/// The least time between two rounds, however busy the locks are.
const PAUSE: Duration = Duration::from_secs(1);
/// At this interval, failed namespaces are retried, and one other is checked for a deleted `ConfigMap`.
const PATROL: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 8;

pub struct Publisher {
    client: kube::Client,
    due: Mutex<BTreeSet<Namespace>>,
    wake: Notify,
}

impl Publisher {
    pub fn new(client: kube::Client) -> Self {
        Self { client, due: Mutex::default(), wake: Notify::new() }
    }

    pub fn want(&self, namespace: &Namespace) {
        if self.due.lock().insert(namespace.clone()) {
            self.wake.notify_one();
        }
    }

    pub async fn run(self: Arc<Self>, keys: watch::Receiver<Arc<Keys>>) {
        let (mut known, mut failing) = (BTreeSet::<Namespace>::new(), BTreeSet::new());
        let mut published = String::new();
        let mut patrolled = Namespace::default();
        let mut patrol = tokio::time::interval(PATROL);
        patrol.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut due = BTreeSet::new();
            tokio::select! {
                () = self.wake.notified() => {}
                _ = patrol.tick() => {
                    let next = known.range((Bound::Excluded(&patrolled), Bound::Unbounded)).next();
                    due.extend(next.or(known.first()).cloned().inspect(|next| patrolled = next.clone()));
                    due.extend(failing.iter().cloned());
                }
            }
            due.extend(mem::take(&mut *self.due.lock()));
            let certificate = keys.borrow().certificate().to_owned();
            if certificate != published {
                due.extend(known.iter().cloned());
                published = certificate;
            }
            if due.is_empty() {
                continue;
            }

            let round = futures_util::stream::iter(due).map(|namespace| self.publish(namespace, &published));
            for (namespace, outcome) in round.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
                match outcome {
                    Ok(()) => {
                        failing.remove(&namespace);
                        known.insert(namespace);
                    }
                    Err(error) if namespace_is_gone(&error) => {
                        failing.remove(&namespace);
                        known.remove(&namespace);
                    }
                    Err(error) if failing.insert(namespace.clone()) => warn!(
                        "cannot publish the ConfigMap {namespace}/{CA_NAME}, which agents there need, and will \
                         keep trying; the controller needs RBAC to get, create and patch it: {error}"
                    ),
                    Err(_) => {}
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Reads first, so that a steady installation writes nothing.
    async fn publish(&self, namespace: Namespace, certificate: &str) -> (Namespace, kube::Result<()>) {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), &namespace);
        let found =
            within(DEADLINE, maps.get(CA_NAME)).await.ok().and_then(|map| map.data?.remove(CERTIFICATE));
        if found.as_deref() == Some(certificate) {
            return (namespace, Ok(()));
        }
        let map = Patch::Apply(ConfigMap {
            metadata: ObjectMeta { name: Some(CA_NAME.to_owned()), ..ObjectMeta::default() },
            data: Some(BTreeMap::from([(CERTIFICATE.to_owned(), certificate.to_owned())])),
            ..ConfigMap::default()
        });
        let outcome =
            within(DEADLINE, maps.patch(CA_NAME, &PatchParams::apply("tenure").force(), &map)).await;
        (namespace, outcome.map(drop))
    }
}

fn namespace_is_gone(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404 || namespace_is_terminating(status))
}
