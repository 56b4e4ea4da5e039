//! Planned handovers: asked for by annotation, or by a better candidate under `preempt`.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use crate::scene::{LEASE, LOCK, Scene, web_pod, web_selector};

fn priority(value: &str) -> Value {
    json!({"metadata": {"annotations": {"tenure.dev/priority": value}}})
}

#[tokio::test]
async fn the_annotation_hands_the_lock_over_once() -> Result<()> {
    let (scene, _controllers, first) = Scene::held(json!({})).await?;
    let _beat = scene.keep_beating(&scene.node);
    let asked = Instant::now();
    scene.hand_over(LOCK, &first.token.to_string()).await?;
    let second = scene.leader("b").await?;
    assert!(asked.elapsed() >= LEASE);

    scene.hand_over(LOCK, &format!("{}:c", second.token)).await?;
    let third = scene.leader("c").await?;

    // As a GitOps tool would put an old request back.
    scene.request_handover(LOCK, &first.token.to_string()).await?;
    scene.keeps(&third).await?;
    scene.verdict(&["a", "b", "c"]).await
}

#[tokio::test]
async fn a_bad_request_for_a_handover_is_refused_and_the_holder_stays() -> Result<()> {
    let (scene, _controllers, term) = Scene::held(json!({})).await?;
    let _beat = scene.keep_beating(&scene.node);
    scene.set_ready("c", false).await?;
    scene.ready_pods(&["stranger"]).await?;
    let to = |pod| format!("{}:{pod}", term.token);
    for request in ["now, please".to_owned(), to(""), to("unknown"), to("stranger"), to("c")] {
        scene.request_handover(LOCK, &request).await?;
        let refusal =
            |status: tenure::api::LockStatus| status.refused_handover.filter(|it| it.request == request);
        scene.wait_for_status(LOCK, &format!("the refusal of {request}"), refusal).await?;
    }
    assert_eq!(scene.wait_for_event(LOCK, "HandoverRefused").await?.type_.as_deref(), Some("Warning"));

    // A refusal is final: the request does not spring to life later.
    scene.set_ready("c", true).await?;
    scene.keeps(&term).await?;
    scene.verdict(&["a"]).await
}

#[tokio::test]
async fn only_a_strictly_higher_priority_preempts_and_a_malformed_one_changes_nothing() -> Result<()> {
    let scene = Scene::start().await?;
    let _controllers = scene.controllers().start().await?;
    let _beat = scene.keep_beating(&scene.node);
    scene.ready_pod("a", web_pod()).await?;
    scene.patch_pod("a", priority("5")).await?;
    let mut settings = web_selector();
    settings["preempt"] = json!(true);
    scene.create(settings).await?;
    let term = scene.leader("a").await?;

    scene.ready_pod("b", web_pod()).await?;
    scene.patch_pod("b", priority("5")).await?;
    scene.ready_pod("c", web_pod()).await?;
    scene.patch_pod("c", priority("highest")).await?;
    assert_eq!(scene.wait_for_event(LOCK, "InvalidPriority").await?.type_.as_deref(), Some("Warning"));
    scene.keeps(&term).await?;
    // A slip of the pen on the holder must not hand its term to an equal.
    scene.patch_pod("a", priority("5x")).await?;
    scene.keeps(&term).await?;
    scene.patch_pod("a", priority("5")).await?;

    scene.patch_pod("b", priority("6")).await?;
    scene.leader("b").await?;
    scene.verdict(&["a", "b"]).await
}

#[tokio::test]
async fn a_preferred_pod_that_keeps_crashing_waits_longer_each_time() -> Result<()> {
    let settings = json!({"preempt": true, "podMode": {"takeover": "Immediate"}});
    let (scene, _controllers, _) = Scene::held(settings).await?;
    for hold_off in [LEASE, LEASE * 4] {
        scene.set_ready("a", false).await?;
        scene.leader("b").await?;
        let back = Instant::now();
        scene.set_ready("a", true).await?;
        scene.leader("a").await?;
        assert!(back.elapsed() >= hold_off, "it preempted after {:?}", back.elapsed());
    }
    scene.set_ready("a", false).await?;
    let term = scene.leader("b").await?;
    scene.set_ready("a", true).await?;
    scene.term_lasts(LOCK, &term, LEASE * 5).await?;
    scene.verdict(&["a", "b", "a", "b", "a", "b"]).await
}
