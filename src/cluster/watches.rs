//! Feeds locks, pods and cordoned nodes to the rules.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Node;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use smol_str::SmolStr;
use tenure_rules::{Input, ListId};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::follow::Follower;
use super::lock::LockObject;
use super::{Inventory, PodObject};
use crate::api::{LockId, Namespace};

/// A handle on the running watches.
pub struct Watches {
    wanted: watch::Sender<ListId>,
}

impl Watches {
    /// Watches these namespaces, or with none, all. [`Input::Synced`] follows the first lists too.
    pub fn start(
        client: &Client,
        namespaces: &[Namespace],
        inputs: &mpsc::Sender<Input>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (wanted, asked) = watch::channel(ListId::default());
        let scopes: Vec<_> =
            if namespaces.is_empty() { vec![None] } else { namespaces.iter().map(Some).collect() };
        for scope in scopes {
            let (locks, pods) = (watch::channel(None), watch::channel(None));
            tasks.spawn(feed(
                scoped::<LockObject>(client, scope, "locks"),
                asked.clone(),
                locks.0,
                inputs.clone(),
            ));
            tasks.spawn(feed(
                scoped::<PodObject>(client, scope, "pods"),
                asked.clone(),
                pods.0,
                inputs.clone(),
            ));
            tasks.spawn(report_synced(scope.cloned(), asked.clone(), [locks.1, pods.1], inputs.clone()));
        }
        // Cordons only break ties, so no grant waits for them.
        let nodes = Api::<PartialObjectMeta<Node>>::all(client.clone());
        let cordoned = Follower::new(nodes, "nodes", Some("spec.unschedulable=true".to_owned()));
        tasks.spawn(feed(cordoned, asked, watch::Sender::new(None), inputs.clone()));
        Self { wanted }
    }

    /// Lists everything afresh, then reports [`Input::Synced`] with this ID.
    pub fn resync(&self, list: ListId) {
        self.wanted.send_replace(list);
    }
}

fn scoped<K>(client: &Client, namespace: Option<&Namespace>, what: &str) -> Follower<K>
where
    K: Watched + Resource<Scope = NamespaceResourceScope>,
{
    match namespace {
        Some(name) => {
            Follower::new(Api::namespaced(client.clone(), name), &format!("{what} in namespace {name}"), None)
        }
        None => Follower::new(Api::all(client.clone()), what, None),
    }
}

async fn report_synced(
    scope: Option<Namespace>,
    mut asked: watch::Receiver<ListId>,
    mut listed: [watch::Receiver<Option<ListId>>; 2],
    inputs: mpsc::Sender<Input>,
) {
    loop {
        let list = *asked.borrow_and_update();
        let all_listed = async {
            for source in &mut listed {
                source.wait_for(|done| *done == Some(list)).await.ok()?;
            }
            inputs.send(Input::Synced(list, scope.clone())).await.ok()?;
            std::future::pending::<Option<()>>().await
        };
        tokio::select! {
            Ok(()) = asked.changed() => {}
            _ = all_listed => return,
        }
    }
}

/// The namespace, name and UID of an object.
type Id = [SmolStr; 3];

trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    const DECIDES_GRANTS: bool = true;

    fn present(self) -> Option<Input>;
    fn gone(id: Id) -> Input;

    fn id(&self) -> Id {
        let meta = self.meta();
        [&meta.namespace, &meta.name, &meta.uid].map(|part| part.as_deref().unwrap_or_default().into())
    }
}

impl Watched for LockObject {
    fn present(self) -> Option<Input> {
        let [namespace, name, _] = self.id();
        let unreadable = |error: &String| {
            tracing::error!(lock = %format_args!("{namespace}/{name}"), error, "ignoring a lock that cannot be read: mend or delete it");
        };
        self.value.inspect_err(unreadable).ok().map(Input::Lock)
    }

    fn gone([namespace, name, uid]: Id) -> Input {
        Input::LockDeleted(LockId { namespace: namespace.into(), name: name.into() }, uid.into())
    }
}

impl Watched for PodObject {
    fn present(self) -> Option<Input> {
        Some(Input::Pod(self.value))
    }

    fn gone([namespace, name, uid]: Id) -> Input {
        Input::PodDeleted(namespace.into(), name.into(), uid.into())
    }
}

impl Watched for PartialObjectMeta<Node> {
    const DECIDES_GRANTS: bool = false;

    fn present(self) -> Option<Input> {
        Some(Input::Cordon(self.metadata.name?.into(), true))
    }

    fn gone([_, name, _]: Id) -> Input {
        Input::Cordon(name.into(), false)
    }
}

async fn feed<K: Watched>(
    mut follower: Follower<K>,
    mut asked: watch::Receiver<ListId>,
    listed: watch::Sender<Option<ListId>>,
    inputs: mpsc::Sender<Input>,
) {
    let mut known = Inventory::<Id, ()>::default();
    let mut watching = false;
    let mut list = *asked.borrow_and_update();
    loop {
        let event = tokio::select! {
            biased;
            Ok(()) = asked.changed() => {
                list = *asked.borrow_and_update();
                follower.relist();
                watching = false;
                continue;
            }
            event = follower.next() => event,
        };
        let complete = matches!(event, Event::InitDone);
        let news: Vec<Input> = match event {
            Event::Init => {
                known.begin_list();
                std::mem::take(&mut watching).then_some(Input::WatchLost).into_iter().collect()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                known.insert(object.id(), ());
                object.present().into_iter().collect()
            }
            Event::Delete(object) => {
                let id = object.id();
                known.remove(&id);
                // A pod's last state can be the proof that it stopped.
                let last_state = object.present().filter(|input| matches!(input, Input::Pod(_)));
                last_state.into_iter().chain([K::gone(id)]).collect()
            }
            Event::InitDone => known.end_list().into_iter().map(|(id, ())| K::gone(id)).collect(),
        };
        for input in news {
            if inputs.send(input).await.is_err() {
                return;
            }
        }
        if complete {
            watching = K::DECIDES_GRANTS;
            listed.send_replace(Some(list));
        }
    }
}
