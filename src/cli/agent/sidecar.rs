//! `tenure sidecar`

use std::process::ExitCode;

use super::options::{self, Connection};
use super::run::REFUSED;
use super::{block_on, say, waiting};
use crate::sidecar::Endpoints;
use crate::supervisor::{Blocked, Signals};

#[derive(clap::Args)]
pub struct Args {
    /// The lock, in the pod's namespace.
    #[arg(long, visible_alias = "election", env = "TENURE_LOCK", value_name = "NAME")]
    #[arg(value_parser = options::lock_name)]
    lock: String,
    /// Where to answer; ":PORT" listens on every interface.
    #[arg(long, env = "TENURE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:4040")]
    #[arg(value_parser = options::host_and_port)]
    http: String,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let signals = Blocked::new()?;
    block_on(async { contend(args, &signals.listen()?).await })
}

/// Writes no termination log: the end of a sidecar does not prove that its application has stopped.
async fn contend(args: &Args, signals: &Signals) -> anyhow::Result<ExitCode> {
    let (listener, lock) = (options::listen(&args.http).await?, args.lock.as_str());
    let mut bid = args.connection.client().observing_bid(lock);
    let observer = bid.observer();
    let endpoints = Endpoints::new(bid.observer());
    endpoints.serve(listener);
    loop {
        let term = tokio::select! {
            biased;
            signal = signals.stop() => break signal?,
            outcome = waiting::acquire(bid, lock, None) => match outcome {
                Ok(term) => term,
                Err(_) => return Ok(REFUSED.into()),
            },
        };
        endpoints.claim(&term);
        let stop = tokio::select! {
            signal = signals.stop() => signal.map(|()| None),
            stop = term.revoked() => Ok(Some(stop)),
        };
        endpoints.retire().await;
        let Some(stop) = stop? else {
            break term.release().await;
        };
        bid = term.requeue();
        say(format_args!("no longer holding lock {lock}: {stop}"));
    }
    observer.closed().await;
    Ok(ExitCode::SUCCESS)
}
