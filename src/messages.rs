//! An agent's messages. The command shares standard error and may fill it, so a thread of their own writes them.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Beyond this, messages that nobody reads are dropped.
const BACKLOG: usize = 64;
/// How long unwritten messages can delay the exit. The lock has been released by then.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// The same, if standard error has room for them, so that the writer only lacks CPU.
const LAST_WORDS_WITH_ROOM: Duration = Duration::from_secs(5);

enum Job {
    Write(String),
    Confirm(mpsc::Sender<()>),
}

static WRITER: OnceLock<SyncSender<Job>> = OnceLock::new();

/// Queues one line, and never waits. Call it only after the keeper is forked, since it starts a thread.
pub fn say(message: impl Display) {
    let _ = WRITER.get_or_init(start_writer).try_send(Job::Write(format!("tenure: {message}\n")));
}

/// Waits briefly for what is queued to be written.
pub fn flush() {
    let (confirm, confirmed) = mpsc::channel();
    if WRITER.get().is_some_and(|writer| writer.try_send(Job::Confirm(confirm)).is_ok())
        && confirmed.recv_timeout(LAST_WORDS).is_err()
        && has_room(&io::stderr())
    {
        let _ = confirmed.recv_timeout(LAST_WORDS_WITH_ROOM);
    }
}

fn has_room(output: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
}

/// If the thread cannot start or standard error is closed, messages are lost and the agent carries on.
fn start_writer() -> SyncSender<Job> {
    let (writer, jobs) = mpsc::sync_channel(BACKLOG);
    let _ = std::thread::Builder::new().name("messages".to_owned()).spawn(move || {
        for job in jobs {
            match job {
                // In one piece, so that the command's output does not split it.
                Job::Write(line) => drop(io::stderr().write_all(line.as_bytes())),
                Job::Confirm(confirm) => drop(confirm.send(())),
            }
        }
    });
    writer
}
