//! The time from a leader's resignation, or its SIGKILL, until a process in another pod leads.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;
use tenure_lab::{Controllers, Driver, Lab, Sidecar};
use tokio::time::sleep;

use super::crew::{fresh_name, number};
use crate::Bench;
use crate::handover::agent_lock;
use crate::lane::STANDING_BY;
use crate::report::{count, time};
use crate::samples::Samples;

const LANGUAGES: [(&str, &str); 4] =
    [("Python", "python"), ("Python, asyncio", "python-asyncio"), ("Go", "go"), ("Java", "java")];
/// The successors of all locks stand by at the same time, so more locks make a shorter run.
const LOCKS_FOR_EACH: usize = 3;
/// Lets the writes that follow one trial finish before the next.
const PAUSE: Duration = Duration::from_millis(50);
const TARGET: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Resigns,
    Killed,
}

/// One lock, and two pods that take turns to lead.
struct Election {
    lock: String,
    driver: &'static str,
    leader: Pod,
    successor: Pod,
    token: usize,
}

struct Pod {
    application: Driver,
    sidecar: Sidecar,
    /// The name of its latest request to lead.
    request: String,
}

pub async fn run(bench: &Bench, lab: &Lab, controllers: &Controllers) -> Result<()> {
    let lab = &lab.with_installed_binary().await?;
    let drivers = LANGUAGES.repeat(LOCKS_FOR_EACH).into_iter().map(|(_, driver)| driver);
    let mut elections = try_join_all(drivers.map(|driver| Election::start(lab, controllers, driver))).await?;
    let mut timings = Vec::new();
    for _ in 0..bench.options.client_trials.get().div_ceil(LOCKS_FOR_EACH) {
        try_join_all(elections.iter_mut().map(|election| election.warm_up(lab))).await?;
        for exit in [Exit::Resigns, Exit::Killed] {
            try_join_all(elections.iter_mut().map(Election::queue)).await?;
            sleep(STANDING_BY).await;
            for election in &mut elections {
                ensure!(!election.successor_has_heard(), "a successor had an answer while another led");
                timings.push((election.driver, exit, election.pass(exit).await?));
                sleep(PAUSE).await;
            }
        }
    }

    for (exit, what) in [(Exit::Resigns, "resigns"), (Exit::Killed, "gets `kill -9`")] {
        for (language, driver) in LANGUAGES {
            let chosen = timings.iter().filter(|trial| (trial.0, trial.1) == (driver, exit));
            report(bench, &format!("{language}: the leader {what}"), chosen.map(|trial| trial.2).collect());
        }
    }
    Ok(())
}

fn report(bench: &Bench, row: &str, timings: Vec<Duration>) {
    let set = |heading: &str, value| bench.report.column("client-handover", heading).set(row, value);
    let in_time = timings.iter().filter(|timing| **timing <= TARGET).count();
    let samples = Samples::new(timings);
    set("Median", time(samples.median()));
    set("p99", time(samples.p99()));
    set(
        &format!("Trials within {} ms", TARGET.as_millis()),
        format!("{} of {}", count(in_time), count(samples.count())),
    );
}

impl Election {
    async fn start(lab: &Lab, controllers: &Controllers, driver: &'static str) -> Result<Self> {
        let lock = format!("leader-{}", fresh_name());
        let [first, second] = agent_lock(lab, &lock, json!({})).await?;
        let pod = async |suffix, files| {
            let sidecar =
                lab.sidecar(&format!("{lock}-{suffix}"), files, &controllers.addresses(), &[]).await?;
            let application = Driver::start(driver, &sidecar.socket, lab.dir()).await?;
            anyhow::Ok(Pod { application, sidecar, request: String::new() })
        };
        let (leader, successor) = (pod("a", &first).await?, pod("b", &second).await?);
        let mut election = Self { lock, driver, leader, successor, token: 0 };
        election.queue().await?;
        election.succeed().await?;
        Ok(election)
    }

    /// Replaces the successor's process. The new one leads and resigns, so that no trial times the loading of code.
    async fn warm_up(&mut self, lab: &Lab) -> Result<()> {
        let Pod { application, sidecar, .. } = &mut self.successor;
        *application = Driver::start(self.driver, &sidecar.socket, lab.dir()).await?;
        for _ in 0..2 {
            self.queue().await?;
            self.pass(Exit::Resigns).await?;
        }
        Ok(())
    }

    async fn queue(&mut self) -> Result<()> {
        let Pod { application, request, .. } = &mut self.successor;
        *request = fresh_name();
        application.send(json!({"do": "lock", "name": request, "lock": self.lock})).await
    }

    fn successor_has_heard(&self) -> bool {
        !self.successor.application.unread(&self.successor.request).is_empty()
    }

    async fn pass(&mut self, exit: Exit) -> Result<Duration> {
        let (Pod { application, request, .. }, start) = (&self.leader, Instant::now());
        match exit {
            Exit::Resigns => application.send(json!({"do": "leave", "name": request})).await?,
            Exit::Killed => application.process.signal(SIGKILL)?,
        }
        self.succeed().await?;
        Ok(start.elapsed())
    }

    /// Waits until the successor leads.
    async fn succeed(&mut self) -> Result<()> {
        let held = self.successor.application.expect(&self.successor.request, "held").await?;
        let token = number(&held, "token")?;
        ensure!(token > self.token, "the token of {} went from {} to {token}", self.lock, self.token);
        self.token = token;
        std::mem::swap(&mut self.leader, &mut self.successor);
        Ok(())
    }
}
