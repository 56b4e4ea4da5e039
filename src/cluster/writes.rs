//! Writing status and marks, each under a precondition.

use http::{Method, StatusCode};
use k8s_openapi::api::core::v1::Pod as PodKind;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenure_rules::{Label, Lock, MarkWrite, Outcome, Pod, StatusWrite, Version};

use super::refusal::is_internal_error;
use super::request::{Failure, call, get, path};
use super::slim::{Decode, Slim, parse_version};
use super::{Complaint, Patience};
use crate::api::{DistributedLock, Namespace, names};

const OLD_CRD: &str = "the CRD is older than this controller and drops status.members, so every grant waits for \
    a status write: upgrade the installation that owns the CRD, or apply the output of `tenure crd`";

/// Writes to locks and pods.
pub struct Writer {
    client: Client,
    complaint: Complaint,
    old_crd: Complaint,
    // A slow webhook applies to writes of one kind, and often in only some namespaces.
    lock_writes: Patience<Namespace>,
    pod_writes: Patience<Namespace>,
    reads: Patience,
}

impl Writer {
    /// A writer that uses this client.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            complaint: Complaint::default(),
            old_crd: Complaint::default(),
            lock_writes: Patience::default(),
            pod_writes: Patience::default(),
            reads: Patience::default(),
        }
    }

    /// Replaces a lock's status. The API server ignores any spec in such a write, so none is sent.
    pub async fn status(&self, write: &StatusWrite) -> Outcome<Box<Lock>> {
        let StatusWrite { lock, uid, version, status } = write;
        let body = json!({
            "apiVersion": DistributedLock::api_version(&()),
            "kind": DistributedLock::kind(&()),
            "metadata": {"name": lock.name, "uid": uid, "resourceVersion": version.to_string()},
            "status": status,
        });
        let target = Target {
            path: path::<DistributedLock>(Some(&lock.namespace), &lock.name),
            uid,
            version: *version,
            namespace: &lock.namespace,
            patience: &self.lock_writes,
        };
        match target.write::<Result<Box<Lock>, String>>(self, Method::PUT, "/status", &body).await {
            Outcome::Applied(Ok(lock)) => {
                if lock.status.members.len() < status.members.len() {
                    self.old_crd.raise(OLD_CRD);
                }
                Outcome::Applied(lock)
            }
            Outcome::Superseded(Some(Ok(lock))) => Outcome::Superseded(Some(lock)),
            Outcome::Superseded(None) => Outcome::Superseded(None),
            Outcome::Refused(why) | Outcome::Superseded(Some(Err(why))) => Outcome::Refused(why),
            Outcome::Applied(Err(_)) | Outcome::Unknown => Outcome::Unknown,
        }
    }

    /// Sets or removes one lock's label and annotations on a pod.
    pub async fn mark(&self, write: &MarkWrite) -> Outcome<Box<Pod>> {
        let MarkWrite { lock, pod, uid, version, mark, nudge } = write;
        let key = |prefix| format!("{prefix}{}", lock.name);
        let mut body = json!({"metadata": {
            "uid": uid,
            "resourceVersion": version.to_string(),
            "labels": {key(names::HELD_LABEL_PREFIX): (mark.label == Label::Held).then_some(names::HELD_LABEL_VALUE)},
            "annotations": {
                key(names::TOKEN_ANNOTATION_PREFIX): mark.token.get().map(|token| token.to_string()),
                key(names::RECORD_ANNOTATION_PREFIX): mark.record.as_ref().map(|record| json!(record).to_string()),
                key(names::MEMBER_ANNOTATION_PREFIX): mark.member.as_ref().map(|member| json!(member).to_string()),
                key(names::KEYS_ANNOTATION_PREFIX): (!mark.key_members.is_empty()).then(|| json!(mark.key_members).to_string()),
            },
        }});
        let target = Target {
            path: path::<PodKind>(Some(&lock.namespace), pod),
            uid,
            version: *version,
            namespace: &lock.namespace,
            patience: &self.pod_writes,
        };
        if *nudge {
            // A patch replaces all tolerations, so read them first. If they change meanwhile, the precondition fails.
            match self.read::<Value>(&target.path).await {
                Ok(Some(pod)) => body["spec"] = json!({"tolerations": nudged_tolerations(&pod)}),
                Ok(None) => return Outcome::Superseded(None),
                Err(_) => return Outcome::Unknown,
            }
        }
        target.write(self, Method::PATCH, "", &body).await
    }

    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Failure> {
        self.reads.time(&(), |deadline| get(&self.client, path, deadline)).await
    }
}

/// Changes the pod's spec, which raises its generation: the kubelet reports that back once it has seen the write.
/// Tolerations are among the few fields that may change on a running pod. This one is for a taint that no node has,
/// so it never evicts, and its seconds flip between 0 and 1.
fn nudged_tolerations(pod: &Value) -> Vec<Value> {
    let mut tolerations = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    match tolerations.iter_mut().find(|it| it["key"] == names::SYNC_TOLERATION && it["effect"] == "NoExecute") {
        Some(ours) => ours["tolerationSeconds"] = json!(i64::from(ours["tolerationSeconds"] == 0)),
        None => tolerations.push(json!({
            "key": names::SYNC_TOLERATION, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0,
        })),
    }
    tolerations
}

struct Target<'a> {
    path: String,
    uid: &'a str,
    version: Version,
    namespace: &'a Namespace,
    patience: &'a Patience<Namespace>,
}

impl Target<'_> {
    async fn write<T: Decode>(
        &self,
        writer: &Writer,
        method: Method,
        suffix: &str,
        body: &Value,
    ) -> Outcome<T> {
        let path = format!("{}{suffix}", self.path);
        let request = |deadline| call::<Slim<T>>(&writer.client, method.clone(), &path, Some(body), deadline);
        let send = || self.patience.time(self.namespace, request);
        let answer = match send().await {
            // It may be a passing fault, so only a second one counts. The precondition makes a repeat harmless.
            Err(failure) if failure.is(is_internal_error) => send().await,
            answer => answer,
        };
        let failure = match answer {
            Ok(object) => return Outcome::Applied(object.value),
            Err(failure) => failure,
        };
        tracing::debug!(%failure, path = self.path, "a write failed");
        let outcome = match failure.code() {
            Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND) => self.reread(writer, None).await,
            // A webhook that is down gives this. The rules retry a refused write more slowly and show its message,
            // but never take it as proof that nothing was written.
            Some(StatusCode::INTERNAL_SERVER_ERROR) if failure.is(is_internal_error) => {
                Outcome::Refused(failure.to_string())
            }
            // A write to a re-created object gets 422 for its UID, and not 409. A read tells that from an invalid
            // write.
            Some(StatusCode::UNPROCESSABLE_ENTITY) => self.reread(writer, Some(failure.to_string())).await,
            Some(StatusCode::FORBIDDEN | StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => {
                Outcome::Refused(failure.to_string())
            }
            _ => {
                // The rules limit the writes in flight, so waiting here slows the other writes down too.
                tokio::time::sleep(failure.retry_after()).await;
                Outcome::Unknown
            }
        };
        if matches!(outcome, Outcome::Refused(_) | Outcome::Unknown) {
            // Without the object's name, so that a fault that hits every lock is logged once.
            let name = self.path.rsplit('/').next().unwrap_or_default();
            let doing = format!("write {}{suffix}", T::Kind::plural(&()));
            writer.complaint.raise(&if failure.is_late() {
                format!(
                    "cannot {doing} in time: look for a slow admission webhook, and check the API server's health; \
                     the controller keeps trying, and waits longer"
                )
            } else {
                failure.explain(&doing).replace(&format!(" \"{name}\""), "")
            });
        }
        outcome
    }

    async fn reread<T: Decode>(&self, writer: &Writer, refusal: Option<String>) -> Outcome<T> {
        let Ok(found) = writer.read::<Slim<T>>(&self.path).await else { return Outcome::Unknown };
        let found = found.filter(|object| object.meta().uid.as_deref() == Some(self.uid));
        let version =
            found.as_ref().and_then(|object| object.meta().resource_version.as_deref()).map(parse_version);
        match refusal {
            Some(refusal) if version == Some(self.version) => Outcome::Refused(refusal),
            _ => Outcome::Superseded(found.map(|object| object.value)),
        }
    }
}
