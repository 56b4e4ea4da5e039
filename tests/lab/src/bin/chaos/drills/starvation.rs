//! Work that uses all the CPU that its pod may have, in many threads or processes.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::{Figures, Terms, holder_after, settle};
use crate::history::{Crowd, now};
use crate::world::{LockShape, World};

const STEADY_PERIOD: Duration = Duration::from_mins(1);

pub fn locks() -> Vec<LockShape> {
    let lock = |(name, crowd, limit)| LockShape {
        contenders: 2,
        starved: Some((crowd, limit)),
        ..LockShape::new(name)
    };
    Vec::from(
        [
            ("threads-100m", Crowd::Threads, 100),
            ("threads-500m", Crowd::Threads, 500),
            ("processes-100m", Crowd::Processes, 100),
            ("processes-500m", Crowd::Processes, 500),
        ]
        .map(lock),
    )
}

/// Every term must last for a minute. Then each holder is cut off, again and again.
pub async fn starve(world: &World<'_>, rounds: usize, figures: &mut Figures) -> Result<()> {
    let terms = Terms::running(world).await?;
    sleep(STEADY_PERIOD).await;
    terms.have_lasted(world).await?;
    for _ in 0..rounds {
        let times = try_join_all(world.locks.iter().map(|lock| cut_holder_off(world, lock.name))).await?;
        for (lock, [cut, stopped, succeeded]) in world.locks.iter().zip(times) {
            figures.add(&format!("{}: cut off, until its work has stopped", lock.name), cut, stopped);
            figures.add(&format!("{}: from then until the next one works", lock.name), stopped, succeeded);
        }
    }
    Ok(())
}

async fn cut_holder_off(world: &World<'_>, lock: &str) -> Result<[Duration; 3]> {
    settle().await;
    let holder = holder_after(world, lock, 0).await?;
    let node = [world.pod(&holder.pod)?.node];
    let cut = world.network.cut(&node, &world.all_but(&node)).await?;
    let cut_at = now();
    world.note(&format!("cut off {}", holder.pod))?;
    let successor = holder_after(world, lock, holder.token).await?;
    // Old work that is still alive gets to show it, and the new work gets its crowd together.
    settle().await;
    cut.heal().await?;
    let old = world.spans()?.into_iter().find(|span| (span.token, span.pid) == (holder.token, holder.pid));
    Ok([cut_at, old.context("no beats")?.last, successor.first])
}
