//! Applications that die or pause.

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::harness::{OVER_A_LEASE, at_once, key, lead, with_each_driver};

#[test]
fn a_killed_application_frees_its_keys_and_its_term_at_once() -> Result<()> {
    with_each_driver(async |site, driver| {
        let (app, [_, rival]) = (site.pods[0].app(driver).await?, site.apps(driver));
        let (order, job) = (key(), lead(&site.agent_lock()?));
        let (hold, term) = (app.hold(&order).await?, app.hold(&job).await?);
        let (next_hold, next_term) = (rival.ask(&order).await?, rival.ask(&job).await?);
        let marker = key();
        app.ask(&order.and(&marker)).await?;
        site.pods[1].connect().await?.wait_until_busy(&marker).await?;

        app.process().kill();
        let next_hold = at_once(next_hold.held()).await?;
        ensure!(next_hold.leave().await? > hold.token);
        ensure!(next_term.held().await?.leave().await? > term.token);
        rival.pass(&marker).await.map(drop)
    })
}

#[test]
fn a_paused_application_keeps_its_holds_and_goes_on_with_them() -> Result<()> {
    with_each_driver(async |site, driver| {
        let (app, [_, rival]) = (site.pods[0].app(driver).await?, site.apps(driver));
        let (order, job) = (key(), lead(&site.expiring_agent_lock()?));
        let (hold, term, left_at_once) =
            (app.hold(&order).await?, app.hold(&job).await?, app.hold(&key()).await?);
        let (next_hold, next_term) = (rival.ask(&order).await?, rival.ask(&job).await?);

        app.process().freeze()?;
        sleep(OVER_A_LEASE).await;
        // These wait in the pipe, so they race the client's first look at its socket.
        left_at_once.tell("leave").await?;
        hold.tell("check").await?;
        app.process().thaw()?;
        left_at_once.expect("left").await?;
        ensure!(hold.expect("checked").await?["valid"] == true, "the pause has cost the hold");

        for (holder, next) in [(hold, next_hold), (term, next_term)] {
            ensure!(holder.is_valid().await?, "the pause has cost the hold");
            next.is_quiet()?;
            let token = holder.leave().await?;
            ensure!(next.held().await?.leave().await? > token);
        }
        Ok(())
    })
}
