//! `tenure run`

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Context;
use nix::unistd::{AccessFlags, access};
use tenure_client::{Cause, Error, Stop, Term};

use super::waiting;
use crate::api::AgentId;
use crate::cli::agent::options::{self, Connection};
use crate::cli::agent::waiting::{REFUSED, acquire};
use crate::cli::agent::{block_on, say};
use crate::narrator::Narrator;
use crate::sidecar::Endpoints;
use crate::supervisor::beacon::Beacon;
use crate::supervisor::{self, Forked, Grant, Outcome, Supervisor, exit_code, parse_signal};
use crate::termination_log;

const UNAVAILABLE: u8 = 69;
const BUSY: u8 = 75;
const LOST: u8 = 76;
const BAD_COMMAND_LINE: u8 = 2;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
#[command(
    after_help = "COMMAND gets TENURE_FENCING_TOKEN and TENURE_SLOT, and its exit code passes through. \
    Tenure's own codes: 69 nobody is known to be at work, 75 held by another or resting after a success, 76 lease lost, 77 refused."
)]
pub struct Args {
    /// The lock, in the pod's namespace.
    #[arg(long, env = "TENURE_LOCK", value_name = "NAME", value_parser = options::lock_name)]
    lock: String,
    /// Hold this key of a lock in mode Keys. Repeat it for several, which are taken together. Not with --http.
    #[arg(
        long = "key",
        env = "TENURE_KEY",
        hide_env_values = true,
        value_name = "KEY",
        conflicts_with = "http"
    )]
    keys: Vec<String>,
    /// Share the keys with other shared holds, as a reader does.
    #[arg(long, env = "TENURE_SHARED", requires = "keys")]
    shared: bool,
    /// Give up after this long; 0s tries once. By default, wait for ever.
    #[arg(long, env = "TENURE_WAIT", value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// The exit code when the wait ends because another is at work, or the lock rests after work that succeeded.
    #[arg(long, env = "TENURE_BUSY_EXIT_CODE", value_name = "CODE", default_value_t = BUSY)]
    busy_exit_code: u8,
    /// How long the program may drain after a signal or a handover, before it is killed.
    #[arg(long, env = "TENURE_STOP_TIMEOUT", value_name = "DURATION", default_value = "25s")]
    #[arg(value_parser = humantime::parse_duration)]
    stop_timeout: Duration,
    /// What the program gets on a handover, or when the lease is running out. Give the image's STOPSIGNAL.
    #[arg(long, env = "TENURE_STOP_SIGNAL", value_name = "SIGNAL", default_value = "TERM")]
    #[arg(value_parser = parse_signal)]
    stop_signal: i32,
    /// Serve the sidecar's endpoints on this address.
    #[arg(long, env = "TENURE_HTTP", value_name = "ADDR", value_parser = options::host_and_port)]
    http: Option<String>,
    /// The container's terminationMessagePath, through which the kubelet proves that it has ended.
    #[arg(long, env = "TENURE_TERMINATION_LOG", value_name = "FILE", default_value = termination_log::DEFAULT_PATH)]
    termination_log: PathBuf,
    /// Set this if the container's terminationMessagePolicy is `FallbackToLogsOnError`, so that a failure shows its log.
    #[arg(long, env = "TENURE_FALLBACK_TO_LOGS", value_parser = clap::builder::BoolishValueParser::new())]
    fallback_to_logs: bool,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("name a command after --")?;
    // Checked now, or a waiter with a mistyped command would look healthy until it wins the lock.
    if let Err((code, why)) = check_program(program) {
        say(format_args!("cannot run {}: {why}", program.display()));
        return Ok(code.into());
    }
    let mut command = Command::new(program);
    // Inherited, they would turn the exclusive hold of a nested `run` into a shared one.
    command.args(arguments).env_remove("TENURE_KEY").env_remove("TENURE_SHARED");
    let forked = Forked::new(command, args.stop_signal, args.stop_timeout)?;
    block_on(async {
        let mut supervisor = forked.attach()?;
        let code = if args.keys.is_empty() {
            contend(args, &mut supervisor).await
        } else {
            hold_keys(args, &mut supervisor).await
        };
        supervisor.dismiss();
        // After an error, work may be left.
        if args.fallback_to_logs && matches!(code, Ok(1..)) {
            termination_log::move_to_stderr();
        }
        code.map(ExitCode::from)
    })
}

async fn contend(args: &Args, supervisor: &mut Supervisor) -> anyhow::Result<u8> {
    let (client, lock) = (args.connection.client(), args.lock.as_str());
    let mut bid = client.bid_for_a_command(lock, args.http.is_some());
    let endpoints = Endpoints::new(bid.observer());
    if let Some(address) = &args.http {
        endpoints.serve(options::listen(address).await?);
    }
    let (beacon, narrator) = (make_known(args, bid.id())?, Narrator::new(lock));

    loop {
        let mut observer = bid.observer();
        let fitness = waiting::follow_fitness(bid.observer(), &beacon);
        let won = tokio::select! {
            biased;
            signal = supervisor.interrupted(observer.terminating()) => Err(signal),
            outcome = acquire(bid, &narrator, args.wait) => Ok(outcome),
            never = fitness => match never {},
        };
        let term = match won {
            Ok(Ok(term)) => term,
            Ok(Err(error)) => return Ok(code_for(args, &error)),
            Err(signal) => {
                observer.closed().await;
                return Ok(exit_code(signal?));
            }
        };

        endpoints.claim(&term);
        beacon.begin_work(term.token());
        let on_stop = || {
            endpoints.withdraw();
            match cause_to_queue_again(args, &term) {
                Some(cause) => beacon.stand_by(cause == Cause::TrialFailed),
                None => beacon.end(),
            }
        };
        let outcome = supervisor.run(&term, on_stop).await;
        // A one-off job may have finished although it was told to stop, so only a command that the kubelet would
        // restart is run again.
        let yielded = match outcome {
            Ok(Outcome::Yielded { stop, restartable: true, .. }) if args.wait.is_none() => Some(stop),
            _ => None,
        };
        if yielded.is_none() {
            beacon.end();
        }
        // The term must not be released: it ends with the container, or runs out.
        if let Err(error @ supervisor::Error::Unkillable) = outcome {
            return Err(error.into());
        }
        endpoints.retire().await;

        if let Some(stop) = yielded {
            bid = term.requeue();
            narrator.announce_loss(format_args!("stopped the command and released lock {lock}: {stop}"));
            continue;
        }
        match outcome {
            Ok(Outcome::Exited(code) | Outcome::Yielded { code, .. }) => term.release_after_exit(code).await,
            _ => term.release().await,
        }
        return conclude(args, outcome);
    }
}

/// Why the controller wants the term back, if `run` expects to queue again once the command has stopped.
fn cause_to_queue_again(args: &Args, term: &Term) -> Option<Cause> {
    match Stop::of(&term.held()?)? {
        stop @ Stop::Requested(cause) if !stop.is_loss() && args.wait.is_none() && term.may_start_again() => {
            Some(cause)
        }
        _ => None,
    }
}

async fn hold_keys(args: &Args, supervisor: &mut Supervisor) -> anyhow::Result<u8> {
    let keys = args.connection.client().keys(&args.lock);
    let (beacon, narrator) = (make_known(args, keys.id())?, Narrator::new(&args.lock));
    let request = keys.request(&args.keys);
    let request = if args.shared { request.shared() } else { request };
    let won = tokio::select! {
        biased;
        signal = supervisor.interrupted(waiting::terminating(&keys)) => Err(signal.map(exit_code)),
        hold = waiting::acquire_keys(&keys, &request, &narrator, &beacon, args.wait) => hold.map_err(|error| Ok(code_for(args, &error))),
    };
    let hold = match won {
        Ok(hold) => hold,
        Err(code) => {
            keys.close().await;
            return Ok(code?);
        }
    };
    beacon.begin_work(hold.token());
    let outcome = supervisor.run(&hold, || beacon.end()).await;
    beacon.end();
    // The keys must not be released: they are freed with the container, or run out.
    if let Err(error @ supervisor::Error::Unkillable) = outcome {
        std::mem::forget(hold);
        return Err(error.into());
    }
    drop(hold);
    keys.close().await;
    conclude(args, outcome)
}

/// Lets `tenure probe` find this agent, and the kubelet prove its end.
fn make_known(args: &Args, agent: &AgentId) -> anyhow::Result<Beacon> {
    let beacon = Beacon::start(&args.lock, agent).context("cannot open the socket for `tenure probe`")?;
    termination_log::sign(&args.termination_log, agent);
    Ok(beacon)
}

fn code_for(args: &Args, error: &Error) -> u8 {
    match error {
        Error::Busy(_) => args.busy_exit_code,
        Error::Refused(_) | Error::Misconfigured(_) => REFUSED,
        Error::InvalidKey(_) => BAD_COMMAND_LINE,
        _ => UNAVAILABLE,
    }
}

/// Says how the last term ended, and returns the exit code.
fn conclude(args: &Args, outcome: Result<Outcome, supervisor::Error>) -> anyhow::Result<u8> {
    let lock = &args.lock;
    let (code, message) = match outcome {
        Ok(Outcome::Exited(code)) => return Ok(code),
        Ok(Outcome::Yielded { stop, code, .. }) => {
            (code, format!("stopped the command and released lock {lock}, and will not run it again: {stop}"))
        }
        Ok(Outcome::Lost(stop)) => {
            (LOST, format!("lost lock {lock} and stopped the command: {stop}; run `tenure doctor`"))
        }
        Ok(Outcome::Starved(lateness)) => (
            LOST,
            format!(
                "gave up lock {lock} and killed the command: the agent has had to wait up to {lateness:.1?} for the \
                 CPU, which leaves no safe margin in the lease; give the container more CPU, or raise the lock's \
                 leaseDurationSeconds"
            ),
        ),
        Err(supervisor::Error::Start(error)) => {
            let program = args.command[0].display();
            let cure = "check its format, and that the interpreter in its first line exists (a CRLF spoils that name)";
            (CANNOT_EXECUTE, format!("cannot run {program}: {error}; {cure}"))
        }
        Err(error) => return Err(error.into()),
    };
    say(message);
    Ok(code)
}

fn check_program(program: &OsStr) -> Result<(), (u8, &'static str)> {
    let places: Vec<PathBuf> = if program.as_bytes().contains(&b'/') {
        vec![program.into()]
    } else {
        let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        env::split_paths(&path).map(|directory| directory.join(program)).collect()
    };
    if places.iter().any(|place| access(place, AccessFlags::X_OK).is_ok() && place.is_file()) {
        Ok(())
    } else if places.iter().any(|place| place.is_file()) {
        Err((CANNOT_EXECUTE, "it is not executable; give it that permission, or name its interpreter first"))
    } else if Path::new(program).is_dir() && program.as_bytes().contains(&b'/') {
        Err((CANNOT_EXECUTE, "it is a directory; name the program in it"))
    } else {
        Err((NOT_FOUND, "there is no such program; check the command after --, and PATH"))
    }
}
