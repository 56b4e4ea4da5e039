//! A program that locks keys through the Rust client, and writes the same history as the work under `tenure run`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tenure::agent::{Client, Config, KeyLock};
use tenure::api::names::termination_line;
use tokio::time::sleep;

use crate::history::{BEAT, now};

const TASKS: usize = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct KeyWork {
    history: PathBuf,
    lock: String,
    pod: String,
    /// The keys are the numbers below this
    keys: u8,
    #[arg(long, env = "TENURE_CONTROLLER", value_delimiter = ',')]
    controllers: Vec<String>,
    #[arg(long, env = "TENURE_TOKEN_FILE")]
    token_file: PathBuf,
    #[arg(long, env = "TENURE_CA_FILE")]
    ca_file: PathBuf,
    #[arg(long, env = "TENURE_TERMINATION_LOG")]
    termination_log: PathBuf,
}

impl KeyWork {
    pub async fn run(self) -> Result<()> {
        let (controllers, token_file, ca_file) =
            (self.controllers.clone(), self.token_file.clone(), self.ca_file.clone());
        let lock = Client::new(Config { controllers, token_file, ca_file }).keys(&self.lock);
        fs::write(&self.termination_log, termination_line(lock.id()))?;
        let history = File::options().append(true).open(&self.history)?;
        try_join_all((0..TASKS).map(|_| self.lock_for_ever(&lock, &history))).await.map(drop)
    }

    async fn lock_for_ever(&self, member: &KeyLock, mut history: &File) -> Result<()> {
        let (Self { lock, pod, .. }, pid) = (self, std::process::id());
        loop {
            let mut keys: Vec<u8> =
                (0..rand::random_range(1..=2)).map(|_| rand::random_range(0..self.keys)).collect();
            keys.dedup();
            let (request, shared) = (member.request(keys.iter().map(u8::to_string)), rand::random_bool(0.4));
            let request = if shared { request.shared() } else { request };
            let Ok(hold) = request.acquire_within(LONGEST_WAIT.mul_f64(rand::random())).await else {
                sleep(BEAT).await;
                continue;
            };
            // Some outlast any failover, and so must be restated.
            let beats = if rand::random_bool(0.01) { 500 } else { rand::random_range(1..10) };
            for _ in 0..beats {
                // The time is read first, so it lies within the hold even if this process is frozen now.
                let (time, token, access) =
                    (now().as_micros(), hold.token(), if shared { " shared" } else { "" });
                if hold.valid_for().is_zero() {
                    break;
                }
                for key in &keys {
                    history
                        .write_all(format!("{time} {lock} {key} {token} {pod} {pid}{access}\n").as_bytes())?;
                }
                sleep(BEAT).await;
            }
        }
    }
}
