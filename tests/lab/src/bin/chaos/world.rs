//! One installation: an API server, Redis, controllers, and locks with their contenders.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tenure_lab::{ControlPlane, Lab, Process, Snapshot, eventually, http_get};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::cgroups::Cgroups;
use crate::checker::{self, Span};
use crate::history::{Crowd, History, now};
use crate::network::{API_SERVER, Host, Network};
use crate::pods::Pod;
use crate::store::Store;

pub const DEFAULT_LEASE: Duration = Duration::from_secs(6);
/// For requests to a server that may be frozen.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(2);
const AGENT_PORT: u16 = 7443;
const METRICS_PORT: u16 = 8080;

/// What the sandbox offers.
pub struct Site {
    pub tenure: PathBuf,
    pub dir: PathBuf,
    pub network: Network,
}

pub struct Shape {
    pub name: &'static str,
    pub controllers: usize,
    pub controller_flags: &'static [&'static str],
    pub sentinel: bool,
    pub nodes: usize,
    pub locks: Vec<LockShape>,
}

#[derive(Clone, Copy)]
pub struct LockShape {
    pub name: &'static str,
    /// For a lock with keys, their number.
    pub slots: u8,
    pub has_keys: bool,
    pub contenders: usize,
    pub lease: Duration,
    /// How long the work lasts, if it ends by itself.
    pub shift: Option<&'static str>,
    pub shared_key: Option<&'static str>,
    /// Busy work, and its pod's CPU limit in millicores.
    pub starved: Option<(Crowd, u32)>,
}

impl LockShape {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            slots: 1,
            has_keys: false,
            contenders: 4,
            lease: DEFAULT_LEASE,
            shift: None,
            shared_key: None,
            starved: None,
        }
    }

    pub async fn create(&self, lab: &Lab) -> Result<()> {
        let spec = json!({
            "mode": if self.has_keys { "Keys" } else { "Agent" },
            "selector": {"matchLabels": {"lock": self.name}},
            "slots": if self.has_keys { 1 } else { self.slots },
            "leaseDurationSeconds": self.lease.as_secs(),
            "sharedKey": self.shared_key,
        });
        if lab.locks().get_opt(self.name).await?.is_none() {
            lab.create_lock(self.name, spec).await?;
        }
        Ok(())
    }
}

pub struct Controller {
    pub host: Host,
    pub process: Process,
    /// Held by the fault that has the process.
    pub turn: Mutex<()>,
}

impl Controller {
    async fn get(&self, path: &str) -> Result<String> {
        let (code, body) = http_get(SocketAddr::from((self.host.ip, METRICS_PORT)), path).await?;
        ensure!(code == 200, "{path} of {} gives {code}: {body}", self.host.ip);
        Ok(body)
    }
}

pub struct World<'a> {
    pub network: &'a Network,
    pub lab: Lab,
    /// Held by the fault that has the API server.
    pub api_turn: Mutex<()>,
    pub store: Store,
    pub controllers: Vec<Controller>,
    pub nodes: Vec<Host>,
    pub locks: Vec<LockShape>,
    pub pods: Vec<Pod>,
    pub dir: PathBuf,
    history: RefCell<History>,
    journal: File,
}

/// The controllers' kubeconfig, with the rights that the chart gives.
async fn write_kubeconfig(lab: &Lab) -> Result<PathBuf> {
    // With no replicas, this only applies the chart's RBAC.
    lab.controllers().replicas(0).spawn().await?;
    let token = lab.request_token(&lab.system_namespace, "tenure", json!({"audiences": []})).await?;
    let (path, url) =
        (lab.dir().join("kubeconfig"), format!("https://{API_SERVER}:{}", lab.plane.address.port()));
    lab.plane.write_kubeconfig(&path, &url, &token, &lab.system_namespace)?;
    let mut config: Value = serde_json::from_slice(&fs::read(&path)?)?;
    config["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    fs::write(&path, config.to_string())?;
    Ok(path)
}

impl<'a> World<'a> {
    pub async fn start(site: &'a Site, shape: Shape) -> Result<Self> {
        let (network, dir) = (&site.network, site.dir.join(shape.name));
        fs::create_dir_all(dir.join("pods"))?;
        let plane =
            ControlPlane::start_without_crd(&["--unsafe-no-fsync"], &["--bind-address=0.0.0.0"]).await?;
        plane.install_crd().await?;
        let lab = Lab::named(plane, &site.tenure, "chaos").await?;
        let (store, kubeconfig) =
            (Store::start(network, shape.sentinel, &dir).await?, write_kubeconfig(&lab).await?);
        let mut controllers = Vec::new();
        for _ in 0..shape.controllers {
            let (host, mut command) = (network.add_host(&dir).await?, lab.tenure());
            command.env("KUBECONFIG", &kubeconfig).arg("controller").args(shape.controller_flags).args([
                format!("--namespace={}", lab.system_namespace),
                format!("--watch-namespaces={}", lab.namespace),
                format!("--advertise-ip={}", host.ip),
                format!("--redis-url={}", store.url()),
            ]);
            let process = Process::spawn(&format!("controller-{}", host.ip), host.enter(&command), &dir)?;
            controllers.push(Controller { host, process, turn: Mutex::default() });
        }
        let mut nodes = Vec::new();
        for _ in 0..shape.nodes {
            nodes.push(network.add_host(&dir).await?);
        }
        let history = dir.join("history");
        let mut world = Self {
            network,
            lab,
            api_turn: Mutex::default(),
            store,
            controllers,
            nodes,
            locks: shape.locks,
            pods: Vec::new(),
            history: History::create(&history)?.into(),
            journal: File::create(dir.join("faults.log"))?,
            dir,
        };
        world.wait_for_controllers().await?;
        world.pods = world.start_pods(&history, &Cgroups::of(&site.dir)).await?;
        Ok(world)
    }

    async fn start_pods(&self, history: &Path, cgroups: &Cgroups) -> Result<Vec<Pod>> {
        for lock in &self.locks {
            lock.create(&self.lab).await?;
        }
        let addresses = self.controllers.iter().map(|it| format!("{}:{AGENT_PORT}", it.host.ip));
        let addresses = addresses.collect::<Vec<_>>().join(",");
        let contenders = self.locks.iter().flat_map(|lock| (0..lock.contenders).map(move |it| (lock, it)));
        let pods = contenders.zip(self.nodes.iter().cycle());
        let pods = pods
            .map(|((lock, it), node)| Pod::start(&self.lab, lock, it, node, &addresses, history, cgroups));
        stream::iter(pods).buffered(8).try_collect().await
    }

    /// Runs `scenario` once every lock is held. Then it judges the history, whatever the outcome was.
    pub async fn play(&self, gap_limit: Duration, scenario: impl Future<Output = Result<()>>) -> Result<()> {
        let kubelets = futures::future::try_join_all(self.pods.iter().map(|pod| pod.tend(&self.lab)));
        let mut start = now();
        let scenario = async {
            self.wait_for_work_after(start).await?;
            start = now();
            scenario.await
        };
        let outcome = tokio::select! {
            outcome = scenario => outcome,
            failure = kubelets => failure.map(drop),
        };
        let verdict = self.judge(start, gap_limit);
        if outcome.is_err() || verdict.is_err() {
            fs::write(self.dir.join("locks-and-pods.log"), self.lab.report().await)?;
            fs::write(self.dir.join("kube-apiserver.log"), self.lab.plane.api_server.log())?;
        }
        outcome.and(verdict)
    }

    fn judge(&self, start: Duration, gap_limit: Duration) -> Result<()> {
        let (spans, period) = (self.spans()?, start..now());
        let mut table = table(&["lock", "slots", "contenders", "terms", "most at work", "longest gap"]);
        let mut violations = 0;
        for lock in &self.locks {
            let verdict = checker::check(&spans, lock.name, lock.slots, &period, gap_limit);
            let counts = [lock.slots.into(), lock.contenders, verdict.terms, verdict.most_at_work];
            let cells = [lock.name.to_owned()].into_iter().chain(counts.map(|count| count.to_string()));
            table.add_row(cells.chain([seconds(verdict.longest_gap)]));
            for violation in verdict.violations {
                println!("VIOLATION on {}: {violation:?}", lock.name);
                violations += 1;
            }
        }
        println!("{table}");
        ensure!(violations == 0, "the history has {violations} violations");
        Ok(())
    }

    /// Records an event with both clocks: that of the history, and that of the logs.
    pub fn note(&self, event: &str) -> Result<()> {
        Ok(writeln!(&self.journal, "{} {} {event}", now().as_micros(), jiff::Timestamp::now())?)
    }

    pub fn spans(&self) -> Result<Vec<Span>> {
        Ok(self.history.borrow_mut().spans()?.to_vec())
    }

    /// The work that has beaten since `moment`.
    pub fn work_after(&self, moment: Duration) -> Result<Vec<Span>> {
        Ok(self.history.borrow_mut().spans()?.iter().filter(|span| span.last > moment).cloned().collect())
    }

    /// Waits until every slot of every lock has had work since `moment`, and returns that work.
    pub async fn wait_for_work_after(&self, moment: Duration) -> Result<Vec<Span>> {
        eventually("work in every slot", async || {
            let work = self.work_after(moment)?;
            for lock in &self.locks {
                for slot in 0..lock.slots {
                    let is_held = work.iter().any(|span| span.lock == lock.name && span.slot == slot);
                    ensure!(is_held, "slot {slot} of {} has none", lock.name);
                }
            }
            Ok(work)
        })
        .await
    }

    /// Waits until every replica is ready: the active, or listed as a standby.
    pub async fn wait_for_controllers(&self) -> Result<()> {
        for controller in &self.controllers {
            controller.process.wait_until("it was ready", async || controller.get("/readyz").await).await?;
        }
        // A replica stays ready when it is taken off the list.
        eventually("every standby to be listed", async || {
            let record = self.lab.authority().await?;
            ensure!(
                record.active.is_some() && record.standbys.len() + 1 == self.controllers.len(),
                "{record:?}"
            );
            Ok(())
        })
        .await
    }

    /// The first replica to say that it is the active.
    pub async fn active(&self) -> Result<&Controller> {
        let claims = self.controllers.iter().map(|controller| {
            Box::pin(async move {
                let metrics = controller.get("/metrics").await?;
                ensure!(metrics.lines().any(|line| line == "tenure_active 1"), "no replica is active");
                Ok(controller)
            })
        });
        Ok(timeout(REQUEST_LIMIT, futures::future::select_ok(claims)).await??.0)
    }

    /// Restores etcd, and then does what users and kubelets would about the locks and pods that this changed.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.lab.plane.restore(snapshot).await?;
        for lock in &self.locks {
            eventually("the lock to exist", async || lock.create(&self.lab).await).await?;
        }
        for pod in &self.pods {
            pod.replace_if_gone(&self.lab).await?;
        }
        Ok(())
    }

    pub fn pod(&self, name: &str) -> Result<&Pod> {
        self.pods.iter().find(|pod| pod.name == name).with_context(|| format!("there is no pod {name}"))
    }

    /// Every address but those in `these`.
    pub fn all_but(&self, these: &[Ipv4Addr]) -> Vec<Ipv4Addr> {
        let hosts = self.controllers.iter().map(|it| &it.host).chain(&self.nodes).map(|host| host.ip);
        hosts.chain(self.store.addresses()).chain([API_SERVER]).filter(|ip| !these.contains(ip)).collect()
    }
}

pub fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    table
}

pub fn seconds(duration: Duration) -> String {
    format!("{:.2} s", duration.as_secs_f64())
}
