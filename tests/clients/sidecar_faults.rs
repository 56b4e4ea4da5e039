//! Sidecars that die, freeze, restart or shorten a hold under an application.

use anyhow::{Context, Result, ensure};
use futures::future::try_join;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tenure_lab::{PATIENCE, scratch_dir};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};

use crate::harness::{App, LEASE, OVER_A_LEASE, at_once, key, lead, with_each_driver};

#[test]
fn a_killed_sidecar_stops_the_work_in_time_and_the_client_works_again_after_its_restart() -> Result<()> {
    with_each_driver(async |site, driver| {
        let (pod, other) = site.victim_and_rival().await?;
        let (app, order, job) = (pod.app(driver).await?, key(), lead(&site.expiring_agent_lock()?));
        let (hold, term, marker) = (app.hold(&order).await?, app.hold(&job).await?, key());
        let waiter = app.ask(&order.and(&marker)).await?;
        other.connect().await?.wait_until_busy(&marker).await?;

        pod.sidecar.process.kill();
        at_once(waiter.fails("Unavailable")).await?;
        app.ask(&key().once()).await?.fails("NoSidecar").await?;
        pod.sidecar.restart().await?;

        let rival = other.connect().await?;
        for (holder, request) in [(hold, &order), (term, &job)] {
            let next = rival.hold(request).await?;
            holder.was_told_to_stop().await?;
            ensure!(next.token > holder.token && !holder.is_valid().await?);
            holder.leave_lost().await?;
            app.finds_busy(request).await?;
            rival.release(next.id).await?;
            ensure!(app.pass(request).await? > next.token);
        }
        Ok(())
    })
}

#[test]
fn a_frozen_sidecar_stops_the_work_in_time_and_hangs_no_call_that_has_a_limit() -> Result<()> {
    with_each_driver(async |site, driver| {
        let (pod, other) = site.victim_and_rival().await?;
        let (app, rival) = (pod.app(driver).await?, other.connect().await?);
        let (order, lock, unanswered) = (key(), site.expiring_agent_lock()?, key());
        let (hold, term) = (app.hold(&order).await?, app.hold(&lead(&lock)).await?);
        let next = rival.ask(&order).await?;

        pod.sidecar.process.freeze()?;
        let calls_return = async {
            let (once, who) = (app.ask(&key().once()).await?, app.call("leader", &lead(&lock)).await?);
            at_once(app.ask(&unanswered.within(200)).await?.fails("Unavailable")).await?;
            try_join(once.fails("Unavailable"), who.fails("Unavailable")).await
        };
        let work_stops = async {
            if site.cluster.is_none() {
                // The rival's server is the frozen one, so no grant shows that the validity is over.
                sleep(OVER_A_LEASE).await;
                return try_join(hold.was_told_to_stop(), term.was_told_to_stop()).await;
            }
            let successor = other.connect().await?;
            let hold_moves = async { rival.granted(next).await.and(hold.was_told_to_stop().await) };
            let term_moves = async { successor.hold(&lead(&lock)).await.and(term.was_told_to_stop().await) };
            try_join(hold_moves, term_moves).await
        };
        try_join(calls_return, work_stops).await?;
        hold.leave_lost().await?;

        pod.sidecar.process.thaw()?;
        rival.release(next).await?;
        app.pass(&order.and(&unanswered)).await?;
        ensure!(!term.is_valid().await?, "the client has taken back that the work must stop");
        Ok(())
    })
}

#[test]
fn a_sidecar_that_shuts_down_lets_the_work_finish_and_the_client_works_again_after_its_restart() -> Result<()>
{
    with_each_driver(async |site, driver| {
        let (pod, _) = site.victim_and_rival().await?;
        let (app, order, job) = (pod.app(driver).await?, key(), lead(&site.agent_lock()?));
        let (hold, term) = (app.hold(&order).await?, app.hold(&job).await?);

        pod.sidecar.process.signal(Signal::SIGTERM)?;
        term.expect("stopping").await?;
        app.ask(&key()).await?.fails("Unavailable").await?;
        ensure!(hold.is_valid().await?);
        let tokens = [term.leave().await?, hold.leave().await?];
        ensure!(pod.sidecar.process.wait().await?.success());

        pod.sidecar.restart().await?;
        ensure!(app.pass(&job).await? > tokens[0] && app.pass(&order).await? > tokens[1]);
        Ok(())
    })
}

/// A sidecar shortens a hold too seldom to wait for it. So a relay passes on one real grant, and then does that itself.
#[test]
fn a_renewal_that_ends_sooner_than_the_grant_stops_the_work_sooner() -> Result<()> {
    with_each_driver(async |site, driver| {
        let dir = scratch_dir()?;
        let socket = dir.path().join("relay");
        let listener = UnixListener::bind(&socket)?;
        let app = App::start(driver, &socket, dir.path()).await?;
        // This one is never answered. In Python its thread does the reading, so the holder's must be woken.
        let _waiter = app.ask(&key()).await?;
        let (from_app, mut to_app) = timeout(PATIENCE, listener.accept()).await??.0.into_split();
        let mut requests = BufReader::new(from_app).lines();
        timeout(PATIENCE, requests.next_line()).await??;

        let sidecar = site.pods[0].connect().await?;
        let pass_on_a_grant = async {
            let request: Value = serde_json::from_str(&requests.next_line().await?.unwrap_or_default())?;
            sidecar.send(&request).await?;
            let grant = sidecar.expect(request["id"].as_u64().context("it has no id")?, "granted").await?;
            to_app.write_all(format!("{grant}\n").as_bytes()).await?;
            Ok(grant)
        };
        let (hold, grant) = try_join(app.hold(&key()), pass_on_a_grant).await?;
        ensure!(hold.is_valid().await?);

        let until = grant["until"].as_u64().context("that is no grant")?;
        let sooner = until.saturating_sub(LEASE.as_millis().try_into()?);
        let renewal = json!({"event": "renewed", "ids": [grant["id"]], "until": sooner});
        to_app.write_all(format!("{renewal}\n").as_bytes()).await?;
        at_once(hold.expect("stopping")).await?;
        hold.leave_lost().await
    })
}
