//! Table tests of the parts. A case is a name, what happens to a [`Scene`], and the expected outcome.

mod candidates;
mod ending;
mod grant;
mod marks;
mod promises;
mod scene;
mod sessions;
mod slots;
mod term;
mod writes;

use std::fmt::Debug;

use scene::Scene;
use tenure_protocol::Cause::*;
use tenure_protocol::Stance::{Idle, Lapsed, Waiting};
use tenure_protocol::{Notice, Stance};

use super::*;
use crate::api::{LockStatus, Mode, PodMode, Takeover, TermState, TermStatus};
use crate::authority::Strength;
use crate::fixture::*;
use crate::{Action, Label, Life};

type Case<T> = (&'static str, fn(&mut Scene) -> &mut Scene, T);

const HOLDING: Stance = Stance::Holding { token: Token(7), epoch: EPOCH };
const HOLDING_OLD: Stance = Stance::Holding { token: Token(7), epoch: OLD_EPOCH };

/// Compares as text, so that a table can have `&str` where the outcome has a `String`.
#[track_caller]
fn check<T: Debug, U: Debug>(mode: Mode, cases: &[Case<T>], run: impl Fn(&mut Scene) -> U) {
    for (name, arrange, expected) in cases {
        let outcome = run(arrange(&mut Scene::new(mode)));
        assert_eq!(format!("{outcome:?}"), format!("{expected:?}"), "{mode} mode: {name}");
    }
}

fn named(pod: &str, token: i64) -> TermStatus {
    TermStatus {
        slot: 0,
        pod: pod.into(),
        pod_uid: pod.into(),
        node: None,
        agent: None,
        token: Token(token),
        state: TermState::Active,
        acquired_at: now(0).wall,
        lease_duration_seconds: 6,
        orphaned: false,
    }
}

/// An action in a few words; `None` for one that no table looks at.
fn brief(action: Action) -> Option<String> {
    Some(match action {
        Action::Notify(_, Notice::Granted(it)) => format!("Granted {:?}", it.lease),
        Action::Notify(_, Notice::Renewed(it)) => format!("Renewed {:?}", it.lease),
        Action::Notify(_, Notice::Withdrawn { .. }) => "Withdrawn".into(),
        Action::Notify(_, Notice::Stop { cause, .. }) => format!("Stop {cause}"),
        Action::Notify(_, Notice::Blocked { obstacle, .. }) => format!("{obstacle:?}"),
        Action::Notify(_, notice) => format!("{notice:?}"),
        Action::Key(request) => format!("{:?}", request.operation),
        Action::AwaitNode(.., sign) => format!("{sign:?}"),
        Action::CancelNodeWait(_) => "Cancel".into(),
        Action::WriteMark(write) => {
            let record = write.mark.record.map_or("bare", |it| if it.ending { "ending" } else { "record" });
            let label = if write.mark.label == Label::Held { "+label" } else { "" };
            format!("{} {record}{label}", write.pod)
        }
        _ => return None,
    })
}
