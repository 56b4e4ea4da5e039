//! Keys through the Rust client.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::poll;
use kube::ResourceExt;
use serde_json::{Value, json};
use tenure::agent::{Client, Error, KeyLock};
use tenure::api::{Reason, names};

use crate::world::{LOCK, World};

pub fn keys_mode() -> Value {
    json!({"mode": "Keys"})
}

impl World {
    pub async fn with_keys() -> Result<Self> {
        Self::with(keys_mode(), |launcher| launcher).await
    }

    /// Creates a pod, and waits until a client in it can lock.
    pub async fn member(&self, pod: &str) -> Result<(Client, KeyLock)> {
        let client = self.client(&self.pod(pod).await?);
        let keys = client.keys(LOCK);
        self.can_lock(&keys).await?;
        Ok((client, keys))
    }

    pub async fn can_lock(&self, keys: &KeyLock) -> Result<()> {
        self.eventually("a hold", async || Ok(keys.try_lock(keys.id().to_string()).await?.release()?)).await
    }

    /// Waits until the active has this many holds and waiters.
    pub async fn has_holds(&self, holds: u64, waiters: u64) -> Result<()> {
        let active = self.controllers.active().await?;
        active.wait_for_metric("tenure_hold_waiters", waiters).await?;
        active.wait_for_metric("tenure_holds", holds).await
    }
}

pub fn is_busy<T>(outcome: &Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Busy(_)))
}

#[tokio::test]
async fn holds_exclude_each_other_and_waiters_are_served_in_order() -> Result<()> {
    let world = World::with_keys().await?;
    let ((_, a), (_, b)) = (world.member("a").await?, world.member("b").await?);

    let first = a.lock("order:1").await?;
    ensure!(first.valid_for() > Duration::from_secs(2));
    ensure!(is_busy(&b.try_lock("order:1").await) && is_busy(&a.try_lock("order:1").await));
    ensure!(is_busy(&b.request(["order:2", "order:1"]).acquire_within(Duration::from_millis(50)).await));
    b.try_lock("order:2").await?.release()?;

    // A reader, a writer and a reader: the second reader does not pass the writer.
    let mut reader = pin!(b.request(["order:1"]).shared().acquire());
    ensure!(poll!(&mut reader).is_pending());
    world.has_holds(1, 1).await?;
    let mut writer = pin!(a.request(["order:2", "order:1", "order:2"]).acquire());
    let mut late_reader = pin!(a.request(["order:1"]).shared().acquire());
    ensure!(poll!(&mut writer).is_pending() && poll!(&mut late_reader).is_pending());
    world.has_holds(1, 3).await?;

    let mut tokens = vec![first.token()];
    first.release()?;
    let reader = reader.await?;
    world.has_holds(1, 2).await?;
    ensure!(is_busy(&b.request(["order:1"]).shared().try_acquire().await));
    tokens.push(reader.token());
    drop(reader);
    tokens.push(writer.await?.token());
    let late_reader = late_reader.await?;
    let beside_it = b.request(["order:1"]).shared().try_acquire().await?;
    tokens.extend([late_reader.token(), beside_it.token()]);
    ensure!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_tasks_lose_no_update_and_cost_no_write_and_cancelling_leaves_nothing() -> Result<()> {
    let world = World::with_keys().await?;
    let ((client, a), (_, b)) = (world.member("a").await?, world.member("b").await?);
    ensure!(client.clone().keys(LOCK).id() == a.id(), "one client is one member");
    world.wait_for_reason(LOCK, Reason::Granted).await?;
    let stored = world.locks().get(LOCK).await?.resource_version();

    let (counter, last_token) = (Arc::new(AtomicI64::new(0)), Arc::new(AtomicI64::new(0)));
    let tasks = (0..16).map(|task| {
        let (keys, counter, last_token) = ([&a, &b][task % 2].clone(), counter.clone(), last_token.clone());
        tokio::spawn(async move {
            for _ in 0..50 {
                // This request is dropped while its grant may be on the way.
                let _ = poll!(pin!(keys.lock("counter")));
                tokio::task::yield_now().await;
                let order = if task % 4 < 2 { ["x", "counter"] } else { ["counter", "x"] };
                let hold = keys.request(order).acquire().await?;
                let seen = counter.load(Ordering::SeqCst);
                ensure!(last_token.swap(hold.token().0, Ordering::SeqCst) < hold.token().0);
                tokio::task::yield_now().await;
                counter.store(seen + 1, Ordering::SeqCst);
            }
            Ok(())
        })
    });
    try_join_all(tasks).await?.into_iter().collect::<Result<()>>()?;
    ensure!(counter.load(Ordering::SeqCst) == 800);
    world.has_holds(0, 0).await?;
    world.controllers.active().await?.wait_for_metric("tenure_key_memory_bytes", 0).await?;
    ensure!(world.locks().get(LOCK).await?.resource_version() == stored, "status was written");
    world.connected(2).await?;

    // A member that leaves takes its entry and its record with it.
    let hold = a.lock("last").await?;
    let mut closing = pin!(a.close());
    ensure!(poll!(&mut closing).is_pending() && a.lock("another").await.is_err());
    hold.release()?;
    closing.await;
    b.lock("last").await?.release()?;
    world.wait_for_status(LOCK, "a to leave", |status| (status.members.len() == 1).then_some(())).await?;
    world
        .eventually("its record to go", async || {
            let annotations = world.pods().get("a").await?.annotations().clone();
            ensure!(annotations.keys().all(|key| !key.starts_with(names::KEYS_ANNOTATION_PREFIX)));
            Ok(())
        })
        .await?;
    world.can_lock(&client.keys(LOCK)).await
}

#[tokio::test]
async fn holds_outlast_a_suspension_a_deselection_and_the_lock_itself() -> Result<()> {
    let world = World::with_keys().await?;
    let ((_, a), (_, b)) = (world.member("a").await?, world.member("b").await?);
    let hold = a.lock("kept").await?;
    let fails_with = async |keys: &KeyLock, text: &str| {
        let check = async || {
            let error = keys.try_lock("free").await.err().context("it is granted")?;
            ensure!(error.to_string().contains(text), "{error}");
            Ok(())
        };
        world.eventually(text, check).await
    };

    world.patch_lock(LOCK, json!({"suspend": true})).await?;
    fails_with(&b, "is suspended").await?;
    let mut patient = pin!(b.lock("later"));
    ensure!(poll!(&mut patient).is_pending());
    world.patch_lock(LOCK, json!({"suspend": false})).await?;
    patient.await?.release()?;

    world.patch_pod("a", json!({"metadata": {"labels": {"app": "other"}}})).await?;
    fails_with(&a, "is not a candidate").await?;
    ensure!(matches!(a.lock("free").await, Err(Error::Refused(_))));

    world.delete_lock(LOCK).await?;
    fails_with(&b, "there is no lock").await?;
    world.create_lock(LOCK, crate::world::spec(keys_mode())).await?;
    world.can_lock(&b).await?;
    ensure!(is_busy(&b.try_lock("kept").await));
    hold.release()?;
    b.lock("kept").await?.release()?;
    Ok(())
}
