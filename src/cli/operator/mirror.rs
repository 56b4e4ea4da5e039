//! A set of objects that a watch keeps current.

use std::fmt::Debug;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use kube::runtime::watcher::{Config, Error, Event};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::cluster::{Cluster, Failure};
use super::output;
use crate::cluster::Inventory;

pub trait Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Object for K {}

pub enum Change<K> {
    Applied(K),
    Deleted(K),
}

type Key = (Option<String>, String);

pub struct Mirror<K> {
    cluster: Cluster,
    events: BoxStream<'static, Result<Event<K>, Error>>,
    objects: Inventory<Key, K>,
    /// A list in progress. It replaces `objects` only when it is whole.
    listed: Vec<K>,
}

/// Selects the object called `name`.
pub fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// Selects everything, from the API server's cache and in one piece. Pages would be read from etcd,
/// which takes several times as long.
pub fn cached() -> Config {
    Config { page_size: None, ..Config::default().any_semantic() }
}

fn key(object: &impl Object) -> Key {
    (object.namespace(), object.name_any())
}

impl<K: Object> Mirror<K> {
    /// Lists the objects. The watch starts only with the first call of [`Self::changes`].
    pub async fn start(cluster: &Cluster, api: Api<K>, config: Config) -> Result<Self, Failure> {
        let events = watcher(api, config).default_backoff().boxed();
        let mut mirror =
            Self { cluster: cluster.clone(), events, objects: Inventory::default(), listed: Vec::new() };
        cluster.ask(mirror.advance().map(Ok)).await??;
        for object in std::mem::take(&mut mirror.listed) {
            mirror.objects.insert(key(&object), object);
        }
        Ok(mirror)
    }

    /// In the order of their namespaces and names.
    pub fn objects(&self) -> impl Iterator<Item = &K> {
        self.objects.values()
    }

    /// Waits for the next changes, through outages of the API server. Safe to cancel.
    pub async fn changes(&mut self) -> Result<Vec<Change<K>>, Failure> {
        loop {
            match self.advance().await {
                Ok(Some(change)) => return Ok(vec![change]),
                Ok(None) => return Ok(self.adopt_list()),
                Err(failure @ (Failure::Unreachable { .. } | Failure::Other(_))) => {
                    output::note(&format!("the watch broke, and will resume: {failure}"));
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Reads up to the next change, or up to the end of a list.
    async fn advance(&mut self) -> Result<Option<Change<K>>, Failure> {
        while let Some(event) = self.events.next().await {
            match event.map_err(|error| self.explain(error))? {
                Event::Init => self.listed.clear(),
                Event::InitApply(object) => self.listed.push(object),
                Event::InitDone => return Ok(None),
                Event::Apply(object) => {
                    self.objects.insert(key(&object), object.clone());
                    return Ok(Some(Change::Applied(object)));
                }
                Event::Delete(object) => {
                    self.objects.remove(&key(&object));
                    return Ok(Some(Change::Deleted(object)));
                }
            }
        }
        std::future::pending().await
    }

    fn adopt_list(&mut self) -> Vec<Change<K>> {
        let (mut listed, mut changes) = (std::mem::take(&mut self.listed), Vec::new());
        listed.sort_by_cached_key(key);
        self.objects.begin_list();
        for object in listed {
            let previous = self.objects.insert(key(&object), object.clone());
            if previous.is_none_or(|previous| previous.resource_version() != object.resource_version()) {
                changes.push(Change::Applied(object));
            }
        }
        changes.extend(self.objects.end_list().into_iter().map(|(_, object)| Change::Deleted(object)));
        changes
    }

    fn explain(&self, error: Error) -> Failure {
        match error {
            Error::InitialListFailed(error) | Error::WatchStartFailed(error) | Error::WatchFailed(error) => {
                self.cluster.explain(error)
            }
            Error::WatchError(status) => self.cluster.explain(kube::Error::Api(status)),
            other @ Error::NoResourceVersion => Failure::Other(other.to_string()),
        }
    }
}
