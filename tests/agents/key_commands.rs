//! `tenure run --key`, `tenure keys` and `tenure status` on a Keys lock.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tenure_lab::{Credentials, run};

use crate::keys::is_busy;
use crate::world::{LOCK, World, exits, spec};

const SECRET: &str = "card 4111\n\u{1b}[2J\"ключ\"";

fn listing(world: &World, files: &Credentials, flags: &[&str]) -> Command {
    let mut command = world.agent("keys", LOCK, files, &world.controllers.addresses());
    command.args(flags);
    command
}

#[tokio::test]
async fn commands_take_turns_on_keys_which_only_candidates_can_list() -> Result<()> {
    let world =
        World::with(json!({"mode": "Keys"}), |launcher| launcher.args(&["--log-level=trace"])).await?;
    let (first, _) = world.holder("a", &["--key", SECRET, "--key", "order:1"], "work").await?;
    let files = world.pod("b").await?;
    let attempt = async |flags: &[&str]| {
        Ok::<_, anyhow::Error>(run(world.command("b", &files, flags, "exit 3"), "").await?.status.code())
    };
    ensure!(attempt(&["--key", "order:2", "--wait", "0s"]).await? == Some(3));
    ensure!(attempt(&["--key", "order:1", "--shared", "--wait", "0s"]).await? == Some(75));
    ensure!(attempt(&["--key", "order:1", "--wait", "300ms", "--busy-exit-code", "9"]).await? == Some(9));
    ensure!(attempt(&["--key", ""]).await? == Some(2) && attempt(&["--shared"]).await? == Some(2));
    let mut outer = world.command("b", &files, &[], r#"test -z "$TENURE_KEY$TENURE_SHARED""#);
    outer.env("TENURE_KEY", "order:2").env("TENURE_SHARED", "true");
    run(outer, "").await?.success()?;
    let keyless = run(world.command("b", &files, &["--wait", "0s"], "true"), "").await?.failure()?;
    ensure!(keyless.contains("is in mode Keys: name a key"), "{keyless}");

    let second = world.spawn("b", world.command("b", &files, &["--key", "order:1", "--shared"], "work"))?;
    second.wait_for_log("is held by another").await?;
    world.has_holds(1, 1).await?;
    let lines = run(listing(&world, &files, &["--json"]), "").await?.success()?;
    let rows = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let rows: Vec<_> =
        rows.iter().map(|row| json!([row["key"], row["state"], row["access"], row["pod"]])).collect();
    let expected = json!([
        [SECRET, "held", "exclusive", "a"],
        ["order:1", "held", "exclusive", "a"],
        ["order:1", "waiting", "shared", "b"]
    ]);
    ensure!(json!(rows) == expected, "{lines}");
    let table = run(listing(&world, &files, &[]), "").await?.success()?;
    ensure!(
        table.lines().count() == 4 && !table.contains('\u{1b}') && table.contains("ключ\\\"\" "),
        "{table}"
    );

    world.create_pod("outsider", json!({})).await?;
    let outsider = world.credentials("outsider").await?;
    let refusal = run(listing(&world, &outsider, &[]), "").await?;
    ensure!(refusal.stdout.is_empty() && refusal.failure()?.contains("is not a candidate"));

    world.wait_for_status(LOCK, "two members", |status| (status.members.len() == 2).then_some(())).await?;
    let mut status = world.tenure();
    status.args(["status", LOCK, "-n", &world.namespace]);
    let status = run(status, "").await?.success()?;
    ensure!(status.contains("MEMBER") && status.matches("has 1 member").count() == 2, "{status}");

    let active = world.controllers.active().await?;
    let (_, metrics) = tenure_lab::http_get(active.metrics_address, "/metrics").await?;
    let stored =
        json!([world.locks().get(LOCK).await?, world.pods().get("a").await?, world.events(LOCK).await?]);
    for text in [active.process.log(), metrics, stored.to_string(), second.log()] {
        ensure!(!text.contains("order:1") && !text.contains("card 4111"), "a key has leaked: {text}");
    }

    first.terminate().await?;
    world.takes_over_on_release("b").await?;
    world.wait_for_status(LOCK, "a to leave", |status| (status.members.len() == 1).then_some(())).await
}

#[tokio::test]
async fn a_dead_members_keys_are_freed_by_the_kubelets_word_or_by_its_lease() -> Result<()> {
    let world = World::with_keys().await?;
    let (_, keys) = world.member("watcher").await?;
    let files = world.pod("a").await?;
    let first = world.spawn("a", world.command("a", &files, &["--key", "k"], "work"))?;
    world.works("a").await?;
    let second = world.run("b", &["--key", "k"], "work").await?;
    second.wait_for_log("is held by another").await?;

    first.kill();
    world.connected(2).await?;
    ensure!(is_busy(&keys.try_lock("k").await), "a closed connection has freed a key");
    world.terminate_container("a", &files.termination_message()?).await?;
    world.takes_over("b").await?;

    // Frozen, it cannot even release. Its keeper stops the work, and the lease frees the key.
    let third = world.run("c", &["--key", "k"], "work").await?;
    third.wait_for_log("is held by another").await?;
    second.freeze()?;
    world.takes_over("c").await?;
    second.thaw()?;
    exits(&second, 76).await
}

#[tokio::test]
async fn a_wrong_name_or_mode_fails_at_once_with_its_cure() -> Result<()> {
    let world = World::with_keys().await?;
    world.create_lock("leader", spec(json!({}))).await?;
    let files = world.pod("a").await?;
    let laptop = Credentials { token_file: files.token_file.with_extension("absent"), ..files.clone() };
    let error = run(listing(&world, &laptop, &[]), "").await?.failure()?;
    ensure!(error.contains("kubectl exec"), "{error}");

    let client = world.client(&files);
    for (lock, cure) in
        [("oders", "there is no lock"), ("leader", "has no keys"), ("Not A Name", "not the name of a lock")]
    {
        for error in [client.keys(lock).lock("k").await.err(), client.list_keys(lock).await.err()] {
            ensure!(
                error.as_ref().is_some_and(|error| error.to_string().contains(cure)),
                "{lock}: {error:?}"
            );
        }
    }
    Ok(())
}
