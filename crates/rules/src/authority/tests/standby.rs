use super::*;

#[test]
fn a_takeover_waits_out_the_last_active_and_is_quarantined_if_that_could_extend() {
    let held = |standbys: &[&str]| Some(lease_record(Some("x"), standbys));
    let all = Some(Quarantine { covers: Coverage::EveryTerm, remaining: EXTENSION_LIMIT });
    let some = Some(Quarantine { covers: Coverage::Below(Token(8)), remaining: ms(50_000) });
    let longer = Some(Quarantine { covers: Coverage::EveryTerm, remaining: ms(50_000) });
    let quarantined = |standbys| held(standbys).map(|it| LeaseRecord { quarantine: some, ..it });
    // Each wait of 2 s has a margin of 40 ms for drift.
    for (name, record, pledged, time, quarantine) in [
        ("yielded", Some(lease_record(None, &["y"])), None, 0, None),
        ("its own takeover", Some(lease_record(Some("me"), &["y"])), None, 0, None),
        ("listed", held(&["me"]), None, 2040, None),
        ("pledged", held(&["me"]), Some(1000), 3040, None),
        ("nobody is listed", held(&[]), None, 2040, None),
        ("another is listed", held(&["y"]), None, 4040, all),
        ("unreadable", None, None, 2040, all),
        ("listed, in a quarantine", quarantined(&["me"]), None, 2040, some),
        ("unlisted, in a quarantine", quarantined(&["y"]), None, 4040, longer),
    ] {
        let (lease, mut standby) = (known(record), Standby::new(peer("me"), EXTENSION_LIMIT));
        if let Some(time) = pledged {
            standby.pledge(at(time), lease.epoch(), &[note("x", Some(request(OLD_EPOCH, 0)), None)]);
        }
        let takeover = (0..5000).find_map(|time| {
            let record = standby.after_read(now(time), &lease, &Contacts::default())?;
            (record.active == Some(peer("me"))).then_some((time, record))
        });
        let (taken_at, record) = takeover.expect(name);
        assert_eq!((taken_at, record.quarantine), (time, quarantine), "{name}");
        assert!(record.epoch.map(Epoch::base) > lease.ceiling(), "{name}");
    }
}

#[test]
fn a_missing_lease_is_created_as_a_placeholder() {
    let (mut lease, mut standby) =
        (known(Some(lease_record(Some("x"), &[]))), Standby::new(peer("me"), ms(0)));
    lease.observe(at(0), None);
    let record = standby.after_read(now(9000), &lease, &Contacts::default()).unwrap();
    assert_eq!((record.active, record.epoch, record.ceiling), (None, None, Some(Token(999))));
}

#[test]
fn a_standby_pledges_once_and_never_to_an_active_that_it_may_replace() {
    type Arrange = fn(&mut Standby);
    let take_over: Arrange = |it| drop(it.after_read(now(9000), &known(None), &Contacts::default()));
    let cases: [(_, Arrange, _, _); 4] = [
        ("current", |_| (), EPOCH, true),
        ("earlier", |_| (), OLD_EPOCH, false),
        (
            "yielded",
            |it| it.yielded(Yield { epoch: EPOCH, last_token: Token(1001), linger: None }),
            EPOCH,
            false,
        ),
        ("taking over", take_over, EPOCH, false),
    ];
    for (name, arrange, epoch, pledges) in cases {
        let mut standby = Standby::new(peer("me"), EXTENSION_LIMIT);
        arrange(&mut standby);
        let board = [note("x", Some(request(epoch, 0)), None)];
        assert_eq!(
            [9000, 9001].map(|time| standby.pledge(at(time), Some(EPOCH), &board)),
            [pledges, false],
            "{name}"
        );
    }
}
