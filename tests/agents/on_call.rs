//! What the lock, its pods and the metrics say when work is not being done.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tenure::api::{Cause, Reason};
use tenure_lab::run;

use crate::world::{LOCK, World, exits, spec};

#[tokio::test]
async fn a_crash_a_vacancy_and_a_wrong_name_each_show() -> Result<()> {
    let world = World::start().await?;
    let active = world.controllers.active().await?;
    exits(&world.run("a", &[], "exit 3").await?, 3).await?;
    let past = world.wait_for_status(LOCK, "the history", |status| status.history.first().cloned()).await?;
    assert_eq!((&*past.pod, past.cause, past.exit_code), ("a", Cause::Released, Some(3)));
    world.wait_for_reason(LOCK, Reason::Idle).await?;
    assert!(active.metrics().await?.0.keys().all(|series| !series.starts_with("tenure_lock_vacant")));

    let container =
        json!({"name": "main", "command": ["/opt/tenure/tenure", "run", "--lock", LOCK, "--", "app"]});
    world
        .create_pod(
            "b",
            json!({"metadata": {"labels": {"app": "work"}}, "spec": {"containers": [container]}}),
        )
        .await?;
    let series =
        format!(r#"tenure_lock_vacant_seconds{{lock_namespace="{}",lock="{LOCK}"}}"#, world.namespace);
    let is_vacant = async |expected: bool| {
        let shown = async || {
            ensure!(active.metrics().await?.0.contains_key(&series) == expected);
            Ok(())
        };
        world.eventually(&format!("the vacancy to be {expected}"), shown).await
    };
    is_vacant(true).await?;

    let files = world.credentials("b").await?;
    let mut mistyped = world.agent("run", "jbo", &files, &world.controllers.addresses());
    mistyped.args(["--", "true"]);
    let _mistyped = world.spawn("mistyped", mistyped)?;
    let event = world.wait_for_event("b", "CannotHoldLock").await?;
    assert_eq!(
        (event.type_.as_deref(), event.involved_object.kind.as_deref()),
        (Some("Warning"), Some("Pod"))
    );
    assert!(event.message.context("no message")?.contains("jbo"));

    let holder = world.spawn("b", world.command("b", &files, &[], "work"))?;
    is_vacant(false).await?;
    let skipping = ["--wait", "0s", "--busy-exit-code", "0"];
    exits(&world.run("c", &skipping, "exit 9").await?, 0).await?;
    let late = world.command("d", &world.pod("d").await?, &skipping, "exit 9");
    holder.kill();
    world.connected(1).await?;
    exits(&world.spawn("d", late)?, 69).await
}

#[tokio::test]
async fn the_retry_of_a_failed_job_does_not_skip_within_the_least_interval() -> Result<()> {
    let world = World::with(json!({}), |it| it).await?;
    let files = world.pod("a").await?;
    for (lock, script, code, code_of_the_next) in [
        ("succeeds", "#!/bin/sh\n", 0, 0),
        ("fails", "#!/bin/sh\nexit 3\n", 3, 69),
        ("never-starts", "#!/bin/sh\r\n", 126, 69),
    ] {
        world.create_lock(lock, spec(json!({"minIntervalSeconds": 600}))).await?;
        let program = world.dir().join(lock);
        // Another thread's fork would keep this process's own descriptor open, and the file busy.
        let mut install = Command::new("install");
        install.arg("/dev/stdin").arg(&program);
        run(install, script).await?.success()?;
        for (flags, expected) in [(&[][..], code), (&["--wait=0s", "--busy-exit-code=0"], code_of_the_next)] {
            let mut attempt = world.agent("run", lock, &files, &world.controllers.addresses());
            attempt.args(flags).arg("--").arg(&program);
            let finished = run(attempt, "").await?;
            assert_eq!(finished.status.code(), Some(expected), "{lock}: {}", finished.stderr);
            assert_eq!(finished.stderr.contains("not known to have succeeded"), expected == 69);
        }
    }
    Ok(())
}

#[tokio::test]
async fn no_term_begins_within_the_least_interval_also_across_a_failover() -> Result<()> {
    const INTERVAL: Duration = Duration::from_secs(10);
    let world = World::with(json!({"minIntervalSeconds": INTERVAL.as_secs()}), |it| it.replicas(2)).await?;
    let before = Instant::now();
    exits(&world.run("a", &[], "true").await?, 0).await?;
    let skipped = world.run("b", &["--wait", "0s"], "true").await?;
    exits(&skipped, 75).await?;
    skipped.wait_for_log("minIntervalSeconds").await?;

    world.controllers.active().await?.process.kill();
    let _next = world.holder("c", &[], "work").await?;
    assert!(before.elapsed() >= INTERVAL);
    let status = world.status(LOCK).await?;
    assert!(
        status.terms[0].acquired_at.duration_since(status.history[0].acquired_at).unsigned_abs() >= INTERVAL
    );
    Ok(())
}
