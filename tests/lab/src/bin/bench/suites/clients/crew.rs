//! Driver processes that increment one counter file, each under a lock.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use procfs::process::{FDTarget, Process};
use serde_json::{Value, json};
use tenure_lab::{Driver, Lab, Sidecar};

use crate::keys::LOCK;

/// The driver of the peer.
const REDIS_PY: &str = "redis-py";
/// Drivers write in place, so a late write of a shorter number would leave old digits behind it.
const FIRST_NUMBER: usize = 1_000_000_000;

pub struct Crew {
    drivers: Vec<Driver>,
    dir: PathBuf,
}

/// One `count` command that a whole crew has been given, on a key and a file of its own.
pub struct Count {
    name: String,
    file: PathBuf,
}

#[derive(Default)]
pub struct Tally {
    pub turns: usize,
    pub lost_updates: usize,
    pub longest_wait: Duration,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.turns += other.turns;
        self.lost_updates += other.lost_updates;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
    }
}

/// A name that no command, key or file has had.
pub fn fresh_name() -> String {
    format!("{:08x}", rand::random::<u32>())
}

pub fn number(event: &Value, field: &str) -> Result<usize> {
    Ok(event[field].as_u64().with_context(|| format!("{event} has no {field}"))?.try_into()?)
}

pub async fn redis_py(lab: &Lab, url: &str) -> Result<Driver> {
    let mut command = Driver::command(REDIS_PY)?;
    command.env("REDIS_URL", url);
    Driver::spawn(REDIS_PY, command, lab.dir()).await
}

impl Crew {
    pub async fn of_tenure(lab: &Lab, sidecar: &Sidecar, size: usize) -> Result<Self> {
        Self::start(lab, (0..size).map(|_| Driver::start("python", &sidecar.socket, lab.dir()))).await
    }

    pub async fn of_redis_py(lab: &Lab, url: &str, size: usize) -> Result<Self> {
        Self::start(lab, (0..size).map(|_| redis_py(lab, url))).await
    }

    async fn start(lab: &Lab, drivers: impl Iterator<Item: Future<Output = Result<Driver>>>) -> Result<Self> {
        let crew = Self { drivers: try_join_all(drivers).await?, dir: lab.dir().canonicalize()? };
        crew.warm_up().await?;
        Ok(crew)
    }

    /// Each process has a key of its own here. So updates must be lost, which shows that a tally sees them.
    async fn warm_up(&self) -> Result<()> {
        // The first round may be spent in connecting.
        let mut total = Tally::default();
        for _ in 0..2 {
            let (window, work) = (Duration::from_millis(100), Duration::from_millis(10));
            let count = self.order(window, work, |_| fresh_name()).await?;
            total.add(&self.tally(count).await?);
        }
        ensure!(total.lost_updates > 0, "the counter shows no lost update, even with no common key");
        Ok(())
    }

    /// Has each process take turns of `work` under one key. None asks for a turn after `window`.
    pub async fn count(&self, window: Duration, work: Duration) -> Result<Count> {
        self.order(window, work, str::to_owned).await
    }

    async fn order(&self, window: Duration, work: Duration, key: impl Fn(&str) -> String) -> Result<Count> {
        let name = fresh_name();
        let file = self.dir.join(format!("counter-{name}"));
        fs::write(&file, FIRST_NUMBER.to_string())?;
        for driver in &self.drivers {
            let command = json!({
                "do": "count", "name": name, "lock": LOCK, "keys": [key(&name)], "file": file,
                "threads": 1, "forMs": window.as_millis(), "workMs": work.as_millis(),
            });
            driver.send(command).await?;
        }
        Ok(Count { name, file })
    }

    /// Whether a process is in a turn, which is when it has the file open.
    pub fn is_working(&self, count: &Count) -> Result<bool> {
        for driver in &self.drivers {
            let mut files = Process::new(driver.process.pid().as_raw())?.fd()?.flatten();
            if files.any(|file| matches!(file.target, FDTarget::Path(path) if path == count.file)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn has_finished(&self, count: &Count) -> bool {
        self.drivers.iter().all(|driver| !driver.unread(&count.name).is_empty())
    }

    /// Waits until every process has finished.
    pub async fn tally(&self, count: Count) -> Result<Tally> {
        let (mut turns, mut longest_wait) = (0, Duration::ZERO);
        for driver in &self.drivers {
            let done = driver.expect(&count.name, "done").await?;
            turns += number(&done, "turns")?;
            longest_wait =
                longest_wait.max(Duration::from_micros(number(&done, "longestWaitUs")?.try_into()?));
        }
        let counter: usize = fs::read_to_string(&count.file)?.parse()?;
        ensure!(
            (FIRST_NUMBER + 1..=FIRST_NUMBER + turns).contains(&counter),
            "{turns} turns took the counter from {FIRST_NUMBER} to {counter}"
        );
        Ok(Tally { turns, lost_updates: FIRST_NUMBER + turns - counter, longest_wait })
    }
}
