//! What the suites on keys share.

pub mod delay;
mod etcd;
pub mod load;
mod lockers;
pub mod postgres;

use anyhow::Result;
pub use lockers::Service;
use serde_json::json;
use tenure::api::Reason;
use tenure_lab::{Controllers, Credentials, Lab};

pub const LOCK: &str = "orders";

/// Creates the lock and a pod, and waits until its keys can be granted.
pub async fn tenure(lab: &Lab, controllers: &Controllers) -> Result<(Service, Credentials)> {
    lab.ready_pod(LOCK, json!({})).await?;
    lab.create_lock(LOCK, json!({"mode": "Keys", "pods": [LOCK]})).await?;
    let files = lab.credentials(LOCK).await?;
    lab.wait_for_reason(LOCK, Reason::Idle).await?;
    let service = Service::Tenure {
        controllers: controllers.iter().map(|replica| replica.address.to_string()).collect(),
        token_file: files.token_file.clone(),
        ca_file: files.ca_file.clone(),
    };
    Ok((service, files))
}
