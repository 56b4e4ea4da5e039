//! A clean handover against that of `etcdctl lock`, and with the API server slow or down.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGINT, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::json;
use tenure_lab::{Controllers, Lab, Verdict};
use tokio::time::sleep;

use crate::Bench;
use crate::handover::Relay;
use crate::lane::{Blow, Elector, Lane, QUEUEING, TRIALS_IN_A_TURN, WORK, WORKING};
use crate::rig::installation;
use crate::samples::Samples;
use crate::talker::Talker;

const API_DELAY: Duration = Duration::from_millis(20);
/// As many as become members.
const WAITERS: usize = 3;

pub async fn run(bench: &Bench) -> Result<()> {
    let lab = bench.lab().await?;
    let controllers = installation(&lab).start().await?;
    let installed = lab.with_installed_binary().await?;
    let turns = bench.options.process_trials.get().div_ceil(TRIALS_IN_A_TURN);
    let turn = async |elector, blow| {
        Lane::open(&installed, &controllers, elector).await?.successions(blow, TRIALS_IN_A_TURN).await
    };

    let addresses = controllers.iter().map(|replica| replica.address.to_string()).collect();
    let mut relay = Relay::start(&lab, "relay", addresses).await?;
    let mut timings = <[Vec<Duration>; 6]>::default();
    for _ in 0..turns {
        let [ours, etcd, work, client, busy_client, bare_etcd] = &mut timings;
        ours.extend(turn(Elector::Tenure, Blow::Work(SIGTERM)).await?);
        etcd.extend(turn(Elector::EtcdWithWork, Blow::Work(SIGTERM)).await?);
        work.extend(repeat(async || start_the_work(&lab).await).await?);
        client.extend(repeat(async || relay.pass().await).await?);
        for _ in 0..TRIALS_IN_A_TURN {
            busy_client.push(relay.pass().await?);
        }
        bare_etcd.extend(turn(Elector::Etcd, Blow::Elector(SIGINT)).await?);
    }
    relay.end().await?;
    let [ours, etcd, work, client, busy_client, bare_etcd] = timings.map(Samples::new);
    let outage = without_the_api_server(bench, &installed, &controllers).await?;
    drop(controllers);
    let [proxied, delayed] = with_a_slow_api_server(&lab, turns).await?;

    for (name, samples) in [
        ("`etcdctl lock`", &etcd),
        ("`tenure run`", &ours),
        ("`tenure run`, with the API server down", &outage),
        ("Starting the work alone", &work),
    ] {
        bench.report.timings("clean", name, samples, ("etcd", &etcd));
    }
    for (name, samples) in [
        ("`etcdctl lock`", &bare_etcd),
        ("Rust client", &client),
        ("Rust client, with no pause between trials", &busy_client),
        ("Rust client, with a proxy before the API server", &proxied),
        ("The same, which adds 20 ms to each request", &delayed),
    ] {
        bench.report.timings("bare", name, samples, ("etcd", &bare_etcd));
    }
    Ok(())
}

/// One turn, with the same pause before each trial as a peer has.
async fn repeat(mut trial: impl AsyncFnMut() -> Result<Duration>) -> Result<Vec<Duration>> {
    let mut timings = Vec::new();
    for _ in 0..TRIALS_IN_A_TURN {
        sleep(QUEUEING).await;
        timings.push(trial().await?);
    }
    Ok(timings)
}

/// With no lock: a shell that waits for a signal, and then replaces itself with the work.
async fn start_the_work(lab: &Lab) -> Result<Duration> {
    let mut starter = Command::new("sh");
    starter.args(["-c", r#"echo ready; kill -STOP $$; exec "$@""#, "sh"]).args(WORK);
    let mut starter = Talker::spawn(lab, starter)?;
    starter.says("ready").await?;
    sleep(QUEUEING).await;
    let start = Instant::now();
    starter.process.thaw()?;
    Ok(starter.says(WORKING).await?.0 - start)
}

/// Several locks are queued for, then the API server is killed, and each lock passes down its queue.
async fn without_the_api_server(bench: &Bench, lab: &Lab, controllers: &Controllers) -> Result<Samples> {
    let mut queues = Vec::new();
    for number in 0..bench.options.slow_trials.get().div_ceil(WAITERS) {
        let lock = format!("outage-{number}");
        let pods: Vec<_> = (0..=WAITERS).map(|place| format!("{lock}-{place}")).collect();
        lab.create_lock(&lock, json!({"mode": "Agent", "pods": pods})).await?;
        let (mut agents, mut work) = (Vec::new(), None);
        for pod in &pods {
            lab.ready_pod(pod, json!({})).await?;
            let mut command = lab.agent("run", &lock, &lab.credentials(pod).await?, &controllers.addresses());
            command.arg("--").args(WORK);
            let agent = agents.push_mut(Talker::spawn(lab, command)?);
            if work.is_none() {
                work = Some(agent.says(WORKING).await?.1);
            }
        }
        lab.wait_for_members(&lock, &pods.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        queues.push((lock, agents, work.context("nobody works")?));
    }

    lab.plane.api_server.kill();
    let mut timings = Vec::new();
    for (_, agents, work) in &mut queues {
        for next in &mut agents[1..] {
            sleep(QUEUEING).await;
            let start = Instant::now();
            kill(Pid::from_raw(work.parse()?), SIGTERM)?;
            let began;
            (began, *work) = next.says(WORKING).await?;
            timings.push(began - start);
        }
    }
    lab.plane.restart().await?;
    for (lock, ..) in &queues {
        lab.wait_for_holder(lock, &format!("{lock}-{WAITERS}")).await?;
    }
    Ok(Samples::new(timings))
}

/// Without and with the delay. Only the API server is behind a proxy.
async fn with_a_slow_api_server(lab: &Lab, turns: usize) -> Result<[Samples; 2]> {
    let controllers = installation(lab).proxied().store(&["--redis-url", &lab.redis.url()]).start().await?;
    let direct = controllers.iter().map(|replica| format!("127.0.0.1:{}", replica.address.port())).collect();
    let mut relay = Relay::start(lab, "slow", direct).await?;
    let mut timings = <[Vec<Duration>; 2]>::default();
    for _ in 0..turns {
        for (verdict, timings) in [Verdict::Pass, Verdict::Delay(API_DELAY)].into_iter().zip(&mut timings) {
            controllers.iter().for_each(|replica| replica.faults().requests.set(move |_| verdict));
            timings.extend(repeat(async || relay.pass().await).await?);
        }
    }
    relay.end().await?;
    Ok(timings.map(Samples::new))
}
