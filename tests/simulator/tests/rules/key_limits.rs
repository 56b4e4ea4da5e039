//! The limits on keys, and members that send anything at all.

use std::collections::BTreeMap;

use tenure_protocol::keys::limits::{
    Denial, HOLDS_OF_A_MEMBER, MEMBERS_IN_A_POD, MEMBERS_OF_A_LOCK, REQUESTS_A_SECOND, WAITERS_OF_A_LOCK,
    WAITERS_OF_A_MEMBER,
};
use tenure_protocol::keys::{Answer, Beat, Cursor, Request, RequestId, Restatement, Scope};
use tenure_protocol::{Binding, Epoch, Token};
use tenure_rules::{Input, SessionId};
use tenure_simulator::Dice;

use crate::bench::{is_status_write, ready_pod};
use crate::queue::{A, B, LOCK, SECOND};
use crate::shop::{Shop, connected, scope, spec};

/// Sends one frame, and counts what comes of its requests.
fn send(
    shop: &mut Shop,
    session: SessionId,
    requests: impl Iterator<Item = Request>,
) -> Vec<(Option<Denial>, usize)> {
    shop.answers.clear();
    shop.handle(Input::Requests(session, requests.collect()));
    let mut counts = BTreeMap::new();
    for (_, answer) in &shop.answers {
        match answer {
            Answer::Granted(grants) => *counts.entry(None).or_default() += grants.len(),
            Answer::Denied { denial, ids, .. } => *counts.entry(Some(*denial)).or_default() += ids.len(),
            _ => {}
        }
    }
    counts.into_iter().collect()
}

fn asking(count: usize, key: impl Fn(u64) -> String) -> impl Iterator<Item = Request> {
    (1000..).take(count).map(move |id| Request::Acquire(RequestId(id), scope(&key(id))))
}

fn restate(binding: Binding) -> Request {
    Request::Restate(Restatement { binding, ..Restatement::default() })
}

/// Joins by hand, if there is room.
fn join(shop: &mut Shop, number: usize, lock: &str, pod: &str) -> SessionId {
    let session = SessionId(1000 + number as u64);
    if !shop.stored.pods.contains_key(&pod.into()) {
        shop.put_pod(ready_pod(pod));
    }
    shop.handle(connected(session, lock, pod, &number.to_string()));
    let beat = Beat { sent: shop.now().moment, binding: Binding::default() };
    shop.handle(Input::Requests(session, vec![Request::Beat(beat)]));
    shop.pass(SECOND / 100);
    let binding = shop.answers.iter().find_map(|(to, answer)| match answer {
        Answer::Bind { binding, .. } if *to == session => Some(*binding),
        _ => None,
    });
    shop.handle(Input::Requests(
        session,
        binding.map(restate).into_iter().chain([Request::Restated]).collect(),
    ));
    shop.pass(SECOND / 100);
    session
}

#[test]
fn a_member_has_its_share_of_holds_and_of_requests_a_second() {
    let mut shop = Shop::new(6, &[A, B]);
    let session = shop.session(A);
    let outcomes = send(&mut shop, session, asking(REQUESTS_A_SECOND as usize + 2, |id| id.to_string()));
    let over = REQUESTS_A_SECOND as usize - HOLDS_OF_A_MEMBER;
    assert_eq!(outcomes, [(None, HOLDS_OF_A_MEMBER), (Some(Denial::Rate), 2), (Some(Denial::Holds), over)]);
    shop.ask(B);
    assert_eq!((shop.holders(), shop.census().holds), (vec![B], HOLDS_OF_A_MEMBER + 1));

    // Its keys are freed a few at a time, so that heartbeats have their turn.
    let in_use = shop.census().key_memory;
    shop.handle(Input::Requests(session, vec![Request::Leave]));
    assert!(shop.census().key_memory > in_use * 9 / 10);
    shop.run(SECOND);
    assert!(shop.census().key_memory < 1000);
}

#[test]
fn a_member_and_a_lock_have_their_share_of_waiters() {
    let mut shop = Shop::new(6, &[A]);
    shop.ask(A);
    for number in 0..=WAITERS_OF_A_LOCK / WAITERS_OF_A_MEMBER {
        let session = join(&mut shop, number, LOCK, "b");
        let expected = match shop.census().hold_waiters {
            WAITERS_OF_A_LOCK => (Some(Denial::LockWaiters), WAITERS_OF_A_MEMBER + 1),
            _ => (Some(Denial::Waiters), 1),
        };
        assert_eq!(
            send(&mut shop, session, asking(WAITERS_OF_A_MEMBER + 1, |_| "key".to_owned())),
            [expected]
        );
    }
    assert_eq!((shop.census().hold_waiters, shop.holders()), (WAITERS_OF_A_LOCK, vec![A]));
}

#[test]
fn greedy_members_leave_memory_for_another_lock_and_stay_within_the_limit() {
    let mut shop = Shop::new(6, &[]);
    shop.put_lock("modest", spec(6));
    for number in 0..3 {
        let session = join(&mut shop, number, LOCK, "a");
        let outcomes = send(&mut shop, session, asking(260_000, |id| format!("{number}{id:0511}")));
        assert!(matches!(outcomes[..], [(None, _), (Some(Denial::Memory), _)]), "{outcomes:?}");
    }
    assert!(shop.census().key_memory <= (320 << 20) / 5 * 4);
    let session = join(&mut shop, 9, "modest", "a");
    assert_eq!(send(&mut shop, session, asking(10_000, |id| id.to_string())), [(None, 10_000)]);
}

#[test]
fn a_member_that_invents_holds_gets_no_more_memory_than_its_share() {
    let mut shop = Shop::new(6, &[A]);
    shop.processes[B].unheard = Some(Vec::new());
    shop.connect(B);
    let Some(Answer::Bind { binding, .. }) = shop.processes[B].unheard.take().and_then(|mut it| it.pop())
    else {
        panic!("it is not asked to restate");
    };
    let invented =
        (0..400_000).map(|id| Request::Holds(RequestId(id), Token::FIRST, scope(&format!("{id:0512}"))));
    let session = shop.session(B);
    send(&mut shop, session, [restate(binding)].into_iter().chain(invented));
    assert!((150 << 20..=160 << 20).contains(&shop.census().key_memory));
    shop.goes_to(A);
}

#[test]
fn a_slow_restatement_is_renewed_but_one_that_never_ends_is_not() {
    let mut shop = Shop::new(6, &[A, B]);
    shop.ask(A);
    shop.processes[A].never_finishes_restating = true;
    shop.take_over(&[A, B]);
    shop.ask(B);
    shop.run(SECOND * 15);
    assert_eq!(shop.holders(), [A]);
    shop.run(SECOND * 15);
    assert_eq!(shop.holders(), [B]);
}

#[test]
fn a_pod_and_a_lock_have_their_share_of_members() {
    let mut shop = Shop::new(600, &[]);
    let mut refusal = |number, pod: &str| {
        let session = join(&mut shop, number, LOCK, pod);
        shop.pass(SECOND);
        shop.answers.drain(..).find_map(|(to, answer)| match answer {
            Answer::Blocked { message, .. } if to == session => Some(message),
            _ => None,
        })
    };
    for number in 0..MEMBERS_OF_A_LOCK {
        assert_eq!(refusal(number, &format!("pod-{}", number / MEMBERS_IN_A_POD)), None);
        if number == MEMBERS_IN_A_POD {
            assert!(refusal(9000, "pod-0").is_some_and(|it| it.contains("limit of 64 members")));
        }
    }
    assert!(refusal(9001, "another").is_some_and(|it| it.contains("limit of 512 members")));
    assert_eq!(shop.status(LOCK).members.len(), MEMBERS_OF_A_LOCK);
}

#[test]
fn a_successor_does_not_wait_for_a_member_that_said_farewell_to_it() {
    let mut shop = Shop::with_long_leases(&[A, B]);
    shop.take_over(&[A, B]);
    let session = shop.session(A);
    shop.handle(Input::Requests(session, vec![Request::Leave]));
    shop.disconnect(A);
    shop.ask(B);
    shop.run(SECOND * 6);
    assert_eq!(shop.holders(), [B]);
}

fn any_request(dice: &mut Dice, binding: Binding) -> Request {
    let id = RequestId(dice.pick(&[0, 1, 2, 3, 4, u64::MAX]));
    let keys = (0..dice.index(4)).map(|_| dice.pick(&["key", "x", "y", "x", ""]).into()).collect();
    let (scope, token) = (Scope { keys, shared: dice.percent(50) }, Token(dice.pick(&[-1, 1, i64::MAX])));
    match dice.index(12) {
        0..3 => Request::Acquire(id, scope),
        3 => Request::Try(id, scope),
        4..7 => Request::Release(id),
        7 => Request::Restate(Restatement { binding, last_token: Some(token), ..Restatement::default() }),
        8 | 9 => Request::Holds(id, token, scope),
        10 => Request::Restated,
        _ => Request::List(Cursor(dice.pick(&[0, 2, u64::MAX]), id)),
    }
}

#[test]
fn whatever_a_member_sends_another_keeps_its_hold_and_nothing_is_left_over() {
    for seed in 0..50 {
        let (mut dice, mut shop) = (Dice::new(seed), Shop::new(6, &[A]));
        shop.ask(A);
        let (mut session, mut binding) = (join(&mut shop, 0, LOCK, "b"), Binding::default());
        for round in 0..200 {
            let mut frame: Vec<_> = (0..dice.index(6)).map(|_| any_request(&mut dice, binding)).collect();
            if dice.percent(15) {
                session = SessionId(2000 + round);
                shop.handle(connected(session, LOCK, "b", "0"));
                let claimed = binding.next(Epoch::with_base(Token(dice.pick(&[0, i64::MAX]))));
                frame.insert(0, Request::Beat(Beat { sent: shop.now().moment, binding: claimed }));
            }
            shop.handle(Input::Requests(session, frame));
            for (_, answer) in shop.answers.iter().filter(|(to, _)| *to == session) {
                match answer {
                    Answer::Bind { binding: given, .. } => binding = *given,
                    Answer::Granted(grants) => assert!(grants.iter().all(|(_, token)| token.0 < 1 << 53)),
                    _ => {}
                }
            }
            shop.run(SECOND / 50);
        }
        shop.run(SECOND * 7);
        let census = shop.census();
        assert_eq!((shop.holders(), census.holds, census.hold_waiters), (vec![A], 1, 0), "seed {seed}");
        assert!(census.key_memory < 300, "seed {seed}");
    }
}

#[test]
fn a_member_that_ran_out_joins_again_while_status_writes_never_pause() {
    let mut shop = Shop::new(6, &[A]);
    shop.hold_back(is_status_write);
    shop.disconnect(A);
    shop.run(SECOND * 8);
    assert_eq!(shop.census().key_members, 0);
    shop.connect(A);
    shop.ask(A);
    for newcomer in 0..5 {
        let write = shop.next_held_back();
        // So the answer to this write leads straight to the next.
        join(&mut shop, newcomer, LOCK, "busy");
        let answer = shop.answer(write).expect("the request has an answer");
        shop.handle(answer);
        shop.run(SECOND / 10);
    }
    assert_eq!(shop.holders(), [A]);
}
