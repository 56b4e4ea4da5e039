use super::super::known_lease::Change::{Edited, Renewed};
use super::*;

#[test]
fn only_a_renewal_ends_a_standstill_and_a_restored_lease_counts_as_lost() {
    let first = lease_record(Some("x"), &[]);
    let view = |version, renewals| {
        Some(LeaseView { version, record: Some(LeaseRecord { renewals, ..first.clone() }) })
    };
    let yielded =
        LeaseView { version: 9, record: Some(LeaseRecord { active: None, renewals: 3, ..first.clone() }) };
    let placeholder = LeaseRecord { epoch: None, ceiling: None, ..first.clone() };
    for (name, views, change, is_believed) in [
        ("unchanged", vec![view(10, 3)], None, true),
        ("edited", vec![view(11, 3)], Some(Edited), true),
        ("renewed", vec![view(11, 4)], Some(Renewed), true),
        ("deleted", vec![None], Some(Renewed), false),
        ("unreadable", vec![Some(LeaseView { version: 11, record: None })], Some(Renewed), false),
        (
            "a placeholder",
            vec![Some(LeaseView { version: 11, record: Some(placeholder) })],
            Some(Renewed),
            false,
        ),
        ("an older version", vec![view(9, 3)], Some(Renewed), false),
        ("an older renewal", vec![view(11, 2)], Some(Renewed), false),
        ("restored, then edited", vec![view(8, 2), view(9, 2)], Some(Renewed), false),
        ("restored, then yielded", vec![view(8, 2), Some(yielded)], Some(Renewed), false),
        ("restored, then renewed", vec![view(8, 2), view(9, 3)], Some(Renewed), true),
    ] {
        let (mut lease, mut last) = (known(Some(first.clone())), None);
        for view in views {
            if let Some(view) = &view {
                lease.check_for_restore(lease.progress(), view);
            }
            last = lease.observe(at(7), view);
        }
        assert_eq!((last, lease.record().is_some()), (change, is_believed), "{name}");
        assert_eq!(when(lease.still_since()), Some(if change == Some(Renewed) { 7 } else { 0 }), "{name}");
        assert_eq!((lease.epoch(), lease.ceiling()), (first.epoch, first.ceiling), "{name}");
    }
}
