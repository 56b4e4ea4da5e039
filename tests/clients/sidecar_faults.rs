//! Sidecars that die, freeze or restart under an application.

use anyhow::{Result, ensure};
use futures::future::try_join;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::harness::{OVER_A_LEASE, at_once, key, lead, with_each_driver};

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
