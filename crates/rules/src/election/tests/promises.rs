use super::super::term::AgentHolder;
use super::*;

impl Scene {
    fn answer(&mut self) -> &mut Self {
        self.run(|it, cx, _| it.promises.answer_holders(cx, &mut it.slots, &it.sessions))
    }

    fn redis(&mut self, reply: Option<KeyReply>) -> &mut Self {
        self.answer().run(|it, cx, _| it.promises.key_extended(cx, reply, &mut it.slots, &it.sessions))
    }
}

#[test]
fn each_stance_gets_its_answer_once() {
    let cases: &[Case<_>] = &[
        ("waiting", |s| s.granted().says("a", Waiting), "Granted 6s"),
        ("holding", |s| s.held().says("a", HOLDING), "Renewed 6s"),
        ("holding another term", |s| s.holds("a", 0, 8).says("a", HOLDING), ""),
        ("lapsed", |s| s.held().says("a", Lapsed), ""),
        ("idle", |s| s.held().says("a", Idle), ""),
        ("inherited, holding", |s| s.inherited().says("a", HOLDING_OLD), "Renewed 6s"),
        ("inherited, waiting", |s| s.inherited().says("a", Waiting), "Withdrawn"),
        ("inherited, idle", |s| s.inherited().says("a", Idle), "Withdrawn"),
        ("ending, holding", |s| s.held().ending().says("a", HOLDING), "Renewed 6s, Stop Handover"),
        ("ending, waiting", |s| s.held().ending().says("a", Waiting), "Stop Handover"),
        ("pod gone", |s| s.held().delete("a").judge().says("a", HOLDING), "Stop PodDeleted"),
    ];
    check(Mode::Agent, cases, |s| s.answer().answer().sent());
}

#[test]
fn a_full_promise_needs_a_record_and_a_short_one_the_lease() {
    let cases: &[Case<_>] = &[
        ("recorded", |s| s.lease(30).granted().recorded(), ("Renewed 30s", Some(30_100))),
        ("unrecorded", |s| s.lease(30).granted(), ("Renewed 6s", Some(6100))),
        ("unrecorded, short lease", |s| s.lease(2).granted(), ("Renewed 2s", Some(2100))),
        (
            "recorded, extended",
            |s| s.lease(30).granted().recorded().extended(),
            ("Renewed 30s", Some(30_100)),
        ),
        ("unrecorded, extended", |s| s.granted().extended(), ("", Some(0))),
        (
            "no authority",
            |s| s.granted().recorded().with(|s| s.world.strength = Strength::None),
            ("", Some(0)),
        ),
    ];
    check(Mode::Agent, cases, |s| {
        let sent = s.at(100).says("a", HOLDING).at(200).answer().sent();
        (sent, when(s.parts.slots.all().find_map(Term::agent).map(AgentHolder::promised_until)))
    });
}

#[test]
fn a_shared_key_is_extended_before_each_promise() {
    use KeyReply::{Kept, Missing};
    let cases: &[Case<_>] = &[
        ("one at a time", |s| s.shared().held().says("a", HOLDING).answer().says("a", HOLDING), "Extend(6s)"),
        ("kept", |s| s.shared().held().says("a", HOLDING).redis(Some(Kept)), "Extend(6s), Renewed 6s"),
        ("lost", |s| s.shared().held().says("a", HOLDING).redis(Some(Missing)), "Extend(6s), Stop KeyLost"),
        ("failed", |s| s.shared().held().says("a", HOLDING).redis(None), "Extend(6s)"),
        (
            "failed, untold",
            |s| s.shared().granted().says("a", Waiting).redis(None),
            "Extend(6s), Stop KeyLost",
        ),
    ];
    check(Mode::Agent, cases, |s| s.answer().sent());
}
