//! How `tenure probe` asks each `tenure run` in its container whether the work is running.
//!
//! An abstract socket needs no writable file system. All containers of a pod see it, so its name carries
//! the mount namespace. A `run` that has stalled does not answer, and so fails its probes.

use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::api::AgentId;

const ANSWER_DEADLINE: Duration = Duration::from_secs(3);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

fn container_prefix() -> io::Result<String> {
    Ok(format!("tenure/{}/", std::fs::metadata("/proc/self/ns/mnt")?.ino()))
}

/// The side of `run`.
pub struct Beacon {
    working: Arc<AtomicBool>,
}

impl Beacon {
    pub fn start(lock: &str, agent: &AgentId) -> io::Result<Self> {
        let name = format!("{}{lock}/{agent}", container_prefix()?);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        let working = Arc::new(AtomicBool::new(false));
        let beacon = Self { working: working.clone() };
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((mut probe, _)) => drop(probe.write_u8(working.load(Ordering::Relaxed).into()).await),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                }
            }
        });
        Ok(beacon)
    }

    pub fn set_working(&self, working: bool) {
        self.working.store(working, Ordering::Relaxed);
    }
}

/// For each `run` in this container, or each on `lock`: whether its work is running.
pub fn ask(lock: Option<&str>) -> io::Result<Vec<bool>> {
    let prefix = container_prefix()? + &lock.map_or_default(|lock| format!("{lock}/"));
    let sockets = procfs::net::unix().map_err(io::Error::other)?;
    let names = sockets.iter().filter_map(|socket| socket.path.as_ref()?.to_str()?.strip_prefix('@'));
    // A connection is listed under its listener's name too.
    let names: std::collections::BTreeSet<_> = names.filter(|name| name.starts_with(&prefix)).collect();
    let ask_one = |name| {
        let mut run = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        run.set_read_timeout(Some(ANSWER_DEADLINE))?;
        let mut answer = [0];
        run.read_exact(&mut answer).map(|()| answer != [0])
    };
    names.into_iter().map(ask_one).collect()
}
