//! The rules that `rule!` names, and what goes wrong without each.
//!
//! `mutants.txt` has a line for each rule: its name, then a seed and the check that this seed fails without it, or
//! the word `scenario` if a test that `tests/rules/scenarios.rs` lists shows the need instead.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use crate::{Check, Options, run};

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/mutants.txt");
/// The simulator's models have rules too: those that Redis, the API server or the code around the rules enforce.
const SOURCES: [&str; 5] = [
    "../../crates/protocol/src/contender.rs",
    "../../crates/protocol/src/countdown.rs",
    "../../crates/protocol/src/keys",
    "../../crates/rules/src",
    "src/models",
];

/// What shows that a rule is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Catch {
    /// Without the rule, this seed fails this check.
    Seed(u64, Check),
    /// A scripted test fails without it.
    Scenario,
}

/// The name of every rule in the sources.
pub fn named_rules() -> io::Result<BTreeSet<String>> {
    let mut pending: Vec<_> = SOURCES.map(|path| Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).into();
    let mut names = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?);
            continue;
        }
        let source = fs::read_to_string(path)?;
        let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        names
            .extend(code.split("rule!(").skip(1).filter_map(|call| Some(call.split('"').nth(1)?.to_owned())));
    }
    Ok(names)
}

/// Reads `mutants.txt`.
pub fn recorded() -> io::Result<BTreeMap<String, Catch>> {
    let parse = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [name, "scenario"] => Some((name.to_owned(), Catch::Scenario)),
        [name, seed, check] => Some((name.to_owned(), Catch::Seed(seed.parse().ok()?, check.parse().ok()?))),
        _ => None,
    };
    let unreadable = |line: &str| io::Error::other(format!("{TABLE} has an unreadable line: {line}"));
    fs::read_to_string(TABLE)?.lines().map(|line| parse(line).ok_or_else(|| unreadable(line))).collect()
}

/// Rewrites `mutants.txt`.
pub fn record(catches: &BTreeMap<String, Catch>) -> io::Result<()> {
    let line = |(name, catch): (&String, &Catch)| match catch {
        Catch::Seed(seed, check) => format!("{name} {seed} {check}\n"),
        Catch::Scenario => format!("{name} scenario\n"),
    };
    fs::write(TABLE, catches.iter().map(line).collect::<String>())
}

/// The first of these seeds that fails a check without the rule, and none with it.
pub fn search(rule: &'static str, seeds: impl IntoIterator<Item = u64>) -> Option<Catch> {
    seeds.into_iter().find_map(|seed| {
        let check = run(seed, Options { without: Some(rule), ..Options::default() }).violation?.check;
        // An assertion in the rules only repeats them, and does not show that anything would go wrong.
        let counts = check != Check::Panic && run(seed, Options::default()).violation.is_none();
        counts.then_some(Catch::Seed(seed, check))
    })
}
