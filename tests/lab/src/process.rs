//! Child processes that never outlive their owner.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;

use crate::{PATIENCE, eventually, janitor};

/// The root of the checkout that this was built from.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap_or(Path::new(".")).to_owned()
}

/// A command for a pinned program in `.tools/bin`, such as `etcd` or `helm`.
pub fn program(name: &str) -> Command {
    Command::new(repository().join(".tools/bin").join(name))
}

/// `command`, with its environment and directory, as the last arguments of `wrapper`.
pub fn wrap(mut wrapper: Command, command: &Command) -> Command {
    wrapper.arg(command.get_program()).args(command.get_args());
    wrapper.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.get_current_dir().map(|dir| wrapper.current_dir(dir));
    wrapper
}

fn cannot_start(command: &Command) -> String {
    format!(
        "cannot start {}; `scripts/tools test` installs the pinned programs",
        command.get_program().display()
    )
}

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Finished {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// The standard output, provided that the command succeeded.
    pub fn success(self) -> Result<String> {
        ensure!(self.status.success(), "{}: {}{}", self.status, self.stdout, self.stderr);
        Ok(self.stdout)
    }

    /// The standard error, provided that the command failed.
    pub fn failure(self) -> Result<String> {
        ensure!(!self.status.success(), "the command should have failed: {}{}", self.stdout, self.stderr);
        Ok(self.stderr)
    }
}

/// Runs `command` to its end, with `input` on its standard input.
pub async fn run(mut command: Command, input: &str) -> Result<Finished> {
    janitor::adopt(&mut command)?;
    let mut command = tokio::process::Command::from(command);
    command.kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| cannot_start(command.as_std()))?;
    let mut stdin = child.stdin.take().context("no standard input")?;
    // A command may end without reading its input; its status tells the rest.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let (_, output) = tokio::time::timeout(PATIENCE, futures::future::join(feed, child.wait_with_output()))
        .await
        .with_context(|| format!("{:?} did not end", command.as_std()))?;
    let output = output?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Finished { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

/// A running child, killed on drop. Its standard output and error go to one log file.
pub struct Process {
    name: String,
    log: PathBuf,
    life: Mutex<Life>,
}

struct Life {
    command: Command,
    child: Child,
    /// Where the output of the latest start begins in the log.
    log_start: usize,
}

impl Process {
    /// Starts `command`, with its log in `dir/name.log`.
    pub fn spawn(name: &str, command: Command, dir: &Path) -> Result<Self> {
        Self::start(name, command, dir, false)
    }

    /// The same, but only its standard error goes to the log.
    pub(crate) fn spawn_piped(
        name: &str,
        command: Command,
        dir: &Path,
    ) -> Result<(Self, ChildStdin, ChildStdout)> {
        let process = Self::start(name, command, dir, true)?;
        let pipes = {
            let child = &mut process.life().child;
            child.stdin.take().zip(child.stdout.take())
        };
        let (input, output) = pipes.context("the process has no pipes")?;
        Ok((process, input, output))
    }

    fn start(name: &str, mut command: Command, dir: &Path, piped: bool) -> Result<Self> {
        let log = dir.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        let log_start = file.metadata()?.len().try_into()?;
        janitor::adopt(&mut command)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        if piped {
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
        }
        let child = command.spawn().with_context(|| cannot_start(&command))?;
        Ok(Self { name: name.to_owned(), log, life: Mutex::new(Life { command, child, log_start }) })
    }

    fn life(&self) -> MutexGuard<'_, Life> {
        self.life.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The process id of the latest start.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.life().child.id().cast_signed())
    }

    /// How it ended; `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.life().child.try_wait().ok().flatten()
    }

    /// Whether it has not ended. A frozen process runs.
    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    /// Sends a signal, provided that the process still runs.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        ensure!(
            self.is_running(),
            "{} has ended, so it cannot get {signal}:\n{}",
            self.name,
            self.log_tail()
        );
        Ok(kill(self.pid(), signal)?)
    }

    /// Stops it with SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Lets it go on after [`freeze`](Self::freeze).
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait().await
    }

    /// Sends SIGKILL and waits for the end. Does nothing if it has ended.
    pub fn kill(&self) {
        let child = &mut self.life().child;
        child.kill().and_then(|()| child.wait()).ok();
    }

    /// Kills it if it runs, and starts the same command again.
    pub fn restart(&self) -> Result<()> {
        self.kill();
        let mut life = self.life();
        life.log_start = fs::metadata(&self.log)?.len().try_into()?;
        life.child = life.command.spawn()?;
        Ok(())
    }

    /// Waits for it to end by itself.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let ended = async || self.exit_status().context("it still runs");
        eventually(&format!("the end of {}", self.name), ended).await.with_context(|| self.log_tail())
    }

    /// All that it has written since its latest start.
    pub fn log(&self) -> String {
        let bytes = fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(self.life().log_start..).unwrap_or_default()).into_owned()
    }

    /// The last lines of its log, under a heading.
    pub fn log_tail(&self) -> String {
        tail(&self.log)
    }

    /// Waits for a line that contains `text`, and returns that line.
    pub async fn wait_for_log(&self, text: &str) -> Result<String> {
        let line = async || {
            self.log().lines().find(|line| line.contains(text)).map(str::to_owned).context("no such line")
        };
        self.wait_until(&format!("{text:?} in the log"), line).await
    }

    /// Like [`eventually`], but gives up as soon as this process has ended, and shows its log.
    pub async fn wait_until<T>(&self, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let outcome = eventually(what, async || {
            let ended = self.exit_status();
            match (check().await, ended) {
                (Err(error), Some(status)) => {
                    Ok(Err(error.context(format!("{} ended ({status}) before {what}", self.name))))
                }
                (outcome, _) => outcome.map(Ok),
            }
        });
        outcome.await.flatten().with_context(|| self.log_tail())
    }

    /// The CPU time that it has used, in user and kernel mode.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.proc_entry()?.stat()?;
        Ok(Duration::from_millis((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second()))
    }

    /// Its resident memory, in bytes.
    pub fn resident_bytes(&self) -> Result<u64> {
        Ok(self.proc_entry()?.status()?.vmrss.context("the process has ended")? * 1024)
    }

    fn proc_entry(&self) -> Result<procfs::process::Process> {
        Ok(procfs::process::Process::new(self.pid().as_raw())?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The last lines of a log file, under a heading.
pub(crate) fn tail(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    let name = log.file_name().unwrap_or_default().display();
    format!("--- {name}\n{}\n", lines[lines.len().saturating_sub(40)..].join("\n"))
}
