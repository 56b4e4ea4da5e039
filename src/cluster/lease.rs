//! The Lease through which replicas choose the active.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tenure_rules::{Input, LeaseAnswer, LeaseRecord, LeaseView, Version};
use tokio::sync::mpsc;

use super::follow::Follower;
use super::request::{Failure, call, get, path};
use super::slim::parse_version;
use super::{Complaint, DEADLINE};
use crate::api::names::{AUTHORITY_ANNOTATION, CONTROLLER_LEASE, INSTALLATION_ANNOTATION};
use crate::api::{Installation, Namespace};

/// While answers are quick, authority lasts this long from when a request is sent, so a later one is of no use.
const SHORT_DEADLINE: Duration = Duration::from_secs(2);
const QUICK_ANSWER: Duration = Duration::from_millis(500);

/// Reads and writes the controller's Lease.
pub struct ControllerLease {
    client: Client,
    namespace: Namespace,
    installation: Installation,
    reads: Requests,
    writes: Requests,
}

/// Reads and writes are kept apart, since a webhook slows only writes.
#[derive(Default)]
struct Requests {
    last_was_slow: AtomicBool,
    complaint: Complaint,
}

/// What the rules need of the controller's Lease.
pub fn lease_view(lease: &Lease) -> LeaseView {
    LeaseView {
        version: lease.metadata.resource_version.as_deref().map_or_default(parse_version),
        record: lease
            .annotations()
            .get(AUTHORITY_ANNOTATION)
            .and_then(|json| serde_json::from_str(json).ok()),
    }
}

impl ControllerLease {
    /// The Lease in the controller's own namespace.
    pub fn new(client: Client, namespace: Namespace, installation: Installation) -> Self {
        Self { client, namespace, installation, reads: Requests::default(), writes: Requests::default() }
    }

    /// Reports each change, for as long as `inputs` is open.
    pub async fn watch(&self, inputs: mpsc::Sender<Input>) {
        let api = Api::<Lease>::namespaced(self.client.clone(), &self.namespace);
        let mut follower =
            Follower::new(api, "the controller's Lease", Some(format!("metadata.name={CONTROLLER_LEASE}")));
        loop {
            if let Event::Apply(lease) | Event::InitApply(lease) = follower.next().await
                && inputs.send(Input::LeaseSeen(lease_view(&lease).into())).await.is_err()
            {
                return;
            }
        }
    }

    /// Reads it consistently.
    pub async fn read(&self) -> LeaseAnswer {
        let path = path::<Lease>(Some(&self.namespace), CONTROLLER_LEASE);
        match self.reads.time(|deadline| get::<Lease>(&self.client, &path, deadline)).await {
            Ok(lease) => {
                self.reads.complaint.withdraw("reading the controller's Lease");
                LeaseAnswer::Found(lease.map(|lease| lease_view(&lease).into()))
            }
            Err(failure) => self.reads.failed(&failure, "read the controller's Lease").await,
        }
    }

    /// Replaces it if it has this version, or with `None`, creates it.
    pub async fn write(&self, version: Option<Version>, record: &LeaseRecord) -> LeaseAnswer {
        // The spec is for people: replicas go by the annotation alone.
        let body = json!({
            "metadata": {
                "name": CONTROLLER_LEASE,
                "resourceVersion": version.map(|version| version.to_string()),
                "annotations": {AUTHORITY_ANNOTATION: json!(record).to_string(), INSTALLATION_ANNOTATION: self.installation},
            },
            "spec": {
                "holderIdentity": record.active.as_ref().map(|active| &active.id),
                "leaseDurationSeconds": record.authority.as_secs(),
                "renewTime": MicroTime(jiff::Timestamp::now()),
            },
        });
        // A PUT would create a Lease that has been deleted, whatever version it names. A patch cannot.
        let (method, name) =
            if version.is_some() { (Method::PATCH, CONTROLLER_LEASE) } else { (Method::POST, "") };
        let path = path::<Lease>(Some(&self.namespace), name);
        match self
            .writes
            .time(|deadline| call::<Lease>(&self.client, method, &path, Some(&body), deadline))
            .await
        {
            Ok(lease) => {
                self.writes.complaint.withdraw("writing the controller's Lease");
                LeaseAnswer::Written(lease_view(&lease).version)
            }
            Err(failure) => match failure.code() {
                Some(StatusCode::CONFLICT) => self.read().await,
                Some(StatusCode::NOT_FOUND) if version.is_some() => self.read().await,
                _ => self.writes.failed(&failure, "write the controller's Lease").await,
            },
        }
    }
}

impl Requests {
    /// After a slow request, the next gets as long as any other call.
    async fn time<F: Future>(&self, request: impl FnOnce(Duration) -> F) -> F::Output {
        let sent = Instant::now();
        let answer =
            request(if self.last_was_slow.load(Ordering::Relaxed) { DEADLINE } else { SHORT_DEADLINE }).await;
        self.last_was_slow.store(sent.elapsed() >= QUICK_ANSWER, Ordering::Relaxed);
        answer
    }

    async fn failed(&self, failure: &Failure, doing: &str) -> LeaseAnswer {
        self.complaint.raise(&failure.explain(doing));
        tokio::time::sleep(failure.retry_after().min(SHORT_DEADLINE / 2)).await;
        LeaseAnswer::Failed
    }
}
