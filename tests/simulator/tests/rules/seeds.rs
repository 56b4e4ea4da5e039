use std::collections::BTreeSet;

use tenure_simulator::{FIRST_FOUNDING_SEED, FIRST_KEYS_SEED, FIRST_ROLLOUT_SEED, Options, fault_names, run};

fn passes(seed: u64) -> Vec<&'static str> {
    let run = run(seed, Options::default());
    assert_eq!(run.violation, None, "for the trace: cargo run -p tenure-simulator -- --seed {seed}");
    run.counts.into_keys().collect()
}

#[test]
fn the_first_seeds_fire_every_fault_and_break_no_promise() {
    let fired: BTreeSet<_> = (0..2000)
        .chain(FIRST_KEYS_SEED..FIRST_KEYS_SEED + 500)
        .chain(FIRST_ROLLOUT_SEED..FIRST_ROLLOUT_SEED + 200)
        .chain(FIRST_FOUNDING_SEED..FIRST_FOUNDING_SEED + 100)
        .flat_map(passes)
        .collect();
    let missing: Vec<_> = fault_names().filter(|name| !fired.contains(name)).collect();
    assert!(missing.is_empty(), "never fired: {missing:?}");
}

#[test]
fn members_join_again_after_their_removal_has_landed_unanswered() {
    assert!(passes(FIRST_KEYS_SEED + 20_025_312).contains(&"seen: request served, outcome unknown"));
}

#[test]
fn a_member_that_has_lost_every_record_and_outlasts_a_shorter_lease_is_excused() {
    assert!(passes(FIRST_KEYS_SEED + 240_014_260).iter().any(|it| it.contains("every record of a member")));
}

#[test]
fn a_seed_replays_exactly_with_or_without_a_trace() {
    for seed in (0..20).chain(FIRST_KEYS_SEED..FIRST_KEYS_SEED + 10) {
        let [plain, traced, again] =
            [false, true, true].map(|trace| run(seed, Options { trace, without: None }));
        assert_eq!((plain.counts, plain.simulated), (traced.counts, traced.simulated));
        assert!(!traced.trace.is_empty() && traced.trace == again.trace, "seed {seed}");
    }
}
