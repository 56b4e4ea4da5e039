//! `tenure probe`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};

use super::options;
use crate::sidecar;
use crate::supervisor::probe;

#[derive(clap::Args)]
pub struct Args {
    /// Ask only the `tenure run` on this lock, where a container has several.
    #[arg(long, env = "TENURE_LOCK", value_name = "NAME", value_parser = options::lock_name)]
    lock: Option<String>,
    /// Check instead that a sidecar answers on this socket. As its startup probe, this holds the application back until then.
    #[arg(long, env = "TENURE_SIDECAR", value_name = "PATH", conflicts_with = "check")]
    sidecar: Option<PathBuf>,
    /// The program's own health check, whose exit code passes through.
    #[arg(trailing_var_arg = true)]
    check: Vec<OsString>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if let Some(path) = &args.sidecar {
        sidecar::ping(path).with_context(|| {
            format!("no sidecar answers on {}; check its --socket, and its log", path.display())
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let working =
        probe::ask(args.lock.as_deref()).context("`tenure run` does not answer; restart its container")?;
    ensure!(
        !working.is_empty(),
        "found no `tenure run`; put the probe on the container that runs it, and check --lock"
    );
    match args.check.split_first() {
        Some((program, arguments)) if working.contains(&true) => Err(Command::new(program)
            .args(arguments)
            .exec())
        .with_context(|| format!("cannot run the check {}; correct the command after --", program.display())),
        _ => Ok(ExitCode::SUCCESS),
    }
}
