//! Text for a terminal, and for a reader that may have gone away.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{ColumnConstraint, Table, Width, presets};

/// Stands in an empty cell.
pub const NONE: &str = "-";
const GAP: u16 = 3;

/// Writes to standard output, and returns whether anyone still reads it.
pub fn print(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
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
