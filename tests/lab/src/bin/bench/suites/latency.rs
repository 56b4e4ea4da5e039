//! Each interface of an idle installation.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tenure_lab::{Controllers, Lab, PATIENCE, eventually, free_address, http_get, run as run_command};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Bench;
use crate::handover::{self, agent_lock, client};
use crate::lane::{WORK, WORKING};
use crate::rig::{BareLock, installation};
use crate::samples::{Samples, timed};
use crate::talker::Talker;

const SHARED_KEY: &str = "shared:bench";
/// The longest that an outsider keeps the key. Its release falls anywhere between two of Tenure's looks.
const OUTSIDERS_HOLD: Duration = Duration::from_millis(200);

pub async fn run(bench: &Bench) -> Result<()> {
    let (lab, options) = (bench.lab().await?, &bench.options);
    let mut bare = BareLock::create(&lab, "bare").await?;
    let allowed = format!("--allow-shared-keys={}={SHARED_KEY}", lab.namespace);
    let controllers = installation(&lab).args(&[&allowed]).start().await?;
    let bare = Samples::take(options.trials, async |_| timed(bare.write(&lab)).await).await?;
    let row =
        |name, samples: &Samples| bench.report.timings("latency", name, samples, ("a bare write", &bare));

    row("One bare status write", &bare);
    let files = agent_lock(&lab, "free", json!({})).await?;
    for (name, arguments) in
        [("`tenure status`", &["status"][..]), ("`tenure status LOCK`", &["status", "free"])]
    {
        let status = || {
            let mut status = lab.tenure();
            status.args(arguments).args(["-n", &lab.namespace]);
            status
        };
        row(name, &Samples::of_command(options.slow_trials, status).await?);
    }
    row("Proof of stop to next holder in status", &handover::proof_of_stop(&lab, options.trials).await?);

    let agent = client(&controllers, &files[0]);
    let acquire = async |_| {
        let start = Instant::now();
        let term = agent.try_acquire("free").await?;
        let took = start.elapsed();
        term.release().await;
        Ok(took)
    };
    row("Rust client: connect and take a free lock", &Samples::take(options.trials, acquire).await?);
    row("`tenure handover` to new work", &planned(bench, &lab, &controllers).await?);
    row("Outsider's release of a shared key to new holder", &outsider(bench, &lab, &controllers).await?);
    for (name, samples) in sidecar(bench, &lab, &controllers).await? {
        row(name, &samples);
    }
    row("Apply to holder in status", &handover::apply(&lab, options.trials).await?);

    let standby = controllers.active_and_standby().await?.1;
    let restart = async |_| {
        standby.process.terminate().await?;
        standby.process.restart()?;
        timed(standby.wait_until_ready()).await
    };
    row("Start of a standby to ready", &Samples::take(options.slow_trials, restart).await?);
    Ok(())
}

/// From the start of the command to the first line of the next holder's work.
async fn planned(bench: &Bench, lab: &Lab, controllers: &Controllers) -> Result<Samples> {
    let [first, second] = agent_lock(lab, "planned", json!({})).await?.map(|files| {
        let mut command = lab.agent("run", "planned", &files, &controllers.addresses());
        command.arg("--").args(WORK);
        command
    });
    let mut holder = Talker::spawn(lab, first)?;
    holder.says(WORKING).await?;
    let mut waiter = Talker::spawn(lab, second)?;
    super::peers::connected(controllers, 2).await?;
    Samples::take(bench.options.process_trials, async |_| {
        let mut command = lab.tenure();
        command.args(["handover", "planned", "-n", &lab.namespace]);
        let start = Instant::now();
        run_command(command, "").await?.success()?;
        let (working, _) = waiter.says(WORKING).await?;
        std::mem::swap(&mut holder, &mut waiter);
        Ok(working - start)
    })
    .await
}

async fn outsider(bench: &Bench, lab: &Lab, controllers: &Controllers) -> Result<Samples> {
    let files = agent_lock(lab, "shared", json!({"sharedKey": SHARED_KEY})).await?;
    let agent = client(controllers, &files[0]);
    Samples::take(bench.options.slow_trials, async |_| {
        let take = async || {
            let taken: Option<String> =
                lab.redis.query(&["SET", SHARED_KEY, "outsider", "NX", "PX", "60000"]).await?;
            ensure!(taken.is_some(), "Tenure has the key");
            Ok(())
        };
        eventually("the outsider to take the key", take).await?;
        let waiter = tokio::spawn(agent.bid("shared").acquire_within(PATIENCE));
        lab.wait_for_reason("shared", tenure::api::Reason::HeldExternally).await?;
        sleep(OUTSIDERS_HOLD.mul_f64(rand::random())).await;
        let start = Instant::now();
        lab.redis.query::<()>(&["DEL", SHARED_KEY]).await?;
        let term = waiter.await??;
        let took = start.elapsed();
        term.release().await;
        Ok(took)
    })
    .await
}

/// Each request is on a new connection.
async fn sidecar(
    bench: &Bench,
    lab: &Lab,
    controllers: &Controllers,
) -> Result<Vec<(&'static str, Samples)>> {
    let (files, address) = (agent_lock(lab, "sidecar", json!({})).await?, free_address()?);
    let mut command = lab.agent("sidecar", "sidecar", &files[0], &controllers.addresses());
    command.args(["--http", &address.to_string()]);
    let sidecar = lab.spawn("sidecar", command)?;
    let get = async |path| {
        let (code, body) = http_get(address, path).await?;
        ensure!(code == 200, "{path} gives {code}: {body}");
        Ok(())
    };
    sidecar.wait_until("the sidecar led", async || get("/leader").await).await?;
    let first_event = async || {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(b"GET /events HTTP/1.0\r\n\r\n").await?;
        let mut lines = BufReader::new(stream).lines();
        while let Some(line) = timeout(PATIENCE, lines.next_line()).await?? {
            if line.contains("sidecar-a") {
                return Ok(());
            }
        }
        anyhow::bail!("/events ended without naming the holder")
    };
    let trials = bench.options.process_trials;
    Ok(vec![
        ("Sidecar: `GET /`", Samples::take(trials, async |_| timed(get("/")).await).await?),
        ("Sidecar: `GET /leader`", Samples::take(trials, async |_| timed(get("/leader")).await).await?),
        (
            "Sidecar: first event of `/events`",
            Samples::take(trials, async |_| timed(first_event()).await).await?,
        ),
    ])
}
