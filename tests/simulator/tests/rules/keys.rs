//! Exact sequences with keys. [`Shop::run`] fails when two hold the key at once.

use std::time::Duration;

use tenure_protocol::keys::{Answer, Request, RequestId};
use tenure_rules::api::{MemberStatus, Token};
use tenure_rules::{Input, Peer};

use crate::bench::{is_lease_request, is_status_write};
use crate::queue::{A, B, C, LOCK, NOBODY, SECOND};
use crate::scenarios::Scenario;
use crate::shop::{Process, Shop, scope, spec};

pub const SCENARIOS: &[Scenario] = &[
    ("extension-takes-no-member-back", an_extended_active_leaves_a_successors_member_alone),
    ("gap-in-authority-breaks-the-line", an_active_that_was_away_waits_for_members_that_it_never_saw),
    ("hold-tokens-stay-below-the-ceiling", an_old_standbys_pledge_raises_no_ceiling),
    ("holds-need-unbroken-authority", an_active_that_wakes_without_authority_grants_nothing),
    ("key-member-is-listed-before-a-grant", a_member_that_status_lacks_gets_no_hold),
    ("lapsed-active-doubts-its-key-members", an_active_that_was_away_waits_for_a_silent_member),
    ("late-enrolment-puts-a-joiner-in-doubt", a_predecessors_late_enrolment_holds_back_grants),
    ("leaving-active-grants-no-hold", no_token_is_above_the_ceiling_of_a_yield),
    ("listed-key-members-are-adopted", a_successor_waits_for_a_member_whose_pod_is_gone),
    ("lost-hold-never-resumes", a_renewal_that_is_read_too_late_brings_no_hold_back),
    ("lost-key-members-are-waited-out", a_member_that_a_restore_has_wiped_out_is_waited_for),
    ("member-refuses-an-older-binding", a_predecessors_bind_that_arrives_late_changes_nothing),
    ("only-a-watchful-standby-continues-the-line", a_member_that_a_restore_has_wiped_out_is_waited_for),
    ("pledges-raise-the-ceiling-of-holds", an_extension_outlasts_the_reserve_of_tokens),
    ("quarantine-holds-keys", a_member_on_an_island_keeps_its_key),
    ("renewal-of-keys-needs-the-record", a_member_that_loses_its_record_loses_its_holds),
    ("restated-holds-keep-their-promise", a_lost_member_with_a_longer_lease_is_waited_for_once_it_is_heard),
    ("restatement-answers-the-last-bind", a_restatement_from_before_a_gap_confirms_nothing),
    ("strange-hold-is-not-renewed", a_hold_that_no_known_active_granted_runs_out),
    ("successor-is-above-its-members-tokens", an_islands_tokens_are_passed_when_its_member_returns),
    ("successor-starts-above-a-pledged-ceiling", a_successor_with_a_slow_clock_is_above_an_extensions_tokens),
];

const LEASE: Duration = Duration::from_secs(6);
const LONG_LEASE: Duration = Duration::from_secs(30);
const GAP: Duration = Duration::from_secs(3);

fn lose_pod_and_active(shop: &mut Shop) {
    shop.stored.pods.remove(&"a".into());
    shop.take_over(&[B]);
    shop.goes_to(B);
}

fn a_successor_waits_for_a_member_whose_pod_is_gone() {
    let mut shop = Shop::with_long_leases(&[A]);
    shop.ask(A);
    assert_eq!(shop.holders(), [A]);
    lose_pod_and_active(&mut shop);
}

fn a_member_that_status_lacks_gets_no_hold() {
    let mut shop = Shop::new(30, &[]);
    shop.hold_back(is_status_write);
    shop.connect(A);
    shop.ask(A);
    shop.put_lock(LOCK, spec(1));
    lose_pod_and_active(&mut shop);
}

fn a_member_that_loses_its_record_loses_its_holds() {
    let mut shop = Shop::new(30, &[A]);
    shop.ask(A);
    shop.unwritable = Some("a".into());
    shop.edit_pod("a", |pod| pod.marks = Box::default());
    shop.run(LONG_LEASE);
    shop.stored.locks.clear();
    shop.take_over(&[B]);
    shop.put_lock(LOCK, spec(1));
    shop.goes_to(B);
}

fn a_member_that_a_restore_has_wiped_out_is_waited_for() {
    let mut shop = Shop::new(6, &[]);
    let backup = shop.stored.clone();
    shop.connect(A);
    shop.ask(A);
    assert_eq!(shop.holders(), [A]);
    shop.take_over(&[]);
    shop.stored = backup;
    shop.take_over(&[B]);
    shop.goes_to(B);
}

fn a_member_on_an_island_keeps_its_key() {
    let mut shop = Shop::new(6, &[A]);
    shop.list_a_standby();
    shop.ask(A);
    shop.take_over(&[B]);
    shop.ask(B);
    for _ in 0..30 {
        shop.bind_elsewhere(A, LEASE);
        shop.run(SECOND);
    }
    assert_eq!(shop.holders(), [A]);

    // An operator's word ends the wait, but not for a member that is heard.
    shop.run(LEASE);
    let declare_dead = |shop: &mut Shop, index: usize| {
        let MemberStatus { binding, pod, .. } = shop.status(LOCK).members[index].clone();
        shop.edit_lock(LOCK, |lock| lock.release = Some(format!("{binding}:{pod}")));
        shop.run(SECOND);
    };
    declare_dead(&mut shop, B);
    assert!(shop.status(LOCK).refused_release.is_some() && shop.holders().is_empty());
    declare_dead(&mut shop, A);
    assert_eq!(shop.holders(), [B]);
}

fn an_active_that_wakes_without_authority_grants_nothing() {
    let mut shop = Shop::new(6, &[B]);
    shop.hold_back(is_lease_request);
    shop.freeze(GAP);
    let request = Request::Acquire(RequestId(1), scope("key"));
    let frame = Input::Requests(shop.session(B), vec![request]);
    shop.handle(frame);
    assert!(shop.answers.iter().all(|(_, answer)| !matches!(answer, Answer::Granted(_))));
}

fn an_active_that_was_away_waits_for_a_silent_member() {
    let mut shop = Shop::with_long_leases(&[A, B]);
    shop.disconnect(A);
    shop.freeze(GAP);
    shop.grant_elsewhere(A, LONG_LEASE);
    shop.goes_to(B);
}

fn an_active_that_was_away_waits_for_members_that_it_never_saw() {
    // The replica becomes a standby, and takes over in plain sight, so it grants at once.
    let mut shop = Shop::new(6, &[]);
    let me = shop.record().active.expect("there is an active");
    for _ in 0..3 {
        shop.edit_lease(|record| {
            (record.active, record.standbys) =
                (Some(Peer { id: "other".into(), ..Peer::default() }), vec![me.clone()]);
            record.renewals += 1;
        });
    }
    shop.wait_for_authority();
    shop.connect(C);
    shop.ask(C);
    shop.run(SECOND);
    assert_eq!(shop.holders(), [C]);
    let farewell = Input::Requests(shop.session(C), vec![Request::Leave]);
    shop.handle(farewell);
    shop.processes[C] = Process::default();

    shop.freeze(GAP);
    shop.grant_elsewhere(A, LEASE);
    shop.connect(B);
    shop.goes_to(B);
}

fn a_restatement_from_before_a_gap_confirms_nothing() {
    let mut shop = Shop::with_long_leases(&[A, B]);
    shop.processes[A].unheard = Some(Vec::new());
    shop.connect(A);
    shop.processes[A].unsent = Some(Vec::new());
    let bind = shop.processes[A].unheard.replace(Vec::new()).unwrap_or_default();
    shop.deliver(A, &bind);
    let restatement = shop.processes[A].unsent.replace(Vec::new()).unwrap_or_default();
    shop.freeze(GAP);
    shop.grant_elsewhere(A, LONG_LEASE);
    shop.run(SECOND);
    let frame = Input::Requests(shop.session(A), restatement);
    shop.handle(frame);
    shop.goes_to(B);
}

fn a_predecessors_late_enrolment_holds_back_grants() {
    let mut shop = Shop::new(6, &[B]);
    // The first active's quarantine would cover any member that it finds.
    shop.take_over(&[B]);
    shop.run(LEASE * 2);
    shop.processes[A].unheard = Some(Vec::new());
    shop.connect(A);
    shop.disconnect(A);
    shop.edit_lock(LOCK, |lock| {
        let (pod, pod_uid, agent) = ("a".into(), "a".into(), "a".into());
        lock.status.members.push(MemberStatus { pod, pod_uid, agent, ..lock.status.members[0].clone() });
    });
    shop.grant_elsewhere(A, LEASE);
    shop.goes_to(B);
}

fn an_extended_active_leaves_a_successors_member_alone() {
    let mut shop = Shop::new(6, &[A]);
    shop.extend();
    shop.bind_elsewhere(A, LEASE);
    shop.grant_elsewhere(C, LEASE);
    shop.ask(A);
    shop.run(SECOND);
}

fn a_predecessors_bind_that_arrives_late_changes_nothing() {
    let mut shop = Shop::new(6, &[A]);
    shop.extend();
    shop.processes[A].unheard = Some(Vec::new());
    shop.connect(A);
    shop.processes[A].unsent = Some(Vec::new());
    shop.bind_elsewhere(A, LEASE);
    shop.grant_elsewhere(C, LEASE);
    shop.ask(A);
    shop.processes[A].unsent = None;
    let late = shop.processes[A].unheard.take().unwrap_or_default();
    shop.deliver(A, &late);
    shop.run(SECOND);
}

fn a_renewal_that_is_read_too_late_brings_no_hold_back() {
    let mut shop = Shop::new(6, &[A]);
    shop.ask(A);
    shop.processes[A].unheard = Some(Vec::new());
    shop.run(GAP);
    shop.pass(GAP + SECOND / 2);
    assert_eq!(shop.holders(), NOBODY);
    let late = shop.processes[A].unheard.take().unwrap_or_default();
    shop.deliver(A, &late[late.len() - 1..]);
    assert_eq!(shop.holders(), NOBODY);
}

fn a_hold_that_no_known_active_granted_runs_out() {
    let mut shop = Shop::new(6, &[B]);
    shop.grant_elsewhere(A, LEASE);
    shop.connect(A);
    shop.goes_to(B);
}

fn a_lost_member_with_a_longer_lease_is_waited_for_once_it_is_heard() {
    let mut shop = Shop::new(6, &[B]);
    shop.grant_elsewhere(A, LONG_LEASE);
    shop.connect(A);
    shop.disconnect(A);
    shop.goes_to(B);
}

fn an_islands_tokens_are_passed_when_its_member_returns() {
    let mut shop = Shop::new(6, &[A]);
    shop.list_a_standby();
    shop.take_over(&[B]);
    shop.run(LEASE);
    shop.grant_elsewhere(A, LEASE);
    let last = shop.token_of(A);
    shop.run(LEASE * 2);
    shop.connect(A);
    shop.goes_to(B);
    assert!(shop.token_of(B) > last);
}

fn an_old_standbys_pledge_raises_no_ceiling() {
    let mut shop = Shop::new(6, &[A]);
    shop.pledger_is_old = true;
    shop.extend();
    shop.ask(A);
    assert!(shop.token_of(A).is_some() && shop.token_of(A) <= shop.record().ceiling);
}

/// Has `a` lock and unlock so many times, and returns its last token.
fn take_turns(shop: &mut Shop, pairs: u64) -> Option<Token> {
    let mut last = None;
    for frame in 0..pairs / 1000 {
        let pair = |id| [Request::Acquire(RequestId(id), scope("other")), Request::Release(RequestId(id))];
        let frame_of_requests = Input::Requests(shop.session(A), (0..1000).flat_map(pair).collect());
        shop.handle(frame_of_requests);
        let Some((_, Answer::Granted(grants))) = shop.answers.pop() else {
            panic!("frame {frame} is not granted")
        };
        last = grants.last().map(|(_, token)| *token);
        shop.run(Duration::from_millis(20));
    }
    last
}

fn an_extension_outlasts_the_reserve_of_tokens() {
    let mut shop = Shop::new(6, &[A]);
    shop.extend();
    assert!(take_turns(&mut shop, 1_100_000) > shop.record().ceiling);
}

fn a_successor_with_a_slow_clock_is_above_an_extensions_tokens() {
    let mut shop = Shop::new(6, &[A]);
    shop.extend();
    let last = take_turns(&mut shop, 100_000);
    shop.wall_clock_lag = Duration::from_mins(1);
    shop.take_over(&[A]);
    shop.goes_to(A);
    assert!(shop.token_of(A) > last);
}

fn no_token_is_above_the_ceiling_of_a_yield() {
    let mut shop = Shop::new(6, &[A]);
    shop.list_a_standby();
    // With a slow API server, an active goes on renewing after its yield.
    for round in 0..6 {
        shop.hold_back(is_lease_request);
        let request = shop.next_held_back();
        shop.run(SECOND);
        match round {
            4 => shop.handle(Input::Shutdown),
            // The request is its yield.
            5 => shop.ask(A),
            _ => {}
        }
        let answer = shop.answer(request).expect("the request has an answer");
        shop.handle(answer);
    }
    assert!(shop.record().active.is_none() && shop.has_authority());
    assert!(shop.token_of(A) <= shop.record().ceiling);
}
