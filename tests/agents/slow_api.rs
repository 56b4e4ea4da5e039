//! A slow API server is not a dead one.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DeleteParams;
use serde_json::json;
use tenure::api::names::CA_NAME;
use tenure_lab::{PATIENCE, Replica, Verdict, eventually_within};

use crate::world::{LOCK, World};

#[tokio::test]
async fn a_replica_starts_grants_and_labels_while_requests_take_three_seconds() -> Result<()> {
    let world = World::proxied().await?;
    let (replica, files) = (&world.controllers[0], world.pod("a").await?);
    replica.process.kill();
    world.api::<ConfigMap>().delete(CA_NAME, &DeleteParams::default()).await?;
    let slow = Verdict::Delay(Duration::from_secs(3));
    replica
        .faults()
        .requests
        .set(move |call| if call.path.contains("/leases") { Verdict::Pass } else { slow });
    replica.process.restart()?;
    let _a = world.spawn("a", world.command("a", &files, &[], "work"))?;
    world.works("a").await?;
    world.wait_for_labels(LOCK, &["a"]).await?;
    world.ca_certificate().await?;
    world.wait_for_event(LOCK, "Granted").await.map(drop)
}

#[tokio::test]
async fn an_agent_waits_for_a_review_that_outlasts_the_first_deadlines_of_both_ends() -> Result<()> {
    let world = World::proxied().await?;
    let slow = Verdict::Delay(Duration::from_secs(11));
    let requests = &world.controllers[0].faults().requests;
    requests.set(move |call| if call.writes("/tokenreviews") { slow } else { Verdict::Pass });
    world.holder("a", &[], "work").await.map(drop)
}

#[tokio::test]
async fn while_every_request_takes_three_seconds_a_rolling_restart_costs_no_term_and_grants_go_on()
-> Result<()> {
    let world = World::with(json!({}), |launcher| launcher.replicas(2).proxied()).await?;
    let (a, mark) = world.holder("a", &[], "work").await?;
    world.wait_for_labels(LOCK, &["a"]).await?;
    let slow_down =
        |replica: &Replica| replica.faults().requests.set(|_| Verdict::Delay(Duration::from_secs(3)));
    world.controllers.iter().for_each(slow_down);

    // As a Deployment does it: each replica is stopped once its replacement is ready.
    let (active, standby) = world.controllers.active_and_standby().await?;
    let mut replacements = Vec::new();
    for old in [active, standby] {
        let new = world.controllers().proxied().spawn().await?;
        slow_down(&new[0]);
        let ready = async || {
            ensure!(new[0].probe("/readyz").await? == 200, "it is not");
            Ok(())
        };
        world.explain(eventually_within(PATIENCE * 2, "a ready replica", ready).await).await?;
        ensure!(old.process.terminate().await?.success(), "{}", old.process.log_tail());
        replacements.extend(new.0);
    }
    world.carries_on(&mark).await?;

    let address = format!("--controller={}", replacements[0].address);
    let b = world.run("b", &[&address], "work").await?;
    b.wait_for_log("is held").await?;
    a.terminate().await?;
    world.takes_over_on_release("b").await.map(drop)
}
