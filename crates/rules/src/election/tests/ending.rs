use super::super::term::Phase;
use super::*;

#[derive(Debug, PartialEq)]
enum Verdict {
    Now(Cause),
    At(u64),
    No,
}
use Verdict::{At, No, Now};

fn verdict(s: &mut Scene, cause: fn(Phase) -> Option<Cause>) -> Verdict {
    let cause = cause(s.parts.slots.all().next().unwrap().phase());
    cause.map(Now).or(when(s.parts.slots.timer.take()).map(At)).unwrap_or(No)
}

fn must_end(s: &mut Scene) -> Verdict {
    verdict(s.then().judge(), |it| if let Phase::Ending { cause, .. } = it { Some(cause) } else { None })
}

fn has_stopped(s: &mut Scene) -> Verdict {
    verdict(s.then().look(), |it| if let Phase::Stopped(cause) = it { Some(cause) } else { None })
}

impl Scene {
    fn look(&mut self) -> &mut Self {
        self.run(|it, cx, lock| it.slots.look_for_proof(cx, Some(lock), &it.sessions))
    }

    /// The node gives its sign at 1 s, if one is awaited.
    fn node_reports(&mut self) -> &mut Self {
        self.look().at(1000).parts.slots.node_seen(at(1000), WaitId(1));
        self
    }

    fn container_ended(&mut self, agent: &str) -> &mut Self {
        self.pod("a", |it| it.terminated_agents = [agent.into()].into())
    }
}

#[test]
fn a_term_must_end_when_its_lock_or_its_pod_no_longer_allows_it() {
    let both: &[Case<_>] = &[
        ("healthy", |s| s.held(), No),
        ("pod gone", |s| s.held().delete("a"), Now(PodDeleted)),
        ("pod re-created", |s| s.held().pod("a", |it| it.uid = "new".into()), Now(PodDeleted)),
        ("suspended", |s| s.held().spec(|it| it.suspend = true), Now(Suspended)),
        ("slot gone", |s| s.holds("a", 1, 7), Now(Shrunk)),
        ("no candidate", |s| s.held().spec(|it| it.pods.clear()), Now(Ineligible)),
    ];
    let agent: &[Case<_>] = &[
        ("unready", |s| s.held().life("a", Life::NotRunning), No),
        ("terminating", |s| s.held().terminating("a"), No),
        ("finished", |s| s.held().life("a", Life::Finished), Now(Terminated)),
        ("forbidden key", |s| s.spec(|it| it.shared_key = Some("x".into())).held(), Now(KeyLost)),
    ];
    let pod: &[Case<_>] = &[
        ("unready", |s| s.held().life("a", Life::Running), Now(Ineligible)),
        ("draining", |s| s.held().terminating("a").judge().at(9000), At(35_000)),
        ("overdue", |s| s.held().terminating("a").judge().at(35_000), Now(PodDeleted)),
        ("terminating, untold", |s| s.granted().terminating("a"), Now(PodDeleted)),
        ("terminating, labelled by hand", |s| s.granted().labelled("a").terminating("a"), At(35_000)),
        ("terminating, Immediate", |s| s.immediate().held().terminating("a"), Now(PodDeleted)),
    ];
    for (mode, cases) in [(Mode::Agent, both), (Mode::Pod, both), (Mode::Agent, agent), (Mode::Pod, pod)] {
        check(mode, cases, must_end);
    }
}

#[test]
fn an_agent_has_stopped_by_its_word_by_the_kubelets_or_by_time() {
    let cases: &[Case<_>] = &[
        ("disconnected", |s| s.held().at(5999), At(6000)),
        ("expired", |s| s.held().at(6000).renewed(), Now(Expired)),
        ("expired, but the Lease is stale", |s| s.held().at(6000), At(6250)),
        ("expired in an extension", |s| s.held().at(6000).extended(), No),
        ("released", |s| s.held().finished("a", 7), Now(Released)),
        ("released an older term", |s| s.held().finished("a", 6), At(6000)),
        ("lapsed", |s| s.held().says("a", Lapsed), At(6000)),
        ("idle", |s| s.held().says("a", Idle), Now(Released)),
        ("idle, inherited", |s| s.inherited().says("a", Idle), At(6000)),
        ("untold and disconnected", |s| s.granted(), Now(Released)),
        ("its container ended", |s| s.held().container_ended("a"), Now(Terminated)),
        ("another container ended", |s| s.held().container_ended("other"), At(6000)),
        ("pod finished", |s| s.held().life("a", Life::Finished), Now(Terminated)),
        ("pod finished, connected", |s| s.held().says("a", HOLDING).life("a", Life::Finished), At(6000)),
        (
            "new process",
            |s| s.with(|s| s.world.authority = active_authority(at(0))).held().at(6000),
            At(9000),
        ),
    ];
    check(Mode::Agent, cases, has_stopped);
}

#[test]
fn a_pod_has_stopped_one_lease_after_it_can_have_learnt() {
    let cases: &[Case<_>] = &[
        ("active", |s| s.held().recorded().node_reports(), No),
        ("finished", |s| s.held().life("a", Life::Finished), Now(Terminated)),
        ("untold", |s| s.granted().ending(), Now(Handover)),
        ("Immediate", |s| s.immediate().held().ending(), Now(Handover)),
        ("Immediate, in an extension", |s| s.immediate().held().ending().extended(), No),
        ("force-deleted", |s| s.held().at(500).delete("a").judge().at(900).judge(), At(6500)),
        ("node silent", |s| s.held().ending().recorded().look().at(60_000), No),
        ("node heard", |s| s.held().ending().recorded().node_reports(), At(7000)),
        ("a lease later", |s| s.held().ending().recorded().node_reports().at(7000), Now(Handover)),
        ("label still on", |s| s.held().ending().recorded().labelled("a").node_reports(), No),
        ("label back on", |s| s.held().ending().recorded().node_reports().labelled("a"), No),
        ("record not ending", |s| s.held().recorded().ending().node_reports(), No),
        ("terminating", |s| s.held().ending().recorded().terminating("a").node_reports(), No),
    ];
    check(Mode::Pod, cases, has_stopped);
}
