use std::collections::BTreeSet;
use std::process::Command;

use tenure_simulator::{Options, fault_names, run};

fn passes(seed: u64) -> Vec<&'static str> {
    let run = run(seed, Options::default());
    assert_eq!(run.violation, None, "for the trace: cargo run -p tenure-simulator -- --seed {seed}");
    run.counts.into_keys().collect()
}

#[test]
fn the_first_seeds_fire_every_fault_and_break_no_promise() {
    let fired: BTreeSet<_> = (0..2000).flat_map(passes).collect();
    let missing: Vec<_> = fault_names().filter(|name| !fired.contains(name)).collect();
    assert!(missing.is_empty(), "never fired: {missing:?}");
}

#[test]
fn the_seeds_that_catch_mutants_pass_on_the_real_rules() {
    let lines = include_str!("../../seeds.txt").lines();
    let seeds: BTreeSet<u64> = lines.map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
    assert!(!seeds.is_empty());
    for seed in seeds {
        passes(seed);
    }
}

#[test]
fn a_seed_replays_exactly_with_or_without_a_trace() {
    for seed in 0..20 {
        let [plain, traced, again] = [false, true, true].map(|trace| run(seed, Options { trace }));
        assert_eq!((plain.counts, plain.simulated), (traced.counts, traced.simulated));
        assert!(!traced.trace.is_empty() && traced.trace == again.trace, "seed {seed}");
    }
}

#[test]
fn every_mutant_still_matches_the_sources() {
    let output =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/mutants")).arg("--check").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
