//! Runs many seeds, or traces one.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use tenure_simulator::{Options, excuse_names, fault_names, run};

const TRACE_LINES_SHOWN: usize = 60;

/// Runs Tenure's rules in virtual time, under seeded faults.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only this seed, and print its whole trace.
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// List every failing seed, with no trace, instead of stopping at the first.
    #[arg(long)]
    keep_going: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let passed = match arguments.seed {
        Some(seed) => replay(seed, usize::MAX),
        None => sweep(&arguments),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64, most_lines: usize) -> bool {
    let run = run(seed, Options { trace: true });
    let skipped = run.trace.lines().count().saturating_sub(most_lines);
    run.trace.lines().skip(skipped).for_each(|line| println!("{line}"));
    if skipped > 0 {
        println!("For the {skipped} lines before these, run with --seed {seed}.");
    }
    run.violation.inspect(|violation| println!("seed {seed} fails {violation}")).is_none()
}

fn sweep(arguments: &Arguments) -> bool {
    let started = Instant::now();
    let mut counts: BTreeMap<_, u64> = fault_names().chain(excuse_names()).map(|name| (name, 0)).collect();
    let (mut simulated, mut failures) = (Duration::ZERO, 0);
    for seed in arguments.from..arguments.from.saturating_add(arguments.seeds) {
        let run = run(seed, Options::default());
        simulated += run.simulated;
        for (name, count) in run.counts {
            *counts.entry(name).or_default() += count;
        }
        let Some(violation) = run.violation else { continue };
        if !arguments.keep_going {
            replay(seed, TRACE_LINES_SHOWN);
            return false;
        }
        println!("seed {seed} fails {violation}");
        failures += 1;
    }
    for (name, count) in counts {
        println!("{count:>10}  {name}");
    }
    let (hours, took) = (simulated.as_secs_f64() / 3600.0, started.elapsed());
    println!("{} seeds, {failures} failed: {hours:.1} simulated hours in {took:.1?}", arguments.seeds);
    failures == 0
}
