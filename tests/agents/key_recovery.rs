//! Keys through the loss of the active, of a store and of a member.

use std::time::Duration;

use anyhow::{Result, ensure};
use tenure::agent::{Hold, KeyLock, Lost};
use tenure_lab::{Fault, Lab};
use tokio::time::timeout;

use crate::keys::{is_busy, keys_mode};
use crate::world::{LOCK, OVER_A_LEASE, TENURE, World};

const WAIT: Duration = Duration::from_secs(60);

/// The hold is valid and keeps `other` out, and new holds have higher tokens.
async fn still_holds(world: &World, hold: &Hold, other: &KeyLock) -> Result<()> {
    let fresh = other.request(["fresh"]).acquire_within(WAIT).await?;
    ensure!(fresh.token() > hold.token());
    world
        .eventually("the key to be busy", async || {
            ensure!(is_busy(&other.try_lock("kept").await));
            Ok(())
        })
        .await?;
    ensure!(!hold.valid_for().is_zero());
    Ok(())
}

#[tokio::test]
async fn holds_and_waiters_survive_a_stopped_and_then_a_killed_active() -> Result<()> {
    let world = World::with(keys_mode(), |launcher| launcher.replicas(2)).await?;
    let ((client, a), (_, b)) = (world.member("a").await?, world.member("b").await?);
    let hold = a.lock("kept").await?;
    let mut many = Vec::new();
    for number in 0..300 {
        many.push(a.request([format!("{number:0>100}")]).shared().acquire().await?);
    }
    let waiter = tokio::spawn(b.request(["kept"]).acquire());

    let (active, _) = world.controllers.active_and_standby().await?;
    active.process.terminate().await?;
    active.process.restart()?;
    still_holds(&world, &hold, &b).await?;
    active.wait_until_ready().await?;
    let (active, _) = world.controllers.active_and_standby().await?;
    active.process.kill();
    still_holds(&world, &hold, &b).await?;

    let listed = client.list_keys(LOCK).await?.entries;
    for token in many.iter().chain([&hold]).map(Hold::token) {
        ensure!(listed.iter().any(|entry| entry.token == Some(token)), "token {token} is not listed");
    }
    let token = hold.token();
    ensure!(!waiter.is_finished());
    hold.release()?;
    ensure!(timeout(WAIT, waiter).await???.token() > token);
    Ok(())
}

#[tokio::test]
async fn members_go_on_locking_without_redis_and_without_the_api_server() -> Result<()> {
    let world =
        World::on(Lab::start(TENURE).await?, keys_mode(), |launcher| launcher.replicas(2).proxied()).await?;
    let ((_, a), (_, b)) = (world.member("a").await?, world.member("b").await?);
    let hold = a.lock("kept").await?;
    world.controllers.active_and_standby().await?;
    let locks_go_on = async |what| {
        let pair = async || Ok(b.try_lock("fresh").await?.release()?);
        world.throughout(OVER_A_LEASE, what, pair).await?;
        still_holds(&world, &hold, &b).await
    };

    world.controllers.iter().for_each(|replica| replica.faults().api.set(Fault::Refuse));
    locks_go_on("locking without the API server").await?;
    // A broken connection needs no API server either.
    world.controllers.iter().for_each(|replica| replica.faults().agents.set(Fault::Refuse));
    world.connected(0).await?;
    world.controllers.iter().for_each(|replica| replica.faults().agents.set(Fault::Pass));
    still_holds(&world, &hold, &b).await?;

    let renewals = world.authority().await?.renewals;
    world.controllers.iter().for_each(|replica| replica.faults().api.set(Fault::Pass));
    world
        .eventually("a renewal", async || {
            ensure!(world.authority().await?.renewals != renewals);
            Ok(())
        })
        .await?;
    world.can_lock(&b).await?;
    world.controllers.iter().for_each(|replica| replica.faults().redis.set(Fault::Refuse));
    locks_go_on("locking without Redis").await
}

#[tokio::test]
async fn a_hold_says_when_it_is_lost_and_stays_lost() -> Result<()> {
    let world = World::with_keys().await?;
    let (_, keys) = world.member("a").await?;
    let hold = keys.lock("kept").await?;
    let active = world.controllers.active().await?;
    active.process.freeze()?;
    ensure!(timeout(WAIT, hold.stopping()).await?.is_loss());
    timeout(WAIT, hold.lost()).await?;
    active.process.thaw()?;

    let next = keys.request(["kept"]).acquire_within(WAIT).await?;
    ensure!(next.token() > hold.token() && hold.valid_for().is_zero());
    ensure!(hold.release() == Err(Lost));
    ensure!(is_busy(&keys.try_lock("kept").await), "the release of a lost hold has freed its successor");
    Ok(())
}
