//! Good lines, damaged at random.

use anyhow::{Context, Result, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{KEYS, key, on_each_site};

const SEED: u64 = 1;
const LINES: u64 = 1000;

fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(..choices.len())].clone()
}

fn garbage(random: &mut StdRng, id: u64, agent_lock: &str) -> Vec<u8> {
    let odd = [
        json!(0),
        json!(-1),
        json!(1e300),
        json!(1_u64 << 53),
        json!(i64::MAX),
        json!(u64::MAX),
        Value::Null,
        json!(true),
        json!(""),
        json!("\0🔒"),
        json!("x".repeat(600)),
        json!([]),
        json!([[""], {}]),
        json!({"id": 1}),
    ];
    let op = pick(random, &["lock", "lock", "lead", "leader", "release", "ping"]);
    let lock = if op == "lock" { KEYS } else { agent_lock };
    let mut line = json!({"op": op, "id": id, "now": id, "lock": lock, "keys": ["garbage"], "waitMs": 1});
    for _ in 0..random.random_range(0..3) {
        line[pick(random, &["op", "id", "now", "lock", "keys", "shared", "waitMs", "new"])] =
            pick(random, &odd);
    }
    let mut bytes = line.to_string().into_bytes();
    let at = random.random_range(..bytes.len());
    match random.random_range(0..16) {
        0 => bytes.truncate(at),
        1 => bytes[at] = random.random(),
        2 => drop(bytes.splice(at..at, [b'['; 2000])),
        3 => drop(bytes.splice(at..at, *br"\ud800")),
        _ => {}
    }
    bytes.push(b'\n');
    bytes
}

#[test]
fn garbage_never_crashes_the_server_or_costs_another_connection_its_hold() -> Result<()> {
    on_each_site(async |site| {
        let ((pod, _), lock) = (site.victim_and_rival().await?, site.agent_lock()?);
        let (bystander, mut raw) = (pod.connect().await?, pod.connect().await?);
        let (kept, mut random) = (bystander.hold(&key()).await?, StdRng::seed_from_u64(SEED));
        for number in 0..LINES {
            let line = garbage(&mut random, number, &lock);
            let what =
                || format!("{:.200}\n{}", line.escape_ascii().to_string(), pod.sidecar.process.log_tail());
            raw.write(&line).await.with_context(what)?;
            // No damage gives a line this id.
            if raw.ping_as((1 << 52) + number).await.is_err() {
                raw.closed().await.with_context(what)?;
                raw = pod.connect().await.with_context(what)?;
            }
        }
        // A debug build survives the panic of a task, which would end a release build.
        let log = pod.sidecar.process.log();
        let panics: Vec<_> = log.lines().filter(|line| line.contains("panicked")).collect();
        ensure!(panics.is_empty(), "{panics:?}");
        bystander.still_holds(kept.id).await
    })
}
