//! Locks that change hands as fast as they can.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;
use tenure::api::names::MEMBER_ANNOTATION_PREFIX;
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

#[tokio::test]
async fn busy_locks_get_their_members_though_grants_want_every_write() -> Result<()> {
    let world = World::start().await?;
    let mut contenders = Vec::new();
    // Three times as many as a namespace may have writes in flight.
    let locks: Vec<_> = (0..24).map(|number| format!("busy-{number}")).collect();
    for lock in &locks {
        let pods = ["a", "b"].map(|suffix| format!("{lock}-{suffix}"));
        world.create_lock(lock, json!({"mode": "Agent", "pods": pods})).await?;
        for pod in &pods {
            contenders.push((world.client(&world.pod(pod).await?), lock));
        }
    }
    let take_turns = try_join_all(contenders.iter().map(async |(client, lock)| -> Result<Infallible> {
        let mut bid = client.bid(lock);
        loop {
            bid = bid.acquire().await?.requeue();
        }
    }));
    let all_are_recorded = async || {
        let pods = world.pods().list(&ListParams::default()).await?;
        let is_recorded =
            |pod: &&Pod| pod.annotations().keys().any(|key| key.starts_with(MEMBER_ANNOTATION_PREFIX));
        let recorded = pods.iter().filter(is_recorded).count();
        ensure!(recorded == contenders.len(), "{recorded} are");
        Ok(())
    };
    tokio::select! {
        Err(error) = take_turns => Err(error),
        outcome = world.eventually("every agent to be a member", all_are_recorded) => outcome,
    }
}
