//! What each operation does to a key, and what the board does.

use std::time::Duration;

use anyhow::{Result, anyhow};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenure::api::Token;
use tenure::store::Store;
use tenure_lab::Redis;
use tenure_rules::KeyOperation::{self, Release};
use tenure_rules::KeyReply::{Foreign, ForeignForever, Kept, Missing, OtherTerm, Taken, WrongType};

use crate::deployment::{Deployment, REDIS, command};
use crate::requests::{BOARD, CLAIM, EXTEND, LEASE, RENEW, ask, at, batch, connected, note, request};

async fn start() -> Result<(Redis, Store)> {
    let redis = Redis::start().await?;
    let store = connected(at(&redis.url())).await?;
    Ok((redis, store))
}

async fn expiry(redis: &Redis, key: &str) -> Result<Duration> {
    Ok(Duration::from_millis(redis.query(&["PTTL", key]).await?))
}

#[tokio::test]
async fn each_operation_changes_only_what_it_may() -> Result<()> {
    const OWN: Option<&str> = Some("tenure:uid:50");
    const OUTDATED: Option<&str> = Some("tenure:uid:9");
    let (redis, store) = start().await?;
    let mut cases = vec![
        (None, CLAIM, Taken, OWN),
        (None, RENEW, Taken, OWN),
        (None, EXTEND, Missing, None),
        (None, Release, Missing, None),
        (OWN, CLAIM, Kept, OWN),
        (OWN, RENEW, Kept, OWN),
        (OWN, EXTEND, Kept, OWN),
        (OWN, Release, Kept, None),
        (OUTDATED, KeyOperation::Claim(LEASE, Some(Token(9))), Taken, OWN),
        (OUTDATED, KeyOperation::Claim(LEASE, Some(Token(10))), ForeignForever, OUTDATED),
        (OUTDATED, CLAIM, ForeignForever, OUTDATED),
        (OUTDATED, RENEW, Taken, OWN),
        (OUTDATED, EXTEND, ForeignForever, OUTDATED),
        (OUTDATED, Release, ForeignForever, OUTDATED),
    ];
    let (own_ahead, outdated_ahead) = (Some("tenure:uid:50:ahead"), Some("tenure:uid:9:ahead"));
    cases.extend([
        (own_ahead, RENEW, Kept, OWN),
        (own_ahead, Release, Kept, None),
        (outdated_ahead, KeyOperation::Claim(LEASE, Some(Token(9))), Taken, OWN),
        (outdated_ahead, CLAIM, ForeignForever, outdated_ahead),
        (outdated_ahead, RENEW, Taken, OWN),
    ]);
    for value in [
        "tenure:uid:51",
        "tenure:uid:51:ahead",
        "tenure:uid:50:behind",
        "tenure:uid:100",
        "tenure:you:1",
        "tenure:uid:",
        "tenure:uid:1x",
        "1",
        "",
    ] {
        let operations = [CLAIM, RENEW, EXTEND, Release];
        cases.extend(operations.map(|operation| (Some(value), operation, ForeignForever, Some(value))));
    }
    for (before, operation, reply, after) in cases {
        redis.flush().await?;
        if let Some(value) = before {
            redis.query::<()>(&["SET", "key", value]).await?;
        }
        let case = format!("{operation:?} on {before:?}");
        assert_eq!(ask(&store, "key", 50, operation).await?, reply, "{case}");
        assert_eq!(redis.get("key").await?.as_deref(), after, "{case}");
        let left: i64 = command(&redis, "PTTL key").await?;
        assert_eq!(left > 0, after == OWN, "{case}");
    }
    Ok(())
}

#[tokio::test]
async fn a_foreign_value_is_reported_with_its_expiry_and_is_not_extended() -> Result<()> {
    let (redis, store) = start().await?;
    command::<()>(&redis, "SET key theirs PX 300000").await?;
    let Foreign(left) = ask(&store, "key", 1, CLAIM).await? else { panic!("the key is not foreign") };
    assert!(expiry(&redis, "key").await? <= left && left <= Duration::from_mins(5));
    Ok(())
}

#[tokio::test]
async fn a_claim_reports_a_term_that_is_not_known_to_be_over_and_leaves_its_key() -> Result<()> {
    let (redis, store) = start().await?;
    ask(&store, "key", i64::MAX - 1, CLAIM).await?;
    let reply = ask(&store, "key", i64::MAX, KeyOperation::Claim(LEASE, Some(Token(7)))).await?;
    assert!(matches!(reply, OtherTerm(token, left) if token.0 == i64::MAX - 1 && left <= LEASE), "{reply:?}");
    assert_eq!(redis.get("key").await?, Some(format!("tenure:uid:{}", i64::MAX - 1)));
    Ok(())
}

#[tokio::test]
async fn a_renewal_extends_the_key_and_a_late_one_never_shortens_it() -> Result<()> {
    let (redis, store) = start().await?;
    ask(&store, "key", 1, KeyOperation::Claim(LEASE / 4, None)).await?;
    assert!(expiry(&redis, "key").await? <= LEASE / 4);
    for operation in [RENEW, KeyOperation::Claim(LEASE / 4, None)] {
        assert_eq!(ask(&store, "key", 1, operation).await?, Kept);
        assert!(expiry(&redis, "key").await? > LEASE / 2);
    }
    Ok(())
}

#[tokio::test]
async fn only_a_renewal_with_a_higher_token_replaces_a_value_even_beyond_the_precision_of_lua() -> Result<()>
{
    let (redis, store) = start().await?;
    let mut random = StdRng::seed_from_u64(1);
    let mut pairs = vec![(i64::MAX - 1, i64::MAX), (i64::MAX, i64::MAX - 1), (9, 10), (10, 9)];
    pairs.extend((0..200).map(|_| {
        let first = (random.random_range(0..i64::MAX - 9) >> random.random_range(0..63)) + 4;
        (first, first + random.random_range(-3..=3))
    }));
    for (first, second) in pairs {
        redis.flush().await?;
        ask(&store, "key", first, CLAIM).await?;
        assert_eq!(ask(&store, "key", second, RENEW).await? == Taken, second > first, "{first}, {second}");
        assert_eq!(redis.get("key").await?, Some(format!("tenure:uid:{}", first.max(second))));
    }
    Ok(())
}

#[tokio::test]
async fn a_key_is_only_ever_text() -> Result<()> {
    let (redis, store) = start().await?;
    for key in ["two words", "line\r\nbreak", "'\"]]%d*", "{tag}ключ", "\0"] {
        assert_eq!(ask(&store, key, 1, CLAIM).await?, Taken);
        assert_eq!(redis.get(key).await?.as_deref(), Some("tenure:uid:1"));
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_key_fails_alone_and_answers_keep_their_order() -> Result<()> {
    let deployment = Deployment::standalone(REDIS).await?;
    let store = connected(deployment.options.clone()).await?;
    command::<()>(&deployment.servers[0], "RPUSH lock:3 item").await?;
    let mut requests = batch(1000, CLAIM);
    requests[5] = request("outside-the-acl", 1, CLAIM);

    let mut answers = store.run(&requests).await;
    assert!(answers.remove(5).is_err_and(|message| message.to_string().contains("ACL")));
    assert_eq!(answers.remove(3), Ok(WrongType));
    assert_eq!(answers, vec![Ok(Taken); 998]);
    assert_eq!(store.run(&[]).await, []);
    Ok(())
}

#[tokio::test]
async fn the_board_has_each_replicas_latest_note_and_skips_what_is_unreadable() -> Result<()> {
    let (redis, store) = start().await?;
    redis.query::<()>(&["HSET", BOARD, "junk", "not JSON", "b", r#"{"from":"old"}"#]).await?;
    let mut notes = store.post(BOARD, &note("b")).await.map_err(|message| anyhow!(message))?;
    notes.sort_by_key(|note| note.from.clone());
    assert_eq!(notes, [note("a"), note("b")]);
    assert!(expiry(&redis, BOARD).await? <= Duration::from_secs(10));
    Ok(())
}

#[tokio::test]
async fn the_board_stays_small_however_many_replicas_have_come_and_gone() -> Result<()> {
    let (redis, store) = start().await?;
    for replica in 0..100 {
        let own = note(&replica.to_string());
        assert!(store.post(BOARD, &own).await.is_ok_and(|notes| notes.contains(&own)));
        assert!(redis.query::<u32>(&["HLEN", BOARD]).await? <= 32);
        assert!(expiry(&redis, BOARD).await? > Duration::ZERO);
    }
    Ok(())
}
