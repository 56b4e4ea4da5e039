//! Who holds next during a rollout, beyond what the simulator's workload shows.

use std::time::Duration;

use tenure_protocol::{Cause, ObstacleKind};
use tenure_rules::api::{Revision, RevisionState, Selector};
use tenure_rules::{Pod, Priority, Readiness, Runner};

use crate::bench::{Bench, ready_pod};
use crate::queue::{A, B, C, LOCK, Queue, SECOND};
use crate::scenarios::Scenario;

pub const SCENARIOS: &[Scenario] = &[
    ("verdicts-outlast-an-active", a_takeover_during_a_trial_lets_no_standby_in),
    ("proof-needs-a-ready-holder", a_broken_container_beside_the_holder_fails_its_trial),
    ("unproved-revision-ranks-last", a_free_slot_goes_to_a_proved_pod_whatever_its_priority),
];

fn of_revision(name: &str, hash: &str, created: i64) -> Pod {
    let revision = Revision { workload: "Deployment/web".into(), hash: hash.into() };
    Pod { revision: Some(Box::new(revision)), created, ..ready_pod(name) }
}

fn probed(pod: Pod, is_ready: bool) -> Pod {
    let readiness =
        Readiness { is_ready, rest_is_ready: true, lag: Duration::ZERO, budget: Some(20 * SECOND) };
    Pod { runners: [Runner { lock: Some(LOCK.into()), readiness: Some(readiness) }].into(), ..pod }
}

/// `a` holds and has proved its revision, and `c`, of the next, has just been given a trial.
fn on_trial() -> Queue {
    let mut queue = Queue::on(Bench::new(), 6);
    for (name, hash) in [("a", "old"), ("b", "old"), ("c", "new")] {
        queue.put_pod(probed(of_revision(name, hash, 0), hash == "old"));
    }
    queue.join(A);
    queue.run(11 * SECOND);
    queue.join(C);
    assert_eq!(queue.agents[C].blocked, Some((ObstacleKind::Busy, true)));
    queue.requeue(A);
    assert_eq!(queue.at_work(), [C]);
    queue
}

fn is_asked_to_stop(queue: &Queue, agent: usize) -> Option<Cause> {
    Some(queue.agents[agent].term?.drain?.cause)
}

fn verdict(queue: &Queue) -> (RevisionState, u8) {
    let new = queue.status(LOCK).revisions.iter().find(|it| it.revision.hash == "new");
    new.map(|it| (it.state, it.trials)).expect("status has the new revision")
}

fn a_takeover_during_a_trial_lets_no_standby_in() {
    let mut queue = on_trial();
    queue.put_pod(probed(of_revision("b", "new", 0), false));
    queue.take_over();
    for agent in [A, C] {
        queue.reconnect(agent);
    }
    queue.join(B);
    queue.run(5 * SECOND);
    assert_eq!((queue.at_work(), queue.agents[B].blocked), (vec![C], Some((ObstacleKind::Busy, true))));
}

fn a_broken_container_beside_the_holder_fails_its_trial() {
    let mut queue = on_trial();
    queue.edit_pod("c", |pod| {
        pod.runners[0].readiness.iter_mut().for_each(|it| (it.is_ready, it.rest_is_ready) = (true, false));
    });
    queue.run(21 * SECOND);
    assert_eq!(is_asked_to_stop(&queue, C), Some(Cause::TrialFailed));
}

fn a_free_slot_goes_to_a_proved_pod_whatever_its_priority() {
    let mut queue = stalled();
    queue.edit_lock(LOCK, |lock| lock.spec.pods.reverse());
    queue.join(B);
    queue.release(A);
    assert_eq!(queue.at_work(), [B]);
}

#[test]
fn a_slow_release_gets_more_time_in_each_trial_and_a_handover_tries_it_at_once() {
    let mut queue = on_trial();
    for (trial, budget) in [(1, 20), (2, 40), (3, 80)] {
        queue.run(SECOND * (budget - 1));
        assert_eq!(is_asked_to_stop(&queue, C), None, "trial {trial}");
        queue.run(2 * SECOND);
        assert_eq!(is_asked_to_stop(&queue, C), Some(Cause::TrialFailed), "trial {trial}");
        queue.requeue(C);
        queue.run(SECOND);
        assert_eq!((queue.at_work(), verdict(&queue)), (vec![A], (RevisionState::Failed, trial)));

        queue.edit_lock(LOCK, |lock| lock.handover = lock.status.token.map(|token| token.to_string()));
        queue.run(SECOND);
        queue.requeue(A);
    }
    queue.put_pod(probed(of_revision("c", "new", 0), true));
    queue.run(11 * SECOND);
    assert_eq!((queue.at_work(), verdict(&queue)), (vec![C], (RevisionState::Proved, 0)));
}

#[test]
fn a_handover_away_from_a_trial_is_not_soon_undone_by_the_next() {
    let mut queue = on_trial();
    queue.edit_pod("c", |pod| pod.runners[0].readiness.iter_mut().for_each(|it| it.budget = None));
    queue.run(5 * SECOND);
    queue.edit_lock(LOCK, |lock| lock.handover = lock.status.token.map(|token| token.to_string()));
    queue.run(SECOND);
    queue.requeue(C);
    queue.run(600 * SECOND);
    assert_eq!((queue.at_work(), is_asked_to_stop(&queue, A)), (vec![A], None));
    assert_eq!(verdict(&queue), (RevisionState::Failed, 1));
}

#[test]
fn a_handover_within_the_revision_on_trial_does_not_fail_it() {
    let mut queue = on_trial();
    queue.put_pod(probed(of_revision("b", "new", 0), false));
    queue.join(B);
    queue.edit_lock(LOCK, |lock| lock.handover = lock.status.token.map(|token| format!("{token}:b")));
    queue.run(SECOND);
    queue.requeue(C);
    queue.run(5 * SECOND);
    assert_eq!((queue.at_work(), is_asked_to_stop(&queue, B)), (vec![B], None));
    assert_eq!(verdict(&queue).0, RevisionState::OnTrial);
}

#[test]
fn priority_neither_cuts_a_trial_short_nor_lets_a_failed_revision_back_in() {
    let mut queue = on_trial();
    queue.edit_lock(LOCK, |lock| lock.spec.preempt = true);
    queue.run(15 * SECOND);
    assert_eq!(is_asked_to_stop(&queue, C), None);

    queue.edit_lock(LOCK, |lock| lock.spec.pods.reverse());
    queue.requeue(C);
    queue.run(30 * SECOND);
    assert_eq!((queue.at_work(), is_asked_to_stop(&queue, A)), (vec![A], None));
}

/// `c` has failed its trial, and `a` holds again.
fn stalled() -> Queue {
    let mut queue = on_trial();
    queue.run(21 * SECOND);
    queue.requeue(C);
    assert_eq!(queue.at_work(), [A]);
    queue
}

#[test]
fn a_failed_release_stays_unready_and_gives_the_lock_back_when_the_last_good_pod_is_replaced() {
    let mut queue = stalled();
    for name in ["a", "b"] {
        queue.edit_pod(name, |pod| pod.terminating = Some(30));
    }
    queue.release(A);
    queue.run(SECOND);
    assert_eq!(queue.at_work(), [C]);

    queue.put_pod(probed(of_revision("b", "old", 1), false));
    queue.join(B);
    assert_eq!(is_asked_to_stop(&queue, C), Some(Cause::TrialFailed));
    queue.requeue(C);
    assert_eq!((queue.at_work(), queue.agents[C].blocked), (vec![B], Some((ObstacleKind::Busy, true))));
    queue.run(SECOND);
    assert_eq!(verdict(&queue), (RevisionState::Failed, 1));
}

#[test]
fn a_release_that_is_still_starting_when_the_last_good_pod_goes_has_to_prove_itself_too() {
    let mut queue = Queue::on(Bench::new(), 6);
    queue.put_pod(probed(of_revision("a", "old", 0), true));
    queue.join(A);
    queue.run(11 * SECOND);
    for name in ["b", "c"] {
        queue.put_pod(probed(of_revision(name, "new", 1), false));
    }
    queue.edit_pod("a", |pod| pod.terminating = Some(30));
    queue.release(A);
    queue.join(B);
    queue.join(C);
    assert_eq!((queue.at_work(), queue.agents[C].blocked), (vec![B], Some((ObstacleKind::Busy, true))));
}

#[test]
fn a_failed_release_stays_unready_where_no_further_trial_is_possible() {
    let mut queue = stalled();
    queue.edit_lock(LOCK, |lock| lock.spec.suspend = true);
    queue.run(SECOND);
    assert_eq!(queue.agents[C].blocked, Some((ObstacleKind::Unavailable, true)));
}

#[test]
fn a_revision_is_forgotten_with_its_last_pod_so_that_a_rollback_is_tried_too() {
    let mut queue = on_trial();
    queue.put_pod(probed(of_revision("c", "new", 0), true));
    queue.run(11 * SECOND);
    for name in ["a", "b"] {
        assert_eq!(queue.status(LOCK).revisions.len(), 2);
        queue.edit_pod(name, |pod| pod.terminating = Some(30));
    }
    queue.put_pod(probed(of_revision("b", "old", 1), false));
    queue.join(B);
    assert_eq!(is_asked_to_stop(&queue, C), Some(Cause::Trial));
}

#[test]
fn a_holder_that_a_rollout_deletes_is_followed_by_the_new_revision_and_any_other_by_the_next_in_line() {
    for (is_deleted, successor, cause) in [(true, C, Cause::PodDeleted), (false, B, Cause::Released)] {
        let mut queue = Queue::on(Bench::new(), 6);
        queue.edit_lock(LOCK, |lock| {
            (lock.spec.pods, lock.spec.selector) = (Vec::new(), Some(Selector::default()));
        });
        for pod in [of_revision("a", "old", 1), of_revision("b", "old", 1), of_revision("c", "new", 2)] {
            queue.put_pod(pod);
        }
        queue.fill();
        queue.edit_pod("a", |pod| pod.terminating = is_deleted.then_some(30));
        queue.release(A);
        queue.run(SECOND);
        assert_eq!((queue.at_work(), queue.status(LOCK).history[0].cause), (vec![successor], cause));
    }
}

#[test]
fn a_sidecar_gives_way_to_a_sound_standby_while_its_application_keeps_crashing() {
    let mut queue = Queue::full(6);
    queue.put_pod(Pod { is_crashing: true, priority: Priority::Of(9), ..ready_pod("b") });
    for (crashing_for, cause) in [(3, None), (7, Some(Cause::Crashing))] {
        queue.edit_pod("a", |pod| pod.is_crashing = true);
        queue.run(crashing_for * SECOND);
        queue.edit_pod("a", |pod| pod.is_crashing = false);
        assert_eq!(is_asked_to_stop(&queue, A), cause);
    }
    queue.requeue(A);
    assert_eq!(queue.at_work(), [C]);
}
