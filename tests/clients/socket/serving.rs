//! How a server starts, is probed and ends.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::json;
use tenure_lab::{Finished, Sidecar, eventually, free_address, http_get, scratch_dir};

use crate::harness::{Raw, Site, TENURE, at_once, fresh, key, lead, now, on_each_site, run};

async fn tenure(arguments: [&str; 2], path: &Path) -> Result<Finished> {
    let mut command = Command::new(TENURE);
    command.args(arguments).arg(path);
    tenure_lab::run(command, "").await
}

#[test]
fn sigterm_stops_terms_fails_requests_and_ends_the_server_with_its_last_hold() -> Result<()> {
    on_each_site(async |site| {
        let (pod, other) = site.victim_and_rival().await?;
        let (raw, order, job) = (pod.connect().await?, key(), lead(&site.agent_lock()?));
        let (hold, term, waiter) = (raw.hold(&order).await?, raw.hold(&job).await?, raw.ask(&order).await?);
        raw.is_quiet(waiter).await?;

        pod.sidecar.process.signal(Signal::SIGTERM)?;
        raw.expect(term.id, "stop").await?;
        raw.fails(waiter, "Unavailable").await?;
        for asker in [&raw, &pod.connect().await?] {
            asker.fails(asker.ask(&key()).await?, "Unavailable").await?;
        }
        raw.release(term.id).await?;
        let promised = raw.until(hold.id).await?;
        eventually("two renewals", async || {
            raw.still_holds(hold.id).await?;
            ensure!(raw.until(hold.id).await? > promised + 1000, "there have been fewer");
            Ok(())
        })
        .await?;

        raw.release(hold.id).await?;
        ensure!(pod.sidecar.process.wait().await?.success(), "{}", pod.sidecar.process.log_tail());
        if site.cluster.is_none() {
            pod.sidecar.restart().await?;
        }
        let rival = other.connect().await?;
        let (next_hold, next_term) = (at_once(rival.hold(&order)).await?, rival.hold(&job).await?);
        ensure!(next_hold.token > hold.token && next_term.token > term.token);
        Ok(())
    })
}

#[test]
fn a_path_that_is_served_or_is_an_ordinary_file_is_refused_and_left_alone() -> Result<()> {
    run(async {
        let dir = scratch_dir()?;
        let (dev, file) = (Sidecar::dev(TENURE, &[], dir.path()).await?, dir.path().join("notes"));
        fs::write(&file, "precious")?;
        let order = key();
        let raw = Raw::connect(&dev.socket).await?;
        raw.hold(&order).await?;
        for server in ["dev", "sidecar"] {
            for (path, why) in [(&dev.socket, "serves it"), (&file, "is no socket")] {
                let message = tenure([server, "--socket"], path).await?.failure()?;
                ensure!(message.contains(why), "tenure {server} says {message}");
            }
        }
        ensure!(fs::read_to_string(&file)? == "precious");
        Raw::connect(&dev.socket).await?.finds_busy(&order).await
    })
}

#[test]
fn tenure_dev_says_that_it_is_for_one_machine_and_waits_out_a_lease_after_a_kill() -> Result<()> {
    run(async {
        let logs = scratch_dir()?;
        let dev = Sidecar::dev(TENURE, &["--lease=3s"], logs.path()).await?;
        dev.process.wait_for_log("one machine only").await?;
        let (raw, order) = (Raw::connect(&dev.socket).await?, key());
        let hold = raw.hold(&order).await?;
        let until = raw.until(hold.id).await?;

        dev.process.kill();
        // It is the earlier lease that counts.
        let mut command = Command::new(TENURE);
        command.args(["dev", "--lease=1s", "--socket"]).arg(&dev.socket);
        let successor = tenure_lab::Process::spawn("successor", command, logs.path())?;
        successor.wait_for_log("locks wait 3s").await?;
        let next = Raw::connect(&dev.socket).await?.hold(&order).await?;
        ensure!(now() >= until, "another has the key {} ms early", until.saturating_sub(now()));
        ensure!(next.token > hold.token);
        Ok(())
    })
}

#[test]
fn a_sidecar_with_a_socket_and_a_lock_still_serves_http() -> Result<()> {
    run(async {
        let site = Site::real().await?;
        let (pod, lock, address) = (fresh("pod"), site.agent_lock()?, free_address()?);
        let sidecar =
            site.cluster()?.sidecar(&pod, &["--lock", &lock, "--http", &address.to_string()]).await?;
        let names_itself = async || {
            let answer = http_get(address, "/").await?;
            ensure!(answer == (200, json!({"name": pod}).to_string()), "it says {answer:?}");
            Ok(())
        };
        sidecar.process.wait_until("it led", names_itself).await?;
        let raw = Raw::connect(&sidecar.socket).await?;
        raw.release(raw.hold(&key()).await?.id).await?;
        ensure!(sidecar.process.terminate().await?.success());
        Ok(())
    })
}

#[test]
fn the_probe_passes_only_while_a_server_answers() -> Result<()> {
    on_each_site(async |site| {
        let (pod, _) = site.victim_and_rival().await?;
        let (process, socket) = (&pod.sidecar.process, &pod.sidecar.socket);
        let fails = async |path: &Path| {
            let message = tenure(["probe", "--sidecar"], path).await?.failure()?;
            ensure!(message.contains("no sidecar answers"), "it says {message}");
            Ok(())
        };
        tenure(["probe", "--sidecar"], socket).await?.success()?;
        fails(&socket.with_file_name("missing.sock")).await?;
        process.freeze()?;
        fails(socket).await?;
        process.kill();
        fails(socket).await
    })
}

#[test]
fn a_sidecar_says_what_a_request_waits_for() -> Result<()> {
    run(async {
        let sidecar = Site::real().await?.cluster()?.sidecar(&fresh("pod"), &["--ca-file=/no/ca"]).await?;
        let raw = Raw::connect(&sidecar.socket).await?;
        for (request, lock) in [(key(), "orders"), (lead("job"), "job")] {
            raw.ask(&request).await?;
            sidecar.process.wait_for_log(&format!("waiting for lock {lock}: cannot read the CA")).await?;
        }
        Ok(())
    })
}
