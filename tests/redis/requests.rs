//! Short ways to ask a store, and to wait for its answers.

use std::time::Duration;

use anyhow::{Result, ensure};
use tenure::api::{LockId, Token};
use tenure::store::{Options, Store};
use tenure_lab::eventually;
use tenure_rules::{KeyOperation, KeyReply, KeyRequest, Note, StoreFault};

/// Long enough that no key expires during a test.
pub const LEASE: Duration = Duration::from_mins(10);
pub const CLAIM: KeyOperation = KeyOperation::Claim(LEASE, None);
pub const RENEW: KeyOperation = KeyOperation::Renew(LEASE);
pub const EXTEND: KeyOperation = KeyOperation::Extend(LEASE);
pub const BOARD: &str = "tenure:test:replicas";

pub fn at(url: &str) -> Options {
    Options { redis_url: Some(url.to_owned()), ..Options::default() }
}

/// A request whose value is `tenure:uid:<token>`.
pub fn request(key: &str, token: i64, operation: KeyOperation) -> KeyRequest {
    let lock = LockId { namespace: "namespace".into(), name: "name".into() };
    KeyRequest { lock, key: key.to_owned(), uid: "uid".into(), token: Token(token), operation, ahead: false }
}

/// Requests for `lock:0`, `lock:1` and so on, with token 1.
pub fn batch(count: usize, operation: KeyOperation) -> Vec<KeyRequest> {
    (0..count).map(|number| request(&format!("lock:{number}"), 1, operation)).collect()
}

pub fn note(from: &str) -> Note {
    Note { from: from.to_owned(), ..Note::default() }
}

pub async fn ask(store: &Store, key: &str, token: i64, operation: KeyOperation) -> Result<KeyReply> {
    store.run(&[request(key, token, operation)]).await.remove(0).map_err(anyhow::Error::from)
}

/// Waits until every request is answered in one call.
pub async fn served(store: &Store, requests: &[KeyRequest]) -> Result<Vec<KeyReply>> {
    eventually("Redis to serve every key", async || {
        store.run(requests).await.into_iter().collect::<Result<_, _>>().map_err(anyhow::Error::from)
    })
    .await
}

/// Waits until the health check passes.
pub async fn healthy(store: &Store) -> Result<()> {
    let post = async || store.post(BOARD, &note("a")).await.map(drop).map_err(anyhow::Error::from);
    eventually("a healthy store", post).await
}

/// A store that has passed its health check.
pub async fn connected(options: Options) -> Result<Store> {
    let store = Store::new(options)?;
    healthy(&store).await?;
    Ok(store)
}

/// Waits until the health check and a claim fail with one and the same message, which contains `phrase`.
pub async fn fails_with(store: &Store, phrase: &str) -> Result<StoreFault> {
    eventually(&format!("the fault {phrase:?}"), async || {
        let post = store.post(BOARD, &note("a")).await;
        let claim =
            store.run(&[request(&format!("lock:{}", rand::random::<u64>()), 1, CLAIM)]).await.remove(0);
        let (Err(post), Err(claim)) = (&post, &claim) else { anyhow::bail!("got {post:?} and {claim:?}") };
        ensure!(post == claim && post.to_string().contains(phrase), "got {post:?} and {claim:?}");
        Ok(post.clone())
    })
    .await
}
