//! The programs that work the clients of other languages. tests/clients/drivers/README.md has their commands.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{Mutex, watch};

use crate::{PATIENCE, Process, repository};

/// The drivers of Tenure's own clients.
pub const DRIVERS: [&str; 4] = ["python", "python-asyncio", "go", "java"];

/// One running driver, killed on drop. Tasks can share it, as long as their commands have different names.
pub struct Driver {
    /// The process, to kill or freeze. Its log is its standard error.
    pub process: Process,
    input: Mutex<ChildStdin>,
    inbox: watch::Sender<Inbox>,
}

#[derive(Default)]
struct Inbox {
    unread: Vec<Value>,
    has_ended: bool,
}

impl Driver {
    /// The command that starts a driver, to which you can add variables.
    pub fn command(driver: &str) -> Result<Command> {
        let path = repository().join("target/drivers").join(driver);
        ensure!(path.is_file(), "there is no {}; `scripts/drivers` builds it", path.display());
        Ok(Command::new(path))
    }

    /// Starts a driver whose client uses `socket`, with its log in `dir/driver.log`.
    pub async fn start(driver: &str, socket: &Path, dir: &Path) -> Result<Self> {
        let mut command = Self::command(driver)?;
        command.env("TENURE_SOCKET", socket);
        Self::spawn(driver, command, dir).await
    }

    /// Starts a [`command`](Self::command), with its log in `dir/name.log`, and waits until it is ready.
    pub async fn spawn(name: &str, command: Command, dir: &Path) -> Result<Self> {
        let (process, input, output) = Process::spawn_piped(name, command, dir)?;
        let inbox = watch::Sender::default();
        tokio::spawn(collect(ChildStdout::from_std(output)?, inbox.clone()));
        let driver = Self { process, input: Mutex::new(ChildStdin::from_std(input)?), inbox };
        driver.take(PATIENCE, "the event ready", |event| event["event"] == "ready").await?;
        Ok(driver)
    }

    /// Sends a command, such as `json!({"do": "leave", "name": "a"})`.
    pub async fn send(&self, command: Value) -> Result<()> {
        let sent = self.input.lock().await.write_all(format!("{command}\n").as_bytes()).await;
        sent.with_context(|| format!("the driver takes no more commands\n{}", self.process.log_tail()))
    }

    /// Takes the next event of the command `name`, whatever it is. Waits for [`PATIENCE`].
    pub async fn next(&self, name: &str) -> Result<Value> {
        self.next_within(PATIENCE, name).await
    }

    /// [`next`](Self::next), with a limit of your own.
    pub async fn next_within(&self, limit: Duration, name: &str) -> Result<Value> {
        self.take(limit, &format!("an event of {name}"), |event| event["name"] == name).await
    }

    /// Takes the next event of the command `name`, which must be `event`.
    pub async fn expect(&self, name: &str, event: &str) -> Result<Value> {
        let next = self.next(name).await.with_context(|| format!("expected {event}"))?;
        ensure!(next["event"] == event, "expected {event}, not {next}");
        Ok(next)
    }

    /// The events of the command `name` that have come and have not been taken.
    pub fn unread(&self, name: &str) -> Vec<Value> {
        self.inbox.borrow().unread.iter().filter(|event| event["name"] == name).cloned().collect()
    }

    async fn take(&self, limit: Duration, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut changes = self.inbox.subscribe();
        let settled = changes.wait_for(|inbox| inbox.has_ended || inbox.unread.iter().any(&is_wanted));
        drop(tokio::time::timeout(limit, settled).await);
        let mut taken = None;
        self.inbox.send_modify(|inbox| taken = inbox.unread.extract_if(.., |event| is_wanted(event)).next());
        taken.ok_or_else(|| {
            let Inbox { unread, has_ended } = &*self.inbox.borrow();
            let why = if *has_ended { "the driver ended before" } else { &format!("waited {limit:?} for") };
            anyhow!("{why} {what}; unread: {}\n{}", json!(unread), self.process.log_tail())
        })
    }
}

async fn collect(output: ChildStdout, inbox: watch::Sender<Inbox>) {
    let mut lines = BufReader::new(output).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        // A line that is no JSON stays unread, so a wait that fails shows it.
        let event = serde_json::from_str(&line).unwrap_or(Value::String(line));
        inbox.send_modify(|inbox| inbox.unread.push(event));
    }
    inbox.send_modify(|inbox| inbox.has_ended = true);
}
