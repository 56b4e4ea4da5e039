use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;
use tenure::api::Reason;
use tenure::api::names::RELEASE_ANNOTATION;
use tenure_lab::Lab;

use crate::support::{TENURE, as_reader, assert_line, start_agent, tenure};

#[tokio::test]
async fn a_live_holder_is_never_released_and_each_mistake_is_named() -> Result<()> {
    let lab = Lab::start(TENURE).await?;
    let controllers = lab.controllers().start().await?;
    lab.ready_pods(&["a", "b"]).await?;
    lab.create_lock("job", json!({"pods": ["a", "b"], "mode": "Agent"})).await?;
    assert_line(&tenure(&lab, "release job --force").await?.failure()?, &["nothing to release"]);
    let _a = start_agent(&lab, &controllers, "job", "a", "sleep 600").await?;
    let term = lab.wait_for_holder("job", "a").await?;
    let _b = start_agent(&lab, &controllers, "job", "b", "sleep 600").await?;
    lab.wait_for_members("job", &["a", "b"]).await?;

    let unforced = tenure(&lab, "release job").await?.failure()?;
    assert_line(&unforced, &["pod a", &lab.node, "goes on working"]);
    assert_line(&unforced, &["nothing is changed", "--force"]);
    assert_line(&tenure(&lab, "release jbo --force").await?.failure()?, &["jbo"]);
    assert_line(&tenure(&lab, "release job --pod c --force").await?.failure()?, &["one of a, b"]);
    assert_line(&as_reader(&lab, "release job --force").await?.failure()?, &["patch"]);
    for pod in ["a", "b"] {
        let refused = tenure(&lab, &format!("release job --pod {pod} --force")).await?.failure()?;
        assert_line(&refused, &["refused", &format!("pod {pod} is still heard")]);
    }
    lab.wait_for_event("job", "ReleaseRefused").await?;
    assert!(!lab.locks().get("job").await?.annotations().contains_key(RELEASE_ANNOTATION));
    lab.term_lasts("job", &term, Duration::from_secs(1)).await
}

#[tokio::test]
async fn a_pod_lock_leaves_a_silent_node_on_an_operators_word_which_is_void_afterwards() -> Result<()> {
    let lab = Lab::start(TENURE).await?;
    let _controllers = lab.controllers().start().await?;
    lab.ready_pods(&["a", "b"]).await?;
    lab.create_lock("leader", json!({"pods": ["a", "b"], "leaseDurationSeconds": 1})).await?;
    lab.wait_for_labels("leader", &["a"]).await?;
    let first = lab.wait_for_holder("leader", "a").await?;
    assert_line(&tenure(&lab, "release leader --force").await?.failure()?, &["still eligible"]);

    lab.set_ready("a", false).await?;
    lab.wait_for_reason("leader", Reason::AwaitingProof).await?;
    assert_line(&tenure(&lab, "release leader --force").await?.success()?, &["no longer waits for a"]);
    lab.wait_for_labels("leader", &["b"]).await?;
    lab.wait_for_event("leader", "ForcedRelease").await?;

    lab.set_ready("a", true).await?;
    lab.finish_pod("b").await?;
    lab.wait_for_labels("leader", &["a"]).await?;
    lab.set_ready("a", false).await?;
    lab.wait_for_reason("leader", Reason::AwaitingProof).await?;
    let awaited = lab.status("leader").await?.terms.remove(0);
    let old_word = format!("{RELEASE_ANNOTATION}={}:a", first.token);
    lab.kubectl(&["annotate", "dlock", "leader", &old_word]).await?.success()?;
    lab.term_lasts("leader", &awaited, Duration::from_secs(3)).await
}
