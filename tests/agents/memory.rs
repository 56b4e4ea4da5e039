//! A replica's memory when agents fill every limit at once. `docs/sizing.md` has the result.

use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tenure_io::wire::{MAX_HELLO, MAX_REPORT, Wire};
use tenure_lab::{Replica, Verdict, run};
use tenure_protocol::keys::limits::{KEYS_IN_A_REQUEST, LARGEST_FRAME, MEMBERS_IN_A_POD};
use tokio::io::AsyncWriteExt;
use tokio::task::{JoinSet, yield_now};

use crate::raw::{Caller, KEY_CONNECTIONS_OF_A_NAMESPACE, Stream, frame, hello_for_missing_lock, report};
use crate::world::{LOCK, World, spec};

const CONNECTIONS: usize = 11_000;
const PODS: usize = 7;
/// Enough to take the share of their namespace.
const KEY_LOCKS: usize = 12;
const MIB: u64 = 1 << 20;
/// What the kernel keeps for a socket besides its buffers, rounded up.
const SOCKET: u64 = 4096;
const FLOOD: Duration = Duration::from_secs(50);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes two minutes, `ss`, and 16,000 open files"]
async fn the_worst_case_fits_the_charts_limit() -> Result<()> {
    let world = World::proxied().await?;
    let replica = &world.controllers[0];
    let mut caller = Caller::new(&world, &world.pod("a").await?)?;
    let mut tickets = Vec::new();
    for pod in (0..PODS).map(|number| format!("{number:0253}")) {
        world.create_pod(&pod, json!({"spec": {"hostname": "long"}})).await?;
        tickets.push(caller.ticket(&world.pod_token(&pod).await?).await?);
    }
    println!("idle: {:?} MiB", measure(replica).await?);

    (caller.cramped, caller.tls.max_fragment_size) = (true, None);
    let open = |number: usize| open(&caller, hello_for_missing_lock(&tickets[number % PODS], number));
    let crowd: Vec<_> = stream::iter(0..CONNECTIONS).map(open).buffer_unordered(32).try_collect().await?;
    world.connected(CONNECTIONS as u64).await?;
    println!("each with most of a frame sent: {:?} MiB", measure(replica).await?);

    let requests = &replica.faults().requests;
    requests.set(|call| if call.writes("/tokenreviews") { Verdict::Hang } else { Verdict::Pass });
    let mut tasks = JoinSet::new();
    for stream in crowd {
        tasks.spawn(flood(stream));
    }
    for number in 0..1600 {
        caller.from = Ipv4Addr::new(127, 0, 1, u8::try_from(number % 16)? + 1);
        tasks.spawn(loiter(caller.clone(), number < 512));
    }
    ensure!(peak(replica, FLOOD).await? < 512);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes two minutes, and `ss`"]
async fn a_namespace_at_every_limit_of_keys_fits_its_half_of_the_charts_limit() -> Result<()> {
    // A member that stops reading loses its lease, which must not happen before all have stopped.
    let lock = json!({"mode": "Keys", "leaseDurationSeconds": 50});
    let world = World::with(lock.clone(), |launcher| launcher).await?;
    let replica = &world.controllers[0];
    let lock_name = |number: usize| format!("keys-{}", number % KEY_LOCKS);
    for number in 0..KEY_LOCKS {
        world.create_lock(&lock_name(number), spec(lock.clone())).await?;
    }
    let caller = Caller::new(&world, &world.pod("a").await?)?;
    let mut tickets = Vec::new();
    for pod in (0..KEY_CONNECTIONS_OF_A_NAMESPACE / MEMBERS_IN_A_POD).map(|it| format!("pod-{it}")) {
        world.pod(&pod).await?;
        tickets.push(caller.ticket(&world.pod_token(&pod).await?).await?);
    }
    let probe = world.client(&world.credentials("a").await?).keys(&lock_name(0));
    probe.lock("the wait for lost members is over").await?.release()?;
    probe.close().await;
    println!("idle: {:?} MiB", measure(replica).await?);

    let join = |number: usize| {
        let ticket = &tickets[number / MEMBERS_IN_A_POD];
        caller.join_keys(
            json!({"lock": lock_name(number), "agent": number.to_string(), "token": "", "ticket": ticket}),
        )
    };
    let members: Vec<_> =
        stream::iter(0..KEY_CONNECTIONS_OF_A_NAMESPACE).map(join).buffer_unordered(64).try_collect().await?;
    println!("all have joined: {:?} MiB", measure(replica).await?);
    let _floods: JoinSet<_> = members.into_iter().enumerate().map(hoard).collect();
    let peak = peak(replica, FLOOD).await?;
    let metrics = replica.metrics().await?;
    ensure!(metrics.count("tenure_holds_denied_total", "Memory") > 0, "the memory for keys never filled");
    ensure!(peak < 512);
    Ok(())
}

/// Takes more than its share of fresh keys, and then draws denials in the largest frames. It reads no answer.
async fn hoard((member, mut wire): (usize, Wire<Stream>)) -> Result<()> {
    for id in 1..=30 {
        let keys: Vec<_> =
            (0..KEYS_IN_A_REQUEST).map(|key| format!("{member:04}:{id:020}:{key:06}")).collect();
        wire.queue(&json!([{"beat": {"sent": id + 1, "binding": 0}}, {"try": [id, {"keys": keys}]}]))?;
        poll_fn(|context| wire.poll_flush(context)).await?;
        yield_now().await;
    }
    let without_keys = json!(vec![json!({"try": [0, {"keys": []}]}); 100]).to_string();
    let largest = frame(format!("{without_keys:LARGEST_FRAME$}"));
    for _ in 0..200 {
        wire.stream_mut().write_all(&largest).await?;
        yield_now().await;
    }
    std::future::pending().await
}

/// The most MiB that the process has had in this time, and the most of its sockets, added up.
async fn peak(replica: &Replica, time: Duration) -> Result<u64> {
    let (start, mut peak) = (Instant::now(), [0; 2]);
    while start.elapsed() < time {
        let now = measure(replica).await?;
        println!("flooding: {now:?} MiB");
        peak = [peak[0].max(now[0]), peak[1].max(now[1])];
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    println!("peak of the process and of its sockets: {peak:?} MiB");
    Ok(peak[0] + peak[1])
}

/// Sends the largest hello, a report, and all but the last byte of the largest report.
async fn open(caller: &Caller, hello: Value) -> Result<Wire<Stream>> {
    let mut wire = Wire::new(caller.connect().await?);
    let (hello, first) = (hello.to_string(), report(1, "waiting").to_string());
    let bytes =
        [frame(format!("{hello:MAX_HELLO$}")), frame(&first), frame(format!("{first:MAX_REPORT$}"))].concat();
    wire.stream_mut().write_all(&bytes[..bytes.len() - 1]).await?;
    wire.stream_mut().flush().await?;
    wire.receive::<Value>().await?;
    Ok(wire)
}

/// Draws one notice after another, and reads none.
async fn flood(mut wire: Wire<Stream>) -> Result<()> {
    let stream = wire.stream_mut();
    stream.write_all(b" ").await?;
    for round in 1..100 {
        let reports = (0..20).map(|number| {
            let mut report = report(round * 20 + number, "waiting");
            report["finished"] = report["sent"].clone();
            frame(report.to_string())
        });
        stream.write_all(&reports.collect::<Vec<_>>().concat()).await?;
        stream.flush().await?;
    }
    std::future::pending().await
}

/// Stays in the lobby, or in the queue for reviews, and comes back when it is turned out.
async fn loiter(caller: Caller, finishes_hello: bool) -> Result<()> {
    let hello = frame(json!({"lock": LOCK, "agent": "x", "token": "x".repeat(MAX_HELLO - 64)}).to_string());
    for _ in 0..10 {
        let stay = async {
            let mut stream = caller.connect().await?;
            stream.write_all(&hello[..hello.len() - usize::from(!finishes_hello)]).await?;
            stream.flush().await?;
            anyhow::Ok(stream)
        };
        let _stream = stay.await;
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    Ok(())
}

/// The MiB of the process and of its agents' sockets. Both count against a container's limit.
async fn measure(replica: &Replica) -> Result<[u64; 2]> {
    let mut ss = Command::new("ss");
    ss.args(["-tmnH", "sport", "=", &format!(":{}", replica.address.port())]);
    let mut kernel = 0;
    for socket in run(ss, "").await?.success()?.split("skmem:(").skip(1) {
        let field = |name| socket.split(',').find_map(|it| it.strip_prefix(name)?.parse::<u64>().ok());
        // Received, queued to send, and set aside for either.
        kernel +=
            SOCKET + ["r", "w", "f"].map(field).into_iter().sum::<Option<u64>>().context("no figures")?;
    }
    Ok([replica.process.resident_bytes()? / MIB, kernel / MIB])
}
