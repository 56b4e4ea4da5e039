//! `tenure keys`

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde::Serialize;
use tenure_client::{Listed, Token};

use super::options::{self, Connection};
use super::{block_on, say};
use crate::cli::terminal::{Columns, NONE, print};

#[derive(clap::Args)]
pub struct Args {
    /// The lock, in the pod's namespace.
    #[arg(long, env = "TENURE_LOCK", value_name = "NAME", value_parser = options::lock_name)]
    lock: String,
    /// Print one JSON object a line, in place of a table.
    #[arg(long, env = "TENURE_JSON")]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// One key of a hold or a waiter.
#[derive(Serialize)]
struct Row<'a> {
    key: &'a str,
    state: &'static str,
    access: &'static str,
    pod: &'a str,
    member: &'a str,
    token: Option<Token>,
}

impl Row<'_> {
    fn cells(&self) -> [String; 6] {
        // Quotes and escapes keep two keys apart that differ only in what a terminal does not show.
        let is_plain = self.key.chars().all(|it| it.is_ascii_graphic() && it != '"');
        let key = if is_plain { self.key.to_owned() } else { format!("{:?}", self.key) };
        let token = self.token.map_or(NONE.to_owned(), |token| token.to_string());
        [key, self.state.into(), self.access.into(), self.pod.into(), self.member.into(), token]
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (lock, token) = (&args.lock, args.connection.token_file());
    // On a laptop, the first failure would otherwise be that of the controller's name.
    ensure!(
        token.exists(),
        "there is no token at {}: run this in a pod of lock {lock}, with `kubectl exec`, or set --token-file",
        token.display()
    );
    let listing = block_on(async {
        args.connection
            .client()
            .list_keys(lock)
            .await
            .with_context(|| format!("cannot list the keys of lock {lock}"))
    })?;
    if listing.is_partial {
        say(format_args!(
            "a member has yet to say what it holds, so the list may be short: see `tenure status {lock}`"
        ));
    }
    let rows = rows(&listing.entries);
    if rows.is_empty() && !args.json {
        say(format_args!("no key of lock {lock} is held"));
        return Ok(ExitCode::SUCCESS);
    }
    let mut text = String::new();
    if args.json {
        for row in &rows {
            writeln!(text, "{}", serde_json::to_string(row)?)?;
        }
    } else {
        let header = ["KEY", "STATE", "ACCESS", "POD", "MEMBER", "TOKEN"].map(str::to_owned);
        text = Columns::default().align([header].into_iter().chain(rows.iter().map(Row::cells)));
    }
    print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// By key: its holders, and then its waiters in the order of their turns.
fn rows(entries: &[Listed]) -> Vec<Row<'_>> {
    let mut keys: Vec<_> =
        entries.iter().flat_map(|entry| entry.scope.keys.iter().map(move |key| (key, entry))).collect();
    keys.sort_by_key(|(key, entry)| (*key, entry.arrival, entry.token));
    let rows = keys.into_iter().map(|(key, entry)| Row {
        key,
        state: if entry.token.is_some() { "held" } else { "waiting" },
        access: if entry.scope.shared { "shared" } else { "exclusive" },
        pod: &entry.pod,
        member: &entry.agent,
        token: entry.token,
    });
    rows.collect()
}
