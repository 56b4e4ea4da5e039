//! A process whose tasks lock and unlock as fast as they can, on one thread.

use std::cell::Cell;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::lockers::{Locker, Service};

/// Time to start, connect and warm up.
pub const LEAD: Duration = Duration::from_millis(1200);
/// Holds that stay open throughout, to see whether any is lost.
const KEPT: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Load {
    pub service: Service,
    pub tasks: usize,
    /// All tasks want the same key.
    pub contended: bool,
    pub key_length: usize,
    pub keys_in_a_request: usize,
    /// Each task makes at most one pair in this time.
    pub pace: Option<Duration>,
    pub window: Duration,
}

/// What happened within the window.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub pairs: usize,
    /// The longest time with no pair.
    pub longest_pause: Duration,
    pub holds_lost: usize,
}

impl Load {
    pub fn new(service: &Service, tasks: usize, window: Duration) -> Self {
        let service = service.clone();
        Self { service, tasks, contended: false, key_length: 0, keys_in_a_request: 1, pace: None, window }
    }

    /// Runs it in so many processes at once.
    pub async fn run(&self, processes: usize) -> Result<Vec<Tally>> {
        let order = serde_json::to_string(&(self, SystemTime::now() + LEAD))?;
        let one = async |_| {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["--key-load", &order]);
            Ok(serde_json::from_str(&tenure_lab::run(command, "").await?.success()?)?)
        };
        try_join_all((0..processes).map(one)).await
    }

    pub fn rate(&self, tallies: &[Tally]) -> f64 {
        tallies.iter().map(|tally| tally.pairs).sum::<usize>() as f64 / self.window.as_secs_f64()
    }
}

pub async fn serve(order: &str) -> Result<()> {
    let (load, start): (Load, SystemTime) = serde_json::from_str(order)?;
    let start = Instant::now() + start.duration_since(SystemTime::now()).unwrap_or_default();
    let lockers = load.service.lockers(load.tasks).await?;
    let (mut member, mut kept) = (None, Vec::new());
    if let Some(Locker::Tenure(keys)) = lockers.first() {
        kept = try_join_all((0..KEPT).map(|number| keys.lock(format!("{}:{number}", keys.id())))).await?;
        member = Some(keys.clone());
    }

    let (load, tally) = (Rc::new(load), Rc::new(Cell::new((Tally::default(), start))));
    let tasks = LocalSet::new();
    let all = tasks.run_until(async {
        try_join_all(
            lockers.into_iter().map(|locker| spawn_local(work(locker, load.clone(), start, tally.clone()))),
        )
        .await
    });
    all.await?.into_iter().collect::<Result<()>>()?;
    let holds_lost = kept.into_iter().filter_map(|hold| hold.release().err()).count();
    if let Some(member) = member {
        member.close().await;
    }
    println!("{}", serde_json::to_string(&Tally { holds_lost, ..tally.get().0 })?);
    Ok(())
}

async fn work(
    mut locker: Locker,
    load: Rc<Load>,
    start: Instant,
    tally: Rc<Cell<(Tally, Instant)>>,
) -> Result<()> {
    let mut number = rand::random_range(0..1_u64 << 52);
    let mut next_key = || {
        number += 1;
        format!("order:{:0>1$}", if load.contended { 0 } else { number }, load.key_length.saturating_sub(6))
    };
    let mut pace = None;
    if let Some(period) = load.pace {
        sleep(period.mul_f64(rand::random())).await;
        pace.insert(interval(period)).set_missed_tick_behavior(MissedTickBehavior::Skip);
    }
    loop {
        if let Some(pace) = &mut pace {
            pace.tick().await;
        }
        let pairs = locker.pair(&mut next_key, load.keys_in_a_request).await?;
        let (now, (mut sum, last)) = (Instant::now(), tally.get());
        if now >= start {
            let is_over = now >= start + load.window;
            sum.pairs += if is_over { 0 } else { pairs };
            sum.longest_pause = sum.longest_pause.max(now.saturating_duration_since(last));
            tally.set((sum, now));
            if is_over {
                return Ok(());
            }
        }
    }
}
