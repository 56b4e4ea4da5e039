//! Exact sequences in which a replica has to allow for another: a takeover, a restore, a lost or slow Lease.

use std::time::Duration;

use tenure_protocol::{Epoch, Token};
use tenure_rules::api::{LockSpec, PodMode, Takeover};
use tenure_rules::{Action, Challenge, Input, LeaseRecord, LeaseView, Peer, Reach};

use crate::bench::{Bench, is_lease_request, ready_pod};
use crate::queue::{A, B, LOCK, NOBODY, Queue, SECOND, session};
use crate::scenarios::Scenario;

pub const SCENARIOS: &[Scenario] = &[
    ("active-catches-up-with-a-locks-tokens", tokens_rise_when_a_lock_that_was_ahead_is_made_again),
    ("creating-the-lease-gives-no-authority", a_missing_lease_is_first_made_with_no_active),
    ("decides-only-after-a-consistent-read", nothing_is_granted_before_the_first_list),
    ("expiry-needs-a-fresh-lease", no_term_runs_out_while_a_replica_may_have_found_the_lease_missing),
    ("grant-without-redis-waits-for-lost-terms", without_redis_a_lost_term_is_waited_out),
    ("inherited-term-is-never-started", a_grant_that_never_arrived_is_replaced_after_a_takeover),
    ("last-pledge-is-waited-out", a_quarantine_outlasts_the_last_pledge_of_a_replica_that_has_ended),
    ("lost-lease-may-have-given-long-authority", after_a_lost_lease_the_longest_authority_is_waited_out),
    ("lost-watch-means-a-new-list", nothing_is_granted_between_a_lost_watch_and_the_next_list),
    ("new-process-waits-for-witnesses", a_new_process_gives_a_lost_terms_agent_time_to_find_it),
    ("newer-status-is-recalled", a_term_that_a_restore_has_lost_is_written_back),
    ("renewal-can-repeat-after-a-restore", a_renewal_that_is_made_again_gives_authority_again),
    ("restored-active-cannot-yield", the_yield_of_a_backups_active_does_not_spare_the_quarantine),
    ("shorter-authority-counts-at-once", authority_shrinks_when_the_renewal_that_says_so_is_sent),
    ("stale-lease-version-is-read-again", a_replica_that_was_frozen_reads_the_lease_before_it_writes),
    ("term-keeps-its-lease", a_successor_goes_by_the_terms_lease_and_not_the_locks),
    ("tokens-stay-below-the-ceiling", nothing_is_granted_above_the_ceiling),
    ("yield-waits-for-a-pending-request", a_challenged_active_carries_on_while_it_cannot_yield),
];

fn peer(id: &str) -> Peer {
    Peer { id: id.into(), ..Peer::default() }
}

/// Makes a Pod-mode lock for the pod `a`, and returns its token if that is granted at once.
fn grant(bench: &mut Bench, lock: &str) -> Option<Token> {
    bench.put_pod(ready_pod("a"));
    let pod_mode = Some(PodMode { takeover: Takeover::Immediate, ..PodMode::default() });
    bench.put_lock(lock, LockSpec { pods: vec!["a".into()], pod_mode, ..LockSpec::default() });
    bench.status(lock).terms.first().map(|term| term.token)
}

/// Grants a lock whose last token was this one.
fn grant_after(bench: &mut Bench, last: Token) -> Option<Token> {
    bench.put_lock(LOCK, LockSpec { pods: vec!["absent".into()], ..LockSpec::default() });
    bench.edit_lock(LOCK, |lock| lock.status.token = Some(last));
    grant(bench, LOCK)
}

fn held_by_a(lease_seconds: u32) -> Queue {
    let mut queue = Queue::on(Bench::new(), lease_seconds);
    queue.join(A);
    queue.run(SECOND);
    assert_eq!(queue.at_work(), [A]);
    queue
}

fn nothing_is_granted_before_the_first_list() {
    let mut bench = Bench::watching(&["ns"]);
    assert_eq!(grant(&mut bench, LOCK), None);
    bench.list("ns");
    assert!(bench.status(LOCK).holder.is_some());
}

fn nothing_is_granted_between_a_lost_watch_and_the_next_list() {
    let mut bench = Bench::watching(&["ns"]);
    bench.list("ns");
    bench.handle(Input::WatchLost);
    assert_eq!(grant(&mut bench, LOCK), None);
    bench.list("ns");
    assert!(bench.status(LOCK).holder.is_some());
}

fn tokens_rise_when_a_lock_that_was_ahead_is_made_again() {
    let mut bench = Bench::new();
    let ceiling = bench.record().ceiling.expect("there is one");
    let first = grant_after(&mut bench, ceiling.plus(-10));
    bench.delete_lock(LOCK);
    bench.put_pod(ready_pod("a"));
    assert!(first.is_some() && grant(&mut bench, "another") > first);
}

fn nothing_is_granted_above_the_ceiling() {
    let mut bench = Bench::new();
    let ceiling = bench.record().ceiling.expect("there is one");
    assert_eq!(grant_after(&mut bench, ceiling.plus(-1)), Some(ceiling));
    assert_eq!(grant(&mut bench, "another"), None);
    bench.pass(SECOND);
    assert!(bench.status("another").holder.is_some());
}

fn a_grant_that_never_arrived_is_replaced_after_a_takeover() {
    let mut queue = Queue::on(Bench::new(), 6);
    queue.agents[A].late_grants = Some(Vec::new());
    queue.join(A);
    let inherited = queue.status(LOCK).terms[0].token;
    queue.take_over();
    queue.agents[A].late_grants = None;
    queue.reconnect(A);
    queue.run(2 * SECOND);
    assert!(queue.agents[A].term.is_some_and(|term| term.token > inherited));
}

fn a_successor_goes_by_the_terms_lease_and_not_the_locks() {
    let mut queue = held_by_a(30);
    queue.edit_lock(LOCK, |lock| lock.spec.lease_duration_seconds = 1);
    queue.take_over();
    queue.join(B);
    queue.run(40 * SECOND);
    assert_eq!(queue.at_work(), [B]);
}

/// `a` works under a term that nothing stored shows, and has yet to find the new active. `b` asks.
fn with_a_lost_term(redis_is_down: bool) -> Queue {
    let mut queue = Queue::on(Bench::new(), 6);
    let before = queue.stored.clone();
    queue.join(A);
    (queue.stored.locks, queue.stored.pods) = (before.locks, before.pods);
    queue.redis_is_down = redis_is_down;
    queue.take_over();
    queue.join(B);
    queue
}

fn without_redis_a_lost_term_is_waited_out() {
    let mut queue = with_a_lost_term(true);
    queue.run(10 * SECOND);
    assert_eq!(queue.at_work(), [B]);
}

fn a_new_process_gives_a_lost_terms_agent_time_to_find_it() {
    let mut queue = with_a_lost_term(false);
    queue.run(SECOND / 2);
    queue.reconnect(A);
    queue.run(2 * SECOND);
    queue.release(A);
    assert_eq!(queue.at_work(), [B]);
}

fn a_term_that_a_restore_has_lost_is_written_back() {
    let mut queue = Queue::on(Bench::new(), 30);
    let backup = queue.stored.clone();
    queue.join(A);
    queue.run(SECOND);
    queue.restore(backup);
    queue.run(60 * SECOND);
    assert_eq!((queue.at_work(), queue.holder()), (vec![A], Some("a")));
}

fn a_quarantine_outlasts_the_last_pledge_of_a_replica_that_has_ended() {
    let mut queue = held_by_a(6);
    queue.edit_lease(|record| record.standbys.push(peer("standby")));
    queue.take_over();
    queue.join(B);
    queue.run(20 * SECOND);
    queue.handle(Input::ReplicaEnded("standby".into()));
    queue.run(7 * SECOND);
    assert_eq!(queue.at_work(), NOBODY);
    queue.run(2 * SECOND);
    assert_eq!(queue.at_work(), [B]);
}

fn a_missing_lease_is_first_made_with_no_active() {
    let mut bench = Bench::new();
    bench.stored.lease = None;
    bench.crash();
    while bench.stored.lease.is_none() {
        bench.pass(SECOND / 100);
    }
    assert!(!bench.has_authority());
}

fn after_a_lost_lease_the_longest_authority_is_waited_out() {
    let mut queue = Queue::on(Bench::new(), 6);
    queue.stored.lease = None;
    queue.take_over();
    queue.join(A);
    queue.run(5 * SECOND);
    assert_eq!(queue.at_work(), NOBODY);
    queue.run(2 * SECOND);
    assert_eq!(queue.at_work(), [A]);
}

fn the_yield_of_a_backups_active_does_not_spare_the_quarantine() {
    let mut bench = Bench::new();
    let epoch = Some(Epoch::with_base(Token::FIRST));
    let old = LeaseRecord {
        active: Some(peer("old")),
        epoch,
        quarantine: None,
        predecessors: Vec::new(),
        ..bench.record()
    };
    bench.stored.lease = Some(Box::new(LeaseView { version: 1, record: Some(old) }));
    bench.pass(SECOND);
    bench.edit_lease(|record| (record.active, record.renewals) = (None, record.renewals + 1));
    bench.wait_for_authority();
    assert!(bench.record().quarantine.is_some());
}

fn a_renewal_that_is_made_again_gives_authority_again() {
    let mut bench = Bench::new();
    bench.crash();
    bench.pass(SECOND * 3 / 2);
    bench.handle(Input::WatchLost);
    bench.edit_lease(|_| ());
    bench.pass(SECOND * 3 / 2);
    assert!(!bench.has_authority());
    bench.wait_for_authority();
}

fn a_replica_that_was_frozen_reads_the_lease_before_it_writes() {
    let mut bench = Bench::new();
    bench.hold_back(is_lease_request);
    bench.freeze(5 * SECOND);
    assert!(matches!(bench.next_held_back(), Action::ReadLease));
}

fn a_challenged_active_carries_on_while_it_cannot_yield() {
    let mut bench = Bench::new();
    bench.hold_back(is_lease_request);
    bench.next_held_back();
    let reach = Reach { store: true, agents: true };
    bench.edit_lease(|record| record.challenge = Some(Challenge { from: "standby".into(), reach }));
    bench.pass(SECOND / 2);
    assert!(bench.has_authority());
}

const SLOW: Duration = Duration::from_millis(1400);

fn answer_slowly(queue: &mut Queue) {
    let request = queue.next_held_back();
    queue.run(SLOW);
    let answer = queue.answer(request).expect("the request has an answer");
    queue.handle(answer);
}

/// `a` holds, and requests for the Lease have been slow for long enough to lengthen the authority.
fn under_a_slow_api_server() -> Queue {
    let mut queue = held_by_a(6);
    queue.hold_back(is_lease_request);
    (0..10).for_each(|_| answer_slowly(&mut queue));
    assert!(queue.record().authority > 3 * SECOND && queue.at_work() == [A]);
    queue
}

fn no_term_runs_out_while_a_replica_may_have_found_the_lease_missing() {
    let mut queue = under_a_slow_api_server();
    queue.agents[A].is_connected = false;
    queue.handle(Input::Disconnected(session(A)));
    (0..3).for_each(|_| answer_slowly(&mut queue));
    queue.run(2 * SECOND);
    assert!(queue.has_authority() && queue.holder() == Some("a"));
    queue.let_through();
    queue.run(SECOND);
    assert_eq!(queue.holder(), None);
}

fn authority_shrinks_when_the_renewal_that_says_so_is_sent() {
    let mut queue = under_a_slow_api_server();
    loop {
        match queue.next_held_back() {
            Action::WriteLease(_, record) if record.authority == 2 * SECOND => break,
            request => {
                let answer = queue.answer(request).expect("the request has an answer");
                queue.handle(answer);
            }
        }
    }
    queue.pass(2 * SECOND);
    assert!(!queue.has_authority());
}
