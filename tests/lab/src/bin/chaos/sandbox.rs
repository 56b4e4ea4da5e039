//! Runs this program again in namespaces of its own. The network has no route out, and the kernel ends
//! every process, frozen or not, when the first one ends.

use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::cgroups::Cgroups;

const DIR_VARIABLE: &str = "CHAOS_SANDBOX_DIR";
const INTERRUPTED: u8 = 130;
/// A shell is the first process, since it reaps the orphans of killed agents.
const INIT: [&str; 4] = ["sh", "-c", r#""$@"; exit"#, "init"];

/// Inside the sandbox, the directory for logs. From then on this process ends with the one outside.
pub fn inside() -> Option<PathBuf> {
    let dir = env::var_os(DIR_VARIABLE)?;
    std::thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        std::process::exit(INTERRUPTED.into());
    });
    Some(dir.into())
}

fn unshare() -> Command {
    let mut unshare = Command::new("unshare");
    if !nix::unistd::geteuid().is_root() {
        unshare.args(["--user", "--map-root-user"]);
    }
    unshare.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // Users other than root often lack these, where `ip` and `nft` are.
    unshare.env("PATH", env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
    unshare
}

/// Runs the same command line inside a sandbox. Its logs are removed, unless it fails or `keep` is set.
pub async fn run_self(keep: bool) -> Result<ExitCode> {
    let trial = unshare().args(["sh", "-c", "ip link && nft list tables"]).stdout(Stdio::null()).status();
    ensure!(
        trial.await.is_ok_and(|status| status.success()),
        "cannot set up a private network: install util-linux, iproute2 and nftables, and allow user \
         namespaces or run as root"
    );
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let (logs, scratch) = (TempDir::with_prefix("tenure-chaos-")?, TempDir::with_prefix("tenure-lab-")?);
    let mut command = unshare();
    command.args(INIT).arg(env::current_exe()?).args(env::args_os().skip(1));
    command.env(DIR_VARIABLE, logs.path()).env("TMPDIR", scratch.path());
    let mut child = command.stdin(Stdio::piped()).process_group(0).spawn().context("cannot start unshare")?;
    let lifeline = child.stdin.take();
    let status = tokio::select! {
        status = child.wait() => Some(status?),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
        _ = hangup.recv() => None,
    };
    drop(lifeline);
    child.wait().await?;
    Cgroups::of(logs.path()).remove();
    if keep || status.is_some_and(|status| !status.success()) {
        eprintln!("the history and the logs are in {}", logs.keep().display());
    }
    Ok(status.map_or(INTERRUPTED, |status| u8::from(!status.success())).into())
}
