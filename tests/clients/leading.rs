//! Terms of Agent locks.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tenure_lab::{DRIVERS, eventually, throughout};

use crate::harness::{App, Site, lead, run, side_by_side, with_each_driver};

async fn names(app: &App, lock: &str, leader: &Value) -> Result<()> {
    eventually(&format!("{leader} to be named"), async || {
        let answer = app.call("leader", &lead(lock)).await?.expect("leader").await?;
        ensure!(answer.get("leader") == Some(leader), "the answer is {answer}");
        Ok(())
    })
    .await
}

#[test]
fn one_leads_and_is_named_until_it_resigns_and_then_the_next_does() -> Result<()> {
    with_each_driver(async |site, driver| {
        let (apps @ [a, b], lock) = (site.apps(driver), site.agent_lock()?);
        let name = |pod: usize| match site.cluster {
            Some(_) => json!(site.pods[pod].name),
            None => json!(format!("pid-{}", apps[pod].process().pid())),
        };
        names(b, &lock, &Value::Null).await?;
        let first = a.hold(&lead(&lock)).await?;
        b.finds_busy(&lead(&lock)).await?;
        b.is_turned_away(&lead(&lock).within(2000)).await?;

        let next = b.ask(&lead(&lock)).await?;
        for app in apps {
            names(app, &lock, &name(0)).await?;
        }
        ensure!(first.is_valid().await? && first.slot == 0);
        next.is_quiet()?;
        let token = first.leave().await?;
        let next = next.held().await?;
        ensure!(next.token > token);
        names(a, &lock, &name(1)).await?;
        next.leave().await?;
        names(a, &lock, &Value::Null).await
    })
}

#[test]
fn a_handover_stops_the_leader_and_the_next_starts_only_once_it_has_left_its_block() -> Result<()> {
    run(side_by_side(DRIVERS, async |driver| {
        let site = Site::real().await?;
        let (cluster, [a, b], lock) = (site.cluster()?, site.apps(driver), site.agent_lock()?);
        let first = a.hold(&lead(&lock)).await?;
        let next = b.ask(&lead(&lock)).await?;
        cluster.wait_for_contender(&lock, &site.pods[1].name).await?;

        cluster.lab.hand_over(&lock, &first.token.to_string()).await?;
        first.expect("stopping").await?;
        ensure!(!first.is_valid().await?, "the work may go on after it was told to stop");
        throughout(Duration::from_secs(2), "the next to wait", async || next.is_quiet()).await?;
        let token = first.leave().await?;
        ensure!(next.held().await?.leave().await? > token);
        Ok(())
    }))
}

#[test]
fn each_leader_of_a_lock_with_two_slots_is_told_its_own() -> Result<()> {
    run(side_by_side(DRIVERS, async |driver| {
        let site = Site::real().await?;
        let ([a, b], lock) = (site.apps(driver), site.agent_lock()?);
        site.cluster()?.lab.patch_lock(&lock, json!({"slots": 2})).await?;
        let (first, second) = (a.hold(&lead(&lock)).await?, b.hold(&lead(&lock)).await?);
        ensure!((first.slot, second.slot) == (0, 1), "they have {} and {}", first.slot, second.slot);
        first.leave().await?;
        second.leave().await.map(drop)
    }))
}
