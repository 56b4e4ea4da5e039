//! Members get the lock with no API write, and a new active allows for that.

use anyhow::{Result, ensure};
use serde_json::json;
use tenure::api::Reason;
use tenure_lab::{Fault, Lab, Process, Verdict};

use crate::world::{LOCK, TENURE, World, exits};

/// `a` holds, `b` waits, and both are members.
async fn enrolled(world: &World) -> Result<[Process; 2]> {
    let (a, _) = world.holder("a", &[], "work").await?;
    let b = world.waiter("b").await?;
    world.wait_for_members(LOCK, &["a", "b"]).await?;
    Ok([a, b])
}

fn refuse_writes_to_locks_and_pods(world: &World) {
    for replica in world.controllers.iter() {
        replica.faults().requests.set(|call| {
            if call.writes("/distributedlocks") || call.writes("/pods") {
                Verdict::Fail(500)
            } else {
                Verdict::Pass
            }
        });
    }
}

#[tokio::test]
async fn without_the_api_server_the_lock_passes_down_the_queue_and_status_catches_up() -> Result<()> {
    let world = World::on(Lab::private(TENURE).await?, json!({}), |launcher| launcher.replicas(2)).await?;
    let [a, b] = enrolled(&world).await?;
    let _c = world.waiter("c").await?;
    world.wait_for_members(LOCK, &["a", "b", "c"]).await?;
    world.plane.api_server.kill();

    a.terminate().await?;
    let second = world.takes_over_on_release("b").await?;
    world.carries_on(&second).await?;
    b.terminate().await?;
    let third = world.takes_over_on_release("c").await?;

    world.plane.restart().await?;
    assert_eq!(world.wait_for_holder(LOCK, "c").await?.token.0, third.token);
    assert_eq!(world.status(LOCK).await?.transitions, 3);
    world.wait_for_labels(LOCK, &["c"]).await?;
    assert_eq!(world.works("c").await?, third);
    Ok(())
}

#[tokio::test]
async fn a_new_active_renews_a_term_that_only_its_member_knows_of() -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2).proxied()).await?;
    let [a, _b] = enrolled(&world).await?;
    let (active, standby) = world.controllers.active_and_standby().await?;
    refuse_writes_to_locks_and_pods(&world);
    a.terminate().await?;
    let mark = world.takes_over_on_release("b").await?;
    let _c = world.run("c", &[], "work").await?;
    assert_eq!(world.status(LOCK).await?.holder.as_deref(), Some("a"));

    active.process.kill();
    world.redis.flush().await?;
    standby.faults().requests.clear();
    assert_eq!(world.wait_for_holder(LOCK, "b").await?.token.0, mark.token);
    world.carries_on(&mark).await
}

#[tokio::test]
async fn a_new_active_waits_for_a_member_that_it_cannot_hear() -> Result<()> {
    let world = World::proxied().await?;
    let replica = &world.controllers[0];
    let (a, _) = world.holder("a", &[], "work").await?;
    let b = world.run("b", &[], "trap '' TERM; work").await?;
    world.wait_for_members(LOCK, &["a", "b"]).await?;
    refuse_writes_to_locks_and_pods(&world);
    // From here on status names no term at all, while `b` works.
    a.terminate().await?;
    world.takes_over_on_release("b").await?;
    replica.faults().agents.set(Fault::Blackhole);
    replica.process.kill();
    let clear = json!({"status": {"terms": null, "holder": null}}).to_string();
    world
        .kubectl(&["patch", "dlock", LOCK, "--subresource=status", "--type=merge", "-p", &clear])
        .await?
        .success()?;
    world.force_delete_pod("a").await?;
    world.redis.flush().await?;

    replica.faults().requests.clear();
    replica.process.restart()?;
    let direct = format!("--controller=127.0.0.1:{}", replica.address.port());
    let _c = world.run("c", &[&direct], "work").await?;
    let awaited = world.wait_for_reason(LOCK, Reason::AwaitingProof).await?;
    ensure!(awaited.message.contains("is a member"), "{}", awaited.message);
    world.takes_over("c").await?;
    exits(&b, 76).await
}

#[tokio::test]
async fn waiters_keep_their_order_while_each_replica_is_replaced() -> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2)).await?;
    let mut holder = world.holder("a", &[], "work").await?.0;
    let mut queue = Vec::new();
    for pod in ["g", "c", "e", "b", "f", "d"] {
        queue.push((pod, world.waiter(pod).await?));
    }
    for replica in world.controllers.iter() {
        replica.process.terminate().await?;
        replica.process.restart()?;
        replica.wait_until_ready().await?;
        world.connected(7).await?;
    }
    for (pod, next) in queue {
        std::mem::replace(&mut holder, next).terminate().await?;
        world.takes_over_on_release(pod).await?;
    }
    Ok(())
}
