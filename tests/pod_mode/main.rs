//! Pod mode, with the real controller under the chart's RBAC. The lab plays the kubelet.
//!
//! Each test ends in `Scene::verdict`, which checks promises 1 and 2 at every change that it saw.
//! Times are asserted only as lower bounds: those are safety, and load cannot break them.

mod api_server;
mod bad_input;
mod endings;
mod grants;
mod handover;
mod labels;
mod observer;
mod operations;
mod replicas;
mod scene;
mod slots;
mod store;
mod webhook;
