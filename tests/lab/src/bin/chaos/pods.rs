//! Pods whose container is a real `tenure run` or a Rust client, and the kubelet's part in their lives.

use std::cell::{Cell, RefCell};
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tenure_lab::{Credentials, Lab, Process, eventually};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::cgroups::{Cgroups, Limit};
use crate::network::Host;
use crate::world::{LockShape, REQUEST_LIMIT};

const KUBELET_INTERVAL: Duration = Duration::from_millis(250);
/// About what a real kubelet takes to notice that a container has ended.
const KUBELET_LAG: Duration = Duration::from_millis(500);
const AGENTS_HEAD_START: Duration = Duration::from_secs(2);
const PANIC: i32 = 101;

pub struct Pod {
    pub name: String,
    pub node: Ipv4Addr,
    pub agent: Process,
    /// Held by the fault that has the pod.
    pub turn: Mutex<()>,
    /// Unset, a killed agent's term can end only by running out.
    pub is_reported: Cell<bool>,
    /// Its CPU limit, and what that is when no fault has changed it.
    pub limit: Option<(Limit, u32)>,
    uid: RefCell<Option<String>>,
    lock: &'static str,
    files: Credentials,
}

/// Returns the pod's UID.
async fn create(lab: &Lab, name: &str, lock: &str) -> Result<Option<String>> {
    let pod = match lab.pods().get_opt(name).await? {
        Some(pod) => pod,
        None => lab.ready_pod(name, json!({"metadata": {"labels": {"lock": lock}}})).await?,
    };
    Ok(pod.metadata.uid)
}

impl Pod {
    pub async fn start(
        lab: &Lab,
        lock: &LockShape,
        number: usize,
        node: &Host,
        controllers: &str,
        history: &Path,
        cgroups: &Cgroups,
    ) -> Result<Self> {
        let name = format!("{}-{number}", lock.name);
        let uid = create(lab, &name, lock.name).await?.into();
        let files = lab.credentials(&name).await?;
        let mut command = lab.agent("run", lock.name, &files, controllers);
        command.args(lock.has_keys.then_some("--key=0"));
        command.args(["--stop-timeout=1s", "--"]).arg(std::env::current_exe()?);
        command.arg("work").arg(history).args([lock.name, &name]);
        command.args(lock.shift.map(|shift| format!("--shift={shift}")));
        command.args((number % 3 != 2).then_some("--stubborn"));
        if lock.has_keys && number > 0 {
            let mut program = Command::new(std::env::current_exe()?);
            program.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
            program.arg("key-work").arg(history).args([lock.name, &name, &lock.slots.to_string()]);
            command = program;
        }
        let (mut command, mut limit) = (node.enter(&command), None);
        if let Some((crowd, millicores)) = lock.starved {
            let cgroup = cgroups.add(&name, millicores)?;
            command = cgroup.enter(command.arg(format!("--crowd={crowd:?}").to_lowercase()));
            limit = Some((cgroup, millicores));
        }
        let agent = Process::spawn(&name, command, &history.with_file_name("pods"))?;
        Ok(Self {
            name,
            node: node.ip,
            agent,
            turn: Mutex::default(),
            is_reported: Cell::new(true),
            limit,
            uid,
            lock: lock.name,
            files,
        })
    }

    /// Restarts the container whenever it ends, and reports its termination message. Returns only errors.
    pub async fn tend(&self, lab: &Lab) -> Result<()> {
        let mut unreported = None;
        loop {
            sleep(KUBELET_INTERVAL).await;
            if let Some(status) = self.agent.exit_status() {
                let crashed = status.code() == Some(PANIC) || status.signal() == Some(Signal::SIGABRT as i32);
                ensure!(!crashed, "an agent crashed:\n{}", self.agent.log_tail());
                sleep(KUBELET_LAG).await;
                unreported = self.is_reported.get().then_some(self.files.termination_message()?);
                fs::write(&self.files.termination_log, "")?;
                self.agent.restart()?;
            }
            if let Some(message) = &unreported
                && let Ok(Ok(_)) = timeout(REQUEST_LIMIT, lab.restart_container(&self.name, message)).await
            {
                unreported = None;
            }
        }
    }

    /// Brings back a pod that was force-deleted or lost in a restore, under the same name and another UID.
    pub async fn replace_if_gone(&self, lab: &Lab) -> Result<()> {
        let (uid, token) = eventually("the pod to exist", async || {
            Ok((create(lab, &self.name, self.lock).await?, lab.pod_token(&self.name).await?))
        })
        .await?;
        if self.uid.replace(uid.clone()) == uid {
            return Ok(());
        }
        self.agent.kill();
        Ok(fs::write(&self.files.token_file, token)?)
    }

    /// Freezes the agent and its work. Work that woke first could act late, as the contract allows, and
    /// the checker would have to excuse it. So the agent wakes first, and must kill work that has lapsed.
    pub async fn freeze_for(&self, period: Duration) -> Result<()> {
        let mut frozen = vec![self.agent.pid()];
        let mut next = 0;
        while let Some(&parent) = frozen.get(next) {
            kill(parent, Signal::SIGSTOP).ok();
            let stats = procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok());
            frozen.extend(stats.filter(|it| it.ppid == parent.as_raw()).map(|it| Pid::from_raw(it.pid)));
            next += 1;
        }
        let this_program = std::env::current_exe()?;
        let is_work =
            |pid: &Pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it == this_program);
        let (work, agent): (Vec<_>, Vec<_>) = frozen.into_iter().partition(is_work);
        for (pause, processes) in [(period, agent), (AGENTS_HEAD_START, work)] {
            sleep(pause).await;
            for pid in processes {
                kill(pid, Signal::SIGCONT).ok();
            }
        }
        Ok(())
    }
}
