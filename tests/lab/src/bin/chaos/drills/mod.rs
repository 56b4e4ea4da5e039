//! One fault at a time, timed, at the default settings.

mod processes;
mod starvation;
mod stores;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tenure_lab::eventually;
use tokio::time::sleep;

use self::processes::{lose_active, lose_holder};
use self::stores::{api_down, both_down, lose_data, lose_primary, restore_etcd};
use crate::checker::Span;
use crate::history::now;
use crate::store::Server;
use crate::world::{LockShape, Shape, Site, World, seconds, table};

/// Its holder is stopped whenever a drill asks whether grants work. The other locks must keep their terms.
const PROBE: &str = "probe";
const STEADY: [&str; 5] = ["a", "b", "c", "d", "e"];
/// Long enough for a term that is no longer renewed to lapse.
const OVER_A_LEASE: Duration = Duration::from_secs(8);

#[derive(clap::Subcommand)]
pub enum Drill {
    /// Keep the API server down, with client-go's elector beside Tenure
    ApiDown {
        #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Kill Redis, flush it, restore an old snapshot, and fail it over
    RedisLoss {
        /// How often to do each
        #[arg(long, default_value_t = 5)]
        rounds: usize,
    },
    /// Kill, freeze and cut off the active controller, in turn
    ControllerLoss {
        /// How many faults in all
        #[arg(long, default_value_t = 50)]
        rounds: usize,
    },
    /// Kill a holder's agent, freeze its pod, and cut its node off
    HolderLoss {
        /// How often to do each
        #[arg(long, default_value_t = 5)]
        rounds: usize,
    },
    /// Take down both Redis and the API server
    BothDown {
        #[arg(long, default_value_t = 5)]
        rounds: usize,
    },
    /// Restore etcd under leases of 6 and 30 s, with and without a restart of the controllers
    EtcdRestore {
        /// How often to do each
        #[arg(long, default_value_t = 3)]
        rounds: usize,
    },
    /// Run busy work under CPU limits for a minute, and then cut its holders off
    Starvation {
        /// How often to cut each off
        #[arg(long, default_value_t = 20)]
        rounds: usize,
    },
}

impl Drill {
    pub async fn run(self, site: &Site) -> Result<()> {
        let mut figures = Figures::default();
        let outcome = Box::pin(self.measure(site, &mut figures)).await;
        figures.print();
        outcome
    }

    async fn measure(self, site: &Site, figures: &mut Figures) -> Result<()> {
        let locks = match self {
            Self::Starvation { .. } => starvation::locks(),
            Self::EtcdRestore { .. } => {
                let long = LockShape { lease: Duration::from_secs(30), ..pair("lease-30s") };
                vec![pair("lease-6s"), long]
            }
            _ => steady_locks(),
        };
        let (world, unlimited) = (start(site, "drill", false, locks).await?, Duration::MAX);
        match self {
            Self::Starvation { rounds } => {
                world.play(unlimited, starvation::starve(&world, rounds, figures)).await
            }
            Self::EtcdRestore { rounds } => {
                Box::pin(world.play(unlimited, restore_etcd(&world, rounds, figures))).await
            }
            Self::ApiDown { duration } => world.play(unlimited, api_down(&world, duration, figures)).await,
            Self::ControllerLoss { rounds } => {
                world.play(unlimited, lose_active(&world, rounds, figures)).await
            }
            Self::HolderLoss { rounds } => world.play(unlimited, lose_holder(&world, rounds, figures)).await,
            Self::BothDown { rounds } => world.play(unlimited, both_down(&world, rounds, figures)).await,
            Self::RedisLoss { rounds } => {
                world.play(unlimited, lose_data(&world, rounds, figures)).await?;
                drop(world);
                let world = start(site, "sentinel", true, steady_locks()).await?;
                world.play(unlimited, lose_primary(&world, rounds, figures)).await
            }
        }
    }
}

fn pair(name: &'static str) -> LockShape {
    LockShape { contenders: 2, ..LockShape::new(name) }
}

fn steady_locks() -> Vec<LockShape> {
    STEADY.into_iter().chain([PROBE]).map(pair).collect()
}

/// Each pod has a node of its own.
async fn start<'a>(
    site: &'a Site,
    name: &'static str,
    sentinel: bool,
    locks: Vec<LockShape>,
) -> Result<World<'a>> {
    let nodes = locks.iter().map(|lock| lock.contenders).sum();
    World::start(site, Shape { name, controllers: 2, controller_flags: &[], sentinel, nodes, locks }).await
}

#[derive(Default)]
struct Figures(BTreeMap<String, Vec<Duration>>);

impl Figures {
    fn add(&mut self, what: &str, from: Duration, to: Duration) {
        self.0.entry(what.to_owned()).or_default().push(to.saturating_sub(from));
    }

    fn print(self) {
        let mut table = table(&["time", "samples", "least", "median", "most"]);
        for (what, mut times) in self.0 {
            times.sort();
            let summary = [0, times.len() / 2, times.len() - 1].map(|rank| seconds(times[rank]));
            table.add_row([what, times.len().to_string()].into_iter().chain(summary));
        }
        println!("{table}");
    }
}

/// The terms of the steady locks.
struct Terms(Vec<Span>);

impl Terms {
    async fn running(world: &World<'_>) -> Result<Self> {
        let mut work = world.wait_for_work_after(now()).await?;
        work.retain(|span| span.lock != PROBE);
        Ok(Self(work))
    }

    /// The same pods, tokens and processes must be at work now.
    async fn have_lasted(&self, world: &World<'_>) -> Result<()> {
        let running = Self::running(world).await?;
        for term in &self.0 {
            let lasted = running.0.iter().any(|span| (span.token, span.pid) == (term.token, term.pid));
            ensure!(lasted, "{} lost its term {} of the lock {}", term.pod, term.token, term.lock);
        }
        Ok(())
    }

    async fn wait_for_keys(&self, world: &World<'_>, server: &Server) -> Result<()> {
        eventually("every key to name its holder's token", async || {
            for term in &self.0 {
                let value: Option<String> = server.query(&["GET", &world.lab.key(&term.lock, 0)]).await?;
                let is_back =
                    value.as_ref().is_some_and(|value| value.ends_with(&format!(":{}", term.token)));
                ensure!(is_back, "that of {} is {value:?}", term.lock);
            }
            Ok(())
        })
        .await
    }
}

/// Waits until `lock` has work now, under a token above `token`.
async fn holder_after(world: &World<'_>, lock: &str, token: i64) -> Result<Span> {
    let (asked, later) = (now(), |span: &Span| span.lock == lock && span.token > token);
    let work = async || world.work_after(asked)?.into_iter().find(later).context("there is none");
    eventually(&format!("work on {lock}"), work).await
}

/// Kills the work on `lock`, and returns when its successor began.
async fn next_grant(world: &World<'_>, lock: &str) -> Result<Duration> {
    let holder = holder_after(world, lock, 0).await?;
    kill(Pid::from_raw(holder.pid), Signal::SIGKILL)?;
    Ok(holder_after(world, lock, holder.token).await?.first)
}

/// Keeps faults from falling on the same point of the renewal cycle each time.
async fn settle() {
    sleep(Duration::from_millis(rand::random_range(2000..4000))).await;
}
