//! Many keys held, failovers under load, and a leader's handover beside that load.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use tenure::agent::Hold;
use tenure_lab::{Controllers, Credentials, Lab, PATIENCE, Replica};
use tokio::time::sleep;

use super::keys::{MANY_TASKS, whole};
use crate::Bench;
use crate::handover::{Relay, client};
use crate::keys::load::{LEAD, Load};
use crate::keys::{self, LOCK, Service};
use crate::meter::resident;
use crate::report::{Column, count, figure, time};
use crate::rig::{installation, metric};
use crate::samples::Samples;

/// The members that share the held keys.
const MEMBERS: usize = 4;
const HANDOVERS: usize = 1000;
const BETWEEN_HANDOVERS: Duration = Duration::from_millis(10);
/// The chart's `minReadySeconds`.
const BETWEEN_RESTARTS: Duration = Duration::from_secs(5);

pub async fn run(bench: &Bench) -> Result<()> {
    let lab = bench.lab().await?;
    let controllers = installation(&lab).start().await?;
    let (tenure, files) = keys::tenure(&lab, &controllers).await?;
    let column = bench.report.column("key-faults", "Measured");
    hold_many(&column, &controllers, &files, bench.options.held_keys).await?;
    fail_over(&column, &controllers, &tenure).await?;
    hand_over(&column, &lab, &controllers, &tenure).await
}

async fn replace(replica: &Replica, kill: bool) -> Result<()> {
    if !kill {
        replica.process.terminate().await?;
    }
    replica.process.restart()?;
    replica.wait_until_ready().await
}

async fn hold_many(
    column: &Column<'_>,
    controllers: &Controllers,
    files: &Credentials,
    keys: usize,
) -> Result<()> {
    let members: Vec<_> = (0..MEMBERS).map(|_| client(controllers, files).keys(LOCK)).collect();
    let (active, key) = (controllers.active().await?, |number: usize| format!("order:{number:07}"));
    let (before, mut holds) = (resident(&active.process)?, Vec::with_capacity(keys));
    for from in (0..keys).step_by(MANY_TASKS) {
        // In no order, as real keys are.
        let take = |number: usize| members[number % MEMBERS].lock(key(number * 7_919 % keys));
        holds.extend(try_join_all((from..keys.min(from + MANY_TASKS)).map(take)).await?);
    }
    let each = (resident(&active.process)? - before) / keys as f64;
    column.set("Keys held", count(keys));
    column.set("Bytes of the active for each, with its 13 of text", figure(each));

    for (row, kill) in
        [("Until new holds, after the active is stopped", false), ("The same, after it is killed", true)]
    {
        let active = controllers.active_and_standby().await?.0;
        let (start, last) = (Instant::now(), members[0].lock("probe").await?.token());
        let served = async {
            while active.process.is_running() {
                sleep(Duration::from_millis(1)).await;
            }
            ensure!(members[0].request(["probe"]).acquire_within(PATIENCE).await?.token() > last);
            Ok(start.elapsed())
        };
        if kill {
            active.process.kill();
        } else {
            active.process.signal(nix::sys::signal::Signal::SIGTERM)?;
        }
        column.set(row, time(served.await?));
        replace(active, true).await?;
        sleep(BETWEEN_RESTARTS).await;
    }
    ensure!(metric(controllers, "tenure_holds", "").await? == keys, "the active has another number of holds");
    column.set(
        "Of those keys, lost",
        count(holds.into_iter().map(Hold::release).filter(Result::is_err).count()),
    );
    for member in members {
        member.close().await;
    }
    Ok(())
}

async fn fail_over(column: &Column<'_>, controllers: &Controllers, tenure: &Service) -> Result<()> {
    for (what, kill) in [("a rolling restart", false), ("a killed active", true)] {
        let (active, standby) = controllers.active_and_standby().await?;
        let load = Load::new(tenure, MANY_TASKS, BETWEEN_RESTARTS * 2);
        let strike = async {
            sleep(LEAD * 2).await;
            if !kill {
                replace(standby, false).await?;
                sleep(BETWEEN_RESTARTS).await;
            }
            replace(active, kill).await
        };
        let (tallies, ()) = tokio::try_join!(load.run(1), strike)?;
        column.set(&format!("Longest pause at full load, with {what}"), time(tallies[0].longest_pause));
        column.set(&format!("Holds lost, with {what}"), count(tallies[0].holds_lost));
    }
    Ok(())
}

async fn hand_over(
    column: &Column<'_>,
    lab: &Lab,
    controllers: &Controllers,
    tenure: &Service,
) -> Result<()> {
    let addresses = controllers.iter().map(|replica| replica.address.to_string()).collect();
    let mut relay = Relay::start(lab, "leader", addresses).await?;
    let mut handovers = async |what: &str| {
        sleep(LEAD).await;
        let mut timings = Vec::new();
        for _ in 0..HANDOVERS {
            sleep(BETWEEN_HANDOVERS).await;
            timings.push(relay.pass().await?);
        }
        let samples = Samples::new(timings);
        column.set(
            &format!("A leader's handover, {what}"),
            format!("{}, p99 {}", time(samples.median()), time(samples.p99())),
        );
        anyhow::Ok(())
    };
    handovers("idle").await?;
    let full = Load::new(tenure, MANY_TASKS, BETWEEN_HANDOVERS * 1400);
    let (tallies, ()) = tokio::try_join!(full.run(1), handovers("at full load"))?;
    let rate = full.rate(&tallies);
    let half = Load { pace: Some(Duration::from_secs_f64(2.0 * MANY_TASKS as f64 / rate)), ..full };
    let (tallies, ()) = tokio::try_join!(half.run(1), handovers("at half load"))?;
    column
        .set("Those loads, in pairs a second", format!("{} and {}", whole(rate), whole(half.rate(&tallies))));
    column.set("Terms lost", count(metric(controllers, "tenure_terms_ended_total", "Expired").await?));
    relay.end().await
}
