//! Pairs of lock and unlock a second from each language, against redis-py's `Lock` and the Redis recipe.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tenure_lab::{Driver, Lab, Redis, Sidecar};

use super::crew::{Crew, Tally, fresh_name, number, redis_py};
use crate::Bench;
use crate::keys::load::Load;
use crate::keys::{LOCK, Service};
use crate::report::{count, time, times};
use crate::samples::Samples;
use crate::suites::keys::whole;

const CONTENDERS: usize = 8;
const WORK: Duration = Duration::from_millis(1);
/// The JVM compiles its hot code during these rounds, which are not counted.
const JVM_WARM_UP_ROUNDS: usize = 3;

/// What takes fresh keys, and on how many threads.
#[derive(Clone, Copy)]
enum Taker<'a> {
    Driver(&'a Driver, usize),
    /// The locker of the suite `keys`, which warms itself up.
    Recipe(&'a Redis, usize),
}

pub async fn run(bench: &Bench, lab: &Lab, sidecar: &Sidecar) -> Result<()> {
    let redis = Redis::start().await?;
    fresh_keys(bench, lab, sidecar, &redis).await?;
    one_key(bench, lab, sidecar, &redis).await
}

async fn fresh_keys(bench: &Bench, lab: &Lab, sidecar: &Sidecar, redis: &Redis) -> Result<()> {
    let (window, url) = (bench.options.client_window, redis.url());
    let start = |driver| Driver::start(driver, &sidecar.socket, lab.dir());
    let (python, asyncio, go, java, peer) = tokio::try_join!(
        start("python"),
        start("python-asyncio"),
        start("go"),
        start("java"),
        redis_py(lab, &url)
    )?;
    for driver in [&python, &asyncio, &go, &peer] {
        Taker::Driver(driver, 1).rate(window / 2).await?;
    }
    for _ in 0..JVM_WARM_UP_ROUNDS {
        Taker::Driver(&java, 32).rate(window).await?;
    }
    Taker::Driver(&java, 1).rate(window).await?;

    let takers = [
        Taker::Driver(&python, 1),
        Taker::Driver(&asyncio, 1),
        Taker::Driver(&peer, 1),
        Taker::Driver(&go, 1),
        Taker::Driver(&java, 1),
        Taker::Recipe(redis, 1),
        Taker::Driver(&go, 32),
        Taker::Driver(&java, 32),
        Taker::Recipe(redis, 32),
    ];
    let mut rates = takers.map(|_| Vec::new());
    for _ in 0..bench.options.client_rounds.get() {
        for (taker, rates) in takers.iter().zip(&mut rates) {
            rates.push(taker.rate(window).await?);
        }
    }
    let [python, asyncio, peer, go, java, recipe, go_32, java_32, recipe_32] = rates.map(median);
    for (row, ours, theirs, target) in [
        ("Python, one thread", python, peer, Some(2.0)),
        ("Python, one asyncio task", asyncio, peer, None),
        ("Go, one goroutine", go, recipe, None),
        ("Go, 32 goroutines", go_32, recipe_32, Some(1.0)),
        ("Java, one thread", java, recipe, None),
        ("Java, 32 threads", java_32, recipe_32, Some(1.0)),
    ] {
        compare(bench, row, [ours, theirs].map(whole), ours / theirs, target);
    }
    Ok(())
}

impl Taker<'_> {
    async fn rate(self, window: Duration) -> Result<f64> {
        let rate = match self {
            Self::Driver(driver, threads) => {
                let name = fresh_name();
                let command = json!({
                    "do": "pairs", "name": name, "lock": LOCK, "prefix": name,
                    "threads": threads, "forMs": window.as_millis(),
                });
                driver.send(command).await?;
                number(&driver.expect(&name, "done").await?, "turns")? as f64 / window.as_secs_f64()
            }
            Self::Recipe(redis, connections) => {
                let load = Load::new(&Service::Redis(redis.address), connections, window);
                load.rate(&load.run(1).await?)
            }
        };
        ensure!(rate > 0.0, "no key was taken in {window:?}");
        Ok(rate)
    }
}

async fn one_key(bench: &Bench, lab: &Lab, sidecar: &Sidecar, redis: &Redis) -> Result<()> {
    let window = bench.options.key_window;
    let crews = [
        Crew::of_tenure(lab, sidecar, CONTENDERS).await?,
        Crew::of_redis_py(lab, &redis.url(), CONTENDERS).await?,
    ];
    let mut rounds = <[Vec<Tally>; 2]>::default();
    for _ in 0..bench.options.client_rounds.get() {
        for (crew, tallies) in crews.iter().zip(&mut rounds) {
            tallies.push(crew.tally(crew.count(window, WORK).await?).await?);
        }
    }

    let sides = rounds.each_ref().map(|tallies| tallies.iter());
    let rates = sides.clone().map(|it| median(it.map(|it| it.turns as f64 / window.as_secs_f64()).collect()));
    let waits = sides.clone().map(|it| Samples::new(it.map(|it| it.longest_wait).collect()).median());
    let lost_updates = sides.map(|it| it.map(|it| it.lost_updates).sum::<usize>());
    compare(bench, "Python, 8 processes on one key", rates.map(whole), rates[0] / rates[1], Some(1.0));
    compare(bench, "Their longest wait", waits.map(time), waits[1].div_duration_f64(waits[0]), Some(50.0));
    show(bench, "Their lost updates", lost_updates.map(count));
    ensure!(lost_updates[0] == 0, "{} updates were lost under Tenure", lost_updates[0]);
    Ok(())
}

fn median(mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[(rates.len() - 1) / 2]
}

fn show(bench: &Bench, row: &str, [ours, theirs]: [String; 2]) {
    bench.report.column("clients", "Tenure").set(row, ours);
    bench.report.column("clients", "Peer").set(row, theirs);
}

/// `advantage` is above 1 where Tenure is better, and `target` is the least that it should be.
fn compare(bench: &Bench, row: &str, figures: [String; 2], advantage: f64, target: Option<f64>) {
    show(bench, row, figures);
    bench.report.column("clients", "Better by").set(row, times(advantage));
    if let Some(target) = target {
        let verdict = if advantage >= target { "met" } else { "missed" };
        bench.report.column("clients", "Target").set(row, format!("{target}×: {verdict}"));
    }
}
