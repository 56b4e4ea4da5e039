//! Carries out the rules' actions. Nothing here waits: each request runs as a task and answers by input.

use std::sync::Arc;

use tenure_rules::{Action, Announcement, Input, News};
use tokio::sync::mpsc;

use super::agents::AgentServer;
use super::keys::Keys;
use super::metrics::Metrics;
use crate::cluster::{ControllerLease, Departures, EventWriter, NodeHeartbeats, Watches, Writer};

pub struct Effects {
    pub writer: Arc<Writer>,
    pub lease: Arc<ControllerLease>,
    pub watches: Watches,
    pub heartbeats: NodeHeartbeats,
    pub departures: Departures,
    pub events: EventWriter,
    pub agents: AgentServer,
    pub keys: Keys,
    pub metrics: Arc<Metrics>,
    pub answers: mpsc::Sender<Input>,
}

impl Effects {
    pub fn perform(&mut self, action: Action) {
        match action {
            Action::Notify(session, notice) => self.agents.notify(session, notice),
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
                log(&announcement);
                self.metrics.count_news(&announcement.news);
                self.events.publish(&announcement);
            }
            Action::Exit => {}
        }
    }

    fn answer(&self, request: impl Future<Output = Input> + Send + 'static) {
        let answers = self.answers.clone();
        tokio::spawn(async move { answers.send(request.await).await.ok() });
    }
}

fn log(Announcement { lock, news, .. }: &Announcement) {
    use std::mem::{Discriminant, discriminant};
    use std::sync::LazyLock;
    use std::time::Duration;

    use crate::api::LockId;
    use crate::ration::Ration;

    // Writing a line blocks the control thread. The burst covers every slot of a lock, twice.
    static LINES: LazyLock<Ration<(LockId, Discriminant<News>)>> =
        LazyLock::new(|| Ration::new(128, Duration::from_millis(200)));
    static OMISSIONS: LazyLock<Ration<LockId>> = LazyLock::new(|| Ration::new(1, Duration::from_mins(1)));

    if !LINES.allows(&(lock.clone(), discriminant(news))) {
        if OMISSIONS.allows(lock) {
            tracing::info!(%lock, "this lock is too busy to log every term; the metrics count them all");
        }
        return;
    }
    match news {
        News::Granted { pod, token, slot, .. } => {
            tracing::info!(%lock, %pod, token = token.0, slot, "term granted");
        }
        News::Ended { pod, token, cause } => {
            tracing::info!(%lock, %pod, token = token.0, %cause, "term ended");
        }
        News::Warning { reason, message } => {
            tracing::warn!(%lock, reason, problem = message, "a lock needs attention");
        }
    }
}
