//! Agent mode, on the real controller, API server and Redis.

mod bad_input;
mod busy_lock;
mod certificates;
mod client;
mod dead_ends;
mod handover;
mod history;
mod install;
mod limits;
mod members;
mod memory;
mod one_off;
mod outages;
mod pods;
mod protocol;
mod raw;
mod restores;
mod run;
mod sidecar;
mod slow_api;
mod stopping;
mod trees;
mod world;
