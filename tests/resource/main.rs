//! The `DistributedLock` resource as users meet it: through kubectl and a real API server.

mod names;
mod reading;
mod validation;

use anyhow::Result;
use serde_json::{Value, json};
use tenure_lab::Lab;

async fn lab() -> Result<Lab> {
    Lab::start(env!("CARGO_BIN_EXE_tenure")).await
}

fn manifest(name: &str, spec: &Value) -> String {
    json!({"apiVersion": "tenure.dev/v1", "kind": "DistributedLock", "metadata": {"name": name}, "spec": spec}).to_string()
}
