//! Exact sequences with members. [`Queue::run`] fails when two work at once.

use tenure_protocol::{Binding, Notice, Report, Seat, Stance};
use tenure_rules::{Input, Mark, MemberRecord, Peer};

use crate::bench::{Bench, is_lease_request, is_status_write};
use crate::queue::{A, B, C, LOCK, NOBODY, Queue, SECOND, session};
use crate::scenarios::Scenario;

pub const SCENARIOS: &[Scenario] = &[
    ("every-listed-replica-must-know-members", status_comes_first_while_an_old_replica_could_take_over),
    ("forced-release-is-refused-while-heard", an_operators_word_does_not_count_against_a_connected_agent),
    ("gap-in-authority-stops-grants-to-members", an_extension_that_resumes_after_a_gap_grants_nothing),
    ("lapsed-active-doubts-its-members", an_active_that_gets_its_lease_back_waits_for_a_silent_member),
    ("lapsed-member-may-still-be-dying", a_member_whose_term_has_lapsed_is_waited_for),
    ("member-keeps-its-lease", a_successor_knows_the_lease_of_a_grant_that_followed_a_change),
    ("member-stays-while-it-holds", a_pod_records_its_member_while_that_drains_a_deleted_lock),
    ("members-are-recalled", a_restore_does_not_hide_a_member_that_holds),
    ("members-term-is-adopted", a_successor_adopts_the_term_that_status_never_named),
    ("members-word-frees-no-slot", a_member_that_lies_does_not_depose_a_holder),
    ("new-binding-voids-earlier-grants", a_predecessors_grant_that_arrives_late_starts_nothing),
    ("own-grant-is-never-adopted", a_late_status_write_does_not_bring_back_a_term),
    ("status-is-settled-before-a-yield", an_active_yields_only_once_status_names_the_holder),
    ("term-ahead-of-status-is-kept", a_reported_term_outlasts_a_status_with_a_higher_token),
];

fn a_successor_adopts_the_term_that_status_never_named() {
    b_keeps_its_term_through_a_takeover(|_| ());
}

fn a_reported_term_outlasts_a_status_with_a_higher_token() {
    b_keeps_its_term_through_a_takeover(|queue| {
        let later = queue.agents[B].term.map(|term| term.token.plus(1));
        queue.edit_lock(LOCK, |lock| lock.status.highest_token = later);
    });
}

fn b_keeps_its_term_through_a_takeover(meanwhile: fn(&mut Queue)) {
    let mut queue = Queue::full(6);
    queue.pass_ahead_of_status();
    queue.take_over();
    meanwhile(&mut queue);
    queue.reconnect(B);
    queue.reconnect(C);
    queue.run(20 * SECOND);
    assert_eq!((queue.at_work(), queue.holder()), (vec![B], Some("b")));
}

fn a_pod_records_its_member_while_that_drains_a_deleted_lock() {
    let mut queue = Queue::full(30);
    queue.hold_back(is_status_write);
    queue.release(A);
    queue.delete_lock(LOCK);
    queue.run(SECOND);
    assert_eq!(queue.at_work(), [B]);
    assert!(queue.pod("b").mark(&LOCK.into()).is_some_and(|mark| mark.member.is_some()));
}

fn a_successor_knows_the_lease_of_a_grant_that_followed_a_change() {
    let mut queue = Queue::full(6);
    queue.edit_lock(LOCK, |lock| lock.spec.lease_duration_seconds = 30);
    queue.run(SECOND);
    queue.pass_ahead_of_status();
    queue.take_over();
    queue.reconnect(C);
    queue.run(40 * SECOND);
    assert_eq!(queue.at_work(), [C]);
}

fn a_predecessors_grant_that_arrives_late_starts_nothing() {
    let mut queue = Queue::full(30);
    queue.agents[B].late_grants = Some(Vec::new());
    queue.release(A);
    queue.take_over();
    queue.edit_lock(LOCK, |lock| lock.spec.pods.reverse());
    for agent in [A, B, C] {
        queue.reconnect(agent);
    }
    queue.run(2 * SECOND);
    queue.deliver_late_grants(B);
    assert_eq!(queue.at_work(), [C]);
}

fn a_member_whose_term_has_lapsed_is_waited_for() {
    let mut queue = Queue::full(6);
    queue.pass_ahead_of_status();
    queue.take_over();
    queue.reconnect(A);
    queue.reconnect(C);
    queue.run(4 * SECOND);
    queue.reconnect(B);
    queue.run(SECOND);
    assert_eq!(queue.at_work(), NOBODY);
    queue.release(B);
    assert_eq!(queue.at_work(), [C]);
}

fn a_late_status_write_does_not_bring_back_a_term() {
    let mut queue = Queue::full(6);
    queue.hold_back(is_status_write);
    queue.release(A);
    queue.run(SECOND);
    queue.release(B);
    queue.handle(Input::Disconnected(session(B)));
    queue.let_through();
    queue.run(SECOND);
    assert_eq!((queue.status(LOCK).terms.len(), queue.holder()), (1, Some("c")));
}

fn an_active_yields_only_once_status_names_the_holder() {
    let mut queue = Queue::full(6);
    queue.hold_back(is_status_write);
    queue.release(A);
    queue.handle(Input::Shutdown);
    queue.run(SECOND / 10);
    assert!(queue.record().active.is_some());
    queue.let_through();
    queue.run(SECOND / 10);
    assert_eq!((queue.record().active, queue.holder()), (None, Some("b")));
}

fn status_comes_first_while_an_old_replica_could_take_over() {
    let mut queue = Queue::full(6);
    queue.edit_lease(|record| record.applicants.push(Peer { id: "old".into(), ..Peer::default() }));
    queue.run(SECOND);
    queue.hold_back(is_status_write);
    queue.release(A);
    assert_eq!(queue.at_work(), NOBODY);
    queue.let_through();
    queue.run(SECOND / 10);
    assert_eq!(queue.at_work(), [B]);
}

fn an_extension_that_resumes_after_a_gap_grants_nothing() {
    let mut queue = Queue::full(30);
    queue.pledger = Some("standby");
    let standby = Peer { id: "standby".into(), knows_members: true, ..Peer::default() };
    queue.edit_lease(|record| record.applicants.push(standby));
    queue.run(SECOND);
    queue.hold_back(is_lease_request);
    queue.pledger = None;
    queue.run(3 * SECOND);
    queue.pledger = Some("standby");
    queue.run(SECOND);
    queue.release(A);
    assert!(queue.has_authority() && queue.at_work().is_empty());
}

fn an_active_that_gets_its_lease_back_waits_for_a_silent_member() {
    let mut queue = Queue::full(30);
    queue.hold_back(is_lease_request);
    queue.run(3 * SECOND);
    queue.agents[B].is_connected = false;
    queue.handle(Input::Disconnected(session(B)));
    queue.let_through();
    queue.run(2 * SECOND);
    queue.release(A);
    queue.run(20 * SECOND);
    assert_eq!(queue.at_work(), NOBODY);
    queue.run(20 * SECOND);
    assert_eq!(queue.at_work(), [C]);
}

fn a_restore_does_not_hide_a_member_that_holds() {
    let mut queue = Queue::on(Bench::new(), 30);
    let backup = queue.stored.clone();
    queue.fill();
    queue.release(A);
    queue.agents[B].is_connected = false;
    queue.handle(Input::Disconnected(session(B)));
    queue.restore(backup);
    queue.run(25 * SECOND);
    assert_eq!(queue.at_work(), [B]);
}

fn an_operators_word_does_not_count_against_a_connected_agent() {
    let mut queue = Queue::full(6);
    let token = queue.status(LOCK).terms[0].token;
    queue.edit_lock(LOCK, |lock| lock.release = Some(format!("{token}:a")));
    assert!(queue.status(LOCK).refused_release.is_some());
}

/// `b` says that an earlier active granted it the slot, and then releases that term.
fn b_lies(queue: &mut Queue) {
    let epoch = queue.record().epoch.expect("there is an active");
    let token = epoch.base().plus(-1);
    queue.connect(session(B), LOCK, "b", "b");
    let mut binding = Binding::default();
    for stance in [Stance::Waiting, Stance::Holding { token, epoch }, Stance::Idle] {
        queue.run(SECOND / 10);
        for (_, notice) in queue.notices.extract_if(.., |(to, _)| *to == session(B)) {
            if let Notice::Bind { binding: asked, .. } = notice {
                binding = asked;
            }
        }
        let report = Report::new(queue.now().moment, stance, (stance == Stance::Idle).then_some(token));
        let seat = Some(Seat { slot: 0, lease: 6 * SECOND });
        queue.handle(Input::Report(session(B), Report { binding: Some(binding), seat, ..report }));
    }
}

fn a_member_that_lies_does_not_depose_a_holder() {
    let mut queue = Queue::full(6);
    queue.take_over();
    queue.reconnect(A);
    queue.reconnect(C);
    b_lies(&mut queue);
    queue.run(20 * SECOND);
    assert_eq!((queue.at_work(), queue.holder()), (vec![A], Some("a")));
}

#[test]
fn a_member_that_lies_does_not_cut_short_the_wait_for_a_silent_holder() {
    let mut queue = Queue::full(6);
    queue.take_over();
    queue.reconnect(C);
    b_lies(&mut queue);
    queue.run(4 * SECOND);
    assert_eq!(queue.at_work(), NOBODY);
    queue.run(10 * SECOND);
    assert_eq!(queue.at_work(), [C]);
}

#[test]
fn records_that_a_user_writes_without_end_make_few_members() {
    let mut queue = Queue::on(Bench::new(), 6);
    for number in 0..100 {
        let record = MemberRecord {
            installation: "bench".into(),
            pod_uid: "a".into(),
            agent: number.to_string().into(),
            binding: Binding::default(),
            lease_duration_seconds: 3600,
        };
        let mark = Mark { member: Some(Box::new(record)), ..Mark::default() };
        queue.edit_pod("a", |pod| pod.marks = [(LOCK.into(), mark)].into());
    }
    assert!((1..=4).contains(&queue.status(LOCK).members.len()));
}

#[test]
fn under_an_older_crd_status_comes_to_rest_and_names_each_holder_first() {
    let mut bench = Bench::new();
    bench.prunes_members = true;
    let mut queue = Queue::on(bench, 6);
    queue.join(A);
    queue.join(B);
    queue.run(SECOND);
    let writes = queue.status_writes;
    queue.run(10 * SECOND);
    assert_eq!(queue.status_writes, writes);
    queue.release(A);
    assert_eq!((queue.at_work(), queue.holder()), (vec![B], Some("b")));
}
