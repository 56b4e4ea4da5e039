//! Leader election and locks for Kubernetes, backed by Redis.
//!
//! Programs that want a lock need only [`agent`], which is the crate `tenure-client`; depending on that alone
//! builds much less. The other modules make up the `tenure` binary, and are public for its tests; they may change
//! in any release.

#![cfg_attr(
    not(target_os = "linux"),
    expect(dead_code, unused_imports, reason = "only `run` and `probe` use some parts")
)]

pub mod cli;
pub mod cluster;
pub mod controller;
pub mod inject;
pub mod listening;
mod loopback;
mod messages;
pub mod naming;
mod narrator;
mod ration;
mod readiness;
mod sidecar;
pub mod store;
mod supervisor;
mod termination_log;

pub use tenure_client as agent;
pub use tenure_rules::api;
