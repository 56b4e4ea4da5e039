//! CPU limits for pods, set as a container runtime sets them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

const PERIOD_MICROS: u32 = 100_000;

/// The cgroup of one run, under which each limited pod has its own.
pub struct Cgroups(PathBuf);

pub struct Limit(PathBuf);

fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

impl Cgroups {
    /// That of the run whose logs are in `dir`.
    pub fn of(dir: &Path) -> Self {
        let root = Path::new(if is_v2() { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/cpu" });
        Self(root.join(dir.file_name().unwrap_or_default()))
    }

    pub fn add(&self, name: &str, millicores: u32) -> Result<Limit> {
        let limit = Limit(self.0.join(name));
        fs::create_dir_all(&limit.0)
            .context("cannot limit a pod's CPU: run as root, or pass --no-cpu-limits")?;
        if is_v2() {
            fs::write(self.0.join("cgroup.subtree_control"), "+cpu")?;
        }
        limit.set(millicores)?;
        Ok(limit)
    }

    /// Call it once their processes have ended.
    pub fn remove(self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            fs::remove_dir(entry.path()).ok();
        }
        fs::remove_dir(self.0).ok();
    }
}

impl Limit {
    pub fn set(&self, millicores: u32) -> Result<()> {
        let file = if is_v2() { "cpu.max" } else { "cpu.cfs_quota_us" };
        Ok(fs::write(self.0.join(file), (PERIOD_MICROS / 1000 * millicores).to_string())?)
    }

    /// `command`, under this limit. It keeps the process id that it is started with.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("sh");
        entered.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(self.0.join("cgroup.procs"));
        tenure_lab::wrap(entered, command)
    }
}
