//! The servers of the clients' socket.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use tokio::net::UnixStream;

use crate::{Credentials, Lab, Process, scratch_dir};

/// A running `tenure sidecar --socket` or `tenure dev`, killed on drop.
pub struct Sidecar {
    /// The process, to kill or freeze.
    pub process: Process,
    /// The value of an application's `TENURE_SOCKET`.
    pub socket: PathBuf,
    _dir: TempDir,
}

impl Sidecar {
    /// Starts `tenure dev` with these flags. `binary` is the path of `tenure`, and the log is `dir/dev.log`.
    pub async fn dev(binary: impl AsRef<Path>, flags: &[&str], dir: &Path) -> Result<Self> {
        let mut command = Command::new(binary.as_ref());
        command.arg("dev").args(flags);
        Self::spawn("dev", command, dir).await
    }

    /// Gives `command` a new `--socket`, starts it with its log in `dir/name.log`, and waits until it listens.
    pub async fn spawn(name: &str, mut command: Command, dir: &Path) -> Result<Self> {
        let socket_dir = scratch_dir()?;
        let socket = socket_dir.path().join("sidecar.sock");
        command.arg("--socket").arg(&socket);
        let sidecar = Self { process: Process::spawn(name, command, dir)?, socket, _dir: socket_dir };
        sidecar.listens().await?;
        Ok(sidecar)
    }

    /// Kills it if it runs, starts it again on the same socket, and waits until it listens.
    pub async fn restart(&self) -> Result<()> {
        self.process.restart()?;
        self.listens().await
    }

    async fn listens(&self) -> Result<()> {
        let connects = async || Ok(UnixStream::connect(&self.socket).await.map(drop)?);
        self.process.wait_until("the socket to be served", connects).await
    }
}

impl Lab {
    /// Starts `tenure sidecar --socket` with a pod's files and these flags. `controllers` is as
    /// [`Controllers::addresses`](crate::Controllers::addresses) gives it.
    pub async fn sidecar(
        &self,
        name: &str,
        files: &Credentials,
        controllers: &str,
        flags: &[&str],
    ) -> Result<Sidecar> {
        let mut command = self.tenure();
        command.arg("sidecar").args(flags);
        files.give_to(&mut command, controllers);
        Sidecar::spawn(name, command, self.dir()).await
    }
}
