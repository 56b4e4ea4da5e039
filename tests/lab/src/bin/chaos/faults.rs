//! The faults of a storm. Each undoes itself.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tenure_lab::{Process, eventually};
use tokio::time::{sleep, timeout};

use crate::checker::Span;
use crate::history::now;
use crate::network::API_SERVER;
use crate::world::{Controller, REQUEST_LIMIT, World};

/// From well under the shortest lease to twice the default one.
const LENGTH_MILLIS: std::ops::Range<u64> = 300..12_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    KillController,
    StopController,
    FreezeController,
    CutController,
    CutControllerOneWay,
    /// The active, Redis's primary and two nodes are cut off together, and could carry on as a cluster.
    SplitCluster,
    CutNode,
    CutNodeOneWay,
    KillAgent,
    KillWork,
    /// Only `tenure run` itself: its work runs on, and must still end in time.
    FreezeAgent,
    FreezePod,
    ForceDeletePod,
    /// The CPU limit of a busy holder is cut to a fifth, and its node is cut off half the time.
    StarvePod,
    FlushRedis,
    KillRedis,
    FreezeRedis,
    FailOverRedis,
    RestartApiServer,
    FreezeApiServer,
    /// Back to a snapshot that was taken when the fault began.
    RestoreEtcd,
    HandOver,
    RecreateLock,
}

pub struct Fault<'a> {
    world: &'a World<'a>,
    kind: Kind,
    length: Duration,
    dice: StdRng,
    struck: bool,
}

impl<'a> Fault<'a> {
    pub fn new(world: &'a World<'a>, kind: Kind, mut dice: StdRng) -> Self {
        Self {
            world,
            kind,
            length: Duration::from_millis(dice.random_range(LENGTH_MILLIS)),
            dice,
            struck: false,
        }
    }

    /// Returns the kind if it struck. It does not when its target is missing, or has another fault.
    pub async fn run(mut self) -> Result<Option<Kind>> {
        match self.kind {
            Kind::KillController | Kind::StopController | Kind::FreezeController => {
                self.on_controller().await?;
            }
            Kind::CutController | Kind::CutControllerOneWay => self.cut_controller().await?,
            Kind::SplitCluster => self.split().await?,
            Kind::CutNode | Kind::CutNodeOneWay => {
                let node = [self.pick(&self.world.nodes).ip];
                self.cut(&node, &self.world.all_but(&node)).await?;
            }
            Kind::KillAgent
            | Kind::KillWork
            | Kind::FreezeAgent
            | Kind::FreezePod
            | Kind::ForceDeletePod
            | Kind::HandOver => {
                self.on_holder().await?;
            }
            Kind::FlushRedis | Kind::KillRedis | Kind::FreezeRedis | Kind::FailOverRedis => {
                self.on_redis().await?;
            }
            Kind::StarvePod => self.starve().await?,
            Kind::RestartApiServer | Kind::FreezeApiServer | Kind::RestoreEtcd => {
                self.on_api_server().await?;
            }
            Kind::RecreateLock => self.recreate_lock().await?,
        }
        if self.struck {
            self.world.note(&format!("  over: {:?}", self.kind))?;
        }
        Ok(self.struck.then_some(self.kind))
    }

    fn strike(&mut self, target: impl std::fmt::Debug) -> Result<()> {
        self.struck = true;
        self.world.note(&format!("{:?} {target:?} for {:?}", self.kind, self.length))
    }

    fn pick<'t, T>(&mut self, choices: &'t [T]) -> &'t T {
        &choices[self.dice.random_range(..choices.len())]
    }

    /// Mostly the active.
    async fn pick_controller(&mut self) -> &'a Controller {
        let (any, wants_active) = (self.pick(&self.world.controllers), self.dice.random_ratio(2, 3));
        self.world.active().await.ok().filter(|_| wants_active).unwrap_or(any)
    }

    async fn freeze(&self, process: &Process) -> Result<()> {
        process.freeze()?;
        sleep(self.length).await;
        process.thaw()
    }

    async fn on_controller(&mut self) -> Result<()> {
        let Controller { host, process, turn } = self.pick_controller().await;
        let Ok(_turn) = turn.try_lock() else { return Ok(()) };
        self.strike(host.ip)?;
        // These fail if the replica has ended by itself, which no fault should make it do.
        match self.kind {
            Kind::FreezeController => return self.freeze(process).await,
            Kind::StopController => process.signal(Signal::SIGTERM)?,
            _ => process.signal(Signal::SIGKILL)?,
        }
        sleep(self.length).await;
        process.restart()
    }

    /// From the API server, from Redis, from the agents, or from any two or all of them.
    async fn cut_controller(&mut self) -> Result<()> {
        let controller = [self.pick_controller().await.host.ip];
        let nodes = self.world.nodes.iter().map(|node| node.ip).collect();
        let mut groups = [vec![API_SERVER], self.world.store.addresses(), nodes];
        groups.shuffle(&mut self.dice);
        let peers = groups[..self.dice.random_range(1..=groups.len())].concat();
        self.cut(&controller, &peers).await
    }

    async fn split(&mut self) -> Result<()> {
        let mut island = vec![self.pick(&self.world.nodes).ip, self.pick(&self.world.nodes).ip];
        island.push(self.pick_controller().await.host.ip);
        island.extend(self.world.store.primary().await.map(|primary| primary.host.ip));
        self.cut(&island, &self.world.all_but(&island)).await
    }

    async fn cut(&mut self, these: &[Ipv4Addr], others: &[Ipv4Addr]) -> Result<()> {
        let sides = if self.dice.random() { (these, others) } else { (others, these) };
        let cut = match self.kind {
            Kind::CutControllerOneWay | Kind::CutNodeOneWay => {
                self.world.network.cut_one_way(sides.0, sides.1).await?
            }
            _ => self.world.network.cut(these, others).await?,
        };
        self.strike(sides)?;
        sleep(self.length).await;
        cut.heal().await
    }

    async fn on_holder(&mut self) -> Result<()> {
        let (world, lab) = (self.world, &self.world.lab);
        let at_work = world.work_after(now().saturating_sub(Duration::from_millis(200)))?;
        if at_work.is_empty() {
            return Ok(());
        }
        let Span { lock, token, pod, pid, .. } = self.pick(&at_work);
        let pod = world.pod(pod)?;
        let Ok(_turn) = pod.turn.try_lock() else { return Ok(()) };
        let struck = match self.kind {
            Kind::KillAgent => pod.agent.signal(Signal::SIGKILL).is_ok(),
            Kind::KillWork => kill(Pid::from_raw(*pid), Signal::SIGKILL).is_ok(),
            Kind::HandOver => succeeds(lab.request_handover(lock, &token.to_string())).await,
            Kind::ForceDeletePod => succeeds(lab.force_delete_pod(&pod.name)).await,
            _ => pod.agent.is_running(),
        };
        if struck {
            self.strike((&pod.name, token))?;
        }
        match self.kind {
            // It may end by itself just before the signal.
            Kind::FreezeAgent if struck => self.freeze(&pod.agent).await.or(Ok(())),
            Kind::FreezePod if struck => pod.freeze_for(self.length).await,
            // Its processes linger meanwhile. A delete that timed out may have been applied too.
            Kind::ForceDeletePod => {
                sleep(self.length).await;
                pod.replace_if_gone(lab).await
            }
            _ => Ok(()),
        }
    }

    async fn starve(&mut self) -> Result<()> {
        let world = self.world;
        let at_work = world.work_after(now().saturating_sub(Duration::from_secs(1)))?;
        let holders = at_work.iter().filter_map(|span| world.pod(&span.pod).ok());
        let limited: Vec<_> = holders.filter_map(|pod| Some((pod, pod.limit.as_ref()?))).collect();
        let Some((pod, (limit, millicores))) = limited.choose(&mut self.dice) else { return Ok(()) };
        let Ok(_turn) = pod.turn.try_lock() else { return Ok(()) };
        limit.set(millicores / 5)?;
        if self.dice.random() {
            self.cut(&[pod.node], &world.all_but(&[pod.node])).await?;
        } else {
            self.strike(&pod.name)?;
            sleep(self.length).await;
        }
        limit.set(*millicores)
    }

    async fn on_redis(&mut self) -> Result<()> {
        let Ok(primary) = self.world.store.primary().await else { return Ok(()) };
        let Ok(_turn) = primary.turn.try_lock() else { return Ok(()) };
        let struck = match self.kind {
            // The snapshot is what a later kill brings back.
            Kind::FlushRedis => {
                primary.query::<()>(&["SAVE"]).await.is_ok()
                    && primary.query::<()>(&["FLUSHALL"]).await.is_ok()
            }
            Kind::FailOverRedis => self.world.store.fail_over().await.is_ok(),
            _ => true,
        };
        if struck {
            self.strike(primary.host.ip)?;
        }
        match self.kind {
            Kind::FreezeRedis => self.freeze(&primary.process).await,
            Kind::KillRedis => {
                primary.process.kill();
                sleep(self.length).await;
                primary.restart().await
            }
            _ => Ok(()),
        }
    }

    async fn on_api_server(&mut self) -> Result<()> {
        let (world, plane) = (self.world, &self.world.lab.plane);
        let Ok(_turn) = world.api_turn.try_lock() else { return Ok(()) };
        self.strike(API_SERVER)?;
        if self.kind == Kind::FreezeApiServer {
            return self.freeze(&plane.api_server).await;
        }
        if self.kind == Kind::RestoreEtcd {
            let snapshot = plane.snapshot().await?;
            sleep(self.length).await;
            return world.restore(&snapshot).await;
        }
        plane.api_server.kill();
        sleep(self.length).await;
        plane.restart().await
    }

    async fn recreate_lock(&mut self) -> Result<()> {
        let (lab, lock) = (&self.world.lab, self.pick(&self.world.locks));
        // Mostly while the old holder is still at work.
        self.length /= 8;
        if succeeds(lab.delete_lock(lock.name)).await {
            self.strike(lock.name)?;
            sleep(self.length).await;
        }
        eventually("the lock to be created again", async || lock.create(lab).await).await
    }
}

async fn succeeds<T>(request: impl Future<Output = Result<T>>) -> bool {
    matches!(timeout(REQUEST_LIMIT, request).await, Ok(Ok(_)))
}
