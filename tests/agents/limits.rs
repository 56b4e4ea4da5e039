//! Agents that take all they can get leave room for others, and are told which limit they have met.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::json;
use tenure_io::wire::Wire;
use tenure_lab::{Lab, PATIENCE, Verdict, run, scratch_dir};
use tenure_protocol::Notice;
use tenure_protocol::frames::Message;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::raw::{Caller, Stream, frame, hello, hello_for_missing_lock, report};
use crate::world::{LOCK, TENURE, World};

/// With 256 open files, a replica takes 192 connections, and lets 8 tokens await review.
async fn small_world() -> Result<(World, tempfile::TempDir)> {
    let dir = scratch_dir()?;
    // A file that this process wrote could still be open in a child that it is starting, and could not be run.
    let mut write = Command::new("sh");
    write.args(["-c", "cat > tenure && chmod +x tenure"]).current_dir(&dir);
    run(write, &format!("#!/bin/sh\nulimit -n 256 && exec '{TENURE}' \"$@\"\n")).await?.success()?;
    let lab = Lab::start(dir.path().join("tenure")).await?;
    #[expect(
        clippy::redundant_closure_for_method_calls,
        reason = "the method is not generic over its lifetime"
    )]
    let world = World::on(lab, json!({}), |launcher| launcher.proxied()).await?;
    Ok((world, dir))
}

/// Connects from a new namespace until it is refused.
async fn crowd(world: &World, caller: &Caller) -> Result<(Vec<Wire<Stream>>, String)> {
    let namespace = world.sibling().await?;
    namespace.create_pod("greedy", json!({})).await?;
    let ticket = caller.ticket(&namespace.pod_token("greedy").await?).await?;
    let mut crowd = Vec::new();
    for number in 0..200 {
        match caller.join(&hello_for_missing_lock(&ticket, number)).await? {
            Ok(wire) => crowd.push(wire),
            Err(refusal) => return Ok((crowd, refusal)),
        }
    }
    bail!("no limit was met")
}

#[tokio::test]
async fn namespaces_that_take_every_connection_lock_no_other_out() -> Result<()> {
    const LIMIT: &str = "limit of 192 connections";
    let (world, _dir) = small_world().await?;
    let caller = Caller::new(&world, &world.pod("b").await?)?;
    let mut crowds = Vec::new();
    for share in [192, 96, 64] {
        let (crowd, refusal) = crowd(&world, &caller).await?;
        // The connection that fetched the ticket may still have been counted.
        assert!(crowd.len() + 1 >= share && refusal.contains(LIMIT), "{}: {refusal}", crowd.len());
        crowds.push(crowd);
    }
    let (_a, mark) = world.holder("a", &[], "work").await?;
    crowds.push(crowd(&world, &caller).await?.0);
    world.connected(192).await?;
    assert_eq!(world.works("a").await?, mark);
    let logged = world.controllers[0].process.log().matches(LIMIT).count();
    assert!((4..20).contains(&logged), "{logged} lines for four namespaces");
    Ok(())
}

#[tokio::test]
async fn addresses_that_fill_the_queue_for_reviews_lock_no_other_out() -> Result<()> {
    let (world, _dir) = small_world().await?;
    let files = world.pod("a").await?;
    let requests = &world.controllers[0].faults().requests;
    requests.set(|call| if call.body.contains("bad-token") { Verdict::Hang } else { Verdict::Pass });
    let (caller, bad) =
        (Caller::new(&world, &files)?, json!({"lock": LOCK, "agent": "x", "token": "bad-token"}));
    let mut other = caller.clone();
    other.from = Ipv4Addr::new(127, 0, 0, 3);
    let mut crowd: FuturesUnordered<_> = (0..12).map(|_| other.join(&bad)).collect();
    let refusal = crowd.next().await.context("no answer")??.err().context("a bad token passed")?;
    assert!(refusal.contains("limit of 8 tokens"), "{refusal}");
    caller.join(&hello(&files, "a")?).await?.map_err(anyhow::Error::msg)?;
    world.controllers[0].process.wait_for_log("limit of 8 tokens").await.map(drop)
}

#[tokio::test]
async fn a_flood_of_reports_is_served_in_full_and_costs_no_term() -> Result<()> {
    let world = World::start().await?;
    let (_a, mark) = world.holder("a", &[], "work").await?;
    let files = world.pod("b").await?;
    let caller = Caller::new(&world, &files)?;
    let flood = frame(report(1, "idle").to_string()).repeat(20_000);
    let send = async |agent| -> Result<()> {
        let (mut wire, _) = caller.greet(&hello(&files, agent)?).await?;
        wire.stream_mut().write_all(&flood).await?;
        wire.queue(&report(2, "waiting"))?;
        while !matches!(wire.receive().await?, Message::Notice { notice: Notice::Blocked { .. } }) {}
        Ok(())
    };
    timeout(PATIENCE, try_join_all(["x", "y", "z"].map(&send))).await??;
    assert_eq!(world.works("a").await?, mark);
    Ok(())
}

#[tokio::test]
async fn a_replica_keeps_little_for_an_agent_that_never_ends_a_record_or_never_reads() -> Result<()> {
    let world = World::start().await?;
    let (_a, mark) = world.holder("a", &[], "work").await?;
    let (files, controller) = (world.pod("b").await?, &world.controllers[0].process);
    let mut caller = Caller::new(&world, &files)?;

    let (mut wire, _) = caller.greet(&hello(&files, "x")?).await?;
    let most_of_a_record = [&[23, 3, 3, 0x40, 0][..], &[0; 8192]].concat();
    wire.stream_mut().get_mut().0.write_all(&most_of_a_record).await.ok();
    controller.wait_for_log("without ending a frame").await?;

    // Each of these reports is answered by a `stop` that no later one replaces.
    caller.cramped = true;
    let (mut wire, _) = caller.greet(&hello(&files, "y")?).await?;
    for token in 1..5000 {
        let stance = json!({"holding": {"token": token, "epoch": 1}});
        let report = frame(json!({"sent": token, "stance": stance, "finished": 0}).to_string());
        if timeout(PATIENCE, wire.stream_mut().write_all(&report)).await?.is_err() {
            break;
        }
    }
    world.connected(1).await?;
    controller.wait_for_log("unread notices").await?;
    assert_eq!(world.works("a").await?, mark);
    Ok(())
}
