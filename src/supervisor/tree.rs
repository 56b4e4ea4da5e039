//! Finds, signals and reaps the processes below a subreaper.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use procfs::process::Process;

/// The longest pause between two rounds of [`kill_descendants`].
pub const SWEEP: Duration = Duration::from_millis(5);

/// Fails also if /proc belongs to another PID namespace, whose numbers would name the wrong processes.
pub fn check_proc() -> io::Result<()> {
    std::fs::File::open(format!("/proc/self/task/{}/children", Pid::this())).map(drop)
}

/// Makes this process the parent of every descendant that loses its own.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// Reaps every child that has exited. Returns whether none is left, and so no descendant either: that is
/// the kernel's word, and needs no look at /proc.
#[expect(unsafe_code, reason = "nix's waitpid loses the status of a process that a real-time signal ended")]
pub fn reap(mut exited: impl FnMut(Pid, ExitStatus)) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: the call writes only to `status`.
        match Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) }) {
            Ok(0) => return false,
            Ok(pid) => exited(Pid::from_raw(pid), ExitStatus::from_raw(status)),
            Err(errno) => return errno == Errno::ECHILD,
        }
    }
}

/// Kills a whole process group at one stroke, if one of this process's children is in it. Otherwise its
/// number may have been given to a stranger.
pub fn kill_group(group: Pid) {
    if waitid(Id::PGid(group), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
        != Err(Errno::ECHILD)
    {
        let _ = killpg(group, Signal::SIGKILL);
    }
}

/// Sends SIGTERM to what is below `root` now. It may miss a process that is being born or orphaned.
pub fn terminate_descendants(root: Pid) {
    let mut found = children(root);
    while let Some(pid) = found.pop() {
        // Children are listed before the signal, since a process that dies loses them to another parent.
        found.extend(children(pid));
        let _ = kill(pid, Signal::SIGTERM);
    }
}

/// One round of killing what is below `root`. Each process is killed as soon as it is found, so some of its
/// children may be left for the next round. Fails with `EPERM` if a living process may not be killed.
pub fn kill_descendants(root: Pid) -> Result<(), Errno> {
    let (mut parents, mut outcome) = (vec![root], Ok(()));
    while let Some(parent) = parents.pop() {
        for child in children(parent) {
            let is_alive = || Process::new(child.as_raw()).is_ok_and(|process| process.is_alive());
            if kill(child, Signal::SIGKILL) == Err(Errno::EPERM) && is_alive() {
                outcome = Err(Errno::EPERM);
            }
            parents.push(child);
        }
    }
    outcome
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = Process::new(parent.as_raw()).and_then(|process| process.tasks()).into_iter().flatten();
    let children = threads.flatten().flat_map(|thread| thread.children().unwrap_or_default());
    children.map(|pid| Pid::from_raw(pid.cast_signed())).collect()
}
