//! Looking for proof that an earlier replica has ended, or that another installation no longer exists.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace as NamespaceKind;
use kube::core::ObjectList;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tenure_rules::{Input, Life, Peer, ReplicaPod};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::follow::Follower;
use super::nodes::NodeReader;
use super::request::{Failure, call, path};
use super::{Complaint, DEADLINE, PodObject};
use crate::api::names::{AUTHORITY_ANNOTATION, CONTROLLER_LEASE, INSTALLATION_ANNOTATION};
use crate::api::{Installation, Namespace};

const INSTALLATION_INTERVAL: Duration = Duration::from_secs(30);
/// An installation whose Lease is deleted makes another well within this time.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// The inquiries in progress.
pub struct Departures {
    reader: Arc<Reader>,
    replicas: HashMap<String, AbortOnDropHandle<()>>,
}

struct Reader {
    client: Client,
    namespace: Namespace,
    nodes: Arc<NodeReader>,
    inputs: mpsc::Sender<Input>,
    complaint: Complaint,
}

impl Departures {
    /// Replicas are looked for in `namespace`. Answers go to `inputs`.
    pub fn new(
        client: Client,
        namespace: Namespace,
        nodes: Arc<NodeReader>,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        let reader = Reader { client, namespace, nodes, inputs, complaint: Complaint::default() };
        Self { reader: Arc::new(reader), replicas: HashMap::new() }
    }

    /// Reports [`Input::ReplicaEnded`] for each of these, and forgets any others.
    pub fn await_replicas(&mut self, replicas: Vec<Peer>) {
        self.replicas.retain(|id, _| replicas.iter().any(|replica| replica.id == *id));
        for Peer { id, pod, .. } in replicas {
            let Some(pod) = pod else { continue };
            let inquiry = self.reader.clone().await_replica(id.clone(), pod);
            self.replicas.entry(id).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(inquiry)));
        }
    }

    /// Reports [`Input::InstallationGone`]. Only a name that can be a namespace's UID admits of proof.
    pub fn await_installation(&self, installation: Installation) {
        if uuid::Uuid::try_parse(&installation).is_ok() {
            tokio::spawn(self.reader.clone().await_installation(installation));
        }
    }
}

impl Reader {
    async fn await_replica(self: Arc<Self>, id: String, pod: ReplicaPod) {
        tokio::select! {
            () = self.kubelet_reports_the_end(&id, &pod) => {}
            () = self.nodes.out_of_service(&pod.node) => {}
        }
        tracing::info!(replica = id, "an earlier replica is known to have ended");
        self.inputs.send(Input::ReplicaEnded(id)).await.ok();
    }

    /// A pod that is merely gone proves nothing: it may have been deleted by force. The kubelet deletes a pod just
    /// after its last report, which only a watch is sure to see.
    async fn kubelet_reports_the_end(&self, id: &str, pod: &ReplicaPod) {
        let api = Api::<PodObject>::namespaced(self.client.clone(), &self.namespace);
        let only_it = Some(format!("metadata.name={}", pod.name));
        let mut follower = Follower::new(api, "the pods of earlier replicas", only_it);
        loop {
            if let Event::Apply(seen) | Event::InitApply(seen) | Event::Delete(seen) = follower.next().await
                && seen.value.uid == pod.uid
                && (seen.value.life == Life::Finished || seen.value.terminated_agents.contains(&id.into()))
            {
                return;
            }
        }
    }

    async fn await_installation(self: Arc<Self>, installation: Installation) {
        loop {
            if self.is_gone(&installation).await {
                sleep(SECOND_LOOK).await;
                if self.is_gone(&installation).await {
                    break;
                }
            }
            sleep(INSTALLATION_INTERVAL).await;
        }
        tracing::info!(%installation, "another installation no longer exists, so this one serves its locks");
        self.inputs.send(Input::InstallationGone(installation)).await.ok();
    }

    async fn is_gone(&self, installation: &Installation) -> bool {
        match self.find_traces(installation).await {
            Ok(has_traces) => {
                self.complaint.withdraw("looking for other installations");
                !has_traces
            }
            Err(failure) => {
                self.complaint.raise(&failure.explain("look for other installations"));
                false
            }
        }
    }

    /// A namespace goes only after its pods. But an installation can be given the UID of one that has gone as its
    /// name, so the Leases count too; that of release 0.1 does not say whose it is.
    async fn find_traces(&self, installation: &Installation) -> Result<bool, Failure> {
        let may_be_its = |lease: &Lease| {
            let annotations = lease.annotations();
            annotations.contains_key(AUTHORITY_ANNOTATION)
                && annotations.get(INSTALLATION_ANNOTATION).is_none_or(|owner| *owner == **installation)
        };
        let is_its = |namespace: &NamespaceKind| namespace.uid().as_deref() == Some(&**installation);
        Ok(self
            .list(&format!("?fieldSelector=metadata.name%3D{CONTROLLER_LEASE}"))
            .await?
            .iter()
            .any(may_be_its)
            || self.list("").await?.iter().any(is_its))
    }

    async fn list<K>(&self, query: &str) -> Result<ObjectList<K>, Failure>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
    {
        call(&self.client, Method::GET, &(path::<K>(None, "") + query), None, DEADLINE).await
    }
}
