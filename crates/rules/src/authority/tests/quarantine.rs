use Coverage::{Below, EveryTerm};

use super::super::quarantine::RunningQuarantine;
use super::*;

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
        let mut quarantine = RunningQuarantine::new(at(0), Quarantine { covers, remaining: ms(10_000) });
        for highest in found {
            quarantine.narrow(EPOCH, highest.map(Token));
        }
        // It is waited out with a margin for drift, which is not passed on.
        assert_eq!(when(quarantine.until_for(Token(7))), Some(10_200), "{name}");
        assert_eq!(
            quarantine.for_the_lease(at(0)),
            Some(Quarantine { covers: passed_on, remaining: ms(10_000) }),
            "{name}"
        );
        assert_eq!(quarantine.for_the_lease(at(10_200)), None, "{name}");
        assert_eq!(quarantine.until_for(Token(5000)).is_some(), holds_later_terms, "{name}");
    }
}
