//! Labels follow the status, whoever else writes them and whenever the controller dies.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use tenure::api::{ConditionType, LockStatus, Reason};
use tenure_lab::Verdict;

use crate::scene::{LABEL, LOCK, Scene, TOKEN};

#[tokio::test]
async fn labels_changed_by_hand_are_brought_back_to_the_status() -> Result<()> {
    let (scene, _controllers, term) = Scene::held(json!({})).await?;
    let _beat = scene.keep_beating(&scene.node);
    for (pod, value) in [("a", json!(null)), ("a", json!("true")), ("b", json!("held"))] {
        scene.patch_pod(pod, json!({"metadata": {"labels": {LABEL: value}}})).await?;
        scene.wait_for_labels(LOCK, &["a"]).await?;
    }
    scene.patch_pod("a", json!({"metadata": {"annotations": {TOKEN: "1"}}})).await?;
    scene
        .eventually("the true token", async || {
            ensure!(scene.pods().get("a").await?.annotations()[TOKEN] == term.token.to_string());
            Ok(())
        })
        .await?;
    scene.keeps(&term).await?;
    scene.pass("a", "b").await?;
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn a_label_in_the_pod_template_does_not_block_the_lock() -> Result<()> {
    let scene = Scene::start().await?;
    let _beat = scene.keep_beating(&scene.node);
    for pod in ["a", "b", "c"] {
        scene.ready_pod(pod, json!({"metadata": {"labels": {LABEL: "held"}}})).await?;
    }
    let _controllers = scene.controllers().start().await?;
    scene.create(json!({})).await?;
    scene.leader("a").await?;
    scene.verdict(&["a"]).await
}

#[tokio::test]
async fn a_pod_made_from_a_holders_manifest_does_not_hold() -> Result<()> {
    let (scene, _controllers, term) = Scene::held(json!({})).await?;
    let _beat = scene.keep_beating(&scene.node);
    let holder = scene.pods().get("a").await?;
    let copy = json!({"metadata": {"labels": holder.labels(), "annotations": holder.annotations()}});
    scene.ready_pod("copy", copy).await?;
    scene.keeps(&term).await?;
    scene.pass("a", "b").await?;
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn the_next_controller_finishes_a_move_that_stopped_between_two_labels() -> Result<()> {
    let scene = Scene::start().await?;
    let (controllers, _) = scene.hold(scene.controllers().proxied(), json!({})).await?;
    let requests = &controllers[0].faults().requests;
    requests.set(|call| if call.writes("/pods/b") { Verdict::Hang } else { Verdict::Pass });
    scene.finish_pod("a").await?;
    let term = scene.wait_for_holder(LOCK, "b").await?;
    scene.wait_for_labels(LOCK, &[]).await?;

    controllers[0].process.kill();
    requests.clear();
    controllers[0].process.restart()?;
    assert_eq!(scene.leader("b").await?, term);
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn a_label_that_arrives_after_its_term_has_ended_is_not_applied() -> Result<()> {
    // Well after the successor has granted.
    const LATE: Duration = Duration::from_secs(12);
    let scene = Scene::start().await?;
    let settings = json!({"podMode": {"takeover": "Immediate"}});
    let (controllers, _) = scene.hold(scene.controllers().proxied(), settings).await?;
    let (requests, mut first) = (&controllers[0].faults().requests, true);
    requests.set(move |call| {
        if call.writes("/pods/b") && call.body.contains(r#""held""#) && std::mem::take(&mut first) {
            Verdict::Delay(LATE)
        } else {
            Verdict::Pass
        }
    });
    scene.finish_pod("a").await?;
    scene
        .eventually("the label to be on its way", async || {
            ensure!(requests.calls().iter().any(|(_, verdict)| *verdict != Verdict::Pass));
            Ok(())
        })
        .await?;

    // Only a successor, which knows nothing of that request, can move on without its answer.
    controllers[0].process.kill();
    scene.patch_lock(LOCK, json!({"pods": ["c"]})).await?;
    controllers[0].process.restart()?;
    let term = scene.leader("c").await?;
    scene.term_lasts(LOCK, &term, LATE).await?;
    scene.verdict(&["a", "b", "c"]).await
}

#[tokio::test]
async fn a_label_that_cannot_be_removed_is_reported_and_never_doubled() -> Result<()> {
    let scene = Scene::start().await?;
    let settings = json!({"podMode": {"takeover": "Immediate"}});
    let (controllers, _) = scene.hold(scene.controllers().proxied(), settings).await?;
    let requests = &controllers[0].faults().requests;
    requests.set(|call| if call.writes("/pods/a") { Verdict::Fail(403) } else { Verdict::Pass });
    scene.set_ready("a", false).await?;
    scene.says(Reason::Forbidden, &["failed by the lab"]).await?;
    assert_eq!(scene.labelled(LOCK).await?, ["a"]);
    requests.clear();
    scene.leader("b").await?;
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn a_pod_whose_annotations_are_full_comes_last_and_the_lock_says_why_it_has_no_label() -> Result<()> {
    let scene = Scene::start().await?;
    let nearly_all = "x".repeat((256 << 10) - 100);
    scene.ready_pod("a", json!({"metadata": {"annotations": {"ballast": nearly_all}}})).await?;
    scene.ready_pods(&["b"]).await?;
    let _controllers = scene.controllers().start().await?;
    scene.create(json!({})).await?;
    scene.leader("b").await?;

    scene.finish_pod("b").await?;
    let says_so = |status: LockStatus| {
        let ready = status.condition(ConditionType::Ready)?;
        (ready.reason == Reason::Forbidden && ready.message.contains("annotations are full")).then_some(())
    };
    scene.wait_for_status(LOCK, "the lock to say that its holder is full", says_so).await?;
    scene.patch_pod("a", json!({"metadata": {"annotations": {"ballast": null}}})).await?;
    scene.leader("a").await.map(drop)
}
