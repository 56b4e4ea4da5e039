//! Events on locks. They are a courtesy: in a storm the excess is dropped, and none is retried.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Client, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tenure_rules::{Announcement, News};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::refusal::namespace_is_terminating;
use super::request::{call, path};
use super::{Complaint, DEADLINE};
use crate::api::{DistributedLock, Namespace};

const QUEUE: usize = 1024;
/// Keeps an Event from competing with the handover that it reports.
const DELAY: Duration = Duration::from_millis(100);
/// Keeps Events to a small share of what the API server can write.
const SPACING: Duration = Duration::from_millis(20);
const LONGEST_NOTE: usize = 1024;

/// Queues Events for one background writer.
pub struct EventWriter {
    queue: mpsc::Sender<(Instant, Namespace, Value)>,
    replica: String,
}

impl EventWriter {
    /// `replica` names this process in each Event.
    pub fn start(client: Client, replica: &str, tasks: &mut JoinSet<()>) -> Self {
        let (queue, mut queued) = mpsc::channel::<(Instant, Namespace, Value)>(QUEUE);
        tasks.spawn(async move {
            let complaint = Complaint::default();
            while let Some((due, namespace, event)) = queued.recv().await {
                tokio::time::sleep_until(due).await;
                let path = path::<Event>(Some(&namespace), "");
                let failure =
                    call::<IgnoredAny>(&client, Method::POST, &path, Some(&event), DEADLINE).await.err();
                let pause = failure.as_ref().map_or(SPACING, |failure| failure.retry_after().max(SPACING));
                // A namespace that is being deleted refuses Events, and that is no fault.
                if let Some(failure) = failure.filter(|it| !it.is(namespace_is_terminating)) {
                    complaint.raise(&failure.explain("write Events"));
                }
                tokio::time::sleep(pause).await;
            }
        });
        Self { queue, replica: replica.to_owned() }
    }

    /// Queues an Event, unless the lock is gone or the queue is full.
    pub fn publish(&self, Announcement { lock, uid, news }: &Announcement) {
        let (Some(uid), Ok(slot)) = (uid, self.queue.try_reserve()) else { return };
        let (kind, reason, note) = match news {
            News::Granted { pod, token, slot, .. } => {
                ("Normal", "Granted", format!("pod {pod} holds slot {slot} with token {token}"))
            }
            News::Ended { pod, token, cause } => {
                ("Normal", "Ended", format!("the term of pod {pod} with token {token} has ended: {cause}"))
            }
            News::Warning { reason, message } => ("Warning", *reason, message.clone()),
        };
        let event = json!({
            "metadata": {"generateName": format!("{}-", lock.name)},
            "eventTime": MicroTime(jiff::Timestamp::now()),
            "type": kind,
            "reason": reason,
            "action": "Elect",
            "note": note[..note.floor_char_boundary(LONGEST_NOTE)],
            "reportingController": "tenure.dev/controller",
            "reportingInstance": self.replica,
            "regarding": {
                "apiVersion": DistributedLock::api_version(&()),
                "kind": DistributedLock::kind(&()),
                "namespace": lock.namespace,
                "name": lock.name,
                "uid": uid,
            },
        });
        slot.send((Instant::now() + DELAY, lock.namespace.clone(), event));
    }
}
