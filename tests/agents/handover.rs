//! Terms that the controller asks back.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;

use crate::world::{LOCK, World, exits, spec};

const DRAINS: &str = "trap 'sleep 0.3; mark; echo drained; exit' TERM; work";

#[tokio::test]
async fn a_planned_handover_drains_the_holder_which_restarts_when_it_wins_again() -> Result<()> {
    let world = World::start().await?;
    let (a, first) = world.holder("a", &[], DRAINS).await?;
    let (_b, _c) = (world.waiter("b").await?, world.waiter("c").await?);
    world.hand_over(LOCK, &format!("{}:c", first.token)).await?;
    let second = world.takes_over("c").await?;
    assert!(a.log().contains("drained"), "{}", a.log());
    a.wait_for_log("is held").await?;
    world.hand_over(LOCK, &format!("{}:a", second.token)).await?;
    world.takes_over("a").await?;
    assert!(world.marks()?.iter().all(|mark| mark.pod != "b"));
    Ok(())
}

#[tokio::test]
async fn a_candidate_of_higher_priority_preempts_after_a_drain() -> Result<()> {
    let world = World::with(json!({"preempt": true}), |launcher| launcher).await?;
    let (a, _) = world.holder("a", &[], DRAINS).await?;
    let files = world.pod("b").await?;
    world.patch_pod("b", json!({"metadata": {"annotations": {"tenure.dev/priority": "5"}}})).await?;
    let b = world.spawn("b", world.command("b", &files, &[], "work"))?;
    world.takes_over("b").await?;
    assert!(a.log().contains("drained"), "{}", a.log());
    b.terminate().await?;
    world.takes_over("a").await.map(drop)
}

#[tokio::test]
async fn suspending_or_deleting_the_lock_drains_the_work_until_the_lock_is_back() -> Result<()> {
    let world = World::start().await?;
    let (a, _) = world.holder("a", &[], DRAINS).await?;
    world.patch_lock(LOCK, json!({"suspend": true})).await?;
    a.wait_for_log("is suspended").await?;
    world.patch_lock(LOCK, json!({"suspend": false})).await?;
    world.takes_over("a").await?;

    world.delete_lock(LOCK).await?;
    a.wait_for_log("there is no lock").await?;
    world.create_lock(LOCK, spec(json!({}))).await?;
    world.takes_over("a").await?;
    assert_eq!(a.log().matches("drained").count(), 2, "{}", a.log());
    Ok(())
}

#[tokio::test]
async fn each_holder_has_its_own_slot_and_a_successor_gets_the_freed_one() -> Result<()> {
    let world = World::with(json!({"slots": 3}), |launcher| launcher).await?;
    let mut holders = Vec::new();
    for pod in ["a", "b", "c"] {
        holders.push(world.holder(pod, &[], "work").await?);
    }
    assert_eq!(holders.iter().map(|(_, mark)| mark.slot).collect::<BTreeSet<_>>(), BTreeSet::from([0, 1, 2]));
    let _d = world.waiter("d").await?;
    holders[1].0.terminate().await?;
    assert_eq!(world.takes_over("d").await?.slot, holders[1].1.slot);

    world.patch_lock(LOCK, json!({"slots": 2})).await?;
    holders[2].0.wait_for_log("Shrunk").await?;
    world.gone(&holders[2].1).await?;
    assert_eq!(world.works("a").await?, holders[0].1);
    Ok(())
}

#[tokio::test]
async fn losing_a_shared_key_stops_the_work_with_exit_code_76() -> Result<()> {
    let lab = tenure_lab::Lab::start(crate::world::TENURE).await?;
    let allowed = format!("--allow-shared-keys={}=billing", lab.namespace);
    let world =
        World::on(lab, json!({"sharedKey": "billing"}), |launcher| launcher.args(&[&allowed])).await?;
    let (a, _) = world.holder("a", &[], "work").await?;
    world.redis.query::<()>(&["SET", "billing", "outsider", "PX", "60000"]).await?;
    exits(&a, 76).await?;
    assert_eq!(world.redis.get("billing").await?.as_deref(), Some("outsider"));
    Ok(())
}
