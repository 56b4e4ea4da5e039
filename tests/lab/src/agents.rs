//! What a kubelet would mount into a pod for its agent, and commands that use it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tenure::api::names::CA_NAME;

use crate::Lab;

/// The files of one pod's agent.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// A token of audience `tenure` that is bound to the pod.
    pub token_file: PathBuf,
    /// The certificate of the controller's CA.
    pub ca_file: PathBuf,
    /// An empty file that stands for `/dev/termination-log`.
    pub termination_log: PathBuf,
}

impl Credentials {
    /// What the kubelet would report when the container ends.
    pub fn termination_message(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.termination_log)?)
    }

    pub(crate) fn give_to(&self, command: &mut Command, controllers: &str) {
        command
            .env_remove("KUBECONFIG")
            .env("TENURE_CONTROLLER", controllers)
            .env("TENURE_TOKEN_FILE", &self.token_file)
            .env("TENURE_CA_FILE", &self.ca_file)
            .env("TENURE_TERMINATION_LOG", &self.termination_log);
    }
}

impl Lab {
    /// A token for a service account. `spec` is that of a `TokenRequest`.
    pub async fn request_token(&self, namespace: &str, account: &str, mut spec: Value) -> Result<String> {
        spec["expirationSeconds"] = json!(7 * 24 * 3600);
        let request: TokenRequest = serde_json::from_value(json!({"spec": spec}))?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let reply = json!(accounts.create_token_request(account, &PostParams::default(), &request).await?);
        Ok(reply["status"]["token"].as_str().context("the reply has no token")?.to_owned())
    }

    /// A token of audience `tenure` that is bound to `pod`.
    pub async fn pod_token(&self, pod: &str) -> Result<String> {
        let uid = self.pods().get(pod).await?.uid();
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid});
        self.request_token(
            &self.namespace,
            "default",
            json!({"audiences": ["tenure"], "boundObjectRef": bound}),
        )
        .await
    }

    /// Waits for the CA's certificate, which the controller publishes once there is an Agent lock.
    pub async fn ca_certificate(&self) -> Result<String> {
        self.eventually("the ConfigMap with the CA", async || {
            let data = self.api::<ConfigMap>().get(CA_NAME).await?.data;
            data.and_then(|mut data| data.remove("ca.crt")).context("it has no ca.crt")
        })
        .await
    }

    /// Writes a new set of files for an agent in `pod`. The namespace needs an Agent lock first.
    pub async fn credentials(&self, pod: &str) -> Result<Credentials> {
        let dir = tempfile::TempDir::with_prefix_in(pod, self.dir())?.keep();
        let files = Credentials {
            token_file: dir.join("token"),
            ca_file: dir.join("ca.crt"),
            termination_log: dir.join("termination-log"),
        };
        fs::write(&files.token_file, self.pod_token(pod).await?)?;
        fs::write(&files.ca_file, self.ca_certificate().await?)?;
        fs::write(&files.termination_log, "")?;
        Ok(files)
    }

    /// `tenure SUBCOMMAND --lock LOCK` for `run` or `sidecar`; add the other arguments yourself.
    /// `controllers` is as [`Controllers::addresses`](crate::Controllers::addresses) gives it. The
    /// settings go in `TENURE_*` variables, so a flag overrides them.
    pub fn agent(&self, subcommand: &str, lock: &str, files: &Credentials, controllers: &str) -> Command {
        let mut command = self.tenure();
        command.args([subcommand, "--lock", lock]);
        files.give_to(&mut command, controllers);
        command
    }
}
