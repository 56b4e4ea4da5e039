//! Where a scenario runs: in pods of a cluster, or on a machine with `tenure dev`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use tempfile::TempDir;
use tenure_lab::{DRIVERS, PATIENCE, Sidecar, scratch_dir};
use tokio::sync::OnceCell;

use super::{App, Cluster, KEYS, LEASE, Raw, TENURE, fresh, key};

/// Agent locks are made ahead, since `tenure dev` is told of them when it starts, and a new cluster has time to spare.
const LASTING_LOCKS: usize = 40;
const EXPIRING_LOCKS: usize = 16;

pub struct Site {
    /// `None` for `tenure dev`.
    pub cluster: Option<Cluster>,
    /// Two pods that scenarios share, and so must not harm.
    pub pods: [Pod; 2],
    /// For each driver, its application in each of those pods.
    apps: Vec<[App; 2]>,
    lasting_locks: AtomicUsize,
    expiring_locks: AtomicUsize,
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
        let start = async || {
            let cluster = Cluster::start().await?;
            for name in names("lasting", LASTING_LOCKS) {
                cluster.create_lock(&name, "Agent", "work", 2 * PATIENCE).await?;
            }
            for name in names("expiring", EXPIRING_LOCKS) {
                cluster.create_lock(&name, "Agent", "work", LEASE).await?;
            }
            Self::start(Some(cluster)).await
        };
        SITE.get_or_init(start).await.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// A cluster whose controllers a test may harm. It has no Agent locks yet.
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
        let (lasting_locks, expiring_locks) = Default::default();
        Ok(Self { cluster, pods: [a, b], apps, lasting_locks, expiring_locks })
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

    /// An Agent lock that no other scenario has. In a cluster its lease outlasts any wait, so only a release frees it.
    pub fn agent_lock(&self) -> Result<String> {
        let number = self.lasting_locks.fetch_add(1, Ordering::Relaxed);
        names("lasting", LASTING_LOCKS).nth(number).context("raise LASTING_LOCKS")
    }

    /// The same, but with the usual [`LEASE`].
    pub fn expiring_agent_lock(&self) -> Result<String> {
        let number = self.expiring_locks.fetch_add(1, Ordering::Relaxed);
        names("expiring", EXPIRING_LOCKS).nth(number).context("raise EXPIRING_LOCKS")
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

fn names(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("{prefix}-{number:02}"))
}

async fn dev(logs: &Path) -> Result<Sidecar> {
    let agent_locks = names("lasting", LASTING_LOCKS).chain(names("expiring", EXPIRING_LOCKS));
    let mut locks: Vec<_> = agent_locks.map(|name| name + "=Agent").collect();
    locks.push(format!("{KEYS}=Keys"));
    let lease = format!("{}s", LEASE.as_secs());
    Sidecar::dev(TENURE, &["--lease", &lease, "--lock", &locks.join(",")], logs).await
}
