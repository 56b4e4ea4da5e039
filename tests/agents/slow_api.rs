//! A slow API server is not a dead one.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DeleteParams;
use tenure::api::names::CA_NAME;
use tenure_lab::Verdict;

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
