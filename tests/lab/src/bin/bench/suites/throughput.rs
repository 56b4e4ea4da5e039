//! Many locks that change hands as fast as they can, against the API writes that Leases would need for that.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use crate::Bench;
use crate::meter::{Usage, Writes};
use crate::report::{figure, percent};
use crate::rig::{BareLock, WRITERS, in_parallel, installation};
use crate::swarm::{AgentLocks, Conduct};

pub async fn run(bench: &Bench) -> Result<()> {
    let (lab, locks) = (bench.lab().await?, bench.options.busy_locks.get());
    let fleet = AgentLocks::create(&lab, locks, 1).await?;
    let bare = async |writer| BareLock::create(&lab, &format!("bare-{writer}")).await;
    let bare = in_parallel(0..WRITERS.min(locks), bare).await?;

    let (usage, span, handovers, writes) = {
        let controllers = installation(&lab).start().await?;
        let mut first = fleet.swarm(&controllers, &fleet.credentials(0).await?, Conduct::Pass)?;
        let mut second = fleet.swarm(&controllers, &fleet.credentials(1).await?, Conduct::Pass)?;
        second.granted(locks).await?;
        let (active, standby) = controllers.active_and_standby().await?;
        let mut granted = || anyhow::Ok(first.tally()?.granted + second.tally()?.granted);
        // The writes never pause, so both counts are read at the same two moments.
        let (start, before, written) = (Instant::now(), granted()?, Writes::read(&lab).await?);
        let usage = Usage::over(&lab, &[active, standby], bench.options.window).await?;
        (usage, start.elapsed(), (granted()? - before) as f64, Writes::read(&lab).await?.since(&written))
    };
    ensure!(handovers > 0.0, "no lock changed hands");
    let column = bench.report.column("throughput", format!("{locks} locks"));
    column.set("Handovers a second", figure(handovers / span.as_secs_f64()));
    for resource in ["distributedlocks", "pods", "events"] {
        column.set(
            &format!("Writes to {resource}, a second"),
            figure(writes.of(resource) as f64 / span.as_secs_f64()),
        );
    }
    column.set("CPU of the active", percent(usage.active));
    column.set("CPU of the API server and etcd", percent(usage.plane()));

    let start = Instant::now();
    let write_for_a_while = async |mut lock: BareLock| {
        let mut written = 0.0;
        while start.elapsed() < bench.options.window {
            lock.write(&lab).await?;
            written += 1.0;
        }
        anyhow::Ok(written)
    };
    let written: f64 = try_join_all(bare.into_iter().map(write_for_a_while)).await?.iter().sum();
    column.set(
        "Bare status writes a second, with no controller",
        figure(written / start.elapsed().as_secs_f64()),
    );
    Ok(())
}
