//! One PostgreSQL server.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use nix::unistd::Uid;
use tempfile::TempDir;
use tenure_lab::{Process, free_address, program, run};

const NOBODY: u32 = 65534;

pub struct Postgres {
    pub address: SocketAddr,
    _process: Process,
    _dir: TempDir,
}

impl Postgres {
    pub async fn start() -> Result<Self> {
        let (dir, address) = (TempDir::with_prefix("tenure-postgres-")?, free_address()?);
        // It refuses to run as root.
        let user = Uid::effective().is_root().then_some(NOBODY);
        chown(&dir, user, user)?;
        let command = |name| -> Result<Command> {
            let mut command = Command::new(fs::canonicalize(program(name).get_program())?);
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command.current_dir(&dir).args(["-D", "data"]);
            Ok(command)
        };
        let mut create = command("initdb")?;
        create.args(["--username=bench", "--auth=trust", "--no-sync"]);
        run(create, "").await?.success()?;
        let mut serve = command("postgres")?;
        serve.args(["-h", "127.0.0.1", "-k", "", "-p", &address.port().to_string()]);
        let process = Process::spawn("postgres", serve, dir.path())?;
        process.wait_for_log("ready to accept connections").await?;
        Ok(Self { address, _process: process, _dir: dir })
    }
}
