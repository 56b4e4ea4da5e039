use super::super::timer::Retry;
use super::*;
use crate::budget::Place;

#[test]
fn a_timer_keeps_the_earliest_request_until_it_is_taken() {
    for times in [[3, 5], [5, 3]] {
        let mut timer = Timer::default();
        for time in times {
            timer.set(at(time));
        }
        assert_eq!([timer.take(), timer.take()], [Some(at(3)), None], "{times:?}");
    }
}

#[test]
fn a_retry_doubles_up_to_a_second() {
    for (failures, delay) in [(0, None), (1, Some(50)), (2, Some(100)), (5, Some(800)), (300, Some(1000))] {
        let mut retry = Retry::default();
        (0..failures).for_each(|_| retry.failed(at(0)));
        retry.hasten(at(2000));
        assert_eq!(when(retry.due_after(at(0))), delay, "{failures} failures");
        assert_eq!(retry.due_after(at(delay.unwrap_or(0))), None, "{failures} failures, when due");
    }
}

#[test]
fn a_status_write_is_repeated_at_once_only_on_a_newer_version() {
    let stored = |version| Box::new(Lock { version, ..lock(Mode::Pod) });
    for (name, outcome, due) in [
        ("applied", Outcome::Applied(stored(11)), None),
        ("newer", Outcome::Superseded(Some(stored(11))), None),
        ("gone", Outcome::Superseded(None), None),
        ("the same", Outcome::Superseded(Some(stored(10))), Some(50)),
        ("refused", Outcome::Refused("no".into()), Some(5000)),
        ("unknown", Outcome::Unknown, Some(50)),
    ] {
        let mut writer = StatusWriter::default();
        writer.send(&mut World::new().cx(), &stored(10), LockStatus::default());
        assert_eq!([1, 2].map(|list| writer.is_writing_since(ListId(list))), [true, false], "{name}");
        let answers = [writer.answered(at(0), &outcome), writer.answered(at(0), &outcome)];
        assert_eq!(answers, [Some("lock-uid".into()), None], "{name}");
        assert_eq!(when(writer.retry().due_after(at(0))), due, "{name}");
    }
}

#[test]
fn a_lock_without_a_permit_queues_once_and_gets_one_in_its_turn() {
    for (asks, granted, turns) in [(8, 8, 0), (9, 8, 1), (12, 8, 1)] {
        let (mut world, mut permits) = (World::new(), Permits::default());
        let cx = &mut world.cx();
        assert_eq!((0..asks).filter(|_| permits.take(cx, Place::Back)).count(), granted, "{asks} asks");
        assert_eq!(cx.budget.next_turn(), None, "{asks} asks");
        permits.keep_only(cx, 0);
        assert_eq!(permits.is_idle(), turns == 0, "{asks} asks");
        assert_eq!(std::iter::from_fn(|| cx.budget.next_turn()).count(), turns, "{asks} asks");
        cx.budget.enqueue(&LockId { namespace: "ns".into(), name: "other".into() }, Place::Back);
        permits.called(cx);
        assert!(permits.take(cx, Place::Back), "{asks} asks");
        permits.return_one(cx);
        assert!(permits.is_idle(), "{asks} asks");
    }
}
