use super::*;

impl Scene {
    fn write(&mut self) -> &mut Self {
        self.run(|it, cx, lock| {
            it.marks.forget_outdated_failures(cx);
            it.marks.write(cx, Some(lock), &mut it.slots, (&it.members, None), &mut it.permits);
        })
    }

    fn fails(&mut self, outcome: &Outcome<Box<Pod>>) -> &mut Self {
        self.write().world.budget.set_pod_busy(&"a".into(), false);
        self.run(|it, cx, _| it.marks.answered(cx.now.moment, &"a".into(), outcome))
    }

    fn denied(&mut self) -> &mut Self {
        self.fails(&Outcome::Refused("no".into()))
    }

    fn head_start(&mut self) -> &mut Self {
        self.run(|it, cx, _| it.marks.give_head_start(cx.now.moment))
    }
}

#[test]
fn a_label_follows_its_record_and_the_last_label_of_its_slot() {
    let pods: &[Case<_>] = &[
        ("the record first", |s| s.granted(), "a record"),
        ("then the label", |s| s.granted().recorded(), "a record+label"),
        ("then nothing", |s| s.held().recorded().labelled("a"), ""),
        ("the slot's last record", |s| s.slots(2).granted().recorded().old_record("b", 6), "b bare"),
        ("one label too many", |s| s.granted().recorded().labelled("b"), "b bare"),
        ("status says Active", |s| s.inherited().recorded().labelled("a").ending(), ""),
        ("ending", |s| s.held().recorded().labelled("a").ending(), "a ending"),
        ("status names it", |s| s.old_record("a", 7).with(|s| s.lock.status.terms.push(named("a", 7))), ""),
        ("unreadable", |s| s.mark("a", |_| ()), "a bare"),
    ];
    check(Mode::Pod, pods, |s| s.write().sent());
    let agents: &[Case<_>] = &[("draining", |s| s.held().recorded().labelled("a").ending(), "")];
    check(Mode::Agent, agents, |s| s.write().sent());
}

#[test]
fn a_pod_counts_as_told_once_its_label_is_sent() {
    let cases: &[Case<_>] =
        &[("record", |s| s.granted(), false), ("label", |s| s.granted().recorded(), true)];
    check(Mode::Pod, cases, |s| s.write().parts.slots.all().all(Term::was_told));
}

#[test]
fn a_write_waits_for_a_head_start_an_answer_or_a_retry() {
    let cases: &[Case<_>] = &[
        ("head start", |s| s.granted().head_start().at(4), ("", Some(5))),
        ("no second one at once", |s| s.granted().head_start().at(5).head_start(), ("a record", None)),
        ("a later one", |s| s.granted().head_start().at(10).head_start(), ("", Some(15))),
        ("in flight", |s| s.granted().write(), ("", None)),
        ("failed", |s| s.granted().fails(&Outcome::Unknown), ("", Some(50))),
        ("twice", |s| s.granted().fails(&Outcome::Unknown).at(50).fails(&Outcome::Unknown), ("", Some(150))),
        ("refused", |s| s.granted().denied(), ("", Some(5000))),
        ("due", |s| s.granted().denied().at(5000), ("a record", None)),
        ("pod changed", |s| s.granted().denied().pod("a", |it| it.version += 1), ("a record", None)),
    ];
    check(Mode::Pod, cases, |s| (s.then().write().sent(), when(s.parts.marks.timer.take())));
}
