//! The time that one lock takes to find a holder, in the lab's own namespace.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};
use tenure::agent::{Client, Config, Error, Term};
use tenure::api::DistributedLock;
use tenure_lab::{Controllers, Credentials, Lab, PATIENCE};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::samples::{Samples, timed};

/// The status of locks, as a user's watch shows it.
struct Watch(BoxStream<'static, kube::Result<WatchEvent<DistributedLock>>>);

impl Watch {
    async fn start(lab: &Lab) -> Result<Self> {
        let listed = lab.locks().list(&ListParams::default()).await?.metadata.resource_version;
        Ok(Self(lab.locks().watch(&WatchParams::default(), &listed.unwrap_or_default()).await?.boxed()))
    }

    async fn holder(&mut self, name: &str, pod: &str) -> Result<()> {
        while let Some(event) = timeout(PATIENCE, self.0.try_next()).await?? {
            if let WatchEvent::Added(lock) | WatchEvent::Modified(lock) = event
                && lock.name_any() == name
                && lock.status.and_then(|status| status.holder).is_some_and(|holder| &*holder == pod)
            {
                return Ok(());
            }
        }
        bail!("the watch ended before {pod} held {name}")
    }

    /// From sending `cause` until the watch shows the holder.
    async fn time<T>(
        &mut self,
        cause: impl Future<Output = Result<T>>,
        name: &str,
        pod: &str,
    ) -> Result<Duration> {
        Ok(tokio::try_join!(timed(self.holder(name, pod)), cause)?.0)
    }
}

/// From creating a lock until status names its holder.
pub async fn apply(lab: &Lab, trials: NonZeroUsize) -> Result<Samples> {
    let name = |number| format!("applied-{number}");
    crate::rig::in_parallel(0..=trials.get(), async |number| lab.ready_pod(&name(number), json!({})).await)
        .await?;
    let mut watch = Watch::start(lab).await?;
    Samples::take(trials, async |number| {
        let name = name(number);
        watch.time(lab.create_lock(&name, json!({"pods": [name]})), &name, &name).await
    })
    .await
}

/// From reporting that the holder has finished until status names the next.
pub async fn proof_of_stop(lab: &Lab, trials: NonZeroUsize) -> Result<Samples> {
    const LOCK: &str = "proof";
    let pod = |number: usize| format!("{LOCK}-{number}");
    let labels = json!({"app": LOCK});
    let start = async |number| lab.ready_pod(&pod(number), json!({"metadata": {"labels": labels}})).await;
    start(0).await?;
    lab.create_lock(LOCK, json!({"selector": {"matchLabels": labels}})).await?;
    lab.wait_for_labels(LOCK, &[&pod(0)]).await?;
    start(1).await?;
    let mut watch = Watch::start(lab).await?;
    Samples::take(trials, async |number| {
        let took = watch.time(lab.finish_pod(&pod(number)), LOCK, &pod(number + 1)).await?;
        lab.force_delete_pod(&pod(number)).await?;
        start(number + 2).await?;
        Ok(took)
    })
    .await
}

/// Creates an Agent lock with two pods of its own. `spec` is added to the lock's.
pub async fn agent_lock(lab: &Lab, name: &str, mut spec: Value) -> Result<[Credentials; 2]> {
    let [first, second] = ["a", "b"].map(|suffix| format!("{name}-{suffix}"));
    for pod in [&first, &second] {
        lab.ready_pod(pod, json!({"metadata": {"labels": {"app": name}}})).await?;
    }
    // Pods in a list have ranks, and the first would win again each time that it queues.
    (spec["mode"], spec["selector"]) = (json!("Agent"), json!({"matchLabels": {"app": name}}));
    lab.create_lock(name, spec).await?;
    Ok([lab.credentials(&first).await?, lab.credentials(&second).await?])
}

pub fn client(controllers: &Controllers, files: &Credentials) -> Client {
    Client::new(Config {
        controllers: controllers.iter().map(|replica| replica.address.to_string()).collect(),
        token_file: files.token_file.clone(),
        ca_file: files.ca_file.clone(),
    })
}

/// Two Rust clients that pass one lock back and forth.
pub struct Relay {
    term: Option<Term>,
    waiter: AbortOnDropHandle<Result<Term, Error>>,
}

impl Relay {
    pub async fn start(lab: &Lab, lock: &str, controllers: Vec<String>) -> Result<Self> {
        let [first, second] =
            agent_lock(lab, lock, json!({})).await?.map(|Credentials { token_file, ca_file, .. }| {
                Client::new(Config { controllers: controllers.clone(), token_file, ca_file })
            });
        let term = Some(first.bid(lock).acquire_within(PATIENCE).await?);
        let waiter = AbortOnDropHandle::new(tokio::spawn(second.bid(lock).acquire()));
        lab.wait_for_members(lock, &[&format!("{lock}-a"), &format!("{lock}-b")]).await?;
        Ok(Self { term, waiter })
    }

    /// From one client's release until the other has the term.
    pub async fn pass(&mut self) -> Result<Duration> {
        let start = Instant::now();
        let next =
            AbortOnDropHandle::new(tokio::spawn(self.term.take().context("no term")?.requeue().acquire()));
        self.term = Some(timeout(PATIENCE, std::mem::replace(&mut self.waiter, next)).await???);
        Ok(start.elapsed())
    }

    pub async fn end(self) -> Result<()> {
        drop(self.waiter);
        self.term.context("no term")?.release().await;
        Ok(())
    }
}
