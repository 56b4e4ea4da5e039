//! Each limit is reached, is named when it is passed, and costs no hold.

use anyhow::{Result, ensure};
use serde_json::json;
use tenure_lab::{Sidecar, eventually, free_address, scratch_dir};

use crate::harness::{Raw, Request, Site, TENURE, fresh, key, lead, run};

async fn is_past_a_limit(raw: &Raw, request: &Request, limit: &str) -> Result<()> {
    let message = raw.fails(raw.ask(request).await?, "Limit").await?;
    ensure!(message.contains(limit), "{message:?} does not name {limit:?}");
    Ok(())
}

#[test]
fn a_connection_takes_10_000_holds_and_requests_and_a_sidecar_100_000() -> Result<()> {
    run(async {
        let logs = scratch_dir()?;
        let dev = Sidecar::dev(TENURE, &["--lease=10m"], logs.path()).await?;
        let mut full = Vec::new();
        for _ in 0..10 {
            // One lock would reach its own limit of waiters first.
            let (raw, lock) = (Raw::connect(&dev.socket).await?, fresh("lock"));
            let line =
                |id| format!(r#"{{"op":"lock","id":{id},"now":0,"lock":"{lock}","keys":["k"]}}"#) + "\n";
            let ids: Vec<_> = (0..10_000).map(|_| raw.id()).collect();
            raw.write(ids.iter().map(line).collect::<String>()).await?;
            raw.granted(ids[0]).await?;
            raw.is_quiet(ids[9_999]).await?;
            is_past_a_limit(&raw, &key(), "limit of 10000 ").await?;
            full.push((raw, ids));
        }
        let late = Raw::connect(&dev.socket).await?;
        is_past_a_limit(&late, &key(), "limit of 100000 ").await?;

        let (raw, ids) = &full[0];
        raw.release(ids[9_999]).await?;
        raw.still_holds(ids[0]).await?;
        late.hold(&key()).await.map(drop)
    })
}

#[test]
fn a_sidecar_takes_1_000_connections_and_lines_of_65_536_bytes() -> Result<()> {
    run(async {
        let logs = scratch_dir()?;
        let dev = Sidecar::dev(TENURE, &["--lease=10m"], logs.path()).await?;
        let served = async || {
            let raw = Raw::connect(&dev.socket).await?;
            raw.ping().await?;
            Ok(raw)
        };
        let mut open = Vec::new();
        for _ in 0..1_000 {
            // One that has just been closed, as was the lab's own, counts until the server has noticed.
            open.push(eventually("a connection", served).await?);
        }
        let hold = open[0].hold(&key()).await?;
        let error = Raw::connect(&dev.socket).await?.closed().await?;
        ensure!(error["kind"] == "Limit", "{error}");
        open.pop();
        eventually("a place to be free", served).await?;

        let ping = json!({"op": "ping", "id": open[0].id(), "now": 0}).to_string();
        open[0].write(format!("{ping:<65535}\n")).await?;
        open[0].still_holds(hold.id).await
    })
}

#[test]
fn a_sidecar_takes_32_keys_locks_and_256_requests_to_lead() -> Result<()> {
    run(async {
        let (cluster, pod) = (Site::real().await?.cluster()?, fresh("pod"));
        // With no controller to refuse them, requests wait, and the locks need not exist.
        let (files, nobody) = (cluster.create_pod(&pod).await?, free_address()?.to_string());
        let sidecar = cluster.lab.sidecar(&pod, &files, &nobody, &[]).await?;
        let raw = Raw::connect(&sidecar.socket).await?;
        let kinds: [(_, fn() -> Request); _] =
            [(32, || key().with("lock", fresh("lock"))), (256, || lead("job"))];
        for (limit, request) in kinds {
            let mut last = 0;
            for _ in 0..limit {
                last = raw.ask(&request()).await?;
            }
            is_past_a_limit(&raw, &request(), &format!("limit of {limit} ")).await?;
            raw.is_quiet(last).await?;

            raw.release(last).await?;
            eventually("its place to be free", async || raw.is_quiet(raw.ask(&request()).await?).await)
                .await?;
        }
        Ok(())
    })
}
