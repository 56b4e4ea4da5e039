//! The Rust client.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use serde_json::json;
use tenure::agent::{Cause, Client, Config, Error, Stop};
use tenure::api::Reason;
use tenure_lab::{Fault, PATIENCE};

use crate::world::{LEASE, LOCK, OVER_A_LEASE, World, spec};

#[tokio::test]
async fn a_term_excludes_others_until_it_is_released() -> Result<()> {
    let world = World::start().await?;
    let a = world.client(&world.pod("a").await?);
    let b = a.with_token_file(world.pod("b").await?.token_file);
    let first = a.try_acquire(LOCK).await?;
    assert!((Duration::from_nanos(1)..LEASE).contains(&first.valid_for()));
    assert!(matches!(b.try_acquire(LOCK).await, Err(Error::Busy(_))));
    assert!(matches!(b.acquire("not a name").await, Err(Error::Misconfigured(_))));
    assert!(tokio::time::timeout(Duration::from_millis(300), b.acquire(LOCK)).await.is_err());

    let bid = b.observing_bid(LOCK);
    let mut observer = bid.observer();
    let waiting = tokio::spawn(bid.acquire());
    while (observer.hindrance().is_none() || observer.leader().as_deref() != Some("a"))
        && observer.changed().await
    {}
    let token = first.token();
    world.hand_over(LOCK, &token.to_string()).await?;
    assert_eq!(first.stopping().await, Stop::Requested(Cause::Handover));
    assert!(!waiting.is_finished());
    let again = first.requeue();
    let second = waiting.await??;
    let second_token = second.token();
    second.release().await;
    assert!(token < second_token && second_token < again.acquire().await?.token());
    Ok(())
}

#[tokio::test]
async fn a_dropped_term_is_not_released_and_has_to_expire() -> Result<()> {
    let world = World::start().await?;
    let client = world.client(&world.pod("a").await?);
    let term = client.acquire(LOCK).await?;
    let valid_until = Instant::now() + term.valid_for();
    drop(term);
    let _next = client.acquire(LOCK).await?;
    assert!(Instant::now() >= valid_until);
    world.one_term_ended("Expired").await
}

#[tokio::test]
async fn a_term_that_is_cut_off_warns_then_lapses_and_never_resumes() -> Result<()> {
    let world = World::proxied().await?;
    let term = world.client(&world.pod("a").await?).acquire(LOCK).await?;
    let proxy = &world.controllers[0].faults().agents;
    proxy.set(Fault::HoldReplies);
    assert_eq!(term.stopping().await, Stop::Expiring);
    term.lapsed().await;
    proxy.set(Fault::Pass);
    world.one_term_ended("Expired").await?;
    assert_eq!((term.stopping().await, term.valid_for()), (Stop::Lapsed, Duration::ZERO));
    Ok(())
}

#[tokio::test]
async fn two_addresses_of_one_replica_make_one_connection_and_either_will_do() -> Result<()> {
    let world = World::proxied().await?;
    let (files, replica) = (world.pod("a").await?, &world.controllers[0]);
    let other_way = tenure_lab::Proxy::start(([127, 0, 0, 1], replica.address.port()).into()).await?;
    let controllers = vec![format!("localhost:{}", other_way.address.port())];
    let client = Client::new(Config { controllers, token_file: files.token_file, ca_file: files.ca_file });
    let term = client.acquire(LOCK).await?;
    let steady = async || {
        anyhow::ensure!(
            replica.metrics().await?.count("tenure_agents", "") == 1,
            "it has not one connection"
        );
        Ok(())
    };
    world.eventually("one connection", steady).await?;
    world.throughout(Duration::from_secs(2), "one connection", steady).await?;
    other_way.set(Fault::Refuse);
    assert!(tokio::time::timeout(OVER_A_LEASE, term.stopping()).await.is_err());
    Ok(())
}

#[tokio::test]
async fn one_pod_holds_a_hundred_locks_through_a_failover() -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2)).await?;
    let client = world.client(&world.pod("a").await?);
    let names: Vec<_> = (0..100).map(|index| format!("shard-{index}")).collect();
    for name in &names {
        world.create_lock(name, spec(json!({}))).await?;
    }
    let terms = tokio::time::timeout(PATIENCE, try_join_all(names.iter().map(|name| client.acquire(name))));
    let terms = world.explain(terms.await.map_err(Into::into)).await??;
    world.connected(100).await?;
    let (active, standby) = world.controllers.active_and_standby().await?;
    active.process.terminate().await?;
    let lasts = async || {
        anyhow::ensure!(terms.iter().all(|term| term.stopping().now_or_never().is_none()), "one is stopping");
        Ok(())
    };
    world.throughout(OVER_A_LEASE, "every term to last", lasts).await?;
    join_all(terms.into_iter().map(tenure::agent::Term::release)).await;
    standby.wait_for_metric("tenure_agents", 0).await
}

#[tokio::test]
async fn a_term_keeps_its_lease_when_the_lock_is_given_a_shorter_one() -> Result<()> {
    let world = World::with(json!({"leaseDurationSeconds": 600}), |launcher| launcher).await?;
    let client = world.client(&world.pod("a").await?);
    let term = client.acquire(LOCK).await?;
    let long = async || {
        anyhow::ensure!(term.valid_for() > LEASE, "only {:?} is left", term.valid_for());
        Ok(())
    };
    world.eventually("the whole lease", long).await?;
    world.patch_lock(LOCK, json!({"leaseDurationSeconds": 1})).await?;
    world.wait_for_reason(LOCK, Reason::Granted).await?;
    drop(term);
    assert!(tokio::time::timeout(OVER_A_LEASE, client.acquire(LOCK)).await.is_err());
    Ok(())
}
