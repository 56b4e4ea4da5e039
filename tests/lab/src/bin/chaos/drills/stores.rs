//! Drills that take away Redis, the API server, or both.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tenure_lab::{Process, eventually, program, throughout};
use tokio::time::sleep;

use super::{Figures, OVER_A_LEASE, PROBE, STEADY, Terms, holder_after, next_grant, settle};
use crate::checker::Span;
use crate::history::now;
use crate::world::{DEFAULT_LEASE, World};

pub async fn api_down(world: &World<'_>, duration: Duration, figures: &mut Figures) -> Result<()> {
    let (plane, terms) = (&world.lab.plane, Terms::running(world).await?);
    let mut scheduler = program("kube-scheduler");
    scheduler.arg("--secure-port=0").arg("--kubeconfig").arg(plane.kubeconfig());
    let scheduler = Process::spawn("kube-scheduler", scheduler, &world.dir)?;
    scheduler.wait_for_log("uccessfully acquired lease").await?;
    settle().await;

    world.note("API server down")?;
    plane.api_server.kill();
    let (down, mut peer_ended) = (now(), None);
    throughout(duration, "every term to last", async || {
        peer_ended = peer_ended.or_else(|| scheduler.exit_status().map(|_| now()));
        terms.have_lasted(world).await
    })
    .await?;
    match peer_ended {
        Some(ended) => figures.add("API server down, until client-go's leader exits", down, ended),
        None => println!("client-go's leader still runs"),
    }
    plane.restart().await?;
    let back = now();
    world.note("API server back")?;
    figures.add("API server down, with the same holders, tokens and processes", down, back);
    figures.add("API server ready, until a grant", back, next_grant(world, PROBE).await?);
    sleep(OVER_A_LEASE).await;
    terms.have_lasted(world).await
}

pub async fn lose_data(world: &World<'_>, rounds: usize, figures: &mut Figures) -> Result<()> {
    let redis = world.store.primary().await?;
    for _ in 0..rounds {
        // The snapshot must bring back keys that name earlier terms, and that do not just expire.
        redis.save_long_lived(&STEADY.map(|lock| world.lab.key(lock, 0))).await?;
        try_join_all(STEADY.map(|lock| next_grant(world, lock))).await?;
        let terms = Terms::running(world).await?;
        let mut time_keys = async |fault: &str| {
            let served = now();
            world.note(fault)?;
            terms.wait_for_keys(world, redis).await?;
            figures.add(&format!("Redis {fault}, until every key is back"), served, now());
            settle().await;
            anyhow::Ok(())
        };
        redis.restart().await?;
        time_keys("restarted from an old snapshot").await?;

        redis.query::<()>(&["FLUSHALL"]).await?;
        time_keys("flushed").await?;

        redis.process.kill();
        redis.lose_snapshot();
        sleep(OVER_A_LEASE).await;
        redis.restart().await?;
        time_keys("back empty after 8 s").await?;
        sleep(OVER_A_LEASE).await;
        terms.have_lasted(world).await?;
    }
    Ok(())
}

pub async fn lose_primary(world: &World<'_>, rounds: usize, figures: &mut Figures) -> Result<()> {
    let (store, terms) = (&world.store, Terms::running(world).await?);
    for _ in 0..rounds {
        let old = store.wait_for_replicas().await?;
        sleep(OVER_A_LEASE).await;
        settle().await;
        world.note("Redis's primary killed")?;
        old.process.kill();
        let killed = now();
        // Whichever is promoted lacks the keys, as after a lag in replication.
        for replica in store.servers.iter().filter(|server| server.host.ip != old.host.ip) {
            replica.query::<()>(&["FLUSHALL"]).await?;
        }
        let promotion = async || {
            Some(store.primary().await?).filter(|new| new.host.ip != old.host.ip).context("there is none")
        };
        let new = eventually("a new primary", promotion).await?;
        let promoted = now();
        terms.wait_for_keys(world, new).await?;
        figures.add("primary killed, until Sentinel names another", killed, promoted);
        figures.add("Redis failed over, until every key is back", promoted, now());
        old.restart().await?;
    }
    sleep(OVER_A_LEASE).await;
    terms.have_lasted(world).await
}

pub async fn both_down(world: &World<'_>, rounds: usize, figures: &mut Figures) -> Result<()> {
    let (plane, redis) = (&world.lab.plane, world.store.primary().await?);
    for _ in 0..rounds {
        world.wait_for_controllers().await?;
        settle().await;
        let terms = Terms::running(world).await?;
        world.note("both down")?;
        redis.process.kill();
        plane.api_server.kill();
        let down = now();
        sleep(DEFAULT_LEASE * 4).await;
        let last_beat = world.work_after(down)?.iter().map(|span| span.last).max().unwrap_or(down);
        figures.add("both down, until all work has stopped", down, last_beat);
        let limit = DEFAULT_LEASE + Duration::from_secs(2);
        ensure!(last_beat <= down + limit, "work went on for more than {limit:?}");

        let restarted = now();
        tokio::try_join!(redis.restart(), plane.restart())?;
        let back = now();
        world.note("both back")?;
        let work = world.wait_for_work_after(restarted).await?;
        ensure!(!work.iter().any(|new| terms.0.iter().any(|old| old.token == new.token)), "a term resumed");
        let held = work.iter().map(|span| span.first).max().unwrap_or(back);
        // The API server serves some requests before it calls itself ready.
        figures.add("both started again, until every lock has a holder", restarted, held);
        figures.add("both ready, until every lock has a holder", back, held);
    }
    Ok(())
}

/// Each lock moves on after the snapshot, so the restored status names the wrong holder.
pub async fn restore_etcd(world: &World<'_>, rounds: usize, figures: &mut Figures) -> Result<()> {
    let names = || world.locks.iter().map(|lock| lock.name);
    for restart in [false, true].repeat(rounds) {
        world.wait_for_controllers().await?;
        settle().await;
        let snapshot = world.lab.plane.snapshot().await?;
        // A handover keeps the earlier holder's agent alive, to say that its term is over.
        for lock in names() {
            let token = holder_after(world, lock, 0).await?.token;
            world.lab.request_handover(lock, &token.to_string()).await?;
            holder_after(world, lock, token).await?;
        }
        settle().await;
        let terms = Terms::running(world).await?;
        world.note(&format!("etcd restored; controllers restarted: {restart}"))?;
        let restarted = world.controllers.iter().filter(|_| restart);
        restarted.clone().for_each(|controller| controller.process.kill());
        world.restore(&snapshot).await?;
        restarted.clone().try_for_each(|controller| controller.process.restart())?;
        let back = now();
        if restart {
            // A member's term goes on if its lease outlasts the restore. Otherwise another begins.
            for lock in names() {
                let names_the_work = async || {
                    let (asked, token) = (now(), world.lab.status(lock).await?.token);
                    let is_named =
                        |span: &Span| span.lock == lock && token.is_some_and(|token| token.0 == span.token);
                    sleep(Duration::from_millis(50)).await;
                    ensure!(world.work_after(asked)?.iter().any(is_named), "it has {token:?}");
                    Ok(())
                };
                eventually("status to name a term that is at work", names_the_work).await?;
            }
            figures.add("controllers restarted: until status names work on every lock", back, now());
        } else {
            let rewritten = async || {
                for term in &terms.0 {
                    let token = world.lab.status(&term.lock).await?.token;
                    ensure!(token.is_some_and(|token| token.0 == term.token), "{} has {token:?}", term.lock);
                }
                Ok(())
            };
            eventually("status to name the holders again", rewritten).await?;
            figures.add("controllers left running: until status is right again", back, now());
            sleep(OVER_A_LEASE).await;
            terms.have_lasted(world).await?;
        }
    }
    Ok(())
}
