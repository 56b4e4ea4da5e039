//! A term outlives the loss of Redis, of the API server or of the active, but not of both stores.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tenure_lab::{Fault, Lab, Verdict, run};

use crate::world::{LOCK, TENURE, World, exits, spec};

#[tokio::test]
async fn a_steady_term_costs_the_api_server_no_write() -> Result<()> {
    let world = World::proxied().await?;
    let (_a, mark) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    world.wait_for_members(LOCK, &["a", "b"]).await?;
    let writes = || {
        let calls = world.controllers[0].faults().requests.calls().into_iter();
        let calls =
            calls.filter(|(call, _)| call.writes("/") && !call.writes("/leases") && !call.writes("/events"));
        calls.map(|(call, _)| call.path).collect::<Vec<_>>()
    };
    let before = writes();
    world.carries_on(&mark).await?;
    assert_eq!(writes(), before);
    Ok(())
}

#[tokio::test]
async fn without_redis_terms_go_on_locks_move_and_the_key_is_written_on_its_return() -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2)).await?;
    world.create_lock("free", spec(json!({}))).await?;
    let (a, first) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    world.redis.process.kill();
    world.carries_on(&first).await?;
    a.terminate().await?;
    let mark = world.takes_over_on_release("b").await?;
    let mut newcomer = world.agent("run", "free", &world.pod("c").await?, &world.controllers.addresses());
    newcomer.args(["--", "true"]);
    run(newcomer, "").await?.success()?;

    world.redis.restart().await?;
    let restored = async || world.redis.get(&world.key(LOCK, 0)).await?.context("there is no key");
    assert!(world.eventually("the key", restored).await?.ends_with(&mark.token.to_string()));
    world.redis.flush().await?;
    assert!(world.eventually("the key again", restored).await?.ends_with(&mark.token.to_string()));
    assert_eq!(world.works("b").await?, mark);
    Ok(())
}

#[tokio::test]
async fn without_the_api_server_the_holder_reconnects_by_ticket_and_carries_on() -> Result<()> {
    let world =
        World::on(Lab::private(TENURE).await?, json!({}), |launcher| launcher.replicas(2).proxied()).await?;
    let (a, mark) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    let newcomer = world.command("c", &world.pod("c").await?, &["--wait=0s"], "work");
    world.connected(2).await?;
    world.plane.api_server.kill();

    for replica in world.controllers.iter() {
        replica.faults().agents.set(Fault::Refuse);
    }
    world.connected(0).await?;
    for replica in world.controllers.iter() {
        replica.faults().agents.set(Fault::Pass);
    }
    world.carries_on(&mark).await?;
    let refused = run(newcomer, "").await?;
    assert!(refused.status.code() == Some(69) && refused.stderr.contains("API server"), "{refused:?}");

    world.plane.restart().await?;
    assert_eq!(world.works("a").await?, mark);
    a.terminate().await?;
    world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn without_both_stores_the_work_is_stopped_and_one_holder_returns_with_them() -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2).proxied()).await?;
    let (a, _) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    let set = |fault| {
        for replica in world.controllers.iter() {
            replica.faults().api.set(fault);
            replica.faults().redis.set(fault);
        }
    };
    set(Fault::Refuse);
    exits(&a, 76).await?;
    assert!(world.marks()?.iter().all(|mark| mark.pod == "a"));
    set(Fault::Pass);
    world.takes_over("b").await.map(drop)
}

async fn the_term_survives(fault: impl AsyncFn(&tenure_lab::Replica) -> Result<()>) -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2).proxied()).await?;
    let (active, _) = world.controllers.active_and_standby().await?;
    // The holder is told of the active only, so it must learn of the standby from there.
    let (a, mark) = world.holder("a", &[&format!("--controller={}", active.address)], "work").await?;
    let _b = world.waiter("b").await?;
    world.connected(2).await?;
    fault(active).await?;
    world.carries_on(&mark).await?;
    a.terminate().await?;
    world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn the_term_survives_a_killed_active() -> Result<()> {
    the_term_survives(async |active| {
        active.process.kill();
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_term_survives_a_frozen_active() -> Result<()> {
    the_term_survives(async |active| active.process.freeze()).await
}

#[tokio::test]
async fn the_term_survives_an_active_that_is_cut_off() -> Result<()> {
    the_term_survives(async |active| {
        active.faults().set(Fault::Blackhole);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_term_survives_an_upgrade_that_replaces_every_address() -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2)).await?;
    let (_a, mark) = world.holder("a", &[], "work").await?;
    let mut upgraded = Vec::new();
    for old in world.controllers.iter() {
        let new = world.controllers().start().await?;
        new[0].wait_for_metric("tenure_agents", 1).await?;
        ensure!(old.process.terminate().await?.success(), "{}", old.process.log_tail());
        upgraded.push(new);
    }
    world.carries_on(&mark).await
}

#[tokio::test]
async fn the_term_survives_an_api_server_that_is_slow_or_answers_with_errors() -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2).proxied()).await?;
    let (_a, mark) = world.holder("a", &[], "work").await?;
    world.wait_for_labels(LOCK, &["a"]).await?;
    let slow = Verdict::Delay(Duration::from_secs(3));
    for replica in world.controllers.iter() {
        let mut verdicts =
            [Verdict::Fail(409), Verdict::Fail(429), slow, Verdict::Fail(500)].into_iter().cycle();
        replica.faults().requests.set(move |_| verdicts.next().unwrap_or(slow));
    }
    world.carries_on(&mark).await
}
