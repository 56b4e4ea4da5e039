//! A command that is told to stop may finish its job all the same. Only a service is started again.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::world::{LOCK, World, exits};

const FINISHES: &str = "trap 'over=1' TERM; until [[ $over ]]; do mark; sleep 0.05; done; echo job done";

async fn runs_once(spec: Value, flags: &[&str], script: &str, code: i32) -> Result<()> {
    let world = World::start().await?;
    world.create_pod("a", json!({"metadata": {"labels": {"app": "work"}}, "spec": spec})).await?;
    let a = world.spawn("a", world.command("a", &world.credentials("a").await?, flags, script))?;
    let mark = world.works("a").await?;
    world.patch_lock(LOCK, json!({"suspend": true})).await?;
    world.gone(&mark).await?;
    world.patch_lock(LOCK, json!({"suspend": false})).await?;
    exits(&a, code).await?;
    ensure!(world.marks()?.iter().all(|other| *other == mark), "the command ran again");
    ensure!(a.log().contains("will not run it again"), "{}", a.log());
    world.one_term_ended("Suspended").await
}

#[tokio::test]
async fn a_command_with_a_limit_on_its_wait_runs_once() -> Result<()> {
    runs_once(json!({}), &["--wait=0s", "--busy-exit-code=0"], FINISHES, 0).await
}

#[tokio::test]
async fn the_command_of_a_job_runs_once() -> Result<()> {
    runs_once(json!({"restartPolicy": "Never"}), &[], FINISHES, 0).await
}

#[tokio::test]
async fn a_job_that_dies_of_the_signal_fails_so_that_its_owner_tries_again() -> Result<()> {
    runs_once(json!({"restartPolicy": "OnFailure"}), &[], "work", 143).await
}

#[tokio::test]
async fn the_command_of_an_init_container_runs_once() -> Result<()> {
    runs_once(json!({"initContainers": [{"name": "migrate", "image": "example"}]}), &[], FINISHES, 0).await
}
