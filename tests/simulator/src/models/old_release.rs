//! Replicas and agents of a release that knows nothing of members. They run today's rules, and neither read nor
//! write what that release has no fields for.

use std::time::Duration;

use tenure_protocol::Report;
use tenure_rules::{Action, Input, LeaseAnswer, LeaseRecord, LeaseView, Lock, Mark, Outcome, Pod};

pub fn report(report: Report) -> Report {
    Report::new(report.sent, report.stance, report.finished)
}

pub fn input(mut input: Input) -> Input {
    match &mut input {
        Input::Lock(it) | Input::StatusWritten(_, Outcome::Applied(it) | Outcome::Superseded(Some(it))) => {
            lock(it);
        }
        Input::Pod(it) | Input::MarkWritten(_, Outcome::Applied(it) | Outcome::Superseded(Some(it))) => {
            pod(it);
        }
        Input::LeaseSeen(it) | Input::LeaseAnswered(LeaseAnswer::Found(Some(it))) => view(it),
        Input::Report(_, it) => *it = report(*it),
        _ => {}
    }
    input
}

pub fn action(mut action: Action) -> Action {
    if let Action::WriteLease(_, record) = &mut action {
        lease(record);
    }
    action
}

fn lock(lock: &mut Lock) {
    lock.status.members.clear();
}

fn pod(pod: &mut Pod) {
    let marks = pod.marks.iter().map(|(name, mark)| (name.clone(), Mark { member: None, ..mark.clone() }));
    pod.marks = marks.filter(|(_, mark)| *mark != Mark::default()).collect();
}

fn view(view: &mut LeaseView) {
    view.record.iter_mut().for_each(lease);
}

fn lease(record: &mut LeaseRecord) {
    for peer in record.active.iter_mut().chain(&mut record.standbys).chain(&mut record.applicants) {
        (peer.knows_members, peer.pod) = (false, None);
    }
    record.predecessors.clear();
    record.unbroken = Duration::ZERO;
}
