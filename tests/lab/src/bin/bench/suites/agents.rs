//! Agent locks, each with a holder and a waiter that are connected to both replicas.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tenure_lab::{Controllers, Lab};

use super::Baseline;
use super::storms::Storms;
use crate::Bench;
use crate::meter::{Usage, cpu, quiet, resident};
use crate::plot::Series;
use crate::report::{Column, count, percent, size, time};
use crate::rig::{Terms, installation, reach};
use crate::swarm::{AGENTS_PER_PROCESS, AgentLocks, Conduct, Swarm};

pub async fn run(bench: &Bench) -> Result<()> {
    let (baseline, sizes) = (Baseline::of(bench).await?, &bench.options.agent_sizes);
    for (index, locks) in sizes.iter().map(|size| size.get()).enumerate() {
        let column = bench.report.column("agents", format!("{} locks", count(locks)));
        let mut crowd = Crowd::gather(bench, locks, &column).await?;
        let usage = crowd.hold(bench.options.window, &column).await?;
        baseline.compare(&usage, locks, &column);
        bench.report.plot(Series::AgentMode, locks, usage.total());
        if index + 1 == sizes.len() {
            crowd.weather(&column).await?;
        }
        crowd.check()?;
    }
    Ok(())
}

pub async fn hold(bench: &Bench) -> Result<()> {
    let locks = bench.options.agent_sizes.last().context("there is no size")?.get();
    let column = bench.report.column("hold", format!("{} locks", count(locks)));
    let mut crowd = Crowd::gather(bench, locks, &column).await?;
    crowd.hold(bench.options.hold, &column).await?;
    crowd.check()
}

struct Crowd {
    holders: Swarm,
    waiters: Swarm,
    controllers: Controllers,
    lab: Lab,
    locks: usize,
    /// That of the standby before any agent connected.
    bare_memory: f64,
    /// Terms lost with no fault.
    lost: usize,
}

impl Crowd {
    async fn gather(bench: &Bench, locks: usize, column: &Column<'_>) -> Result<Self> {
        let lab = bench.lab().await?;
        let fleet = AgentLocks::create(&lab, locks, bench.options.locks_per_pod.get()).await?;
        let controllers = installation(&lab).start().await?;
        let (first, second) = (fleet.credentials(0).await?, fleet.credentials(1).await?);
        reach(&controllers, "tenure_api_writes_total", r#"object="lock",outcome="applied""#, locks).await?;
        let bare_memory = resident(&controllers.active_and_standby().await?.1.process)?;

        let start = Instant::now();
        let mut holders = fleet.swarm(&controllers, &first, Conduct::Hold)?;
        holders.granted(locks).await?;
        column.set("Holders start at once: all are granted", time(start.elapsed()));
        let start = Instant::now();
        let waiters = fleet.swarm(&controllers, &second, Conduct::Hold)?;
        reach(&controllers, "tenure_agents", "", 2 * locks * controllers.len()).await?;
        column.set("Waiters start at once: all are connected", time(start.elapsed()));
        quiet(&lab).await?;
        let lost = holders.tally()?.stopped;
        column.set("Terms lost during the start", count(lost));
        Ok(Self { holders, waiters, controllers, lab, locks, bare_memory, lost })
    }

    fn stopped(holders: &mut Swarm, waiters: &mut Swarm) -> Result<usize> {
        Ok(holders.tally()?.stopped + waiters.tally()?.stopped)
    }

    fn agents_cpu(&self) -> Result<Duration> {
        self.holders.nodes.iter().chain(&self.waiters.nodes).map(|node| cpu(&node.process)).sum()
    }

    async fn hold(&mut self, window: Duration, column: &Column<'_>) -> Result<Usage> {
        let (terms, stopped) =
            (Terms::read(&self.lab).await?, Self::stopped(&mut self.holders, &mut self.waiters)?);
        let (active, standby) = self.controllers.active_and_standby().await?;
        let (start, spent) = (Instant::now(), self.agents_cpu()?);
        let usage = Usage::over(&self.lab, &[active, standby], window).await?;
        usage.report(column);
        let agents = self.agents_cpu()?.saturating_sub(spent).div_duration_f64(start.elapsed());
        column.set("Steady: CPU of all agents, not on the control side", percent(agents));
        column.set("Steady: memory of the active", size(resident(&active.process)?));
        let memory = resident(&standby.process)?;
        column.set("Steady: memory of the standby", size(memory));
        column.set(
            "Steady: memory for each connection",
            size((memory - self.bare_memory) / (2 * self.locks) as f64),
        );

        let stopped = Self::stopped(&mut self.holders, &mut self.waiters)? - stopped;
        let lost = (self.locks - terms.0.len() + terms.ended(&self.lab).await?).max(stopped);
        column.set("Steady: terms lost", count(lost));
        self.lost += lost;
        Ok(usage)
    }

    async fn weather(&mut self, column: &Column<'_>) -> Result<()> {
        let Self { holders, waiters, controllers, lab, locks, .. } = self;
        let mut seen = 0;
        let newly_stopped = || {
            let before = std::mem::replace(&mut seen, Self::stopped(holders, waiters)?);
            Ok(seen - before)
        };
        Storms { lab, controllers, column, agents: 2 * *locks }.run(newly_stopped).await?;

        // A frozen process closes no connection, and so is as silent as a lost node.
        let (doomed, granted) = (AGENTS_PER_PROCESS.min(*locks), waiters.tally()?.granted);
        let start = Instant::now();
        holders.nodes[0].process.freeze()?;
        column.set("Node is lost: holders on it", count(doomed));
        waiters.granted(granted + 1).await?;
        column.set("Node is lost: the first lock has a new holder", time(start.elapsed()));
        waiters.granted(granted + doomed).await?;
        column.set("Node is lost: every lock has a new holder", time(start.elapsed()));
        let others = Self::stopped(holders, waiters)? - seen;
        column.set("Node is lost: other terms lost", count(others));
        self.lost += others;
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let logs: String = self.controllers.iter().map(|replica| replica.process.log_tail()).collect();
        ensure!(self.lost == 0, "{} terms were lost\n{logs}", self.lost);
        Ok(())
    }
}
