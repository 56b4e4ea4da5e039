//! etcd and kube-apiserver, with RBAC and service account tokens.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, CustomResourceExt};
use serde_json::json;
use tempfile::TempDir;
use tenure::api::DistributedLock;
use tokio::sync::OnceCell;

use crate::{Process, eventually, free_address, program, run, scratch_dir};

/// A Kubernetes API with no kubelet, scheduler or controller manager.
pub struct ControlPlane {
    /// kube-apiserver, to kill or freeze. [`restart`](Self::restart) brings it back.
    pub api_server: Process,
    /// etcd.
    pub etcd: Process,
    /// Where the API server listens.
    pub address: SocketAddr,
    /// Where etcd listens for clients, without TLS.
    pub etcd_address: SocketAddr,
    /// The administrator's bearer token.
    pub admin_token: String,
    dir: TempDir,
}

/// A backup of etcd.
pub struct Snapshot(TempDir);

impl ControlPlane {
    /// The one control plane that this process's tests share. Do not disturb it.
    pub async fn shared() -> Result<Arc<Self>> {
        static SHARED: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await.cloned()
    }

    /// A private control plane, with the CRD.
    pub async fn start() -> Result<Arc<Self>> {
        let plane = Self::start_without_crd(&["--unsafe-no-fsync"], &[]).await?;
        plane.install_crd().await?;
        Ok(plane)
    }

    /// A private control plane, with further flags for etcd and for the API server.
    pub async fn start_without_crd(etcd_flags: &[&str], api_server_flags: &[&str]) -> Result<Arc<Self>> {
        let dir = scratch_dir()?;
        let (address, etcd_address, peer) = (free_address()?, free_address()?, free_address()?);

        let mut etcd = program("etcd");
        etcd.current_dir(&dir).args(etcd_flags).args([
            "--data-dir=etcd",
            // A lone member waits out one election timeout before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=200",
            &format!("--listen-client-urls=http://{etcd_address}"),
            &format!("--advertise-client-urls=http://{etcd_address}"),
            &format!("--listen-peer-urls=http://{peer}"),
        ]);
        let etcd = Process::spawn("etcd", etcd, dir.path())?;

        let admin_token = write_credentials(dir.path())?;
        let mut api_server = program("kube-apiserver");
        api_server.current_dir(&dir).args([
            &format!("--etcd-servers=http://{etcd_address}"),
            &format!("--secure-port={}", address.port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
        ]);
        api_server.args(api_server_flags);
        let api_server = Process::spawn("kube-apiserver", api_server, dir.path())?;

        let plane = Self { api_server, etcd, address, etcd_address, admin_token, dir };
        plane.write_kubeconfig(&plane.kubeconfig(), &plane.url(), &plane.admin_token, "default")?;
        plane.wait_until_ready().await?;
        Ok(Arc::new(plane))
    }

    /// Creates the CRD, and waits until locks are served.
    pub async fn install_crd(&self) -> Result<()> {
        let client = self.client().await?;
        Api::<CustomResourceDefinition>::all(client.clone())
            .create(&PostParams::default(), &DistributedLock::crd())
            .await?;
        let locks = Api::<DistributedLock>::all(client);
        eventually("the CRD to be served", async || Ok(locks.list(&ListParams::default()).await?)).await?;
        Ok(())
    }

    /// Kills the API server if it runs, starts it again, and waits until it is ready.
    pub async fn restart(&self) -> Result<()> {
        self.api_server.restart()?;
        self.wait_until_ready().await
    }

    /// Takes a backup of etcd.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let dir = scratch_dir()?;
        let mut etcdctl = program("etcdctl");
        etcdctl
            .current_dir(&dir)
            .arg(format!("--endpoints={}", self.etcd_address))
            .args(["snapshot", "save", "backup"]);
        run(etcdctl, "").await?.success()?;
        Ok(Snapshot(dir))
    }

    /// Stops the API server and etcd, restores the backup, and waits until both are back.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.api_server.kill();
        self.etcd.kill();
        let data = self.dir.path().join("etcd");
        fs::remove_dir_all(&data)?;
        let mut etcdctl = program("etcdctl");
        etcdctl.current_dir(&snapshot.0).args(["snapshot", "restore", "backup", "--data-dir"]).arg(data);
        run(etcdctl, "").await?.success()?;
        self.etcd.restart()?;
        self.restart().await
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let client = self.client().await?;
        let ready = async || {
            client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            Api::<Namespace>::all(client.clone()).get("kube-node-lease").await?;
            Ok(())
        };
        self.api_server.wait_until("the API server was ready", ready).await
    }

    /// The API server's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// Writes a kubeconfig for the bearer of `token`, who reaches the API server at `url`.
    pub fn write_kubeconfig(&self, path: &Path, url: &str, token: &str, namespace: &str) -> Result<()> {
        let authority = self.dir.path().join("ca.crt");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": url, "certificate-authority": authority}}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
        });
        Ok(fs::write(path, config.to_string())?)
    }

    /// The administrator's client settings. Nothing is retried, so that a test sees every failure.
    pub async fn config(&self) -> Result<Config> {
        let file = Kubeconfig::read_from(self.kubeconfig())?;
        let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        config.proxy_url = None;
        Ok(config)
    }

    /// A new administrator's client. It belongs to the calling runtime, so tests cannot share one.
    pub async fn client(&self) -> Result<Client> {
        Ok(self.config().await?.try_into()?)
    }

    /// `kubectl`, as the administrator.
    pub fn kubectl(&self) -> Command {
        let mut kubectl = program("kubectl");
        kubectl.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.dir.path().join("cache"));
        kubectl
    }
}

/// Writes the API server's keys and certificates, and returns the administrator's token.
fn write_credentials(dir: &Path) -> Result<String> {
    // Larger curves slow down every handshake and token review.
    let new_key = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "tenure-lab");
    let authority = rcgen::CertifiedIssuer::self_signed(authority, new_key()?)?;
    let server_key = new_key()?;
    let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
    let server = rcgen::CertificateParams::new(names)?.signed_by(&server_key, &authority)?;
    let accounts = new_key()?;
    let token = format!("{:032x}", rand::random::<u128>());
    for (name, content) in [
        ("ca.crt", authority.pem()),
        ("server.crt", server.pem()),
        ("server.key", server_key.serialize_pem()),
        ("accounts.key", accounts.serialize_pem()),
        ("accounts.pub", accounts.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ] {
        fs::write(dir.join(name), content)?;
    }
    Ok(token)
}
