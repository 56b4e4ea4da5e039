//! Printing: tables, documents, and a reader that may have gone away.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{ColumnConstraint, Table, Width, presets};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::api::DistributedLock;

/// Stands in an empty cell.
pub const NONE: &str = "-";
const GAP: u16 = 3;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// Documents can be joined into a stream.
    pub fn document(self, value: &impl Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => format!("---\n{}", serde_yaml::to_string(value)?),
        })
    }
}

/// Writes to standard output, and returns whether anyone still reads it.
pub fn print(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Writes a line to standard error, if that is possible.
pub fn note(line: &str) {
    writeln!(io::stderr(), "{}", plain(line)).ok();
}

/// Text from the cluster, with nothing in it that could steer a terminal or forge a line.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Aligns rows as kubectl does. Columns never shrink, so that later rows line up with earlier ones.
#[derive(Default)]
pub struct Columns(Vec<u16>);

impl Columns {
    pub fn align<R: Into<comfy_table::Row>>(&mut self, rows: impl IntoIterator<Item = R>) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).add_rows(rows);
        let needed = table.column_max_content_widths();
        self.0.resize(self.0.len().max(needed.len()), 0);
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.0).zip(needed) {
            *width = needed.saturating_add(GAP).max(*width);
            column
                .set_padding((0, GAP))
                .set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(*width)));
        }
        table.lines().flat_map(|line| [plain(line.trim_end()), "\n".to_owned()]).collect()
    }
}

/// How long ago that was; zero if this machine's clock is behind.
pub fn elapsed(since: Timestamp) -> Duration {
    Timestamp::now().duration_since(since).try_into().unwrap_or_default()
}

pub fn age(since: Timestamp) -> String {
    roughly(elapsed(since))
}

/// A duration in its largest unit, such as `3h`.
pub fn roughly(duration: Duration) -> String {
    let text = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    text.split(' ').next().unwrap_or_default().to_owned()
}

/// The command that shows this lock, whatever the namespace of the user's context.
pub fn status_command(lock: &DistributedLock) -> String {
    format!("`tenure status -n {} {}`", lock.namespace().unwrap_or_default(), lock.name_any())
}
