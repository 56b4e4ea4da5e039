//! Members that ask for too much, flood, stop reading, or speak nonsense.

use std::future::poll_fn;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::stream::FuturesOrdered;
use serde_json::{Value, json};
use tenure::agent::{Error, Hold};
use tenure_io::wire::Wire;
use tenure_lab::PATIENCE;
use tenure_protocol::frames::Message;
use tenure_protocol::keys::limits::{FULL_FRAME, KEYS_IN_A_REQUEST, LONGEST_KEY};
use tokio::task::unconstrained;
use tokio::time::timeout;

use crate::keys::{is_busy, keys_mode};
use crate::raw::{Caller, KEY_CONNECTIONS_OF_A_NAMESPACE, Stream, hello};
use crate::world::{LOCK, OVER_A_LEASE, World, spec};

const KEY_CONNECTIONS_OF_A_POD: usize = 128;

async fn raw_member(world: &World, pod: &str) -> Result<Wire<Stream>> {
    let files = world.pod(pod).await?;
    Caller::new(world, &files)?.join_keys(hello(&files, pod)?).await
}

#[tokio::test]
async fn a_request_past_a_limit_gets_an_error_that_names_it_and_no_hold_is_lost() -> Result<()> {
    let world = World::with(keys_mode(), |launcher| launcher.args(&["--key-memory-mib=1"])).await?;
    let ((client, greedy), (_, modest)) = (world.member("a").await?, world.member("b").await?);
    let invalid = async |keys: Vec<String>, limit: &str| match greedy.request(keys).acquire().await {
        Err(Error::InvalidKey(message)) if message.contains(limit) => Ok(()),
        other => anyhow::bail!("{other:?}"),
    };
    invalid(vec![String::new()], "1 to 512 bytes").await?;
    invalid(vec!["é".repeat(LONGEST_KEY / 2 + 1)], "1 to 512 bytes").await?;
    invalid(Vec::new(), "1 to 128 keys").await?;
    invalid((0..=KEYS_IN_A_REQUEST).map(|number| number.to_string()).collect(), "1 to 128 keys").await?;
    invalid((0..9).map(|number| format!("{number:0512}")).collect(), "4096 bytes in all").await?;

    // The largest request, in the characters that JSON makes longest.
    let mut holds = vec![
        greedy.request((1..=8).map(|it| char::from(it).to_string().repeat(LONGEST_KEY))).acquire().await?,
    ];
    let refusal = loop {
        match greedy.lock(format!("{:0512}", holds.len())).await {
            Ok(hold) => holds.push(hold),
            Err(error) => break error,
        }
    };
    ensure!(matches!(&refusal, Error::Limit(message) if message.contains("keyMemoryMiB")), "{refusal:?}");
    modest.lock("still room for another member").await?.release()?;
    ensure!(client.list_keys(LOCK).await?.entries.len() >= holds.len());
    let denials =
        world.controllers.active().await?.metrics().await?.count("tenure_holds_denied_total", "Memory");
    ensure!(denials == 1);
    holds.into_iter().try_for_each(Hold::release)?;
    Ok(greedy.lock("again").await?.release()?)
}

#[tokio::test]
async fn pods_that_pose_as_members_keep_no_candidate_from_any_replica() -> Result<()> {
    let world = World::with(keys_mode(), |launcher| launcher.replicas(2)).await?;
    let (_, member) = world.member("a").await?;
    let hold = member.lock("kept").await?;
    let files = world.pod("b").await?;
    let mut caller = Caller::new(&world, &files)?;
    let mut tickets = Vec::new();
    for pod in
        (0..KEY_CONNECTIONS_OF_A_NAMESPACE / KEY_CONNECTIONS_OF_A_POD).map(|it| format!("outsider-{it}"))
    {
        world.create_pod(&pod, json!({})).await?;
        tickets.push(caller.ticket(&world.pod_token(&pod).await?).await?);
    }

    let mut outsiders = Vec::new();
    for replica in world.controllers.iter() {
        caller.to.set_port(replica.address.port());
        for agent in 0..KEY_CONNECTIONS_OF_A_NAMESPACE {
            let ticket = &tickets[agent / KEY_CONNECTIONS_OF_A_POD];
            let hello = json!({"lock": LOCK, "agent": agent.to_string(), "token": "", "ticket": ticket, "keys": true});
            let (mut wire, _) = caller.greet(&hello).await?;
            wire.queue(&json!([{"beat": {"sent": 1, "binding": 1}}]))?;
            poll_fn(|context| wire.poll_flush(context)).await?;
            outsiders.push(wire);
        }
        let mut hello = hello(&files, "b")?;
        hello["keys"] = json!(true);
        ensure!(matches!(caller.greet(&hello).await?, (_, Message::Welcome(_))), "a candidate was refused");
        replica.process.wait_for_log("connections for keys").await?;
    }
    let (_, second) = world.member("c").await?;
    ensure!(is_busy(&second.try_lock("kept").await));
    Ok(hold.release()?)
}

#[tokio::test]
async fn a_burst_far_beyond_the_buffers_keeps_its_connection_and_its_order() -> Result<()> {
    let world = World::with(keys_mode(), |launcher| launcher.args(&["--log-level=debug"])).await?;
    let (_, keys) = world.member("a").await?;
    let mut requests = FuturesOrdered::new();
    requests.extend((0..20_000).map(|number| keys.lock(format!("{number:0100}"))));
    let holds: Vec<_> = timeout(PATIENCE, unconstrained(requests.try_collect())).await??;
    ensure!(holds.is_sorted_by_key(Hold::token));
    ensure!(!world.controllers[0].process.log().contains("connection ended"));
    Ok(())
}

#[tokio::test]
async fn a_member_that_floods_lies_or_stops_reading_harms_nobody() -> Result<()> {
    let world = World::with(keys_mode(), |launcher| launcher.args(&["--log-level=trace"])).await?;
    world.create_lock("leader", spec(json!({}))).await?;
    let (client, keys) = world.member("a").await?;
    let (term, hold) = (client.acquire("leader").await?, keys.lock("kept").await?);

    // The ids of another's holds mean nothing, and no release is counted twice.
    let mut rogue = raw_member(&world, "rogue").await?;
    let reader = keys.request(["read"]).shared().acquire().await?;
    rogue.queue(&json!([{"acquire": [1, {"keys": ["read"], "shared": true}]}]))?;
    rogue.queue_list((0..20).chain(0..20).map(|id| json!({"release": id})), FULL_FRAME)?;
    rogue.queue(&json!([{"restate": {"binding": 1}}, "restated", {"try": [2, {"keys": [""]}]}]))?;
    while timeout(PATIENCE, rogue.receive::<Value>()).await??["denied"]["denial"] != "KeyLength" {}
    ensure!(is_busy(&keys.try_lock("kept").await) && is_busy(&keys.try_lock("read").await));
    reader.release()?;

    let mut garbler = raw_member(&world, "garbler").await?;
    garbler.queue(&json!([{"acquire": ["private text", {"keys": ["k"]}]}]))?;
    timeout(PATIENCE, async { while garbler.receive::<Value>().await.is_ok() {} }).await?;

    // It reads nothing from here on.
    let flood = async {
        for frame in 0_u64.. {
            let requests = (0..).map(|id| json!({"try": [frame * 1000 + id, {"keys": ["kept"]}]}));
            if rogue.queue_list(requests, FULL_FRAME).is_err()
                || poll_fn(|cx| rogue.poll_flush(cx)).await.is_err()
            {
                break;
            }
            tokio::task::yield_now().await;
        }
        std::future::pending::<()>().await;
    };
    let goes_on = world.throughout(OVER_A_LEASE, "the others to go on", async || {
        keys.request(["fresh"]).acquire_within(PATIENCE).await?.release()?;
        ensure!(term.valid_for() > Duration::ZERO && hold.valid_for() > Duration::ZERO);
        Ok(())
    });
    tokio::select! { outcome = goes_on => outcome?, () = flood => {} }
    let members = async || {
        ensure!(world.status(LOCK).await?.members.len() == 1);
        Ok(())
    };
    world.eventually("the silent members to expire", members).await?;
    let log = world.controllers.first().context("no replica")?.process.log();
    ensure!(log.contains("connection ended") && !log.contains("private text"), "{log}");
    term.release().await;
    Ok(hold.release()?)
}
