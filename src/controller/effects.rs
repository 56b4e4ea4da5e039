//! Carries out the rules' actions. Nothing here waits: each request runs as a task and answers by input.

use std::sync::Arc;

use tenure_rules::{Action, Input};
use tokio::sync::mpsc;

use super::agents::AgentServer;
use super::announcer::Announcer;
use super::keys::Keys;
use super::metrics::Metrics;
use crate::cluster::{ControllerLease, Departures, NodeHeartbeats, Watches, Writer};

pub struct Effects {
    pub writer: Arc<Writer>,
    pub lease: Arc<ControllerLease>,
    pub watches: Watches,
    pub heartbeats: NodeHeartbeats,
    pub departures: Departures,
    pub announcer: Announcer,
    pub agents: AgentServer,
    pub keys: Keys,
    pub metrics: Arc<Metrics>,
    pub answers: mpsc::Sender<Input>,
}

impl Effects {
    pub fn perform(&mut self, action: Action) {
        match action {
            Action::Notify(session, notice) => self.agents.notify(session, notice),
            Action::Answer(session, answer) => {
                self.metrics.count_answer(&answer);
                self.agents.answer(session, answer);
            }
            Action::Vetted(session, may_hold) => self.agents.protect(session, may_hold),
            Action::Close(session) => self.agents.close(session),
            Action::Peers(peers) => self.agents.set_peers(peers),
            Action::Key(request) => self.keys.queue(request),
            Action::Post(note) => self.keys.post(note),
            Action::Resync(list) => self.watches.resync(list),
            Action::AwaitNode(lock, wait, node, sign) => self.heartbeats.begin(lock, wait, node, sign),
            Action::CancelNodeWait(wait) => self.heartbeats.end(wait),
            Action::AwaitReplicas(replicas) => self.departures.await_replicas(replicas),
            Action::AwaitInstallation(installation) => self.departures.await_installation(installation),
            Action::WriteStatus(write) => {
                let (writer, metrics) = (self.writer.clone(), self.metrics.clone());
                self.answer(async move {
                    let outcome = writer.status(&write).await;
                    metrics.count_write("lock", &outcome);
                    Input::StatusWritten(write.lock, outcome)
                });
            }
            Action::WriteMark(write) => {
                let (writer, metrics) = (self.writer.clone(), self.metrics.clone());
                self.answer(async move {
                    let outcome = writer.mark(&write).await;
                    metrics.count_write("pod", &outcome);
                    Input::MarkWritten(write, outcome)
                });
            }
            Action::ReadLease => {
                let lease = self.lease.clone();
                self.answer(async move { Input::LeaseAnswered(lease.read().await) });
            }
            Action::WriteLease(version, record) => {
                let lease = self.lease.clone();
                self.answer(async move { Input::LeaseAnswered(lease.write(version, &record).await) });
            }
            Action::Announce(announcement) => {
                self.metrics.count_news(&announcement.news);
                self.announcer.queue(*announcement);
            }
            Action::Exit => {}
        }
    }

    fn answer(&self, request: impl Future<Output = Input> + Send + 'static) {
        let answers = self.answers.clone();
        tokio::spawn(async move { answers.send(request.await).await.ok() });
    }
}
