use std::collections::{BTreeMap, BTreeSet};

use tenure_protocol::Stance;
use tenure_rules::api::{LockSpec, Mode, Operator, PodMode, Requirement, Selector, Takeover};
use tenure_rules::{Input, Life, Pod, Priority, SessionId};
use tenure_simulator::Dice;

use crate::bench::{Bench, ready_pod};

const KEYS: [&str; 3] = ["app", "tier", "zone"];
const VALUES: [&str; 3] = ["x", "y", ""];

fn every_pod() -> LockSpec {
    let absent = Requirement { key: "none".into(), operator: Operator::DoesNotExist, values: Vec::new() };
    let selector = Selector { match_expressions: vec![absent], ..Selector::default() };
    LockSpec { selector: Some(selector), ..LockSpec::default() }
}

#[test]
fn pods_rank_by_priority_then_cordon_then_age() {
    let pod = |name, priority, node: &str, created| Pod {
        priority,
        node: Some(node.into()),
        created,
        ..ready_pod(name)
    };
    let (low, usual, high) = (Priority::Of(-1), Priority::Of(0), Priority::Of(1));
    let named = LockSpec { pods: vec!["b".into(), "a".into()], ..LockSpec::default() };
    for (why, spec, loser, winner) in [
        ("priority first", every_pod(), pod("a", usual, "open", 2), pod("b", high, "cordoned", 1)),
        ("then no cordon", every_pod(), pod("a", usual, "cordoned", 2), pod("b", usual, "open", 1)),
        ("then the newest", every_pod(), pod("a", usual, "open", 1), pod("b", usual, "open", 2)),
        ("malformed is 0", every_pod(), pod("a", low, "open", 2), pod("b", Priority::Malformed, "open", 1)),
        ("a list ignores the rest", named.clone(), pod("a", high, "open", 2), pod("b", low, "cordoned", 1)),
        ("unready", named.clone(), Pod { life: Life::Running, ..ready_pod("b") }, ready_pod("a")),
        ("terminating", named, Pod { terminating: Some(30), ..ready_pod("b") }, ready_pod("a")),
    ] {
        let mut bench = Bench::new();
        bench.handle(Input::Cordon("cordoned".into(), true));
        bench.put_pod(loser);
        bench.put_pod(winner.clone());
        bench.put_lock("lock", spec);
        assert_eq!(bench.status("lock").holder, Some(winner.name), "{why}");
    }
}

#[test]
fn agents_of_equal_priority_are_served_in_order_of_arrival() {
    let mut bench = Bench::new();
    let spec = LockSpec { mode: Mode::Agent, slots: 3, ..every_pod() };
    bench.put_lock("lock", LockSpec { suspend: true, ..spec.clone() });
    for (session, (name, priority)) in (0..).map(SessionId).zip([("c", 0), ("a", 0), ("d", 1), ("b", 0)]) {
        bench.put_pod(Pod { priority: Priority::Of(priority), ..ready_pod(name) });
        bench.connect(session, "lock", name, "agent");
        bench.report(session, Stance::Waiting);
    }
    bench.put_lock("lock", spec);
    let holders: Vec<_> = bench.status("lock").terms.iter().map(|term| &*term.pod).collect();
    assert_eq!(holders, ["d", "c", "a"]);
}

fn any_selector(dice: &mut Dice) -> Selector {
    let mut selector = Selector::default();
    for _ in 0..=dice.index(2) {
        let (key, values) =
            (dice.pick(&KEYS), vec![dice.pick(&VALUES).to_owned(), dice.pick(&VALUES).to_owned()]);
        let (operator, values) = match dice.index(5) {
            0 => (Operator::In, values),
            1 => (Operator::NotIn, values),
            2 => (Operator::Exists, Vec::new()),
            3 => (Operator::DoesNotExist, Vec::new()),
            _ => {
                selector.match_labels.insert(key.into(), dice.pick(&VALUES).into());
                continue;
            }
        };
        selector.match_expressions.push(Requirement { key: key.into(), operator, values });
    }
    selector
}

fn selects(selector: &Selector, labels: &BTreeMap<&str, &str>) -> bool {
    selector.match_labels.iter().all(|(key, value)| labels.get(key.as_str()) == Some(&value.as_str()))
        && selector.match_expressions.iter().all(|Requirement { key, operator, values }| {
            let listed = values.iter().any(|value| labels.get(key.as_str()) == Some(&value.as_str()));
            match operator {
                Operator::In | Operator::NotIn => listed == (*operator == Operator::In),
                _ => labels.contains_key(key.as_str()) == (*operator == Operator::Exists),
            }
        })
}

/// With a slot for everyone and no wait for proof, a lock's holders are exactly its candidates.
#[test]
fn the_pod_index_agrees_with_matching_every_pod_against_every_lock() {
    for seed in 0..50 {
        let (mut dice, mut bench) = (Dice::new(seed), Bench::new());
        let (mut pods, mut locks) = (BTreeMap::new(), BTreeMap::new());
        for _ in 0..60 {
            if dice.percent(70) {
                let name = dice.pick(&["p0", "p1", "p2", "p3", "p4"]);
                let labels: BTreeMap<_, _> =
                    (0..dice.index(4)).map(|_| (dice.pick(&KEYS), dice.pick(&VALUES))).collect();
                bench.put_pod(Pod { labels: labels.clone().into_iter().collect(), ..ready_pod(name) });
                pods.insert(name, labels);
            } else {
                let (name, selector) = (dice.pick(&["l0", "l1", "l2"]), any_selector(&mut dice));
                let pod_mode = Some(PodMode { takeover: Takeover::Immediate, ..PodMode::default() });
                bench.put_lock(
                    name,
                    LockSpec { selector: Some(selector.clone()), slots: 64, pod_mode, ..LockSpec::default() },
                );
                locks.insert(name, selector);
            }
            for (lock, selector) in &locks {
                let expected =
                    pods.iter().filter(|(_, labels)| selects(selector, labels)).map(|(name, _)| *name);
                let holders: BTreeSet<_> = bench.status(lock).terms.iter().map(|term| &*term.pod).collect();
                assert_eq!(holders, expected.collect(), "seed {seed}: {selector:?}");
            }
        }
    }
}
