//! What `tenure install` delivers.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tenure_lab::{Finished, run, scratch_dir};

use crate::world::{LOCK, TENURE, World};

const TENURE_AGENT: &str = env!("CARGO_BIN_EXE_tenure-agent");

async fn install(binary: &Path, dir: &Path) -> Result<Finished> {
    let mut command = Command::new(binary);
    command.arg("install").arg(dir);
    run(command, "").await
}

async fn call(binary: &str, words: &str) -> Result<Finished> {
    let mut command = Command::new(binary);
    command.args(words.split(' '));
    run(command, "").await
}

#[tokio::test]
async fn install_leaves_a_copy_that_runs_and_can_replace_itself() -> Result<()> {
    let volume = scratch_dir()?;
    let copy = volume.path().join("tenure");
    install(TENURE.as_ref(), volume.path()).await?.success()?;
    install(&copy, volume.path()).await?.success()?;
    assert_eq!(fs::read_dir(volume.path())?.count(), 1);
    assert!(install(&copy, &copy.join("below")).await?.failure()?.contains("mount a writable volume"));
    Ok(())
}

#[tokio::test]
async fn the_copy_is_the_small_binary_and_holds_a_lock() -> Result<()> {
    let world = World::start().await?;
    let files = world.pod("a").await?;
    let pod = world.with_installed_binary().await?;
    let mut command = pod.agent("run", LOCK, &files, &world.controllers.addresses());
    assert!(fs::read(command.get_program())? == fs::read(TENURE_AGENT)?);
    command.args(["--", "printenv", "TENURE_SLOT"]);
    assert_eq!(run(command, "").await?.success()?.trim(), "0");
    Ok(())
}

#[tokio::test]
async fn a_binary_that_is_alone_copies_itself() -> Result<()> {
    // A link, since a file that this process has just written may still be open in another test's fork.
    let (home, volume) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?, scratch_dir()?);
    let alone = home.path().join("tenure");
    fs::hard_link(TENURE, &alone)?;
    install(&alone, volume.path()).await?.success()?;
    assert!(fs::read(volume.path().join("tenure"))? == fs::read(TENURE)?);
    Ok(())
}

#[tokio::test]
async fn the_small_binary_calls_itself_tenure_and_says_where_the_other_commands_are() -> Result<()> {
    for words in ["--version", "run --help", "probe --help", "sidecar --help", "install --help"] {
        assert_eq!(call(TENURE_AGENT, words).await?.success()?, call(TENURE, words).await?.success()?);
    }
    for (words, cure) in [
        ("status -A", "for `status`, use the full one: /tenure in Tenure's image"),
        ("help doctor", "for `doctor`, use the full one"),
        ("rnu", "unrecognized subcommand"),
    ] {
        let finished = call(TENURE_AGENT, words).await?;
        assert!(finished.status.code() == Some(2) && finished.stderr.contains(cure), "{words}: {finished:?}");
    }
    Ok(())
}
