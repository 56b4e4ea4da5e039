//! Tenure against client-go's elector, inside kube-scheduler, and `etcdctl lock`.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tenure_lab::{Controllers, Lab, eventually};

use crate::Bench;
use crate::lane::{Blow, Elector, Lane, TRIALS_IN_A_TURN};
use crate::meter::{Usage, proc_entry, quiet, resident};
use crate::report::{figure, size, time};
use crate::rig::{installation, metric};
use crate::samples::Samples;

/// The trials of one slow measure run in this many lanes, each with its own lock.
const LANES: usize = 5;

pub async fn run(bench: &Bench) -> Result<()> {
    use Blow::Work;
    use Elector::{ClientGo, Etcd, Tenure, TunedClientGo};

    let (lab, options) = (bench.lab().await?, &bench.options);
    let controllers = installation(&lab).start().await?;
    let lab = lab.with_installed_binary().await?;
    let measure = async |elector, blow, trials: NonZeroUsize, lanes: usize| {
        let lane = async |_| {
            Lane::open(&lab, &controllers, elector)
                .await?
                .successions(blow, trials.get().div_ceil(lanes))
                .await
        };
        anyhow::Ok(Samples::new(try_join_all((0..lanes).map(lane)).await?.concat()))
    };

    let ours = measure(Tenure, Work(SIGTERM), options.slow_trials, 1).await?;
    let row = |name, samples: &Samples| bench.report.timings("handover", name, samples, ("the first", &ours));
    row("`tenure run`: the work ends", &ours);
    for (name, elector, blow) in [
        ("`tenure run`: the work gets `kill -9`", Tenure, Work(SIGKILL)),
        ("client-go, tuned: clean stop", TunedClientGo, Blow::Elector(SIGTERM)),
    ] {
        row(name, &measure(elector, blow, options.slow_trials, 1).await?);
    }
    footprints(bench, &lab, &controllers).await?;

    let slow = [
        ("client-go, defaults: clean stop", ClientGo, SIGTERM, LANES / 2),
        ("`tenure run` gets `kill -9`, with no kubelet to tell", Tenure, SIGKILL, LANES),
        ("`etcdctl lock` gets `kill -9`", Etcd, SIGKILL, 2 * LANES - 1),
        ("client-go, tuned: `kill -9`", TunedClientGo, SIGKILL, LANES / 2),
        ("client-go, defaults: `kill -9`", ClientGo, SIGKILL, 2 * LANES - 1),
    ];
    let measured = slow.map(|(_, elector, signal, lanes)| {
        measure(elector, Blow::Elector(signal), options.slow_trials, lanes.min(options.slow_trials.get()))
    });
    for ((name, ..), samples) in slow.iter().zip(try_join_all(measured).await?) {
        row(name, &samples);
    }
    steady_writes(bench, &lab, controllers).await
}

/// Two builds on one control plane.
pub async fn rival(bench: &Bench) -> Result<()> {
    let binary = bench.options.rival.as_ref().context("name the other binary with --rival")?;
    let ours = bench.lab().await?;
    let mut sides = Vec::new();
    for lab in [Lab::on(ours.plane.clone(), binary).await?, ours] {
        let controllers = lab.controllers().replicas(2).start().await?;
        sides.push((controllers, lab.with_installed_binary().await?, Vec::new()));
    }
    for _ in 0..bench.options.process_trials.get().div_ceil(TRIALS_IN_A_TURN) {
        for (controllers, lab, timings) in &mut sides {
            let lane = Lane::open(lab, controllers, Elector::Tenure).await?;
            timings.extend(lane.successions(Blow::Work(SIGTERM), TRIALS_IN_A_TURN).await?);
        }
    }
    let samples: Vec<_> = sides.into_iter().map(|(.., timings)| Samples::new(timings)).collect();
    for (name, side) in ["The rival", "This build"].into_iter().zip(&samples) {
        bench.report.timings("rival", name, side, ("the rival", &samples[0]));
    }
    Ok(())
}

/// Waits until each replica has exactly this many agents.
pub async fn connected(controllers: &Controllers, agents: usize) -> Result<()> {
    eventually("the agents to connect", async || {
        let seen = metric(controllers, "tenure_agents", "").await?;
        ensure!(seen == agents * controllers.len(), "there are {seen} connections");
        Ok(())
    })
    .await
}

/// What it costs to take a free lock, and to hold it.
async fn footprints(bench: &Bench, lab: &Lab, controllers: &Controllers) -> Result<()> {
    for (name, elector) in [("`tenure run`", Elector::Tenure), ("`etcdctl lock`", Elector::EtcdWithWork)] {
        let (lane, column) =
            (Lane::open(lab, controllers, elector).await?, bench.report.column("footprint", name));
        let free = Samples::of_command(bench.options.process_trials, || lane.command(0, &["true"])).await?;
        column.set("Run `true` under a free lock: median", time(free.median()));
        column.set("Run `true` under a free lock: p99", time(free.p99()));

        let (holder, work) = lane.leader().await?;
        column.set("Memory of a holder", size(resident(&holder.process)?));
        // The file pages of a fork are its parent's, which are counted above.
        let mut helpers = 0;
        for child in proc_entry(&holder.process)?.task_main_thread()?.children()? {
            if child.to_string() != work {
                helpers +=
                    procfs::process::Process::new(child.try_into()?)?.status()?.rssanon.unwrap_or_default();
            }
        }
        column.set("Anonymous memory of its helper process", size(helpers as f64 * 1024.0));
    }
    Ok(())
}

async fn steady_writes(bench: &Bench, lab: &Lab, controllers: Controllers) -> Result<()> {
    let (window, row) = (bench.options.window, "API writes of a steady holder, a minute");
    let ours = Lane::open(lab, &controllers, Elector::Tenure).await?;
    let theirs = Lane::open(lab, &controllers, Elector::ClientGo).await?;

    let holder = ours.leader().await?;
    // The last holder of each earlier lane was killed, and its term has yet to run out.
    controllers.active().await?.wait_for_metric("tenure_terms", 1).await?;
    quiet(lab).await?;
    let calm = Usage::over(lab, &[], window).await?;
    let writes = (calm.writes.total() - calm.writes.of("leases")) as f64;
    bench
        .report
        .column("footprint", "`tenure run`")
        .set(row, figure(writes * 60.0 / calm.span.as_secs_f64()));

    drop((holder, controllers));
    let _holder = theirs.leader().await?;
    let renewals = Usage::over(lab, &[], window).await?.per_second("leases");
    bench.report.column("footprint", "client-go").set(row, figure(renewals * 60.0));
    Ok(())
}
