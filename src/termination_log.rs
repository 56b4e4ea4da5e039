//! Naming a process in its container's termination message, so that the kubelet's report proves its end.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use crate::api::AgentId;
use crate::api::names::termination_line;

pub const DEFAULT_PATH: &str = "/dev/termination-log";

/// A failure is ignored, since whoever follows this process then only waits longer.
pub fn sign(path: &Path, process: &AgentId) {
    // The kubelet makes its own file, so where that is missing nobody would read one.
    let chosen = path != Path::new(DEFAULT_PATH);
    let log = OpenOptions::new().append(true).create(chosen).open(path);
    let _ = log.and_then(|mut log| log.write_all(termination_line(process).as_bytes()));
}
