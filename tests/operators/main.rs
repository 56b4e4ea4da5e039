//! `status`, `handover`, `release`, `doctor` and `completions`, against the real programs.

mod doctor;
mod handover;
mod plugin;
mod release;
mod status;
mod support;
