//! Requests, whose fields are the same for a driver and for the socket.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

/// The Keys lock of every site.
pub const KEYS: &str = "orders";

#[derive(Clone)]
pub struct Request(pub Value);

/// A name that no other scenario has.
pub fn fresh(prefix: &str) -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("{prefix}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

pub fn keys(keys: &[&str]) -> Request {
    Request(json!({"lock": KEYS, "keys": keys}))
}

/// A request for a fresh key.
pub fn key() -> Request {
    keys(&[&fresh("key")])
}

pub fn lead(lock: &str) -> Request {
    Request(json!({"lock": lock}))
}

impl Request {
    pub fn with(&self, field: &str, value: impl Into<Value>) -> Self {
        let mut request = self.clone();
        request.0[field] = value.into();
        request
    }

    pub fn shared(&self) -> Self {
        self.with("shared", true)
    }

    pub fn within(&self, millis: u64) -> Self {
        self.with("waitMs", millis)
    }

    pub fn once(&self) -> Self {
        self.within(0)
    }

    /// A request for the keys of both. While it waits for one, the other is busy, which shows that it is in line.
    pub fn and(&self, other: &Self) -> Self {
        let both = [self, other].into_iter().filter_map(|request| request.0["keys"].as_array());
        self.with("keys", both.flatten().cloned().collect::<Value>())
    }
}
