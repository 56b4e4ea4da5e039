//! `tenure dev`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tenure_protocol::{LockName, TIME_TO_DIE};
use tokio::time::Instant;

use super::say;
use super::shutdown::run_until_stopped;
use crate::api::{MAX_LEASE_SECONDS, Mode};
use crate::naming;
use crate::sidecar::{DEFAULT_SOCKET, Listener, LocalLocks};

const CURE: &str = "set TENURE_SOCKET to a short path in a writable directory, such as /tmp/tenure.sock";

#[derive(clap::Args)]
pub struct Args {
    /// The socket to serve. Give the application the same `TENURE_SOCKET`.
    #[arg(long, env = "TENURE_SOCKET", value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Serve only this lock, in mode Agent or Keys. Repeat it for more. By default, every name is a lock in both modes.
    #[arg(long = "lock", env = "TENURE_LOCK", value_name = "NAME=MODE", value_delimiter = ',')]
    #[arg(value_parser = name_and_mode)]
    locks: Vec<(LockName, Mode)>,
    /// How long holds stay valid if this process freezes or dies. The next one on the socket then waits as long.
    #[arg(long, env = "TENURE_LEASE", value_name = "DURATION", default_value = "6s", value_parser = lease)]
    lease: Duration,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    run_until_stopped(async |shutdown| {
        let listener = Listener::bind(&args.socket, CURE)?;
        say(format_args!(
            "serving {} for development: these locks coordinate this one machine only, and no cluster",
            args.socket.display()
        ));
        let mut opens_at = Instant::now();
        if let Some(inherited) = listener.inherit_promises(args.lease)? {
            let lease = humantime::format_duration(inherited);
            say(format_args!(
                "the last server of this socket was killed, so locks wait {lease} for its holds to run out"
            ));
            opens_at += inherited + TIME_TO_DIE;
        }
        let locks = LocalLocks::new(args.locks.iter().cloned().collect(), args.lease, opens_at);
        listener.serve(Arc::new(locks), shutdown).await;
        // Before then the file stays, so that the next server waits too.
        if Instant::now() >= opens_at {
            listener.remove()?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn name_and_mode(text: &str) -> Result<(LockName, Mode), String> {
    let (name, mode) = match text.split_once('=') {
        Some((name, mode)) if mode.eq_ignore_ascii_case("Agent") => (name, Mode::Agent),
        Some((name, mode)) if mode.eq_ignore_ascii_case("Keys") => (name, Mode::Keys),
        _ => return Err("write it as NAME=Agent or NAME=Keys".to_owned()),
    };
    Ok((naming::lock_name(name).map_err(|error| error.to_string())?.into(), mode))
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_valid = (Duration::from_secs(1)..=Duration::from_secs(MAX_LEASE_SECONDS.into())).contains(&lease);
    is_valid.then_some(lease).ok_or(format!("a lease is 1 to {MAX_LEASE_SECONDS} seconds"))
}
