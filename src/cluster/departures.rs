//! Looking for proof that an earlier replica has ended, or that another installation no longer exists.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace as NamespaceKind, Pod as PodKind};
use kube::core::ObjectList;
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tenure_rules::{Input, Life, Peer, ReplicaPod};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::nodes::NodeReader;
use super::request::{Failure, call, get, path};
use super::{Complaint, DEADLINE, PodObject};
use crate::api::names::{CONTROLLER_LEASE, INSTALLATION_ANNOTATION};
use crate::api::{Installation, Namespace};

const REPLICA_INTERVAL: Duration = Duration::from_secs(1);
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
    replica_complaint: Complaint,
    installation_complaint: Complaint,
}

impl Departures {
    /// Replicas are looked for in `namespace`. Answers go to `inputs`.
    pub fn new(
        client: Client,
        namespace: Namespace,
        nodes: Arc<NodeReader>,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        let (replica_complaint, installation_complaint) = Default::default();
        let reader = Reader { client, namespace, nodes, inputs, replica_complaint, installation_complaint };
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
        let reported = async {
            while !self.kubelet_reports_the_end(&id, &pod).await {
                sleep(REPLICA_INTERVAL).await;
            }
        };
        tokio::select! {
            () = reported => {}
            () = self.nodes.out_of_service(&pod.node) => {}
        }
        tracing::info!(replica = id, "an earlier replica is known to have ended");
        self.inputs.send(Input::ReplicaEnded(id)).await.ok();
    }

    /// A pod that is merely gone proves nothing: it may have been deleted by force.
    async fn kubelet_reports_the_end(&self, id: &str, pod: &ReplicaPod) -> bool {
        let found =
            get::<PodObject>(&self.client, &path::<PodKind>(Some(&self.namespace), &pod.name), DEADLINE)
                .await;
        let found = complain(&self.replica_complaint, "read the pods of earlier replicas", found).flatten();
        found.map(|it| it.value).is_some_and(|it| {
            it.uid == pod.uid && (it.life == Life::Finished || it.terminated_agents.contains(&id.into()))
        })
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
        let traces = self.find_traces(installation).await;
        complain(&self.installation_complaint, "look for other installations", traces) == Some(false)
    }

    /// A namespace goes only after its pods. But an installation can be given the UID of one that has gone as its
    /// name, so the Leases count too; that of release 0.1 does not say whose it is.
    async fn find_traces(&self, installation: &Installation) -> Result<bool, Failure> {
        let may_be_its = |lease: &Lease| {
            lease.annotations().get(INSTALLATION_ANNOTATION).is_none_or(|owner| *owner == **installation)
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

fn complain<T>(complaint: &Complaint, doing: &str, outcome: Result<T, Failure>) -> Option<T> {
    match &outcome {
        Ok(_) => complaint.withdraw(format!("the attempt to {doing}")),
        Err(failure) => complaint.raise(&failure.explain(doing)),
    }
    outcome.ok()
}
