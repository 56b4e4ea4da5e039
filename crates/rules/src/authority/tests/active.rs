use jiff::Timestamp;

use super::*;

fn active() -> Active {
    Active::new(at(0), at(0), EPOCH, EXTENSION_LIMIT, None)
}

#[test]
fn authority_is_extended_only_by_a_fresh_pledge_of_every_standby() {
    use Strength::{Extended, Leased};
    for (name, standbys, epoch, sent, time, expected) in [
        ("leased", &[][..], EPOCH, 0, 1999, Leased),
        ("no standby", &[], EPOCH, 1000, 2000, Strength::None),
        ("pledged", &["x"], EPOCH, 1000, 2999, Extended),
        ("counted from sending", &["x"], EPOCH, 1000, 3000, Strength::None),
        ("one of two", &["x", "y"], EPOCH, 1000, 2000, Strength::None),
        ("another epoch", &["x"], OLD_EPOCH, 1000, 2000, Strength::None),
        ("from the future", &["x"], EPOCH, 2001, 2000, Strength::None),
        ("before the limit", &["x"], EPOCH, 9000, 9999, Extended),
        ("at the limit", &["x"], EPOCH, 9000, 10_000, Strength::None),
    ] {
        let mut active = active();
        active.read_pledges(at(time), &[note("x", None, Some(request(epoch, sent)))]);
        assert_eq!(active.strength(at(time), &lease_record(Some("me"), standbys)), expected, "{name}");
    }
}

#[test]
fn an_unsettled_renewal_needs_the_pledges_of_both_lists() {
    let stored = LeaseRecord { applicants: vec![peer("y")], ..lease_record(Some("me"), &["x"]) };
    for (pledgers, expected) in [(&["x"][..], Strength::None), (&["x", "y"], Strength::Extended)] {
        let mut active = active();
        active.renewal(now(500), &stored, &Contacts::default()).unwrap();
        for from in pledgers {
            active.read_pledges(at(2000), &[note(from, None, Some(request(EPOCH, 2000)))]);
        }
        assert_eq!(active.strength(at(2000), &stored), expected, "{pledgers:?}");
    }
}

#[test]
fn tokens_rise_with_the_wall_clock_and_stay_within_the_ceiling() {
    for (name, wall, ceiling, expected) in [
        ("the clock is behind", 0, Some(3000), [Some(1001), Some(1002)]),
        ("the clock is ahead", 2000, Some(3000), [Some(2000), Some(2001)]),
        ("the clock is past the ceiling", 9000, Some(3000), [Some(1001), Some(1002)]),
        ("at the ceiling", 3000, Some(3000), [Some(3000), None]),
        ("no ceiling", 0, None, [None, None]),
    ] {
        let (mut active, now) =
            (active(), Now { wall: Timestamp::from_millisecond(wall).unwrap(), ..now(0) });
        let ceiling = ceiling.map(Token);
        let issued = [(); 2].map(|()| {
            let token = active.next_token(now, ceiling);
            active.issue_token(now, token, ceiling).then_some(token.0)
        });
        assert_eq!(issued, expected, "{name}");
    }
}

#[test]
fn an_active_that_ran_out_starts_afresh() {
    for (ran_out, sent, afresh) in [(false, 5000, false), (true, 2000, false), (true, 2001, true)] {
        let mut active = active();
        let before = active.continuity();
        if ran_out {
            active.ran_out();
        }
        active.renewed(at(5000), at(sent));
        let outcome = (active.since() == at(5000), active.continuity() != before);
        assert_eq!(outcome, (afresh, afresh), "ran out: {ran_out}, sent at {sent}");
    }
}
