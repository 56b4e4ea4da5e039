use super::*;
use crate::{KeyReply, Note};

impl Scene {
    /// Status has only these terms, and this last token.
    pub fn stored(&mut self, terms: &[TermStatus], last: i64) -> &mut Self {
        self.lock.status =
            LockStatus { terms: terms.into(), token: Some(Token(last)), ..LockStatus::default() };
        self.adopt()
    }

    fn rewritten(&mut self) -> &mut Self {
        self.run(|it, _, lock| it.slots.status_applied(&lock.status))
    }
}

fn occupants(s: &mut Scene) -> String {
    let brief = |term: &Term| {
        let token = term.token().map_or(" stray".into(), |it| it.to_string());
        format!("{}{token}{}", term.pod_name(), if term.is_active() { "" } else { " ending" })
    };
    s.parts.slots.occupants().map(brief).collect::<Vec<_>>().join(", ")
}

#[test]
fn slots_follow_what_earlier_actives_wrote_to_status() {
    fn ending() -> [TermStatus; 1] {
        [TermStatus { state: TermState::Ending, ..named("a", 7) }]
    }
    let cases: &[Case<_>] = &[
        ("adopted once", |s| s.inherited().adopt(), "a7"),
        ("adopted as ending", |s| s.stored(&ending(), 7), "a7 ending"),
        ("ending later", |s| s.inherited().stored(&ending(), 7), "a7 ending"),
        ("ended by a predecessor", |s| s.inherited().stored(&[], 7), ""),
        ("status went back", |s| s.inherited().stored(&[], 6), "a7"),
        ("own term missing", |s| s.held().stored(&[], 7), "a7"),
        ("rewritten term missing", |s| s.inherited().rewritten().stored(&[], 7), "a7"),
        ("rewritten, then passed", |s| s.inherited().rewritten().stored(&[], 8), "a7 ending"),
        ("rewritten, then replaced", |s| s.inherited().rewritten().stored(&[named("b", 8)], 8), "b8"),
        ("an ended term comes back", |s| s.stored(&[], 7).inherited(), ""),
        ("no valid token", |s| s.stored(&[named("a", 0)], 0), ""),
        ("a pod has one term", |s| s.held().holds("a", 1, 8), "a8"),
    ];
    check(Mode::Pod, cases, occupants);
}

#[test]
fn only_a_label_carries_over_to_a_pods_next_term() {
    for (mode, told) in [(Mode::Pod, true), (Mode::Agent, false)] {
        let mut scene = Scene::new(mode);
        assert_eq!(
            scene.holds("a", 0, 6).granted().parts.slots.occupants().all(Term::was_told),
            told,
            "{mode}"
        );
    }
}

#[test]
fn keys_are_renewed_three_times_a_lease_and_outlast_every_promise() {
    let cases: &[Case<_>] = &[
        ("no term", |s| s, ("", None)),
        ("held", |s| s.held(), ("Renew(8s)", Some(2000))),
        ("batched", |s| s.held().at(300), ("Renew(8s)", Some(2250))),
        ("two leases", |s| s.held().lease(3).holds("b", 1, 8), ("Renew(8s), Renew(4s)", Some(1000))),
        ("ending", |s| s.held().ending().extended(), ("Renew(8s)", Some(2000))),
        ("no authority", |s| s.held().with(|s| s.world.strength = Strength::None), ("", Some(2000))),
        ("shared", |s| s.shared().held(), ("", None)),
    ];
    check(Mode::Agent, cases, |s| {
        s.run(|it, cx, _| it.slots.renew_keys(cx));
        (s.sent(), when(s.parts.slots.renew_keys_at()))
    });
}

#[test]
fn an_ended_term_is_remembered_while_word_of_it_can_still_come() {
    fn then_many(s: &mut Scene) -> &mut Scene {
        (8..24).fold(s, |s, token| s.spent("b", token))
    }
    fn on_the_board(s: &mut Scene) -> &mut Scene {
        let session = s.says("a", HOLDING).parts.sessions.iter().next().unwrap();
        let sightings = session.sighting(&lock(Mode::Agent).id).map(|(it, _)| it).into_iter().collect();
        let note = Note { from: "standby".into(), sightings, ..Note::default() };
        s.says("a", Idle).with(|s| drop(s.world.sightings.read(at(0), [&note].into_iter())))
    }
    let cases: &[Case<_>] = &[
        ("just ended", |s| s, (true, Some(8000))),
        ("one of the last", |s| s.at(8000), (true, None)),
        ("of a busy lock", |s| then_many(s.at(1000)).at(7999), (true, Some(9000))),
        ("of a busy lock, later", |s| then_many(s.at(1000)).at(8000), (false, Some(9000))),
        ("its agent hangs", |s| then_many(s.says("a", HOLDING)).at(8000), (true, None)),
        ("left on the board", |s| then_many(on_the_board(s)).at(8000), (true, None)),
    ];
    for (name, arrange, expected) in cases {
        let mut scene = Scene::new(Mode::Agent);
        let s = arrange(scene.spent("a", 7))
            .run(|it, cx, lock| it.slots.forget_retired(cx, Some(lock), &it.sessions));
        assert_eq!((s.parts.slots.is_spent(Token(7)), when(s.parts.slots.timer.take())), *expected, "{name}");
    }
}

#[test]
fn marks_that_no_term_explains_are_waited_out() {
    let cases: &[Case<_>] = &[
        ("a record", |s| s.old_record("b", 7), "b7 ending"),
        ("a known term", |s| s.held().recorded().labelled("a"), "a7"),
        ("over by status", |s| s.stored(&[], 7).old_record("b", 7), ""),
        ("over by a later record", |s| s.old_record("a", 7).old_record("b", 8), "b8 ending"),
        ("over by a written grant", |s| s.written().old_record("b", 7), ""),
        ("before the grant is written", |s| s.claim(Ok(KeyReply::Taken)).old_record("b", 7), "b7 ending"),
        ("a copied record", |s| s.old_record("b", 7).pod("b", |it| it.uid = "copy".into()), ""),
        ("a newer record", |s| s.old_record("b", 7).find_orphans().old_record("b", 8), "b8 ending"),
        ("a label", |s| s.labelled("b").find_orphans(), "b stray ending"),
        ("another value", |s| s.mark("b", |it| it.label = Label::Other), ""),
        ("a label, finished", |s| s.labelled("b").life("b", Life::Finished), ""),
        ("a label, Immediate", |s| s.immediate().labelled("b"), ""),
        ("a label, Agent mode", |s| s.spec(|it| it.mode = Mode::Agent).labelled("b"), ""),
    ];
    check(Mode::Pod, cases, |s| occupants(s.find_orphans()));
}

#[test]
fn a_newer_status_is_recalled_only_while_the_stored_one_is_behind() {
    let stored = |version, terms: &[TermStatus], last| {
        let status = LockStatus {
            terms: terms.into(),
            token: Some(Token(last)),
            transitions: last,
            ..LockStatus::default()
        };
        Lock { version, status, ..lock(Mode::Pod) }
    };
    let (held, older) = (stored(10, &[named("b", 8)], 8), stored(5, &[named("a", 7)], 7));
    let orphan = |pod| stored(5, &[TermStatus { orphaned: true, ..named(pod, 7) }], 7);
    for (name, history, expected) in [
        ("forward", vec![held.clone(), stored(11, &[], 8)], &[][..]),
        ("restored", vec![held.clone(), older.clone()], &[8]),
        ("restored twice", vec![held.clone(), older.clone(), stored(2, &[], 6)], &[8]),
        ("an ended term is back", vec![stored(10, &[], 7), older.clone()], &[]),
        ("caught up", vec![held.clone(), older.clone(), stored(6, &[named("c", 9)], 9)], &[9]),
        ("another lock", vec![held.clone(), Lock { uid: "new".into(), ..older }], &[7]),
        ("an orphan", vec![held.clone(), orphan("a")], &[8, 7]),
        ("the holder's own orphan", vec![held, orphan("b")], &[8]),
    ] {
        let mut recall = Recall::default();
        for pair in history.windows(2) {
            recall.update(Some(&pair[0]), Some(&pair[1]));
        }
        let status = recall.correct(&history.last().unwrap().status);
        assert_eq!(status.terms.iter().map(|it| it.token.0).collect::<Vec<_>>(), expected, "{name}");
    }
}
