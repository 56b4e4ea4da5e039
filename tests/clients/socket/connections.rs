//! A hold belongs to its connection.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::try_join;
use serde_json::json;
use tenure_lab::{Sidecar, scratch_dir, throughout};

use crate::harness::{OVER_A_LEASE, Raw, TENURE, at_once, key, lead, on_each_site, run};

#[test]
fn a_close_after_half_a_line_releases_at_once_and_so_does_the_end_of_sending() -> Result<()> {
    on_each_site(async |site| {
        let rival = site.pods[1].connect().await?;
        for closes in [true, false] {
            let (raw, order, job) = (site.pods[0].connect().await?, key(), lead(&site.agent_lock()?));
            try_join(raw.hold(&order), raw.hold(&job)).await?;
            // It ends within a character.
            raw.write(b"{\"op\":\"lock\",\"id\":9,\"keys\":[\"\xf0\x9f").await?;
            if closes {
                drop(raw);
            } else {
                raw.shut_down_sending().await?;
            }
            at_once(rival.hold(&order)).await?;
            rival.hold(&job).await?;
        }
        Ok(())
    })
}

#[test]
fn a_release_ends_a_request_whose_grant_is_on_the_way() -> Result<()> {
    on_each_site(async |site| {
        let (raw, rival, order) = (site.pods[0].connect().await?, site.pods[1].connect().await?, key());
        for _ in 0..100 {
            raw.release(raw.ask(&order).await?).await?;
        }
        raw.ping().await?;
        rival.hold(&order).await.map(drop)
    })
}

#[test]
fn a_client_that_never_reads_delays_no_other_and_loses_no_hold() -> Result<()> {
    on_each_site(async |site| {
        let (deaf, neighbour, order) = (site.pods[0].connect().await?, site.pods[0].connect().await?, key());
        let hold = deaf.hold(&order).await?;
        // Their answers fill every buffer, and the padding then fills those of the other direction.
        let pings: Vec<_> = (0..10_000).map(|_| deaf.id()).collect();
        let line = |id| format!("{:<200}\n", json!({"op": "ping", "id": id, "now": 0}).to_string());
        let mut flood = pin!(deaf.write(pings.iter().map(line).collect::<String>()));

        let others_go_on = throughout(OVER_A_LEASE, "the neighbour to be served", async || {
            neighbour.release(neighbour.hold(&key()).await?.id).await?;
            neighbour.finds_busy(&order).await
        });
        tokio::select! {
            outcome = others_go_on => outcome?,
            outcome = &mut flood => bail!("the server buffers without limit, or hung up: {outcome:?}"),
        }

        let answers = async {
            for id in &pings {
                ensure!(deaf.next(*id).await?["event"] == "pong");
            }
            Ok(())
        };
        try_join(flood, answers).await?;
        deaf.still_holds(hold.id).await
    })
}

#[test]
fn renewals_that_a_client_leaves_unread_do_not_hold_up_its_release() -> Result<()> {
    run(async {
        let logs = scratch_dir()?;
        let dev = Sidecar::dev(TENURE, &["--lease=1s"], logs.path()).await?;
        let (deaf, rival, order) =
            (Raw::connect(&dev.socket).await?, Raw::connect(&dev.socket).await?, key());
        // Long ids make long renewals, which fill every buffer within about a second.
        for id in (1_u64 << 52..).take(2000) {
            let (_, mut line) = deaf.line(&key());
            line["id"] = id.into();
            deaf.send(&line).await?;
        }
        let hold = deaf.hold(&order).await?;
        throughout(Duration::from_secs(3), "the hold to go on", async || rival.finds_busy(&order).await)
            .await?;
        deaf.release(hold.id).await?;
        rival.hold(&order).await.map(drop)
    })
}
