//! Holds on keys keep each other out.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tenure_lab::{DRIVERS, scratch_dir};

use crate::harness::{App, key, on_each_site, with_each_driver};

async fn count_together(apps: impl IntoIterator<Item = &App>) -> Result<()> {
    let dir = scratch_dir()?;
    let file = dir.path().join("counter");
    fs::write(&file, "0")?;
    let work = key().with("file", file.to_str()).with("threads", 3).with("forMs", 1000).with("workMs", 2);
    let count = async |app: &App| {
        let done = app.call("count", &work).await?.expect("done").await?;
        done["turns"].as_u64().filter(|turns| *turns > 0).with_context(|| format!("it had no turn: {done}"))
    };
    let turns: u64 = try_join_all(apps.into_iter().map(count)).await?.into_iter().sum();
    let counted: u64 = fs::read_to_string(&file)?.trim().parse()?;
    ensure!(counted == turns, "{turns} turns counted to {counted}");
    Ok(())
}

#[test]
fn a_counter_under_a_key_loses_no_update() -> Result<()> {
    with_each_driver(async |site, driver| count_together(site.apps(driver)).await)
}

#[test]
fn a_counter_that_all_languages_share_loses_no_update() -> Result<()> {
    on_each_site(async |site| count_together(DRIVERS.iter().flat_map(|driver| site.apps(driver))).await)
}

#[test]
fn a_waiter_gets_the_key_when_the_holder_leaves_with_a_higher_token() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([a, b], witness) = (site.apps(driver), site.pods[0].connect().await?);
        let order = key();
        let mut holder = a.hold(&order).await?;
        // In the second round it waits within one client, since holds are not re-entrant.
        for next in [b, b, a] {
            let marker = key();
            let waiter = next.ask(&order.and(&marker)).await?;
            witness.wait_until_busy(&marker).await?;
            ensure!(holder.is_valid().await? && holder.slot == 0);
            waiter.is_quiet()?;
            let token = holder.leave().await?;
            holder = waiter.held().await?;
            ensure!(holder.token > token, "the token {} follows {token}", holder.token);
        }
        holder.leave().await.map(drop)
    })
}

#[test]
fn readers_share_a_key_and_keep_a_writer_out_whom_later_readers_do_not_pass() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([a, b], catalog) = (site.apps(driver), key());
        let (first, second) = (a.hold(&catalog.shared()).await?, b.hold(&catalog.shared().once()).await?);
        b.finds_busy(&catalog).await?;

        let writer = b.ask(&catalog).await?;
        site.pods[0].connect().await?.wait_until_busy(&catalog.shared()).await?;
        let first = first.leave().await?;
        a.finds_busy(&catalog.shared()).await?;
        writer.is_quiet()?;
        let second = second.leave().await?;
        let writer = writer.held().await?;
        ensure!(writer.token > first.max(second));
        a.finds_busy(&catalog.shared()).await?;
        writer.leave().await.map(drop)
    })
}

#[test]
fn several_keys_are_taken_all_or_none() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([a, b], [from, to, free]) = (site.apps(driver), [key(), key(), key()]);
        let both = a.hold(&from.and(&to).and(&from)).await?;
        for taken in [&from, &to, &free.and(&to)] {
            b.finds_busy(taken).await?;
        }
        b.pass(&free.once()).await?;
        let token = both.leave().await?;
        ensure!(b.pass(&free.and(&to).and(&from)).await? > token);
        Ok(())
    })
}

#[test]
fn a_try_and_a_wait_that_runs_out_are_busy_and_leave_the_line() -> Result<()> {
    const WAIT_MS: u64 = 1500;
    with_each_driver(async |site, driver| {
        let ([a, b], order) = (site.apps(driver), key());
        let holder = a.hold(&order).await?;
        b.finds_busy(&order).await?;
        let asked = Instant::now();
        b.is_turned_away(&order.within(WAIT_MS)).await?;
        // A client may round the time that is left down.
        ensure!(
            asked.elapsed() >= Duration::from_millis(WAIT_MS - 10),
            "it gave up after {:?}",
            asked.elapsed()
        );

        let patient = b.ask(&order.within(60_000)).await?;
        holder.leave().await?;
        patient.held().await?.leave().await.map(drop)
    })
}

#[test]
fn a_try_straight_after_a_release_finds_the_key_free() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([app, _], order, mut last) = (site.apps(driver), key().once(), 0);
        for _ in 0..50 {
            let token = app.pass(&order).await?;
            ensure!(token > last, "the token {token} follows {last}");
            last = token;
        }
        Ok(())
    })
}
