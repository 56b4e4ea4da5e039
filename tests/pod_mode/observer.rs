//! Records every change to a namespace's locks and pods, and checks the promises over that history.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tenure::api::{DistributedLock, Token};
use tenure_lab::{Lab, eventually};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

const SENTINEL: &str = "end-of-history";

enum Change {
    Lock(Box<DistributedLock>),
    Pod(Box<Pod>),
    PodGone(String),
}

/// Changes by `resourceVersion`. Locks and pods share one etcd, so that is the order they happened in.
type History = Arc<Mutex<BTreeMap<u64, Change>>>;

pub struct Observer {
    history: History,
    _watches: [AbortOnDropHandle<()>; 2],
}

impl Observer {
    pub async fn start(lab: &Lab) -> Result<Self> {
        let history = History::default();
        let locks = record(lab.locks(), &history, |lock, _| Change::Lock(lock.into())).await?;
        let pods = record(lab.pods(), &history, |pod, gone| {
            if gone { Change::PodGone(pod.uid().unwrap_or_default()) } else { Change::Pod(pod.into()) }
        });
        Ok(Self { _watches: [locks, pods.await?], history })
    }

    /// Catches up, and replays the history. Returns each lock's holders in the order of their grants.
    pub async fn check(&self, lab: &Lab) -> Result<BTreeMap<String, Vec<String>>> {
        lab.create_lock(SENTINEL, json!({"pods": ["nobody"]})).await?;
        lab.create_pod(SENTINEL, json!({})).await?;
        eventually("the observer to catch up", async || {
            let history = self.history.lock().expect("no watch panics");
            let lock = history
                .values()
                .any(|change| matches!(change, Change::Lock(it) if it.name_any() == SENTINEL));
            let pod =
                history.values().any(|change| matches!(change, Change::Pod(it) if it.name_any() == SENTINEL));
            ensure!(lock && pod, "a watch lags");
            Ok(())
        })
        .await?;

        let mut ledgers = BTreeMap::<String, Ledger>::new();
        for (version, change) in &*self.history.lock().expect("no watch panics") {
            let at = || format!("a promise was broken at resourceVersion {version}");
            match change {
                Change::Lock(lock) => {
                    ledgers.entry(lock.name_any()).or_default().lock_changed(lock).with_context(at)?;
                }
                Change::Pod(pod) => {
                    for (lock, ledger) in &mut ledgers {
                        ledger.pod_changed(lock, pod).with_context(at)?;
                    }
                }
                Change::PodGone(uid) => {
                    for ledger in ledgers.values_mut() {
                        ledger.labelled.remove(uid);
                    }
                }
            }
        }
        Ok(ledgers.into_iter().map(|(lock, ledger)| (lock, ledger.holders)).collect())
    }
}

fn version(object: &impl ResourceExt) -> Result<u64> {
    Ok(object.resource_version().context("no resourceVersion")?.parse()?)
}

/// Returns once the watch has begun.
async fn record<K>(
    api: Api<K>,
    history: &History,
    change: fn(K, bool) -> Change,
) -> Result<AbortOnDropHandle<()>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (history, (listed, has_listed)) = (history.clone(), oneshot::channel());
    let task = tokio::spawn(async move {
        let mut listed = Some(listed);
        let mut events = watcher(api, watcher::Config::default()).boxed();
        while let Some(event) = events.next().await {
            let (object, gone) = match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => (object, false),
                Ok(watcher::Event::Delete(object)) => (object, true),
                Ok(watcher::Event::InitDone) => {
                    listed.take().map(|listed| listed.send(()));
                    continue;
                }
                Ok(watcher::Event::Init) => continue,
                // kube's own backoff grows to half a minute, and would miss what follows an outage.
                Err(_) => {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            let version = version(&object).expect("stored objects have versions");
            history.lock().expect("no watch panics").insert(version, change(object, gone));
        }
    });
    let task = AbortOnDropHandle::new(task);
    tokio::time::timeout(tenure_lab::PATIENCE, has_listed).await??;
    Ok(task)
}

/// What has happened to the locks of one name.
#[derive(Default)]
struct Ledger {
    slots: usize,
    /// The pod UID of every term so far.
    granted: BTreeMap<Token, String>,
    holders: Vec<String>,
    /// The UIDs of the pods that carry the label for a term of theirs.
    labelled: BTreeSet<String>,
}

impl Ledger {
    fn lock_changed(&mut self, lock: &DistributedLock) -> Result<()> {
        self.slots = lock.spec.slots.into();
        let mut terms = lock.status.clone().unwrap_or_default().terms;
        terms.sort_by_key(|term| term.token);
        // An orphaned term is no grant: it stands for a label that was found on a pod.
        let grants: Vec<_> = terms.iter().filter(|term| !term.orphaned).collect();
        let slots: BTreeSet<_> = grants.iter().map(|term| term.slot).collect();
        let pods: BTreeSet<_> = grants.iter().map(|term| &term.pod_uid).collect();
        ensure!(
            slots.len() == grants.len() && pods.len() == grants.len(),
            "terms share a slot or a pod: {terms:?}"
        );
        for term in grants {
            if self.granted.get(&term.token).is_some_and(|uid| *uid == *term.pod_uid) {
                continue;
            }
            let highest = self.granted.keys().next_back().copied();
            ensure!(
                term.token >= Token::FIRST && Some(term.token) > highest,
                "the token fell from {highest:?} to {}",
                term.token
            );
            ensure!(terms.len() <= self.slots, "more terms than slots: {terms:?}");
            self.granted.insert(term.token, term.pod_uid.to_string());
            self.holders.push(term.pod.to_string());
        }
        Ok(())
    }

    fn pod_changed(&mut self, lock: &str, pod: &Pod) -> Result<()> {
        let uid = pod.uid().unwrap_or_default();
        let has_label =
            pod.labels().get(&format!("lock.tenure.dev/{lock}")).is_some_and(|value| value == "held");
        // A label on a pod that never had a term is a user's doing.
        if !has_label || !self.granted.values().any(|holder| *holder == uid) {
            self.labelled.remove(&uid);
        } else if self.labelled.insert(uid) {
            ensure!(self.labelled.len() <= self.slots, "more labels than slots, with {}", pod.name_any());
        }
        Ok(())
    }
}

mod tests {
    use kube::api::{Patch, PatchParams};

    use super::*;
    use crate::scene::{LABEL, LOCK, Scene};

    /// The verdict on a history that no controller wrote: each step is a status, as (pod, token) by slot.
    async fn verdict_on(steps: &[&[(&str, i64)]]) -> Result<String> {
        let scene = Scene::start().await?;
        scene.ready_pods(&["a", "b"]).await?;
        scene.create(json!({})).await?;
        for step in steps {
            let mut terms = Vec::new();
            for (slot, (pod, token)) in step.iter().enumerate() {
                terms.push(json!({
                    "slot": slot, "pod": pod, "podUID": scene.pods().get(pod).await?.uid(), "token": token,
                    "state": "Active", "acquiredAt": "2030-01-01T00:00:00Z", "leaseDurationSeconds": 1,
                }));
            }
            let patch = Patch::Merge(json!({"status": {"terms": terms}}));
            scene.locks().patch_status(LOCK, &PatchParams::default(), &patch).await?;
            scene.patch_pod(step[0].0, json!({"metadata": {"labels": {LABEL: "held"}}})).await?;
        }
        Ok(scene.verdict(&["a", "b"]).await.err().context("the observer saw nothing wrong")?.to_string())
    }

    #[tokio::test]
    async fn the_observer_notices_each_broken_promise() -> Result<()> {
        assert!(verdict_on(&[&[("a", 2)], &[("b", 1)]]).await?.contains("the token fell"));
        assert!(verdict_on(&[&[("a", 1), ("b", 2)]]).await?.contains("more terms than slots"));
        assert!(verdict_on(&[&[("a", 1)], &[("b", 2)]]).await?.contains("more labels than slots"));
        Ok(())
    }
}
