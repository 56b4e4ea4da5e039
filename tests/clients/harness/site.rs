//! Where a scenario runs: in pods of a cluster, or on a machine with `tenure dev`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;
use tempfile::TempDir;
use tenure_lab::{DRIVERS, Sidecar, scratch_dir};
use tokio::sync::OnceCell;

use super::{App, Cluster, KEYS, LEASE, Raw, TENURE, fresh, key};

/// `tenure dev` is told of its locks when it starts.
const AGENT_LOCKS: usize = 100;

pub struct Site {
    /// `None` for `tenure dev`.
    pub cluster: Option<Cluster>,
    /// Two pods that scenarios share, and so must not harm.
    pub pods: [Pod; 2],
    /// For each driver, its application in each of those pods.
    apps: Vec<[App; 2]>,
    agent_locks: AtomicUsize,
}

/// Under `tenure dev`, pods that contend have the same server.
#[derive(Clone)]
pub struct Pod {
    pub name: String,
    pub sidecar: Arc<Sidecar>,
    logs: Arc<TempDir>,
}

impl Site {
    pub async fn dev() -> Result<&'static Self> {
        static SITE: OnceCell<Result<Site>> = OnceCell::const_new();
        SITE.get_or_init(|| Self::start(None)).await.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    pub async fn real() -> Result<&'static Self> {
        static SITE: OnceCell<Result<Site>> = OnceCell::const_new();
        SITE.get_or_init(Self::private).await.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// A cluster whose controllers a test may harm.
    pub async fn private() -> Result<Self> {
        Self::start(Some(Cluster::start().await?)).await
    }

    async fn start(cluster: Option<Cluster>) -> Result<Self> {
        let a = Pod::start(cluster.as_ref()).await?;
        let b = if cluster.is_some() { Pod::start(cluster.as_ref()).await? } else { a.clone() };
        let pair = async |driver| anyhow::Ok([a.app(driver).await?, b.app(driver).await?]);
        let apps = try_join_all(DRIVERS.map(pair)).await?;
        // A new controller grants no key for over a lease.
        for pod in [&a, &b] {
            pod.connect().await?.hold(&key()).await.with_context(|| pod.sidecar.process.log_tail())?;
        }
        Ok(Self { cluster, pods: [a, b], apps, agent_locks: AtomicUsize::new(0) })
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        self.cluster.as_ref().context("this needs a cluster")
    }

    /// The driver's application in each of the shared pods.
    pub fn apps(&self, driver: &str) -> &[App; 2] {
        &self.apps[DRIVERS.iter().position(|known| *known == driver).expect("there is no such driver")]
    }

    /// A pod that the caller may harm, and one that contends with it.
    pub async fn victim_and_rival(&self) -> Result<(Pod, Pod)> {
        let victim = Pod::start(self.cluster.as_ref()).await?;
        let rival = if self.cluster.is_some() { &self.pods[1] } else { &victim }.clone();
        Ok((victim, rival))
    }

    /// The name of an Agent lock that no other scenario has.
    pub async fn agent_lock(&self) -> Result<String> {
        let number = self.agent_locks.fetch_add(1, Ordering::Relaxed);
        ensure!(number < AGENT_LOCKS, "raise AGENT_LOCKS");
        let name = format!("job-{number:02}");
        if let Some(cluster) = &self.cluster {
            cluster.create_lock(&name, "Agent", "work").await?;
        }
        Ok(name)
    }

    /// Adds the end of the servers' logs to an error.
    pub fn explain(&self, outcome: Result<()>) -> Result<()> {
        let replicas =
            self.cluster.iter().flat_map(|cluster| cluster.controllers.iter().map(|it| &it.process));
        let processes = self.pods.iter().map(|pod| &pod.sidecar.process).chain(replicas);
        outcome.map_err(|error| {
            anyhow!("{error:#}\n{}", processes.map(tenure_lab::Process::log_tail).collect::<String>())
        })
    }
}

impl Pod {
    async fn start(cluster: Option<&Cluster>) -> Result<Self> {
        let (name, logs) = (fresh("pod"), scratch_dir()?);
        let sidecar = match cluster {
            Some(cluster) => cluster.sidecar(&name, &[]).await?,
            None => dev(logs.path()).await?,
        };
        Ok(Self { name, sidecar: Arc::new(sidecar), logs: Arc::new(logs) })
    }

    pub async fn app(&self, driver: &str) -> Result<App> {
        App::start(driver, &self.sidecar.socket, self.logs.path()).await
    }

    pub async fn connect(&self) -> Result<Raw> {
        Raw::connect(&self.sidecar.socket).await
    }
}

async fn dev(logs: &Path) -> Result<Sidecar> {
    let mut locks: Vec<_> = (0..AGENT_LOCKS).map(|number| format!("job-{number:02}=Agent")).collect();
    locks.push(format!("{KEYS}=Keys"));
    let lease = format!("{}s", LEASE.as_secs());
    Sidecar::dev(TENURE, &["--lease", &lease, "--lock", &locks.join(",")], logs).await
}
