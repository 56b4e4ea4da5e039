//! Agent mode, on the real controller, API server and Redis.

mod bad_input;
mod certificates;
mod client;
mod handover;
mod history;
mod install;
mod one_off;
mod outages;
mod pods;
mod protocol;
mod restores;
mod run;
mod sidecar;
mod stopping;
mod trees;
mod world;
