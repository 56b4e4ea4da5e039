//! Lines that are wrong. Some cost the connection, and the others only the request.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::harness::{key, now, on_each_site, side_by_side};

#[test]
fn a_line_that_cannot_be_answered_closes_only_its_connection_whose_holds_last_until_their_time() -> Result<()>
{
    let oversized = format!("  {:<65535}\n", r#"{"op":"ping","id":9,"now":0}"#);
    let cases: [(&str, &[u8], &str); _] = [
        ("no JSON", b"lock orders\n", "JSON"),
        ("no object", b"[9,\"ping\",0]\n", "JSON"),
        ("no id", b"{\"op\":\"ping\",\"now\":0}\n", "id"),
        ("no UTF-8", b"{\"op\":\"leader\",\"id\":9,\"lock\":\"\xff\"}\n", "UTF-8"),
        ("oversized", oversized.as_bytes(), "65536"),
        ("the id of a hold", b"{\"op\":\"ping\",\"id\":0,\"now\":0}\n", "in use"),
        ("the id of a request", b"{\"op\":\"ping\",\"id\":1,\"now\":0}\n", "in use"),
    ];
    on_each_site(async |site| {
        let (bystander, taken) = (site.pods[0].connect().await?, key());
        let kept = bystander.hold(&taken).await?;
        side_by_side(cases.map(|case| case.0), async |name| {
            let (_, line, why) = cases.iter().find(|case| case.0 == name).context("no such case")?;
            let (raw, rival, order) = (site.pods[0].connect().await?, site.pods[1].connect().await?, key());
            let hold = raw.hold(&order).await?;
            raw.ask(&taken).await?;
            raw.write(line).await?;
            let error = raw.closed().await?;
            ensure!(error["message"].as_str().is_some_and(|message| message.contains(why)), "{error}");

            let until = raw.until(hold.id).await?;
            ensure!(rival.hold(&order).await?.token > hold.token);
            ensure!(now() >= until, "another has the key {} ms early", until.saturating_sub(now()));
            Ok(())
        })
        .await?;
        bystander.still_holds(kept.id).await
    })
}

#[test]
fn an_unknown_op_or_a_wrong_field_is_a_bad_request_and_the_connection_goes_on() -> Result<()> {
    on_each_site(async |site| {
        let raw = site.pods[0].connect().await?;
        let kept = raw.hold(&key()).await?;
        let wrong = [
            ("op", json!("steal")),
            ("op", json!(1)),
            ("now", json!("soon")),
            ("now", json!(-1)),
            ("lock", json!(["orders"])),
            ("keys", json!("order:1")),
            ("keys", json!([1])),
            ("shared", json!("yes")),
            ("waitMs", json!(-1)),
            ("waitMs", json!(0.5)),
        ];
        for (field, value) in wrong {
            let (id, mut line) = raw.line(&key());
            line[field] = value;
            raw.send(&line).await?;
            raw.fails(id, "BadRequest").await.with_context(|| line.to_string())?;
        }
        for field in ["op", "now", "lock", "keys"] {
            let (id, mut line) = raw.line(&key());
            line.as_object_mut().and_then(|fields| fields.remove(field));
            raw.send(&line).await?;
            let message = raw.fails(id, "BadRequest").await.with_context(|| line.to_string())?;
            ensure!(message.contains(field), "{message:?} does not name {field}");
        }
        raw.hold(&key().with("waitMs", Value::Null)).await?;
        raw.still_holds(kept.id).await
    })
}

#[test]
fn releasing_twice_or_the_id_of_another_connection_changes_nothing() -> Result<()> {
    on_each_site(async |site| {
        let (raw, neighbour, order) = (site.pods[0].connect().await?, site.pods[0].connect().await?, key());
        let first = raw.hold(&order).await?;
        raw.release(first.id).await?;
        let second = raw.hold(&order.once()).await?;

        raw.release(first.id).await?;
        raw.release(1 << 53).await?;
        neighbour.release(second.id).await?;
        neighbour.ping().await?;
        raw.is_quiet(first.id).await?;
        raw.still_holds(second.id).await?;
        neighbour.finds_busy(&order).await
    })
}
