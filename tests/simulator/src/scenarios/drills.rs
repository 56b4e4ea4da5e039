//! Exact sequences on a quiet cluster, for rules that matter only when several things happen in order.
//! The seed varies the gaps, and now and then leaves a step out.

use std::time::Duration;

use Step::{Do, Hit, HitStandby, Wait};
use tenure_protocol::Token;
use tenure_rules::api::{Mode, PodMode};

use super::faults::Fault::{
    self, AgentFrozen, ControllerCutFromApi, ControllerCutFromRedis, ControllerKilled, ControllerShutDown,
    GrantHeld, KubeletSluggish, KubeletStalled, LabelWriteHeld, LeaseDeleted, LockSuspended, NodeCutOff,
    PodDeleted, PodFinished, PodForceDeleted, PodUnready, PodWritesHung, PodWritesRefused, RedisFlushed,
    StatusWriteHeld, TakeoverHeld, WorkExited,
};
use super::{CALM_BOUND, Climate, QUIET};
use crate::models::{Host, Kind};
use crate::world::{MS, SECOND, Time, World};

const LONG: Time = 20 * SECOND;
const NODES: [Host; 3] = [Host::Node(0), Host::Node(1), Host::Node(2)];

pub struct Drill {
    pub name: &'static str,
    mode: &'static [Mode],
    lease: &'static [u32],
    slots: &'static [u8],
    replicas: usize,
    pods: usize,
    steps: &'static [Step],
}

enum Step {
    /// Strikes the active or a holder, for this long.
    Hit(Fault, Time),
    HitStandby(Fault, Time),
    Wait(Time),
    Do(fn(&mut World, Cast)),
}

/// Who is who when a step is taken.
#[derive(Clone, Copy)]
struct Cast {
    active: Host,
    standby: Host,
    holder: Host,
}

const fn agents(name: &'static str, lease: &'static [u32], steps: &'static [Step]) -> Drill {
    Drill { name, mode: &[Mode::Agent], lease, slots: &[1], replicas: 2, pods: 3, steps }
}

const fn pods(name: &'static str, steps: &'static [Step]) -> Drill {
    Drill { mode: &[Mode::Pod], pods: 4, ..agents(name, &[1], steps) }
}

const NEXT_TERM: Step = Hit(WorkExited, 0);
const NO_RECORDS: Step = Hit(PodWritesRefused, LONG);
const MOMENT: Step = Wait(50 * MS);
const HAND_OVER_AUTHORITY: Step = Hit(ControllerShutDown, 0);
/// A new cluster starts in quarantine, which allows two actives.
const OUTLAST_QUARANTINE: Step = Wait(LONG);
const FLUSH: Step = Hit(RedisFlushed, 0);
const REPLACE_LOCK: Step = Do(|world, _| {
    world.delete_lock(0);
    world.create_lock(0);
});
const ISLAND: Step = Do(|world, cast| world.island(cast.active, cast.holder, LONG));
const CLOCK_AHEAD: Step = Do(|world, cast| {
    world.climate.wall_offsets[cast.active.index() - Host::Replica(0).index()] = 3600 * SECOND.cast_signed();
    world.climate.wall_has_stepped = true;
});
/// The restore follows the snapshot by `SNAPSHOT_AGE`.
const SNAPSHOT: Step = Do(|world, _| world.restore_etcd_after(SNAPSHOT_AGE, false));
const SNAPSHOT_FOR_A_COLD_START: Step = Do(|world, _| world.restore_etcd_after(SNAPSHOT_AGE, true));
const SNAPSHOT_AGE: Time = 5 * SECOND;
/// Everything that records the holder's term goes at once.
const WIPE: Step = Do(|world, _| {
    for fault in [PodForceDeleted, ControllerKilled, RedisFlushed] {
        world.inflict(fault, world.active(), 0);
    }
    world.delete_lock(0);
    world.create_lock(0);
});
/// Its kubelet hears nothing, so the holder's work goes on when its pod is deleted.
const DEAF_KUBELET: Step = Hit(KubeletStalled, LONG);
const SLOW_NOTICES: Step = Do(|world, cast| world.slow_down(cast.active, cast.holder, 2 * SECOND, LONG));
const FORGE_LABELS: Step =
    Do(|world, _| (0..world.sandboxes.len()).for_each(|sandbox| _ = world.forge_label(sandbox, 0)));
const WAITERS_GIVE_UP: Step =
    Do(|world, _| (0..world.agents.len()).for_each(|agent| world.give_up_waiting(agent, 200 * MS)));

/// The holder's agent connects to the active, and the way back fails before the first answer.
fn connect_one_way(world: &mut World, cast: Cast) {
    let (Some(holder), Host::Replica(seat)) = (world.some_holder(0), cast.active) else { return };
    world.network.link(cast.holder, cast.active).cut_until = 0;
    world.network.link(cast.active, cast.holder).cut_until = 0;
    for agent in world.agents_in(holder) {
        world.connect(agent, seat);
    }
    world.cut(cast.active, cast.holder, LONG);
}

#[rustfmt::skip]
pub const DRILLS: &[Drill] = &[
    agents("drill: a label lands after its term", &[2], &[
        Hit(LabelWriteHeld, 0), NEXT_TERM, MOMENT, NEXT_TERM, MOMENT, HAND_OVER_AUTHORITY, MOMENT, NEXT_TERM,
    ]),
    agents("drill: a label lands after a refusal", &[2], &[
        Hit(LabelWriteHeld, 0), NEXT_TERM, MOMENT, Hit(PodWritesRefused, 400 * MS), NEXT_TERM, Wait(400 * MS),
        HAND_OVER_AUTHORITY,
    ]),
    agents("drill: a label lands while writes to pods hang", &[2], &[
        Hit(LabelWriteHeld, 0), NEXT_TERM, MOMENT, Hit(PodWritesHung, 400 * MS), NEXT_TERM, Wait(200 * MS),
        HAND_OVER_AUTHORITY,
    ]),
    agents("drill: a label lands unseen while writes to pods hang", &[2], &[
        Hit(LabelWriteHeld, 0), NEXT_TERM, MOMENT, Hit(PodWritesHung, 7 * SECOND), NEXT_TERM, HAND_OVER_AUTHORITY,
        MOMENT, Do(|world, _| world.active().into_iter().for_each(|it| world.stall_watch(it, Kind::Pods, LONG))),
    ]),
    agents("drill: an agent outlives its pod", &[2, 6], &[
        Do(|world, _| world.some_holder(0).into_iter().for_each(|it| world.outlive_pod(it, 10 * SECOND))),
    ]),
    agents("drill: an end lands after a takeover", &[1], &[
        Hit(GrantHeld, 0), NEXT_TERM, MOMENT, Hit(StatusWriteHeld, 0), Wait(1600 * MS), HAND_OVER_AUTHORITY,
    ]),
    agents("drill: a grant lands after it was given up", &[6], &[
        Hit(GrantHeld, 0), NEXT_TERM, MOMENT, WAITERS_GIVE_UP,
    ]),
    agents("drill: a standby last heard that the holder was idle", &[6], &[
        WAITERS_GIVE_UP, MOMENT,
        Do(|world, cast| NODES.into_iter().filter(|it| *it != cast.holder).for_each(|it| world.slow_down(it, cast.standby, 4 * SECOND, LONG))),
        Wait(200 * MS), NEXT_TERM, MOMENT, HAND_OVER_AUTHORITY,
    ]),
    agents("drill: an unrecorded term is wiped", &[6, 12], &[
        NO_RECORDS, NEXT_TERM, MOMENT, Hit(NodeCutOff, LONG), Hit(ControllerKilled, 0), REPLACE_LOCK, FLUSH,
    ]),
    agents("drill: only the active knows of a term", &[6], &[
        NO_RECORDS, NEXT_TERM, MOMENT, Hit(NodeCutOff, LONG), REPLACE_LOCK, FLUSH,
    ]),
    agents("drill: an unrecorded term is on an island", &[6], &[
        NO_RECORDS, NEXT_TERM, MOMENT, ISLAND, REPLACE_LOCK,
    ]),
    Drill { pods: 2, ..agents("drill: a stale standby takes over a new lock", &[12], &[
        Do(|world, cast| {
            let standby = world.controllers.iter().rposition(|it| it.host() == cast.standby).unwrap_or_default();
            world.stall_watch(standby, Kind::Locks, LONG);
        }),
        NEXT_TERM, MOMENT, NEXT_TERM, Wait(SECOND), Hit(NodeCutOff, LONG), REPLACE_LOCK, HAND_OVER_AUTHORITY, FLUSH,
    ]) },
    agents("drill: a quarantined active leaves", &[2], &[ISLAND, Wait(9 * SECOND), HAND_OVER_AUTHORITY]),
    agents("drill: an island has higher tokens", &[2], &[
        CLOCK_AHEAD, Wait(SECOND), NEXT_TERM, Wait(SECOND), ISLAND, Hit(LeaseDeleted, 0),
    ]),
    agents("drill: a quarantine of higher tokens is inherited", &[2], &[
        CLOCK_AHEAD, Wait(SECOND), NEXT_TERM, Wait(SECOND), ISLAND, Hit(LeaseDeleted, 0), Wait(7 * SECOND),
        HAND_OVER_AUTHORITY,
    ]),
    agents("drill: an islander is heard but not answered", &[2], &[
        ISLAND, Wait(9 * SECOND), Do(connect_one_way),
    ]),
    agents("drill: an islander hears the new active briefly", &[2], &[
        ISLAND, Wait(9 * SECOND),
        Do(|world, cast| {
            world.network.link(cast.holder, cast.active).cut_until = 0;
            world.network.link(cast.active, cast.holder).cut_until = 0;
        }),
        Wait(1500 * MS), Do(|world, cast| world.separate(&[cast.holder], &[cast.active], LONG)),
    ]),
    agents("drill: a clock steps just before a crash", &[2], &[
        CLOCK_AHEAD, NEXT_TERM, MOMENT, Hit(ControllerKilled, 0), REPLACE_LOCK,
    ]),
    agents("drill: a renewal is answered after the yield", &[2], &[
        CLOCK_AHEAD, Wait(SECOND), NEXT_TERM, MOMENT, Do(|world, cast| world.slow_down(Host::Api, cast.active, SECOND, LONG)),
        Wait(600 * MS), HAND_OVER_AUTHORITY, REPLACE_LOCK,
    ]),
    agents("drill: every record of the tokens is lost", &[2], &[
        CLOCK_AHEAD, Wait(SECOND), NEXT_TERM, MOMENT, NEXT_TERM, MOMENT, HitStandby(ControllerKilled, 0),
        Hit(ControllerKilled, 0), Hit(LeaseDeleted, 0), REPLACE_LOCK, Do(|world, _| world.climate.wall_offsets = [0; 3]),
    ]),
    agents("drill: promises wait for a frozen agent", &[6], &[SLOW_NOTICES, Wait(2 * SECOND), Hit(AgentFrozen, 7 * SECOND)]),
    agents("drill: promises arrive after the last heartbeat", &[6], &[
        SLOW_NOTICES, Wait(2 * SECOND), Do(|world, cast| world.cut(cast.holder, cast.active, LONG)),
        Do(|world, cast| world.cut(cast.holder, cast.standby, LONG)),
    ]),
    agents("drill: a takeover lands late", &[6], &[
        OUTLAST_QUARANTINE, Hit(TakeoverHeld, 0), Hit(ControllerCutFromApi, LONG),
        HitStandby(ControllerCutFromRedis, 2200 * MS),
    ]),
    agents("drill: the active never learns that it listed a standby", &[6], &[
        OUTLAST_QUARANTINE, Do(|world, _| world.add_replica()), MOMENT,
        Do(|world, cast| world.cut(Host::Api, cast.active, LONG)),
        HitStandby(ControllerCutFromApi, LONG), Do(|world, _| world.separate(&[Host::Replica(2)], &[Host::Redis], LONG)),
    ]),
    agents("drill: a term is wiped while its agent is heard", &[12], &[DEAF_KUBELET, WIPE]),
    Drill { replicas: 3, slots: &[3], pods: 4, ..agents("drill: a term is wiped, and only a standby hears its agent", &[12], &[
        DEAF_KUBELET, Do(|world, cast| world.separate(&[cast.holder], &[cast.standby], LONG)), WIPE,
    ]) },
    agents("drill: a term is wiped, and its agent cut off", &[12], &[Hit(NodeCutOff, LONG), WIPE]),
    agents("drill: a restore hides an island", &[2], &[
        OUTLAST_QUARANTINE, HitStandby(ControllerKilled, 0), HAND_OVER_AUTHORITY, MOMENT, SNAPSHOT,
        Wait(SNAPSHOT_AGE - 300 * MS), ISLAND,
    ]),
    agents("drill: etcd is restored under running controllers", &[6, 12], &[SNAPSHOT, NEXT_TERM]),
    agents("drill: only its agent knows of a term after a restore", &[12], &[
        SNAPSHOT_FOR_A_COLD_START, NEXT_TERM, Wait(SNAPSHOT_AGE), FLUSH,
    ]),
    agents("drill: only its key shows a term after a restore", &[12], &[
        SNAPSHOT_FOR_A_COLD_START, NEXT_TERM, Wait(SNAPSHOT_AGE - 200 * MS), Hit(NodeCutOff, LONG),
    ]),
    agents("drill: a restore brings back a Lease that was yielded", &[12], &[
        OUTLAST_QUARANTINE, HitStandby(ControllerCutFromApi, 200 * MS), HAND_OVER_AUTHORITY, SNAPSHOT_FOR_A_COLD_START,
        Wait(3500 * MS), NEXT_TERM, Wait(1600 * MS), FLUSH,
    ]),
    agents("drill: a restore hides an active that came and went", &[6], &[
        OUTLAST_QUARANTINE, Do(|world, cast| world.separate(&[cast.active], &Host::ALL, 7 * SECOND)),
        Do(|world, cast| world.separate(&[cast.holder], &[cast.active], LONG)), SNAPSHOT,
    ]),
    Drill { slots: &[3], ..agents("drill: holders swap slots while their old records stay", &[2], &[
        Hit(PodWritesRefused, 3 * SECOND), Hit(LockSuspended, 2 * SECOND),
        Do(|world, _| (0..world.agents.len()).for_each(|agent| world.stop_job_after(agent, (3 - agent as Time % 3) * 100 * MS))),
    ]) },
    pods("drill: a kubelet beats but takes up no change", &[
        Hit(KubeletStalled, LONG), Do(|world, _| {
            let token = world.api.locks[0].as_ref().and_then(|lock| lock.status.token).unwrap_or(Token(0));
            world.request_handover(0, token.to_string());
        }),
    ]),
    pods("drill: a label lands on a pod whose term is ending", &[
        Hit(LabelWriteHeld, 0), Hit(PodFinished, 0), Wait(1400 * MS), Hit(KubeletSluggish, LONG),
        HAND_OVER_AUTHORITY, Hit(LockSuspended, 200 * MS),
        MOMENT, Do(|world, _| world.active().into_iter().for_each(|it| world.stall_watch(it, Kind::Pods, LONG))),
    ]),
    pods("drill: a terminating holder is suspended", &[Hit(PodDeleted, 0), MOMENT, Hit(LockSuspended, 200 * MS)]),
    pods("drill: a label cannot be taken off", &[
        Hit(PodWritesRefused, 4 * SECOND), Hit(PodUnready, LONG), MOMENT, Hit(KubeletSluggish, LONG),
    ]),
    pods("drill: a label is forged while a grant is on its way", &[
        Hit(PodFinished, 0), Hit(StatusWriteHeld, 0), Wait(1400 * MS), FORGE_LABELS, Wait(2 * SECOND), FORGE_LABELS,
    ]),
    Drill { slots: &[3], ..pods("drill: slots come free beside a stray", &[
        Hit(PodFinished, 0), Wait(1400 * MS), Hit(PodFinished, 0), Wait(6 * SECOND),
        FORGE_LABELS, Hit(PodFinished, 0), Hit(PodFinished, 0),
    ]) },
];

impl World {
    pub fn play_drill(&mut self) {
        let drill = &DRILLS[self.dice.index(DRILLS.len())];
        self.count(drill.name);
        self.climate = Climate {
            replicas: drill.replicas,
            pods: drill.pods,
            extension_limit: Duration::from_secs(20),
            longest_drain: LONG,
            old_agents: self.dice.pick(&[0, 100]),
            ..Climate::default()
        };
        let mut plan = self.draw_plan(0, drill.lease);
        (plan.modes, plan.slots, plan.pod_mode, plan.shared_key) =
            (drill.mode, drill.slots, PodMode::default(), None);
        plan.agents_in_each_pod = usize::from(drill.mode == [Mode::Agent]);
        self.plans.push(plan);
        self.start_cluster();
        self.expect_rest(10 * SECOND, SECOND);
        note!(self, "{}", drill.name);
        let mut cast = Cast { active: Host::Replica(0), standby: Host::Replica(1), holder: Host::Node(0) };
        for step in drill.steps {
            let active = self.active();
            cast.active = active.map_or(cast.active, |it| self.controllers[it].host());
            let seat = usize::from(cast.active == Host::Replica(0));
            cast.standby = Host::Replica(seat);
            cast.holder = self.some_holder(0).map_or(cast.holder, |it| Host::Node(self.sandboxes[it].node));
            match *step {
                _ if self.dice.percent(5) => {}
                Hit(fault, span) => self.inflict(fault, active, span),
                HitStandby(fault, span) => self.inflict(fault, self.controller_at(seat), span),
                Wait(span) => self.pass(span),
                Do(deed) => deed(self, cast),
            }
            let gap = self.dice.up_to(30 * MS);
            self.pass(gap);
        }
        self.pass(LONG);
        self.calm();
        self.expect_rest(self.latest_write + CALM_BOUND, QUIET);
    }
}
