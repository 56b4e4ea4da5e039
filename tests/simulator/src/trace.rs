//! Short descriptions for the trace. Routine heartbeats and renewals are left out.

use std::fmt::{Display, Write};

use tenure_protocol::keys::{Answer, Request};
use tenure_protocol::{Notice, Stance};
use tenure_rules::api::{ConditionType, LockStatus, Token};
use tenure_rules::{Action, Input, KeyOperation, LeaseRecord, Mark, Outcome, Pod};

use crate::world::{SECOND, World};

impl World {
    pub fn write_trace(&mut self, line: &str) {
        if let Some(trace) = self.trace.as_mut().filter(|_| self.violation.is_none()) {
            let _ = writeln!(trace, "{:>4}.{:06} {line}", self.now / SECOND, self.now % SECOND);
        }
    }
}

pub fn number(number: Option<impl Display>) -> String {
    number.map_or("none".to_owned(), |number| format!("#{number}"))
}

pub fn status(status: &LockStatus) -> String {
    let terms = status.terms.iter().map(|term| {
        let orphaned = if term.orphaned { " orphaned" } else { "" };
        format!("slot {} {} #{} {}{orphaned}", term.slot, term.pod_uid, term.token, term.state)
    });
    let reason = status.condition(ConditionType::Held).map_or("no status", |held| held.reason.into());
    let members = status.members.iter().map(|it| {
        format!(" {}/{}#{}{}", it.pod_uid, it.agent, it.binding, if it.orphaned { "-orphaned" } else { "" })
    });
    format!("[{}] {reason}{}", terms.collect::<Vec<_>>().join(", "), members.collect::<String>())
}

pub fn mark(mark: &Mark) -> String {
    let record =
        mark.record.as_ref().map_or("no record".to_owned(), |it| format!("record {}", number(it.token)));
    let members = mark.member.as_deref().into_iter().chain(&mark.key_members);
    let member = members.map(|it| [", member ", &it.agent].concat()).collect::<String>();
    format!("label {:?}, {record}{member}", mark.label)
}

pub fn pod(pod: &Pod) -> String {
    let marks: Vec<_> = pod.marks.iter().map(|(lock, it)| format!("{lock}: {}", mark(it))).collect();
    let terminating = if pod.terminating.is_some() { " terminating" } else { "" };
    format!("{} v{} {:?}{terminating} [{}]", pod.uid, pod.version, pod.life, marks.join("; "))
}

/// Leaves out what every renewal changes.
pub fn lease(record: &LeaseRecord) -> String {
    let active = record.active.as_ref().map_or("nobody", |member| &member.id);
    let standbys: Vec<_> = record.standbys.iter().map(|member| member.id.as_str()).collect();
    let challenge = record.challenge.as_ref().map(|it| format!(", challenged by {}", it.from));
    let quarantine = record.quarantine.map(|it| format!(", quarantine before #{}", Token::from(it.covers)));
    let slow = (record.authority.as_millis() > 2000).then(|| format!(", for {:?}", record.authority));
    let extras: String = challenge.into_iter().chain(quarantine).chain(slow).collect();
    format!("{active} in epoch {}, standbys [{}]{extras}", number(record.epoch), standbys.join(" "))
}

fn outcome<T>(outcome: &Outcome<T>) -> &'static str {
    match outcome {
        Outcome::Applied(_) => "applied",
        Outcome::Superseded(Some(_)) => "superseded",
        Outcome::Superseded(None) => "gone",
        Outcome::Refused(_) => "refused",
        Outcome::Unknown => "unknown",
    }
}

pub fn input(input: &Input) -> Option<String> {
    Some(match input {
        Input::Lock(lock) => format!("sees {} v{}", lock.uid, lock.version),
        Input::LockDeleted(_, uid) => format!("sees {uid} deleted"),
        Input::Pod(pod) => format!("sees {} v{}", pod.uid, pod.version),
        Input::PodDeleted(.., uid) => format!("sees {uid} deleted"),
        Input::StatusWritten(key, it) => format!("status write of {}: {}", key.name, outcome(it)),
        Input::MarkWritten(write, it) => format!("mark write on {}: {}", write.uid, outcome(it)),
        Input::KeyDone(request, reply) if matches!(request.operation, KeyOperation::Claim(..)) => {
            format!("claim #{}: {reply:?}", request.token)
        }
        Input::Connected(id, identity) => format!("{} connects as session {}", identity.agent, id.0),
        Input::Report(id, report) if !matches!(report.stance, Stance::Holding { .. }) => {
            format!("session {} is {:?}, finished {}", id.0, report.stance, number(report.finished))
        }
        Input::Requests(id, requests) if !matches!(requests[..], [Request::Beat(_)]) => {
            format!("session {} asks {requests:?}", id.0)
        }
        Input::Synced(..)
        | Input::ReplicaEnded(_)
        | Input::WatchLost
        | Input::NodeSeen(..)
        | Input::Disconnected(_)
        | Input::Shutdown => {
            format!("{input:?}")
        }
        _ => return None,
    })
}

pub fn action(action: &Action) -> Option<String> {
    Some(match action {
        Action::Resync(list) => format!("is the active, and asks for list {}", list.0),
        Action::WriteStatus(it) => format!("writes {} on v{}: {}", it.uid, it.version, status(&it.status)),
        Action::WriteMark(it) => {
            let nudge = if it.nudge { ", and nudges" } else { "" };
            format!("writes {} on v{}: {}: {}{nudge}", it.uid, it.version, it.lock.name, mark(&it.mark))
        }
        Action::WriteLease(_, record) if record.renewals == 0 && record.active.is_some() => {
            format!("bids: {}", lease(record))
        }
        Action::Key(it) if matches!(it.operation, KeyOperation::Claim(..) | KeyOperation::Release) => {
            format!("{:?} {} #{}", it.operation, it.key, it.token)
        }
        Action::Notify(_, Notice::Renewed(_)) | Action::Answer(_, Answer::Renewed { .. }) => return None,
        Action::Answer(id, answer) => format!("answers session {} {answer:?}", id.0),
        Action::Notify(id, Notice::Blocked { obstacle, .. }) => {
            format!("tells session {} {obstacle:?}", id.0)
        }
        Action::Notify(id, notice) => format!("tells session {} {notice:?}", id.0),
        Action::Announce(it) => format!("{}: {:?}", it.lock.name, it.news),
        Action::AwaitNode(..) | Action::Exit => format!("{action:?}"),
        _ => return None,
    })
}
