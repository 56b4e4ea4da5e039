//! Redis loses data, goes away and answers late. None of that changes the holder, or keeps the lock from moving.

use anyhow::{Result, ensure};
use serde_json::json;
use tenure::api::Reason;
use tenure_lab::{Fault, Redis};

use crate::scene::{ENDLESS, LOCK, Scene};

#[tokio::test]
async fn a_lost_key_is_restored_for_the_same_holder() -> Result<()> {
    let scene = Scene::start().await?;
    let (controllers, term) = scene.hold(scene.controllers().proxied(), json!({})).await?;
    scene.redis.query::<()>(&["DEL", &scene.key(LOCK, 0)]).await?;
    scene.wait_for_key(&term).await?;
    scene.redis.flush().await?;
    scene.wait_for_key(&term).await?;
    scene.redis.restart().await?;
    scene.wait_for_key(&term).await?;
    assert!(controllers[0].metrics().await?.count("tenure_keys_restored_total", "") >= 2);

    // A failover to a replica that never got the key.
    let promoted = Redis::start().await?;
    controllers[0].faults().redis.redirect(promoted.address)?;
    scene.redis.process.kill();
    scene
        .eventually("the key on the promoted server", async || {
            ensure!(promoted.get(&scene.key(LOCK, 0)).await?.is_some());
            Ok(())
        })
        .await?;
    assert_eq!(scene.leader("a").await?, term);
    scene.pass("a", "b").await?;
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn a_stale_key_from_an_old_snapshot_does_not_block_the_lock() -> Result<()> {
    let (scene, _controllers, first) = Scene::held(json!({"leaseDurationSeconds": ENDLESS})).await?;
    let stale = scene.wait_for_key(&first).await?;
    // As a server whose clock lags would keep it.
    scene.redis.query::<()>(&["SET", &scene.key(LOCK, 0), &stale, "EX", "3600"]).await?;
    scene.redis.snapshot().await?;
    scene.pass("a", "b").await?;
    scene.redis.restart().await?;
    let third = scene.pass("b", "c").await?;
    scene.wait_for_key(&third).await?;
    scene.verdict(&["a", "b", "c"]).await
}

#[tokio::test]
async fn while_redis_is_down_the_holder_stays_and_the_lock_moves_on_proof() -> Result<()> {
    let (scene, controllers, term) = Scene::held(json!({})).await?;
    scene.redis.process.kill();
    controllers[0].wait_for_metric("tenure_store_up", 0).await?;
    scene.keeps(&term).await?;
    assert_eq!(controllers[0].probe("/healthz").await?, 200);

    let next = scene.pass("a", "b").await?;
    scene.redis.restart().await?;
    scene.wait_for_key(&next).await?;
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn while_redis_refuses_writes_the_holder_stays_and_the_lock_moves_on_proof() -> Result<()> {
    let (scene, _controllers, term) = Scene::held(json!({})).await?;
    scene.redis.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await?;
    scene.keeps(&term).await?;
    let next = scene.pass("a", "b").await?;
    scene.redis.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await?;
    scene.wait_for_key(&next).await?;
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn a_claim_whose_reply_is_lost_or_late_leaves_one_holder_with_its_key() -> Result<()> {
    let scene = Scene::start().await?;
    let (controllers, mut term) = scene.hold(scene.controllers().proxied(), json!({})).await?;
    let redis = &controllers[0].faults().redis;
    for (fault, next) in [(Fault::LoseReplies, "b"), (Fault::HoldReplies, "c")] {
        redis.set(fault);
        term = scene.pass(&term.pod, next).await?;
        redis.set(Fault::Pass);
        scene.wait_for_key(&term).await?;
        scene.keeps(&term).await?;
    }
    scene.verdict(&["a", "b", "c"]).await
}

#[tokio::test]
async fn a_value_that_is_not_tenures_is_never_extended_or_deleted() -> Result<()> {
    let (scene, _controllers, term) = Scene::held(json!({})).await?;
    let key = scene.key(LOCK, 0);
    scene.redis.query::<()>(&["SET", &key, "someone else's"]).await?;
    scene.keeps(&term).await?;
    scene.finish_pod("a").await?;
    scene.says(Reason::HeldExternally, &["no expiry"]).await?;
    assert_eq!(scene.redis.get(&key).await?.as_deref(), Some("someone else's"));
    assert_eq!(scene.redis.query::<i64>(&["PTTL", &key]).await?, -1);

    scene.redis.query::<()>(&["DEL", &key]).await?;
    scene.leader("b").await?;
    scene.verdict(&["a", "b"]).await
}
