//! The chaos run: seeded faults, several at once, and then a calm phase.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tenure_lab::eventually;
use tokio::time::sleep;

use crate::faults::{Fault, Kind};
use crate::history::{Crowd, now};
use crate::world::{LockShape, Shape, Site, World, seconds, table};

const PAUSE_MILLIS: Range<u64> = 0..5000;
/// Faults overlap and follow each other, so only a lock that is stuck stays free for this long.
const GAP_LIMIT: Duration = Duration::from_mins(2);
/// The short limit lets extensions and quarantines run out within a run.
const CONTROLLER_FLAGS: &[&str] = &["--extension-limit=15s", "--allow-shared-keys=chaos=shared:"];

#[derive(clap::Args)]
pub struct Storm {
    /// For how long new faults begin
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Picks the faults, their times and their lengths [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The locks and their contenders
    #[arg(long, value_enum, default_value = "mixed")]
    shape: Locks,
}

#[derive(Clone, Copy, ValueEnum)]
enum Locks {
    /// Ten locks with 43 contenders: steady and busy, short leases, four slots, a shared key, CPU limits, keys
    Mixed,
    /// One lock with 64 slots and 256 contenders
    Semaphore,
    /// Three locks in mode Keys, with different leases
    Keys,
}

impl Locks {
    fn shapes(self) -> Vec<LockShape> {
        let (lock, lease) = (LockShape::new, Duration::from_secs);
        let keys =
            |name| LockShape { has_keys: true, slots: 4, contenders: 5, shift: Some("200ms"), ..lock(name) };
        match self {
            Self::Keys => vec![
                keys("orders"),
                LockShape { lease: lease(2), ..keys("carts") },
                LockShape { lease: lease(10), ..keys("jobs") },
            ],
            Self::Mixed => vec![
                keys("orders"),
                lock("steady"),
                LockShape { lease: lease(2), ..lock("short") },
                LockShape { lease: lease(10), ..lock("long") },
                LockShape { shift: Some("1s"), ..lock("busy") },
                LockShape { shift: Some("4s"), lease: lease(3), ..lock("brisk") },
                LockShape { shared_key: Some("shared:key"), ..lock("shared") },
                LockShape { slots: 4, contenders: 10, shift: Some("15s"), ..lock("pool") },
                LockShape { contenders: 2, starved: Some((Crowd::Threads, 100)), ..lock("threads") },
                LockShape { contenders: 2, starved: Some((Crowd::Processes, 100)), ..lock("processes") },
            ],
            Self::Semaphore => {
                vec![LockShape { slots: 64, contenders: 256, shift: Some("30s"), ..lock("pool") }]
            }
        }
    }
}

impl Storm {
    pub async fn run(&self, site: &Site, cpu_limits: bool) -> Result<()> {
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        println!("seed {seed}, faults for {}", humantime::format_duration(self.duration));
        let mut locks = self.shape.shapes();
        locks.retain(|lock| cpu_limits || lock.starved.is_none());
        let shape = Shape {
            name: "storm",
            controllers: 3,
            controller_flags: CONTROLLER_FLAGS,
            sentinel: true,
            nodes: 5,
            locks,
        };
        let world = World::start(site, shape).await?;
        for pod in world.pods.iter().step_by(2) {
            pod.is_reported.set(false);
        }
        let scenario = async {
            self.rage(&world, seed).await?;
            calm(&world).await
        };
        world.play(GAP_LIMIT, scenario).await
    }

    async fn rage(&self, world: &World<'_>, seed: u64) -> Result<()> {
        let (mut dice, mut deck) = (StdRng::seed_from_u64(seed), Vec::new());
        let (faults, mut at) = (FuturesUnordered::new(), Duration::ZERO);
        while at < self.duration {
            // Dealt from a deck, so that even a short run meets nearly every kind.
            let Some(kind) = deck.pop() else {
                deck = Kind::value_variants().to_vec();
                deck.shuffle(&mut dice);
                continue;
            };
            let (fault, due) = (Fault::new(world, kind, StdRng::from_rng(&mut dice)), sleep(at));
            faults.push(async {
                due.await;
                fault.run().await
            });
            at += Duration::from_millis(dice.random_range(PAUSE_MILLIS));
        }
        let outcomes: Vec<_> = faults.try_collect().await?;
        let mut counts: BTreeMap<_, _> = Kind::value_variants().iter().map(|kind| (*kind, 0)).collect();
        for kind in outcomes.iter().flatten() {
            *counts.entry(*kind).or_default() += 1;
        }
        let mut table = table(&["fault", "count"]);
        table.add_rows(counts.iter().map(|(kind, count)| [format!("{kind:?}"), count.to_string()]));
        let struck: usize = counts.values().sum();
        println!("{table}\n{struck} faults struck; {} more found no target", outcomes.len() - struck);
        ensure!(struck > 0, "no fault struck: pass a longer --duration");
        Ok(())
    }
}

/// Every lock must be held again, be granted once more, and still be held a lease later.
async fn calm(world: &World<'_>) -> Result<()> {
    let start = now();
    world.note("calm")?;
    world.wait_for_work_after(start).await?;
    println!("every slot had work {} after the last fault", seconds(now().saturating_sub(start)));
    world.wait_for_controllers().await?;
    let settled = now();
    eventually("a new term on every lock", async || {
        let (work, mut waiting) = (world.work_after(settled)?, Vec::new());
        for lock in &world.locks {
            let mut work = work.iter().filter(|span| span.lock == lock.name);
            if !work.clone().any(|span| span.first > settled) {
                waiting.push(lock.name);
                if let Some(holder) = work.next().filter(|_| !lock.has_keys) {
                    world.lab.request_handover(lock.name, &holder.token.to_string()).await?;
                }
            }
        }
        ensure!(waiting.is_empty(), "there is none on {waiting:?}");
        Ok(())
    })
    .await?;
    let longest_lease = world.locks.iter().map(|lock| lock.lease).max().unwrap_or_default();
    world.wait_for_work_after(now() + longest_lease).await.map(drop)
}
