//! A lock that changes hands as fast as it can.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use tenure_lab::PATIENCE;
use tokio::time::timeout;

use crate::world::{LOCK, World, spec};

#[tokio::test]
async fn a_busy_lock_floods_neither_the_events_nor_the_log() -> Result<()> {
    const TERMS_EACH: usize = 125;
    let world = World::start().await?;
    world.create_lock("quiet", spec(json!({}))).await?;
    let (a, b) = (world.client(&world.pod("a").await?), world.client(&world.pod("b").await?));
    let mut term = a.acquire(LOCK).await?;
    let start = Instant::now();
    let first = async {
        for _ in 1..TERMS_EACH {
            term = timeout(PATIENCE, term.requeue().acquire()).await??;
        }
        term.release().await;
        anyhow::Ok(())
    };
    let second = async {
        let mut bid = b.observing_bid(LOCK);
        for _ in 0..TERMS_EACH {
            bid = timeout(PATIENCE, bid.acquire()).await??.requeue();
        }
        bid.leave().await;
        anyhow::Ok(())
    };
    tokio::try_join!(first, second)?;

    let _quiet = a.acquire("quiet").await?;
    world.wait_for_event("quiet", "Granted").await?;
    let (events, log) = (world.events(LOCK).await?.len(), world.controllers[0].process.log());
    let seconds = usize::try_from(start.elapsed().as_secs())? + 2;
    assert!((2..=2 * (26 + seconds / 20)).contains(&events), "{events} Events in {seconds} s");
    let lines = log.matches("term granted").count();
    assert!(lines <= 129 + 5 * seconds, "{lines} lines in {seconds} s");
    assert!(lines > 2 * TERMS_EACH || log.contains("too busy to log every term"));
    assert!(!log.contains("this agent"), "an agent was dropped: {log}");
    Ok(())
}
