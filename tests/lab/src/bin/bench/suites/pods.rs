//! Pod-mode locks, from a cold start to storms, on one populated cluster for each size.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tenure_lab::{Controllers, Lab};

use super::Baseline;
use super::storms::Storms;
use crate::fleet::{Fleet, Shape};
use crate::meter::{Usage, cpu, peak_resident, quiet, resident};
use crate::plot::Series;
use crate::report::{Column, count, figure, size, time, times};
use crate::rig::{Terms, installation, metric, reach};
use crate::samples::Samples;
use crate::{Bench, handover};

const LISTINGS: NonZeroUsize = NonZeroUsize::new(3).unwrap();

pub async fn run(bench: &Bench) -> Result<()> {
    let (baseline, options) = (Baseline::of(bench).await?, &bench.options);
    let idle = {
        let lab = bench.lab().await?;
        let controllers = installation(&lab).start().await?;
        handovers(bench, &lab, &controllers, "Idle", None).await?
    };
    for (index, locks) in options.sizes.iter().map(|size| size.get()).enumerate() {
        let (lab, heading) = (bench.lab().await?, format!("{} locks", count(locks)));
        let (column, largest) = (bench.report.column("pods", &heading), index + 1 == options.sizes.len());
        let fleet = Fleet::prepare(&lab, Shape::Mixed, locks).await?;
        let unselected = if largest { locks.min(options.unselected_pods) } else { 0 };
        if unselected > 0 {
            unselected_pods(bench, &lab, &fleet, unselected).await?;
        }
        fleet.create_pods(unselected..locks).await?;
        let controllers = cold_start(&lab, &fleet, &column).await?;

        let window = if locks >= 1000 { options.steady } else { options.window };
        let usage = steady(bench, &lab, &fleet, &controllers, window, &column).await?;
        baseline.compare(&usage, locks, &column);
        bench.report.plot(Series::PodMode, locks, usage.total());
        listings(bench, &lab, &heading).await?;
        handovers(bench, &lab, &controllers, &format!("Beside {heading}"), Some(&idle)).await?;
        if largest {
            Storms { lab: &lab, controllers: &controllers, column: &column, agents: 0 }.run(|| Ok(0)).await?;
            lose_node(&lab, &fleet, &controllers, &column).await?;
        }
    }
    Ok(())
}

pub async fn shapes(bench: &Bench) -> Result<()> {
    for &shape in &bench.options.shapes {
        let (lab, column) = (bench.lab().await?, bench.report.column("shapes", format!("{shape:?}")));
        let fleet = Fleet::prepare(&lab, shape, bench.options.fleet_size.get()).await?;
        column.set("Locks", count(fleet.locks()));
        column.set("Pods", count(fleet.pods()));
        fleet.create_pods(0..fleet.pods()).await?;
        let controllers = cold_start(&lab, &fleet, &column).await?;
        steady(bench, &lab, &fleet, &controllers, bench.options.window, &column).await?;
    }
    Ok(())
}

/// Creates the first pods of the fleet under a controller of another installation, while there is no lock.
async fn unselected_pods(bench: &Bench, lab: &Lab, fleet: &Fleet, pods: usize) -> Result<()> {
    let other = Lab::on(lab.plane.clone(), &bench.tenure).await?;
    let controllers = installation(&other).replicas(1).start().await?;
    let before = resident(&controllers[0].process)?;
    fleet.create_pods(0..pods).await?;
    quiet(lab).await?;
    let added = resident(&controllers[0].process)? - before;

    let column = bench.report.column("unselected", format!("{} pods", count(pods)));
    column.set("One pod as JSON", size(serde_json::to_vec(&fleet.sample_pod().await?)?.len() as f64));
    column.set("Memory of a replica without them", size(before));
    column.set("Memory that they add", size(added));
    column.set("The same, for each", size(added / pods as f64));
    Ok(())
}

/// Creates the locks, and only then the controllers.
async fn cold_start(lab: &Lab, fleet: &Fleet, column: &Column<'_>) -> Result<Controllers> {
    fleet.create_locks().await?;
    let controllers = installation(lab).spawn().await?;
    let start = Instant::now();
    reach(&controllers, "tenure_grants_total", "", 1).await?;
    let first = Instant::now();
    column.set("Cold start: first grant", time(first - start));
    reach(&controllers, "tenure_grants_total", "", fleet.locks()).await?;
    column.set("Cold start: from there to the last grant", time(first.elapsed()));
    reach(&controllers, "tenure_api_writes_total", r#"object="pod",outcome="applied""#, fleet.locks())
        .await?;
    column.set("Cold start: and to the last label", time(first.elapsed()));

    let active = &controllers.active().await?.process;
    column.set("Cold start: CPU time of the active", time(cpu(active)?));
    quiet(lab).await?;
    column.set("Cold start: peak memory of the active", size(peak_resident(active)?));
    Ok(controllers)
}

/// Measures with nothing going on, then with pods that come and go. Returns the former.
async fn steady(
    bench: &Bench,
    lab: &Lab,
    fleet: &Fleet,
    controllers: &Controllers,
    window: Duration,
    column: &Column<'_>,
) -> Result<Usage> {
    let (active, standby) = controllers.active_and_standby().await?;
    let calm = Usage::over(lab, &[active, standby], window).await?;
    calm.report(column);
    column.set("Steady: memory of the active", size(resident(&active.process)?));
    column.set("Steady: memory of the standby", size(resident(&standby.process)?));
    column.set("Steady: memory of Redis", size(resident(&lab.redis.process)?));

    let churn = Usage::during(lab, &[active, standby], fleet.churn(bench.options.window / 2)).await?;
    let events = churn.per_second("pods");
    ensure!(events > 0.0, "no pod came and went");
    column.set("Churn: pod events a second", figure(events));
    column.set(
        "Churn: CPU of the active for each",
        format!("{} µs", figure((churn.active - calm.active) / events * 1e6)),
    );
    column.set("Churn: writes to locks", count(churn.writes.of("distributedlocks")));

    let held = Terms::read(lab).await?.0.len();
    let granted = metric(controllers, "tenure_grants_total", "").await?;
    ensure!(
        (held, granted) == (fleet.locks(), fleet.locks()),
        "{held} locks are held after {granted} grants"
    );
    Ok(calm)
}

async fn listings(bench: &Bench, lab: &Lab, heading: &str) -> Result<()> {
    let with = |mut command: std::process::Command, arguments: &[&str]| {
        command.args(arguments);
        command
    };
    let ours = Samples::of_command(LISTINGS, || with(lab.tenure(), &["status", "-A"])).await?.median();
    let theirs = Samples::of_command(LISTINGS, || with(lab.plane.kubectl(), &["get", "dlock", "-A"]));
    let theirs = theirs.await?.median();
    let column = bench.report.column("status", heading);
    column.set("`tenure status -A`", time(ours));
    column.set("`kubectl get dlock -A`", time(theirs));
    column.set("kubectl takes", times(theirs.div_duration_f64(ours)));
    Ok(())
}

/// Times one more lock of each mode, and returns their p99s.
async fn handovers(
    bench: &Bench,
    lab: &Lab,
    controllers: &Controllers,
    heading: &str,
    idle: Option<&[Duration; 2]>,
) -> Result<[Duration; 2]> {
    let (column, trials) = (bench.report.column("beside", heading), bench.options.trials);
    let pod = handover::proof_of_stop(lab, trials).await?;
    let addresses = controllers.iter().map(|replica| replica.address.to_string()).collect();
    let mut relay = handover::Relay::start(lab, "relay", addresses).await?;
    let agent = Samples::take(trials, async |_| relay.pass().await).await?;
    relay.end().await?;
    lab.wait_for_reason("relay", tenure::api::Reason::Idle).await?;
    for (index, (measure, samples)) in
        [("Proof of stop", &pod), ("Agent's release", &agent)].iter().enumerate()
    {
        column.set(&format!("{measure}: median"), time(samples.median()));
        column.set(&format!("{measure}: p99"), time(samples.p99()));
        let ratio = idle.map_or(1.0, |idle| samples.p99().div_duration_f64(idle[index]));
        column.set(&format!("{measure}: p99 against idle"), times(ratio));
    }
    Ok([pod.p99(), agent.p99()])
}

async fn lose_node(lab: &Lab, fleet: &Fleet, controllers: &Controllers, column: &Column<'_>) -> Result<()> {
    let terms = Terms::read(lab).await?;
    let holders = terms.0.values().filter(|term| term.node.as_deref() == Some(&fleet.doomed_node)).count();
    let granted = metric(controllers, "tenure_grants_total", "").await?;
    let start = Instant::now();
    fleet.lose_node().await?;
    let deleted = start.elapsed();
    reach(controllers, "tenure_grants_total", "", granted + holders).await?;
    column.set("Node is lost: holders on it", count(holders));
    column.set("Node is lost: its last pod is deleted", time(deleted));
    column.set("Node is lost: every lock has a new holder", time(start.elapsed()));
    let others = terms.ended(lab).await?.saturating_sub(holders);
    column.set("Node is lost: other terms lost", count(others));
    ensure!(others == 0, "the loss of a node cost {others} terms on other nodes");
    Ok(())
}
