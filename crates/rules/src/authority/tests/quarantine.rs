use Coverage::{Below, EveryTerm};

use super::super::quarantine::RunningQuarantine;
use super::*;

fn predecessor(covers: Coverage, needs: &[&str]) -> Predecessor {
    let needs = needs.iter().copied().map(peer).collect();
    Predecessor { quarantine: Quarantine { covers, remaining: ms(10_000) }, needs }
}

#[test]
fn the_end_of_one_replica_ends_the_quarantine_for_its_own_active() {
    for (ended, old_term, new_term) in [("x", 10_200, 3040), ("y", 10_200, 3040), ("z", 10_200, 10_200)] {
        let both = vec![predecessor(Below(Token(8)), &[]), predecessor(EveryTerm, &["x", "y"])];
        let mut quarantine = RunningQuarantine::new(at(0), both);
        quarantine.replica_ended(at(1000), |peer| peer.id == ended);
        let until = [7, 8].map(|token| when(quarantine.until_for(Token(token))));
        assert_eq!(until, [Some(old_term), Some(new_term)], "{ended}");
        assert_eq!(quarantine.awaited(at(1000)).count(), if ended == "z" { 2 } else { 0 }, "{ended}");
    }
}

#[test]
fn release_0_1_is_given_the_sum_of_the_quarantines() {
    let short = Predecessor {
        quarantine: Quarantine { covers: EveryTerm, remaining: ms(5) },
        needs: vec![peer("x")],
    };
    let record = lease_record(None, &[]).with_predecessors(vec![predecessor(Below(Token(8)), &[]), short]);
    let rewritten = LeaseRecord { predecessors: Vec::new(), ..record };
    assert_eq!(rewritten.predecessors(), [predecessor(EveryTerm, &[])]);
}

#[test]
fn a_quarantine_is_narrowed_only_for_successors() {
    for (name, covers, found, passed_on, holds_later_terms) in [
        ("not listed yet", EveryTerm, &[][..], EveryTerm, true),
        ("no terms", EveryTerm, &[None], Below(Token(1000)), true),
        ("below the epoch", EveryTerm, &[Some(7)], Below(Token(1000)), true),
        ("above the epoch", EveryTerm, &[Some(2000), Some(7)], Below(Token(2001)), true),
        ("listed again", EveryTerm, &[Some(7), Some(2000)], Below(Token(1000)), true),
        ("inherited", Below(Token(8)), &[Some(2000)], Below(Token(8)), false),
    ] {
        let mut quarantine = RunningQuarantine::new(at(0), vec![predecessor(covers, &[])]);
        for highest in found {
            quarantine.narrow(EPOCH, highest.map(Token));
        }
        // It is waited out with a margin for drift, which is not passed on.
        assert_eq!(when(quarantine.until_for(Token(7))), Some(10_200), "{name}");
        assert_eq!(quarantine.for_the_lease(at(0)), [predecessor(passed_on, &[])], "{name}");
        assert_eq!(quarantine.for_the_lease(at(10_200)), [], "{name}");
        assert_eq!(quarantine.until_for(Token(5000)).is_some(), holds_later_terms, "{name}");
    }
}
