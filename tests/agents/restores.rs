//! Terms that status has lost: etcd is restored, or everything that recorded them is deleted.

use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::json;
use tenure::api::Reason;
use tenure_lab::{Fault, Lab, Process, Snapshot};

use crate::history::Mark;
use crate::world::{LOCK, OVER_A_LEASE, TENURE, World, exits, spec};

/// It goes on until it is killed, which is the worst case for an overlap.
const STUBBORN: &str = "trap '' TERM; work";

struct Scene {
    world: World,
    /// From when the lock was free.
    snapshot: Snapshot,
    a: Process,
    mark: Mark,
    _b: Process,
}

/// `a` holds and reaches the controller through its proxy. `b` waits, and reaches it directly.
async fn held_since_a_snapshot(lease: u32, replicas: usize) -> Result<Scene> {
    let (lab, settings) = (Lab::private(TENURE).await?, json!({"leaseDurationSeconds": lease}));
    let world = World::on(lab, settings, |launcher| launcher.replicas(replicas).proxied()).await?;
    let (a, b) = (world.pod("a").await?, world.pod("b").await?);
    let snapshot = world.plane.snapshot().await?;
    let a = world.spawn("a", world.command("a", &a, &["--stop-timeout=3s"], STUBBORN))?;
    let mark = world.works("a").await?;
    let direct = format!("--controller=127.0.0.1:{}", world.controllers[0].address.port());
    let b = world.spawn("b", world.command("b", &b, &[&direct], "work"))?;
    b.wait_for_log("is held").await?;
    // Only a term that its pod records is promised its whole lease, or renewed without the API server.
    world.wait_for_labels(LOCK, &["a"]).await?;
    Ok(Scene { world, snapshot, a, mark, _b: b })
}

/// A backup that is only a moment old may have the very Lease that the active knows.
async fn restore_without_a_restart(backup_age: Duration) -> Result<()> {
    let Scene { world, snapshot, a, mark, _b } = held_since_a_snapshot(30, 2).await?;
    world.term_lasts(LOCK, &world.wait_for_holder(LOCK, "a").await?, backup_age).await?;
    world.plane.restore(&snapshot).await?;
    ensure!(world.wait_for_holder(LOCK, "a").await?.token.0 == mark.token);
    world.wait_for_labels(LOCK, &["a"]).await?;
    world.carries_on(&mark).await?;
    a.terminate().await?;
    world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn running_controllers_grant_again_after_a_restore_at_the_default_lease() -> Result<()> {
    let Scene { world, snapshot, a, _b, .. } = held_since_a_snapshot(6, 2).await?;
    world.term_lasts(LOCK, &world.wait_for_holder(LOCK, "a").await?, Duration::from_secs(2)).await?;
    world.plane.restore(&snapshot).await?;
    // A takeover on a cold API server can outlast so short a lease, so the term may go on or end.
    world.wait_for_status(LOCK, "a term", |status| status.holder).await?;
    world.throughout(OVER_A_LEASE, "no overlap", async || world.marks().map(drop)).await?;
    let _ = a.signal(Signal::SIGTERM);
    world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn running_controllers_put_back_a_term_that_began_just_after_the_backup() -> Result<()> {
    restore_without_a_restart(Duration::ZERO).await
}

#[tokio::test]
async fn running_controllers_put_back_a_term_of_30_seconds_that_a_restore_has_lost() -> Result<()> {
    restore_without_a_restart(Duration::from_secs(2)).await
}

async fn restore_with_a_restart(scene: &Scene) -> Result<()> {
    scene.world.controllers[0].process.kill();
    scene.world.plane.restore(&scene.snapshot).await?;
    scene.world.controllers[0].process.restart()
}

#[tokio::test]
async fn a_restarted_controller_grants_again_after_a_restore_at_the_default_lease() -> Result<()> {
    let scene = held_since_a_snapshot(6, 1).await?;
    restore_with_a_restart(&scene).await?;
    scene.world.takes_over("b").await?;
    exits(&scene.a, 76).await
}

#[tokio::test]
async fn after_a_restore_the_agents_report_alone_holds_the_lock_back_until_its_work_has_stopped() -> Result<()>
{
    // Longer than the test waits, so the work can stop only because it is told to.
    let scene = held_since_a_snapshot(600, 1).await?;
    scene.world.carries_on(&scene.mark).await?;
    scene.world.controllers[0].process.kill();
    scene.world.redis.flush().await?;
    restore_with_a_restart(&scene).await?;
    scene.world.takes_over("b").await?;
    exits(&scene.a, 76).await?;
    ensure!(scene.a.log().contains("no record of this term"), "{}", scene.a.log());
    Ok(())
}

#[tokio::test]
async fn after_a_restore_the_key_alone_holds_the_lock_back_until_the_lease_has_run_out() -> Result<()> {
    let scene = held_since_a_snapshot(30, 1).await?;
    scene.world.carries_on(&scene.mark).await?;
    scene.world.controllers[0].faults().agents.set(Fault::Blackhole);
    restore_with_a_restart(&scene).await?;
    let awaited = scene.world.wait_for_reason(LOCK, Reason::AwaitingProof).await?;
    assert!(awaited.message.contains(&scene.world.key(LOCK, 0)), "{}", awaited.message);
    scene.world.takes_over("b").await?;
    exits(&scene.a, 76).await
}

#[tokio::test]
async fn an_agent_is_heeded_when_its_lock_pod_key_and_controller_are_lost_at_once() -> Result<()> {
    let settings = json!({"leaseDurationSeconds": 30});
    let world = World::with(settings.clone(), |launcher| launcher).await?;
    let (a, _) = world.holder("a", &["--stop-timeout=10s"], STUBBORN).await?;
    let _b = world.waiter("b").await?;
    world.wait_for_labels(LOCK, &["a"]).await?;
    // A heartbeat after the pod has its record brings a promise of the whole lease.
    world.carries_on(&world.works("a").await?).await?;
    world.controllers[0].process.kill();
    world.delete_lock(LOCK).await?;
    world.force_delete_pod("a").await?;
    world.redis.flush().await?;
    world.create_lock(LOCK, spec(settings)).await?;
    world.controllers[0].process.restart()?;
    world.takes_over("b").await?;
    exits(&a, 76).await
}
