//! What happens to the holder's container, pod and node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tenure_lab::{Fault, Verdict};

use crate::world::{LOCK, World, exits};

#[tokio::test]
async fn only_the_end_of_the_very_container_that_held_is_proof() -> Result<()> {
    let world = World::with(json!({"leaseDurationSeconds": 600}), |launcher| launcher).await?;
    let files = world.pod("a").await?;
    tenure_lab::run(world.command("a", &files, &[], "true"), "").await?.success()?;
    let earlier_container = files.termination_message()?;
    let files = world.credentials("a").await?;
    let a = world.spawn("a", world.command("a", &files, &[], "work"))?;
    let mark = world.works("a").await?;
    let _b = world.waiter("b").await?;

    world.restart_container("a", &earlier_container).await?;
    world.set_ready("a", false).await?;
    world.carries_on(&mark).await?;
    a.kill();
    world.gone(&mark).await?;
    world.terminate_container("a", &files.termination_message()?).await?;
    world.takes_over("b").await?;
    assert_eq!(world.controllers[0].metrics().await?.count("tenure_terms_ended_total", "Terminated"), 1);
    Ok(())
}

#[tokio::test]
async fn a_finished_pod_frees_the_lock_without_waiting_for_the_lease() -> Result<()> {
    let world = World::with(json!({"leaseDurationSeconds": 600}), |launcher| launcher).await?;
    let (a, mark) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    world.wait_for_labels(LOCK, &["a"]).await?;
    a.kill();
    world.gone(&mark).await?;
    world.finish_pod("a").await?;
    world.takes_over("b").await?;
    world.one_term_ended("Terminated").await
}

#[tokio::test]
async fn a_force_deleted_holder_stops_before_its_namesake_starts() -> Result<()> {
    let world = World::start().await?;
    let (old, _) = world.holder("a", &[], "trap '' TERM; work").await?;
    world.force_delete_pod("a").await?;
    let _new = world.spawn("namesake", world.command("namesake", &world.pod("a").await?, &[], "work"))?;
    world.takes_over("namesake").await?;
    exits(&old, 76).await
}

#[tokio::test]
async fn a_holder_whose_packets_are_dropped_is_dead_before_the_next_grant() -> Result<()> {
    let world = World::proxied().await?;
    let (a, _) = world.holder("a", &[], "trap 'echo warned' TERM; work").await?;
    let proxy = &world.controllers[0].faults().agents;
    proxy.set(Fault::Blackhole);
    let direct = format!("--controller=127.0.0.1:{}", proxy.address.port());
    let _b = world.run("b", &[&direct], "work").await?;
    world.takes_over("b").await?;
    exits(&a, 76).await?;
    assert!(a.log().contains("warned"), "{}", a.log());
    Ok(())
}

#[tokio::test]
async fn a_grant_that_arrives_after_its_lease_is_never_acted_on() -> Result<()> {
    let world = World::proxied().await?;
    let proxy = &world.controllers[0].faults().agents;
    let bid = world.client(&world.pod("a").await?).bid(LOCK);
    world.connected(1).await?;
    proxy.set(Fault::HoldReplies);
    let a = tokio::spawn(bid.acquire());
    let late = world.wait_for_holder(LOCK, "a").await?;

    let direct = format!("--controller=127.0.0.1:{}", proxy.address.port());
    let (b, mark) = world.holder("b", &[&direct], "work").await?;
    proxy.set(Fault::Pass);
    world.carries_on(&mark).await?;
    assert!(!a.is_finished());
    b.terminate().await?;
    let term = a.await??;
    assert!(late.token.0 < mark.token && mark.token < term.token().0);
    Ok(())
}

#[tokio::test]
async fn work_that_outlives_its_finished_pod_is_stopped_before_the_next_grant() -> Result<()> {
    let world = World::with(json!({"leaseDurationSeconds": 600}), |launcher| launcher).await?;
    let (_a, _) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    world.finish_pod("a").await?;
    world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn a_pod_webhook_that_is_down_shows_in_status_and_blocks_no_handover() -> Result<()> {
    let world = World::start().await?;
    let (files, other_files) = (world.pod("a").await?, world.pod("b").await?);
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": world.namespace},
        "webhooks": [{
            "name": "down.example.com",
            "clientConfig": {"url": format!("https://{}", tenure_lab::free_address()?)},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    });
    world.apply(&webhook.to_string()).await?.success()?;
    let touch = ["annotate", "pod", "a", "touched=yes", "--dry-run=server"];
    world.eventually("the webhook is in force", async || world.kubectl(&touch).await?.failure()).await?;

    let a = world.spawn("a", world.command("a", &files, &[], "work"))?;
    world.works("a").await?;
    let _b = world.spawn("b", world.command("b", &other_files, &[], "work"))?;
    let names_the_webhook = async || {
        let status = world.status(LOCK).await?;
        ensure!(status.conditions.iter().any(|it| it.message.contains("down.example.com")));
        Ok(())
    };
    world.eventually("a condition names the webhook", names_the_webhook).await?;
    a.terminate().await?;
    world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn a_label_that_lands_long_after_its_deadline_never_stands_beside_the_next_holders() -> Result<()> {
    const LATE: Duration = Duration::from_secs(20);
    let world = World::proxied().await?;
    // The default lease need not outlast a restart of the only replica.
    world.patch_lock(LOCK, json!({"leaseDurationSeconds": 30})).await?;
    let (requests, mut first) = (&world.controllers[0].faults().requests, true);
    requests.set(move |call| match call.writes("/pods/a") && (!first || call.body.contains(r#""held""#)) {
        true if std::mem::take(&mut first) => Verdict::Delay(LATE),
        true => Verdict::Fail(504),
        false => Verdict::Pass,
    });
    let (a, _) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    let sent = async || {
        requests.calls().iter().any(|(_, it)| *it == Verdict::Delay(LATE)).then_some(()).context("no")
    };
    world.eventually("the label to be on its way", sent).await?;
    a.terminate().await?;
    world.carries_on(&world.takes_over("b").await?).await?;

    // A successor knows nothing of that request.
    world.controllers[0].process.restart()?;
    let landed = async || {
        let labelled = world.labelled(LOCK).await?;
        labelled.contains(&"a".to_owned()).then_some(labelled).context("it has not")
    };
    assert_eq!(world.eventually("the label to land", landed).await?, ["a"]);
    requests.clear();
    world.wait_for_labels(LOCK, &["b"]).await
}

#[tokio::test]
async fn a_label_whose_write_is_never_answered_blocks_no_handover_and_is_settled_later() -> Result<()> {
    let world = World::proxied().await?;
    let requests = &world.controllers[0].faults().requests;
    requests.set(|call| if call.writes("/pods/") { Verdict::Fail(504) } else { Verdict::Pass });
    let (a, _) = world.holder("a", &[], "work").await?;
    let _b = world.waiter("b").await?;
    a.terminate().await?;
    world.takes_over("b").await?;
    requests.set(|_| Verdict::Pass);
    world.wait_for_labels(LOCK, &["b"]).await
}
