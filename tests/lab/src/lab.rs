//! One test's world.

use std::fmt::{Debug, Write};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tenure::api::Installation;

use crate::{ControlPlane, Finished, Process, Redis, process, run, scratch_dir, wait};

/// A namespace for locks and pods, one for the controller, a node and a Redis.
///
/// A wait that fails, or a panic, prints the locks, the pods and the logs.
pub struct Lab {
    /// The control plane.
    pub plane: Arc<ControlPlane>,
    /// The administrator's client.
    pub client: Client,
    /// The Redis that controllers use unless told otherwise.
    pub redis: Arc<Redis>,
    /// The namespace of the locks and pods.
    pub namespace: String,
    /// The controller's own namespace.
    pub system_namespace: String,
    /// The controller's installation, unless it is given another.
    pub installation: Installation,
    /// The node that pods are on unless they name another.
    pub node: String,
    binary: PathBuf,
    dir: Arc<TempDir>,
}

impl Lab {
    /// A lab on the shared control plane. `binary` is the path of `tenure`.
    pub async fn start(binary: impl AsRef<Path>) -> Result<Self> {
        Self::on(ControlPlane::shared().await?, binary).await
    }

    /// A lab on a control plane of its own, which a test may kill or freeze.
    pub async fn private(binary: impl AsRef<Path>) -> Result<Self> {
        Self::on(ControlPlane::start().await?, binary).await
    }

    /// A lab on `plane`.
    pub async fn on(plane: Arc<ControlPlane>, binary: impl AsRef<Path>) -> Result<Self> {
        Self::named(plane, binary, &random_name()).await
    }

    /// A lab on `plane` whose locks are in the new namespace `namespace`.
    pub async fn named(plane: Arc<ControlPlane>, binary: impl AsRef<Path>, namespace: &str) -> Result<Self> {
        let client = plane.client().await?;
        let system_namespace = format!("{namespace}-system");
        create_namespace(&client, namespace).await?;
        let system = create_namespace(&client, &system_namespace).await?;
        let mut lab = Self {
            plane,
            client,
            redis: Arc::new(Redis::start().await?),
            namespace: namespace.to_owned(),
            system_namespace,
            installation: system.uid().context("the namespace has no UID")?.into(),
            node: String::new(),
            binary: std::path::absolute(binary)?,
            dir: Arc::new(scratch_dir()?),
        };
        lab.node = lab.create_node("node").await?;
        Ok(lab)
    }

    /// The same lab, but with another namespace for locks and pods. See [`Launcher::watch`](crate::Launcher::watch).
    pub async fn sibling(&self) -> Result<Self> {
        let mut sibling = self.twin();
        sibling.namespace = random_name();
        create_namespace(&self.client, &sibling.namespace).await?;
        Ok(sibling)
    }

    /// The same lab, but its pods are those in the controller's namespace.
    #[must_use]
    pub fn system(&self) -> Self {
        let mut system = self.twin();
        system.namespace.clone_from(&self.system_namespace);
        system
    }

    fn twin(&self) -> Self {
        Self {
            plane: self.plane.clone(),
            client: self.client.clone(),
            redis: self.redis.clone(),
            namespace: self.namespace.clone(),
            system_namespace: self.system_namespace.clone(),
            installation: self.installation.clone(),
            node: self.node.clone(),
            binary: self.binary.clone(),
            dir: self.dir.clone(),
        }
    }

    /// The same lab, but its commands run the binary that `tenure install` delivers to a pod.
    pub async fn with_installed_binary(&self) -> Result<Self> {
        let (volume, mut install) = (self.dir().join("installed"), self.tenure());
        install.arg("install").arg(&volume);
        run(install, "").await?.success()?;
        let mut lab = self.twin();
        lab.binary = volume.join("tenure");
        Ok(lab)
    }

    /// Deletes the lab's namespace, as the namespace controller would once that is empty.
    pub async fn remove_namespace(&self) -> Result<()> {
        self.kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]).await?.success()?;
        let path = format!("/api/v1/namespaces/{}/finalize", self.namespace);
        let finalized =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        self.kubectl_with_input(&["replace", "--raw", &path, "-f", "-"], &finalized.to_string())
            .await?
            .success()
            .map(drop)
    }

    /// A directory for this lab's files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The objects of one kind in the lab's namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The `tenure` binary, with the administrator's kubeconfig and no arguments yet.
    pub fn tenure(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env("KUBECONFIG", self.plane.kubeconfig()).env("NO_COLOR", "1");
        command
    }

    /// Starts `command`. Its log is part of the lab's [`report`](Self::report).
    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        Process::spawn(name, command, self.dir())
    }

    /// Runs `kubectl` in the lab's namespace.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<Finished> {
        self.kubectl_with_input(arguments, "").await
    }

    /// Runs `kubectl apply` on a manifest, in the lab's namespace.
    pub async fn apply(&self, manifest: &str) -> Result<Finished> {
        self.kubectl_with_input(&["apply", "--filename=-"], manifest).await
    }

    /// Runs `kubectl` in the lab's namespace, with `input` on its standard input.
    pub async fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<Finished> {
        let mut kubectl = self.plane.kubectl();
        kubectl.args(["--namespace", &self.namespace]).args(arguments);
        run(kubectl, input).await
    }

    /// [`eventually`](crate::eventually), with the lab's report on failure.
    pub async fn eventually<T>(&self, what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.explain(wait::eventually(what, check).await).await
    }

    /// [`throughout`](crate::throughout), with the lab's report on failure.
    pub async fn throughout(
        &self,
        period: Duration,
        what: &str,
        check: impl AsyncFnMut() -> Result<()>,
    ) -> Result<()> {
        self.explain(wait::throughout(period, what, check).await).await
    }

    /// Adds the lab's report to an error.
    pub async fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Ok(value) => Ok(value),
            Err(error) => Err(anyhow!("{error:#}\n{}", self.report().await)),
        }
    }

    /// The locks, the pods and the end of every log.
    pub async fn report(&self) -> String {
        let state = tokio::time::timeout(Duration::from_secs(5), self.describe()).await;
        let state = state.unwrap_or_else(|late| Err(late.into()));
        state.unwrap_or_else(|error| format!("cannot read locks and pods: {error:#}\n")) + &self.logs()
    }

    async fn describe(&self) -> Result<String> {
        let (mut text, some) = (String::new(), ListParams::default().limit(20));
        for lock in self.locks().list(&some).await? {
            writeln!(text, "lock {}: {}\n  {}", lock.name_any(), json!(lock.spec), json!(lock.status))?;
        }
        for pod in self.pods().list(&some).await? {
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            writeln!(text, "pod {}: {phase:?} {:?} {:?}", pod.name_any(), pod.labels(), pod.annotations())?;
        }
        Ok(text)
    }

    fn logs(&self) -> String {
        let files = fs::read_dir(self.dir()).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut logs: Vec<_> =
            files.filter(|path| path.extension().is_some_and(|end| end == "log")).collect();
        logs.sort();
        logs.iter().map(|log| process::tail(log)).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.logs());
        }
    }
}

fn random_name() -> String {
    format!("lab-{:08x}", rand::random::<u32>())
}

/// Creates the object that `manifest` describes. It needs no `apiVersion` or `kind` for a built-in type.
pub(crate) async fn create<K>(api: &Api<K>, manifest: Value) -> Result<K>
where
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    Ok(api.create(&PostParams::default(), &serde_json::from_value(manifest)?).await?)
}

async fn create_namespace(client: &Client, name: &str) -> Result<Namespace> {
    let namespace = create(&Api::all(client.clone()), json!({"metadata": {"name": name}})).await?;
    // The controller manager would make this, and pods are refused without it.
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), name);
    create(&accounts, json!({"metadata": {"name": "default"}})).await?;
    Ok(namespace)
}
