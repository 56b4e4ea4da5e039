//! Signals as a stream. They are blocked and read, so that even PID 1 loses none while it starts.

use std::io;

use nix::libc::{self, SI_KERNEL};
use nix::sys::signal::Signal::{
    self, SIGCHLD, SIGCONT, SIGINT, SIGPIPE, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH,
};
use nix::sys::signal::{SigHandler, SigSet, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const STOPPING: [Signal; 3] = [SIGTERM, SIGINT, SIGQUIT];
/// These keep their default effect on the agent. Any other may be an image's `STOPSIGNAL`, and is caught.
const LEFT_ALONE: [Signal; 5] = [SIGPIPE, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU];
/// A terminal sends these to the whole foreground group.
const TERMINAL: [Signal; 3] = [SIGINT, SIGQUIT, SIGWINCH];

/// The exit code that shells give a process that `signal` ended.
pub fn exit_code(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

/// Reads a signal as `STOPSIGNAL` names it: `WINCH`, `SIGWINCH`, `28` or `SIGRTMIN+3`.
pub fn parse_signal(text: &str) -> Result<i32, &'static str> {
    let text = text.trim().to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let number = match name.strip_prefix("RTMIN") {
        Some("") => Some(libc::SIGRTMIN()),
        Some(offset) => offset.parse::<u8>().ok().map(|offset| libc::SIGRTMIN() + i32::from(offset)),
        None => name.parse().ok().or_else(|| Some(format!("SIG{name}").parse::<Signal>().ok()? as i32)),
    };
    let ends_nothing = |number| is_among(&LEFT_ALONE, number) || is_among(&[SIGSTOP, SIGCHLD], number);
    let number = number.filter(|it| (1..=libc::SIGRTMAX()).contains(it) && !ends_nothing(*it));
    number.ok_or("name a signal that asks a program to end, such as TERM, SIGWINCH or RTMIN+3")
}

#[expect(unsafe_code, reason = "nix cannot send a real-time signal")]
pub(super) fn send(process: Pid, signal: i32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(process.as_raw(), signal) };
}

fn is_among(signals: &[Signal], number: i32) -> bool {
    signals.iter().any(|signal| *signal as i32 == number)
}

pub(super) fn reader(signals: &SigSet) -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Signals that are held back until there is a runtime to read them.
pub struct Blocked(SigSet);

impl Blocked {
    /// Call this before the process has a second thread.
    #[expect(unsafe_code, reason = "nix has no safe way to reset a signal")]
    pub fn new() -> io::Result<Self> {
        let mut signals = SigSet::all();
        for signal in LEFT_ALONE {
            signals.remove(signal);
        }
        signals.thread_block()?;
        // If these were inherited as ignored, the command could not be stopped, or its exit code read.
        for inherited in STOPPING.into_iter().chain([SIGCHLD]) {
            // SAFETY: the default disposition runs no code.
            unsafe { signal(inherited, SigHandler::SigDfl) }?;
        }
        Ok(Self(signals))
    }

    pub fn listen(self) -> io::Result<Signals> {
        crate::readiness::watch(reader(&self.0)?, Interest::READABLE).map(Signals)
    }
}

pub struct Signals(AsyncFd<SignalFd>);

#[derive(Clone, Copy)]
pub(super) struct Caught {
    /// Its number, since nix has no names for the real-time signals.
    pub signal: i32,
    /// The terminal has sent it to the command too. Passing it on would be a second Ctrl-C, which often means "do not
    /// clean up".
    pub from_terminal: bool,
}

impl Caught {
    pub fn stops(self) -> bool {
        is_among(&STOPPING, self.signal)
    }
}

impl Signals {
    pub(super) async fn next(&self) -> io::Result<Caught> {
        let read = |signals: &SignalFd| signals.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
        let info = self.0.async_io(Interest::READABLE, read).await?;
        let signal = info.ssi_signo.cast_signed();
        Ok(Caught { signal, from_terminal: info.ssi_code == SI_KERNEL && is_among(&TERMINAL, signal) })
    }

    /// Waits for a signal to stop.
    pub async fn stop(&self) -> io::Result<()> {
        while !self.next().await?.stops() {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_read_as_images_and_shells_name_it() {
        let winch = SIGWINCH as i32;
        for text in ["WINCH", "SIGWINCH", "sigwinch", " winch ", &winch.to_string()] {
            assert_eq!(parse_signal(text), Ok(winch), "{text}");
        }
        assert_eq!(parse_signal("SIGRTMIN+3"), Ok(libc::SIGRTMIN() + 3));
        for text in ["", "0", "-9", "65", "SIG", "WINK", "RTMIN+99", "RTMIN-1", "STOP", "TSTP", "CHLD"] {
            assert!(parse_signal(text).is_err(), "{text}");
        }
    }
}
