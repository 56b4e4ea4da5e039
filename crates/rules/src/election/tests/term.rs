use super::super::term::{AgentHolder, Phase, PodHolder};
use super::*;
use crate::Files;

#[test]
fn a_phase_only_moves_forward_and_keeps_its_first_cause() {
    use Phase::{Active, Retired, Stopped};
    let ending = |cause, time| Phase::Ending { cause, since: at(time) };
    for (from, runs, asked, stopped, retired) in [
        (Active, true, (true, ending(Shrunk, 9)), Stopped(Expired), (None, Active)),
        (
            ending(Handover, 1),
            true,
            (false, ending(Handover, 1)),
            Stopped(Handover),
            (None, ending(Handover, 1)),
        ),
        (Stopped(Released), false, (false, Stopped(Released)), Stopped(Released), (Some(Released), Retired)),
        (Retired, false, (false, Retired), Retired, (None, Retired)),
    ] {
        let [mut first, mut second, mut third] = [from; 3];
        second.stop(Expired);
        assert_eq!(from.is_running(), runs, "{from:?}");
        assert_eq!((first.begin_ending(at(9), Shrunk), first), asked, "ending {from:?}");
        assert_eq!(second, stopped, "stopping {from:?}");
        assert_eq!((third.retire(), third), retired, "retiring {from:?}");
    }
}

#[test]
fn a_term_never_regains_the_right_to_be_started() {
    use Origin::{Granted, Inherited, Rewritten};
    let cases: &[Case<_>] = &[
        ("granted", |s| s.held(), [Granted, Granted, Rewritten]),
        ("inherited", |s| s.inherited(), [Inherited, Rewritten, Inherited]),
        ("rewritten", |s| s.held().with(|s| s.parts.slots.disown(|_| false)), [Rewritten; 3]),
    ];
    let steps: [fn(&mut Term); 3] = [|_| (), Term::mark_rewritten, Term::disown];
    for (name, arrange, expected) in cases {
        for (index, step) in steps.iter().enumerate() {
            let mut scene = Scene::new(Mode::Agent);
            let term = arrange(&mut scene).parts.slots.running_mut().next().unwrap();
            step(term);
            assert!(term.origin() == expected[index], "{name}, step {index}");
        }
    }
}

#[test]
fn an_agent_keeps_its_term_until_every_promise_has_run_out() {
    let own = || AgentHolder::new("a".into(), at(0));
    let inherited = |until: Option<u64>| AgentHolder::inherited("a".into(), at(0), ms(6000), until.map(at));
    for (name, mut agent, promises, confirmed, unseen, end) in [
        ("no promise", own(), &[][..], None, 0, None),
        ("a shorter promise takes nothing back", own(), &[6000, 4000], None, 0, Some(6000)),
        ("an unseen promise", own(), &[6000], None, 7000, Some(7000)),
        ("inherited", inherited(None), &[], None, 0, Some(6000)),
        ("quarantined", inherited(Some(20_000)), &[], None, 0, Some(26_000)),
        ("confirmed", inherited(Some(20_000)), &[], Some(8000), 0, Some(8000)),
        ("confirmed late", inherited(Some(20_000)), &[], Some(30_000), 0, Some(26_000)),
    ] {
        for until in promises {
            agent.promised(at(0), at(*until));
        }
        if let Some(latest) = confirmed {
            agent.inherits_until(at(latest));
        }
        let next = |now: &Moment| agent.next_expiry(*now, at(unseen));
        assert_eq!(when(std::iter::successors(next(&at(0)), next).take(9).last()), end, "{name}");
    }
}

#[test]
fn an_agent_has_given_up_only_if_it_is_idle_after_the_last_promised_report() {
    let mut agent = AgentHolder::new("a".into(), at(0));
    agent.promised(at(5), at(6000));
    for (stance, sent, expected) in
        [(Idle, 6, true), (Idle, 5, false), (Lapsed, 6, false), (Waiting, 6, false)]
    {
        let report = Report::new(at(sent), stance, None);
        assert_eq!(agent.has_given_up(report), expected, "{stance:?} at {sent}");
    }
}

#[test]
fn a_pod_with_files_needs_a_later_generation_and_one_without_a_heartbeat() {
    let files = |generation, synced| Some(Files { generation, synced });
    let start = files(3, Some(3));
    for (name, seen, sign, nudge) in [
        ("no files", [None, None], "Heartbeat", false),
        ("unchanged", [start, start], "", true),
        ("raised", [start, files(4, Some(3))], "", false),
        ("reported", [start, files(4, Some(4))], "Ready", false),
        ("an old kubelet", [files(3, None); 2], "", false),
        ("a restore", [files(3, Some(5)), files(4, Some(5))], "", true),
    ] {
        let (mut scene, mut holder) = (Scene::new(Mode::Pod), PodHolder::default());
        let pods = seen.map(|files| Pod { files, ..pod("a") });
        for pod in &pods {
            holder.follow_delivery(&mut scene.world.cx(), pod);
        }
        assert_eq!((&*scene.sent(), holder.needs_a_nudge(&pods[1])), (sign, nudge), "{name}");
        holder.node_seen(at(4), WaitId(2));
        holder.node_seen(at(5), WaitId(1));
        assert_eq!(when(holder.delivered_at()), (!sign.is_empty()).then_some(5), "{name}");
    }
}
