//! What status, the metrics and a waiter are told.

use tenure_protocol::ObstacleKind;
use tenure_rules::api::{ConditionType, LockSpec, Mode, Reason};
use tenure_rules::{Life, Pod, Runner};

use crate::bench::{Bench, ready_pod};
use crate::queue::{A, B, C, LOCK, NOBODY, Queue, SECOND};
use crate::scenarios::Scenario;

pub const SCENARIOS: &[Scenario] =
    &[("interval-counts-from-sight", a_term_that_is_seen_to_begin_is_not_dated_by_its_granters_clock)];

fn reason(bench: &Bench, lock: &str) -> Reason {
    bench.status(lock).condition(ConditionType::Held).expect("the lock is served").reason
}

#[test]
fn status_keeps_the_last_ten_terms_across_a_takeover_with_one_write_for_each_term() {
    let mut queue = Queue::full(6);
    let (writes, mut tokens) = (queue.status_writes, Vec::new());
    for _ in 0..8 {
        tokens.extend(queue.agents[A].term.map(|term| term.token));
        queue.requeue(A);
        queue.run(SECOND);
    }
    assert_eq!(queue.status_writes - writes, tokens.len());

    queue.take_over();
    for agent in [A, B, C] {
        queue.reconnect(agent);
    }
    queue.run(5 * SECOND);
    for _ in 0..4 {
        tokens.extend(queue.agents[A].term.map(|term| term.token));
        queue.requeue(A);
    }
    queue.run(SECOND);
    let kept: Vec<_> = queue.status(LOCK).history.iter().rev().map(|term| term.token).collect();
    assert_eq!(kept, tokens[2..]);
}

#[test]
fn a_lock_is_busy_only_while_its_holder_is_heard() {
    let mut queue = Queue::on(Bench::new(), 30);
    queue.join(A);
    for (is_connected, kind) in [(false, ObstacleKind::Unavailable), (true, ObstacleKind::Busy)] {
        queue.agents[A].is_connected = is_connected;
        queue.run(3 * SECOND);
        if !is_connected {
            queue.join(B);
            queue.run(SECOND);
        }
        assert_eq!(queue.agents[B].blocked, Some((kind, false)));
    }
}

#[test]
fn a_lock_is_not_busy_for_the_replacement_of_a_deleted_holder() {
    let mut queue = Queue::on(Bench::new(), 30);
    queue.join(A);
    queue.edit_pod("a", |pod| pod.terminating = Some(30));
    queue.join(B);
    queue.run(SECOND);
    assert_eq!(
        (queue.at_work(), queue.agents[B].blocked),
        (vec![A], Some((ObstacleKind::Unavailable, false)))
    );
}

fn with_an_interval(slots: u8) -> Queue {
    let mut queue = Queue::on(Bench::new(), 30);
    queue.edit_lock(LOCK, |lock| (lock.spec.min_interval_seconds, lock.spec.slots) = (Some(600), slots));
    queue.join(A);
    queue
}

fn told_to_a_newcomer(queue: &mut Queue) -> Option<ObstacleKind> {
    queue.join(B);
    queue.run(SECOND);
    queue.agents[B].blocked.map(|(kind, _)| kind)
}

#[test]
fn a_release_with_no_exit_code_is_a_success_only_to_a_client_and_only_from_a_pod_that_stays() {
    for (is_a_command, is_deleted, told) in [
        (false, false, ObstacleKind::Busy),
        (true, false, ObstacleKind::Unavailable),
        (false, true, ObstacleKind::Unavailable),
    ] {
        let mut queue = with_an_interval(1);
        queue.agents_run_commands = is_a_command;
        queue.edit_pod("a", |pod| pod.terminating = is_deleted.then_some(30));
        queue.release(A);
        assert_eq!(told_to_a_newcomer(&mut queue), Some(told), "{is_a_command} {is_deleted}");
    }
}

#[test]
fn a_rest_beside_a_free_slot_is_busy_only_while_the_last_holder_is_heard() {
    for (is_connected, told) in [(true, ObstacleKind::Busy), (false, ObstacleKind::Unavailable)] {
        let mut queue = with_an_interval(2);
        queue.agents[A].is_connected = is_connected;
        queue.run(3 * SECOND);
        assert_eq!(told_to_a_newcomer(&mut queue), Some(told));
    }
}

#[test]
fn a_silent_process_in_the_waiters_own_pod_does_not_make_a_lock_with_a_free_slot_busy() {
    let mut queue = Queue::on(Bench::new(), 30);
    queue.edit_lock(LOCK, |lock| lock.spec.slots = 2);
    queue.join(A);
    queue.agents[A].is_connected = false;
    queue.run(3 * SECOND);
    queue.join_in_the_pod_of(B, A);
    queue.run(SECOND);
    assert_eq!(queue.agents[B].blocked, Some((ObstacleKind::Unavailable, false)));

    queue.agents[A].is_connected = true;
    queue.run(2 * SECOND);
    assert_eq!(queue.agents[B].blocked, Some((ObstacleKind::Busy, false)));
}

fn a_term_that_is_seen_to_begin_is_not_dated_by_its_granters_clock() {
    let mut queue = Queue::on(Bench::new(), 6);
    queue.join(A);
    queue.release(A);
    queue.run(30 * SECOND);
    queue.edit_lock(LOCK, |lock| {
        // Another active, whose clock is behind, has granted a term just now.
        lock.status.history[0].token = lock.status.history[0].token.plus(1);
        (lock.status.token, lock.spec.min_interval_seconds) = (Some(lock.status.history[0].token), Some(20));
    });
    queue.join(B);
    assert_eq!(queue.at_work(), NOBODY);
}

#[test]
fn a_new_process_counts_an_interval_from_the_date_in_status() {
    let mut queue = Queue::on(Bench::new(), 6);
    queue.edit_lock(LOCK, |lock| lock.spec.min_interval_seconds = Some(60));
    queue.join(A);
    let began = queue.now().moment;
    queue.release(A);
    queue.run(30 * SECOND);
    queue.take_over();
    queue.join(B);
    queue.run((began + 60 * SECOND).since(queue.now().moment));
    assert_eq!((queue.at_work(), reason(&queue, LOCK)), (NOBODY.into(), Reason::Resting));
    assert_eq!(queue.agents[B].blocked, Some((ObstacleKind::Busy, false)));
    queue.run(4 * SECOND);
    assert_eq!(queue.at_work(), [B]);
}

#[test]
fn a_handover_that_nobody_could_follow_within_the_interval_is_refused() {
    let mut queue = Queue::on(Bench::new(), 6);
    queue.edit_lock(LOCK, |lock| lock.spec.min_interval_seconds = Some(60));
    for agent in [A, B] {
        queue.join(agent);
    }
    queue.edit_lock(LOCK, |lock| lock.handover = lock.status.token.map(|token| token.to_string()));
    queue.run(SECOND);
    let status = queue.status(LOCK);
    assert!(status.refused_handover.as_ref().is_some_and(|it| it.message.contains("minIntervalSeconds")));
    assert_eq!((queue.agents[A].term.map(|term| term.drain), status.members.len()), (Some(None), 0));
}

#[test]
fn only_a_lock_that_should_be_held_is_a_vacancy_and_a_namespace_has_at_most_twenty() {
    let mut bench = Bench::new();
    let runners = [Runner { lock: Some("singleton".into()), readiness: None }].into();
    bench.put_pod(Pod { runners, life: Life::NotRunning, ..ready_pod("a") });
    let spec = |mode| LockSpec { mode, pods: vec!["a".into()], ..LockSpec::default() };
    bench.put_lock("job", spec(Mode::Agent));
    bench.put_lock("singleton", spec(Mode::Agent));
    bench.pass(5 * SECOND);
    assert_eq!(
        ["job", "singleton"].map(|it| reason(&bench, it)),
        [Reason::Idle, Reason::NoEligibleCandidates]
    );
    let vacancies = bench.census().vacancies;
    assert_eq!(
        vacancies.iter().map(|(lock, span)| (&*lock.name, span.as_secs())).collect::<Vec<_>>(),
        [("singleton", 5)]
    );

    (0..30).for_each(|n| bench.put_lock(&format!("more-{n}"), spec(Mode::Pod)));
    assert_eq!(bench.census().vacancies.len(), 20);
}
