use std::collections::BTreeSet;
use std::panic::catch_unwind;

use tenure_protocol::mutants::take_out;
use tenure_simulator::mutants::{Catch, named_rules, recorded, search};

use crate::scenarios;

const CURE: &str = "run `make mutants`, which finds a seed for each rule";

#[test]
fn every_rule_has_a_seed_or_a_scenario() {
    let recorded = recorded().unwrap();
    assert_eq!(named_rules().unwrap(), recorded.keys().cloned().collect(), "{CURE}");
    let by_scenario = recorded.iter().filter(|(_, catch)| **catch == Catch::Scenario);
    let by_scenario: BTreeSet<_> = by_scenario.map(|(rule, _)| rule.as_str()).collect();
    assert_eq!(by_scenario, scenarios::all().map(|(rule, _)| *rule).collect());
}

#[test]
fn each_recorded_seed_passes_with_its_rule_and_fails_without() {
    for (rule, catch) in recorded().unwrap() {
        if let Catch::Seed(seed, _) = catch {
            assert_eq!(search(rule.clone().leak(), [seed]), Some(catch), "{rule}: {CURE}");
        }
    }
}

#[test]
fn each_scenario_passes_with_its_rule_and_fails_without() {
    let mut wrong = Vec::new();
    for (rule, scenario) in scenarios::all() {
        wrong.extend(catch_unwind(scenario).is_err().then(|| format!("fails with {rule}")));
        take_out(Some(rule));
        wrong.extend(catch_unwind(scenario).is_ok().then(|| format!("passes without {rule}")));
        take_out(None);
    }
    assert!(wrong.is_empty(), "a scenario {wrong:#?}");
}
