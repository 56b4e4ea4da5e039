//! Requests to the API server, each with a deadline and no hidden retries.

use std::time::Duration;

use http::{Method, StatusCode, header};
use k8s_openapi::api::core::v1::Namespace as NamespaceObject;
use kube::core::Status;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;

use super::deadline::is_late;
use super::refusal::names_an_object;
use super::{Complaint, DEADLINE, Patience, within};
use crate::api::Namespace;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);

/// There are no credentials for a cluster.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// Neither a kubeconfig nor a service account was found.
    #[error("cannot find a cluster: run in a pod, or set KUBECONFIG")]
    Config(#[source] Box<kube::config::InferConfigError>),
    /// They were found, but cannot be used.
    #[error("cannot use the cluster's credentials: check KUBECONFIG")]
    Client(#[source] Box<kube::Error>),
}

/// A client whose tasks run on the calling runtime.
pub async fn connect() -> Result<Client, ConnectError> {
    let mut config = kube::Config::infer().await.map_err(|error| ConnectError::Config(error.into()))?;
    // The rules decide what is retried: a write that is repeated minutes later is not harmless.
    config.default_retry = false;
    config.disable_compression = true;
    config.connect_timeout = Some(DEADLINE);
    super::client(config).map_err(ConnectError::Client)
}

/// Why a request brought no object.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", status.message)]
    Rejected { code: StatusCode, status: Box<Status>, retry_after: Duration },
    #[error("the API server cannot be reached: {0}")]
    Transport(#[from] Box<kube::Error>),
    #[error("the API server's answer cannot be read: {0}")]
    Json(#[from] serde_json::Error),
}

impl Failure {
    pub fn code(&self) -> Option<StatusCode> {
        match self {
            Self::Rejected { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the API server answered with a status that passes `test`.
    pub fn is(&self, test: fn(&Status) -> bool) -> bool {
        matches!(self, Self::Rejected { status, .. } if test(status))
    }

    /// Whether the deadline ran out, here or in the API server.
    pub fn is_late(&self) -> bool {
        matches!(self, Self::Transport(error) if is_late(error))
            || self.code() == Some(StatusCode::GATEWAY_TIMEOUT)
    }

    /// The answer's `Retry-After`, or zero.
    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Rejected { retry_after, .. } => *retry_after,
            _ => Duration::ZERO,
        }
    }

    /// The failure with its cure. The text is the same each time, so that a lasting fault is logged once.
    pub fn explain(&self, doing: &str) -> String {
        match self {
            Self::Rejected { code, status, .. } => explain_status(doing, code.as_u16(), status),
            _ => explain_unreachable(doing),
        }
    }
}

pub fn explain_status(doing: &str, code: u16, status: &Status) -> String {
    let cure = match code {
        401 => "check the controller's credentials",
        403 => "grant the controller the RBAC rules of the chart (helm upgrade restores them)",
        404 if names_an_object(status) => "create the namespace, or name an existing one with --namespace",
        404 => "install the CRD with `tenure crd | kubectl apply -f -`, if it is missing",
        _ => "check the API server's health; the controller keeps trying",
    };
    format!("cannot {doing}: {} ({code}): {cure}", status.message.trim())
}

pub fn explain_unreachable(doing: &str) -> String {
    format!(
        "cannot {doing}: the API server does not answer: check its health and the network; the controller keeps trying"
    )
}

/// The path of one object, or with an empty name, of its collection.
pub fn path<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> String {
    format!("{}/{name}", K::url_path(&(), namespace)).trim_end_matches('/').to_owned()
}

/// The API server is told the deadline too, and cuts its webhooks short to meet it.
pub async fn call<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<&serde_json::Value>,
    deadline: Duration,
) -> Result<T, Failure> {
    let content_type =
        if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let separator = if path.contains('?') { '&' } else { '?' };
    let request = http::Request::builder()
        .method(method)
        .uri(format!("{path}{separator}timeout={}s", deadline.as_secs()))
        .header(header::CONTENT_TYPE, content_type)
        .header(header::USER_AGENT, concat!("tenure/", env!("CARGO_PKG_VERSION")))
        .body(body.map(serde_json::to_vec).transpose()?.unwrap_or_default().into())
        .map_err(|error| Box::new(kube::Error::HttpError(error)))?;
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok((head, body.collect_bytes().await?))
    };
    let (head, body) = within(deadline, exchange).await.map_err(Box::new)?;
    if head.status.is_success() {
        return Ok(serde_json::from_slice(&body)?);
    }
    let status = serde_json::from_slice(&body)
        .unwrap_or_else(|_| Status { message: head.status.to_string(), ..Status::default() });
    let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let retry_after = Duration::from_secs(seconds.unwrap_or_default()).min(LONGEST_RETRY_AFTER);
    Err(Failure::Rejected { code: head.status, status: status.into(), retry_after })
}

/// Reads one object consistently.
pub async fn get<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    deadline: Duration,
) -> Result<Option<T>, Failure> {
    match call(client, Method::GET, path, None, deadline).await {
        Err(Failure::Rejected { code: StatusCode::NOT_FOUND, status, .. }) if names_an_object(&status) => {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

/// Waits until the UID of a namespace can be read.
pub async fn namespace_uid(client: &Client, namespace: &Namespace) -> String {
    let (complaint, path) = (Complaint::default(), path::<NamespaceObject>(None, namespace));
    let patience = Patience::default();
    loop {
        let read = |deadline| call::<NamespaceObject>(client, Method::GET, &path, None, deadline);
        match patience.time(&(), read).await {
            Ok(namespace) => return namespace.metadata.uid.unwrap_or_default(),
            Err(failure) => complaint.raise(&failure.explain(&format!("read namespace {namespace}"))),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
