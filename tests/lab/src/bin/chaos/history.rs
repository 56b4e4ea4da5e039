//! The work that runs under `tenure run`, and the history that it writes: one line for each beat,
//! `MICROSECONDS LOCK SLOT TOKEN POD PID`, on the machine's monotonic clock. For a hold, the slot is the number of a key,
//! and the word `shared` may follow.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::thread::Scope;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, Signal};
use nix::time::{ClockId, clock_gettime};

use crate::checker::Span;

pub const BEAT: Duration = Duration::from_millis(20);

/// The one clock that all processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock").into()
}

#[derive(clap::Args)]
pub struct Work {
    history: PathBuf,
    lock: String,
    pod: String,
    #[arg(long, env = "TENURE_SLOT")]
    slot: u8,
    #[arg(long, env = "TENURE_FENCING_TOKEN")]
    token: i64,
    /// Finish after this long
    #[arg(long, value_parser = humantime::parse_duration)]
    shift: Option<Duration>,
    /// Ignore SIGTERM, and so use up every margin that the agent has
    #[arg(long)]
    stubborn: bool,
    /// Spin in many threads or processes, each of which beats whenever it gets to run
    #[arg(long)]
    crowd: Option<Crowd>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Crowd {
    /// 200 of them
    Threads,
    /// 128 of them
    Processes,
}

impl Crowd {
    /// Returns in the caller, and for processes in each new one too.
    #[expect(unsafe_code, reason = "starting 128 programs would take a starved pod most of a minute")]
    fn gather<'a>(
        self,
        threads: &'a Scope<'a, '_>,
        spin: &'a (impl Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        match self {
            Self::Threads => (1..200).for_each(|_| drop(threads.spawn(spin))),
            // SAFETY: the process has one thread.
            Self::Processes => (0..7).try_for_each(|_| unsafe { nix::unistd::fork() }.map(drop))?,
        }
        Ok(())
    }
}

impl Work {
    pub fn run(self) -> Result<()> {
        let Self { history, lock, pod, slot, token, shift, stubborn, crowd } = self;
        if stubborn {
            SigSet::from(Signal::SIGTERM).thread_block()?;
        }
        let history = File::options().append(true).open(history)?;
        let (start, pid) = (now(), std::process::id());
        let beat = || {
            let time = now();
            // One write for each line, so that lines never mix.
            (&history)
                .write_all(format!("{} {lock} {slot} {token} {pod} {pid}\n", time.as_micros()).as_bytes())?;
            anyhow::Ok(time)
        };
        let work = || loop {
            let last = beat()?;
            if shift.is_some_and(|shift| last >= start + shift) {
                return Ok(());
            }
            match crowd {
                Some(_) => while now() < last + BEAT {},
                None => std::thread::sleep(BEAT),
            }
        };
        beat()?;
        std::thread::scope(|threads| {
            crowd.map_or(Ok(()), |crowd| crowd.gather(threads, &work))?;
            work()
        })
    }
}

/// Follows the file, and folds the beats of each process into one span.
pub struct History {
    file: BufReader<File>,
    line: String,
    spans: Vec<Span>,
    by_worker: HashMap<String, usize>,
}

impl History {
    pub fn create(path: &Path) -> Result<Self> {
        File::create(path)?;
        let file = BufReader::new(File::open(path)?);
        Ok(Self { file, line: String::new(), spans: Vec::new(), by_worker: HashMap::new() })
    }

    pub fn spans(&mut self) -> Result<&[Span]> {
        // A line that is still being written stays in the buffer until the next call.
        while self.file.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            self.fold_line().with_context(|| format!("the history has the line {:?}", self.line))?;
            self.line.clear();
        }
        Ok(&self.spans)
    }

    fn fold_line(&mut self) -> Result<()> {
        let (time, worker) = self.line.trim_end().split_once(' ').context("it has one field")?;
        let time = Duration::from_micros(time.parse()?);
        if let Some(&known) = self.by_worker.get(worker) {
            self.spans[known].last = time.max(self.spans[known].last);
            return Ok(());
        }
        let (fields, shared) =
            worker.strip_suffix(" shared").map_or((worker, false), |fields| (fields, true));
        let [lock, slot, token, pod, pid] = fields.split(' ').collect::<Vec<_>>()[..] else {
            bail!("it does not have six fields");
        };
        let (slot, token, pid) = (slot.parse()?, token.parse()?, pid.parse()?);
        self.by_worker.insert(worker.to_owned(), self.spans.len());
        self.spans.push(Span {
            lock: lock.into(),
            slot,
            token,
            pod: pod.into(),
            pid,
            shared,
            first: time,
            last: time,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beats_fold_into_spans_even_when_a_line_arrives_in_two_parts() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut history = History::create(file.path()).unwrap();
        let mut append = |text: &str| {
            file.write_all(text.as_bytes()).unwrap();
            let outline = |span: &Span| (span.token, span.first.as_micros(), span.last.as_micros());
            history.spans().map(|spans| spans.iter().map(outline).collect::<Vec<_>>())
        };
        assert_eq!(append("1 a 0 7 p 40\n2 a 0 8 q 41\n3 a 0 7").unwrap(), [(7, 1, 1), (8, 2, 2)]);
        assert_eq!(append(" p 40\n").unwrap(), [(7, 1, 3), (8, 2, 2)]);
        assert!(append("4 a 0\n").is_err());
    }
}
