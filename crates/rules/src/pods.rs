//! The pod cache, indexed both ways so that a pod event touches only the locks that it concerns,
//! and a lock only the pods that it may select.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::api::{LockName, LockSpec, Namespace, Operator, PodName, PodUid, Selector};
use crate::{Pod, Priority};

/// How far to count when choosing the rarest of a selector's labels.
const RARITY_SAMPLE: usize = 32;

/// The hash of a label's key and that of its value. Collisions cost only time: every hit is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u32, u32);

impl Tag {
    /// For selectors that require no label at all.
    const EVERY_POD: Self = Self(0, 0);

    fn label(key: &str, value: &str) -> Self {
        Self(hash(key), hash(value))
    }

    fn any_value(key: &str) -> Self {
        Self(hash(key), 0)
    }

    fn name(pod: &PodName) -> Self {
        Self(0, hash(pod))
    }
}

/// Never zero, which stands for "any".
fn hash(text: &str) -> u32 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    u32::try_from(hasher.finish() >> 32).unwrap_or_default().max(1)
}

/// The pods of every namespace.
#[derive(Default)]
pub struct Pods(BTreeMap<Namespace, NamespacePods>);

static NO_PODS: NamespacePods = NamespacePods {
    pods: BTreeMap::new(),
    by_label: BTreeSet::new(),
    locks: BTreeSet::new(),
    malformed: BTreeSet::new(),
};

impl Pods {
    pub fn of(&self, namespace: &Namespace) -> &NamespacePods {
        self.0.get(namespace).unwrap_or(&NO_PODS)
    }

    pub fn edit<T>(&mut self, namespace: &Namespace, change: impl FnOnce(&mut NamespacePods) -> T) -> T {
        let pods = self.0.entry(namespace.clone()).or_default();
        let result = change(pods);
        if pods.pods.is_empty() && pods.locks.is_empty() {
            self.0.remove(namespace);
        }
        result
    }
}

#[derive(Default)]
pub struct NamespacePods {
    pods: BTreeMap<PodName, Box<Pod>>,
    by_label: BTreeSet<(Tag, PodName)>,
    /// Every candidate of a lock has one of the tags that the lock is filed under.
    locks: BTreeSet<(Tag, LockName)>,
    malformed: BTreeSet<PodName>,
}

impl NamespacePods {
    pub fn get(&self, name: &PodName) -> Option<&Pod> {
        self.pods.get(name).map(AsRef::as_ref)
    }

    pub fn instance(&self, name: &PodName, uid: &PodUid) -> Option<&Pod> {
        self.get(name).filter(|pod| pod.uid == *uid)
    }

    /// Stores or removes a pod, and returns what was there.
    pub fn replace(&mut self, name: &PodName, new: Option<Box<Pod>>) -> Option<Box<Pod>> {
        let old = self.pods.remove(name);
        if old.as_ref().map(|pod| &pod.labels) != new.as_ref().map(|pod| &pod.labels) {
            let filing = |(key, value)| (Tag::label(key, value), name.clone());
            for stale in old.iter().flat_map(|pod| pod.labels.iter()).map(filing) {
                self.by_label.remove(&stale);
            }
            self.by_label.extend(new.iter().flat_map(|pod| pod.labels.iter()).map(filing));
        }
        self.malformed.remove(name);
        if let Some(pod) = new {
            if pod.priority == Priority::Malformed {
                self.malformed.insert(name.clone());
            }
            self.pods.insert(name.clone(), pod);
        }
        old
    }

    pub fn with_malformed_priority(&self) -> impl Iterator<Item = &Pod> {
        self.malformed.iter().filter_map(|name| self.get(name))
    }

    /// Files a lock under the tags that this returns.
    pub fn file_lock(&mut self, lock: &LockName, spec: &LockSpec) -> Box<[Tag]> {
        let mut tags = match &spec.selector {
            Some(selector) => self.rarest_requirement(selector),
            None => spec.pods.iter().map(Tag::name).collect(),
        };
        tags.sort_unstable();
        tags.dedup();
        self.locks.extend(tags.iter().map(|tag| (*tag, lock.clone())));
        tags.into()
    }

    pub fn unfile_lock(&mut self, lock: &LockName, tags: &[Tag]) {
        for tag in tags {
            self.locks.remove(&(*tag, lock.clone()));
        }
    }

    fn rarest_requirement(&self, selector: &Selector) -> Vec<Tag> {
        let labels = selector.match_labels.iter().map(|(key, value)| vec![Tag::label(key, value)]);
        let expressions = selector.match_expressions.iter().filter_map(|it| match it.operator {
            Operator::In => Some(it.values.iter().map(|value| Tag::label(&it.key, value)).collect()),
            Operator::Exists => Some(vec![Tag::any_value(&it.key)]),
            Operator::NotIn | Operator::DoesNotExist => None,
        });
        // Locks count too, because they often arrive before their pods.
        let crowd = |tag: &Tag| {
            self.labelled(*tag).take(RARITY_SAMPLE).count()
                + self.filed_under(*tag).take(RARITY_SAMPLE).count()
        };
        let rarest = labels.chain(expressions).min_by_key(|tags| tags.iter().map(crowd).sum::<usize>());
        rarest.unwrap_or_else(|| vec![Tag::EVERY_POD])
    }

    fn labelled(&self, tag: Tag) -> impl Iterator<Item = &PodName> {
        let fits = move |found: Tag| found == tag || (found.0 == tag.0 && tag.1 == 0);
        let from = self.by_label.range((tag, PodName::default())..);
        from.take_while(move |(found, _)| fits(*found)).map(|(_, name)| name)
    }

    fn filed_under(&self, tag: Tag) -> impl Iterator<Item = &LockName> {
        let from = self.locks.range((tag, LockName::default())..);
        from.take_while(move |(found, _)| *found == tag).map(|(_, name)| name)
    }

    /// Every lock that names or selects `pod`, and perhaps some more.
    pub fn locks_near<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a LockName> {
        let labels = pod.labels.iter().flat_map(|(key, value)| [Tag::label(key, value), Tag::any_value(key)]);
        labels.chain([Tag::name(&pod.name), Tag::EVERY_POD]).flat_map(|tag| self.filed_under(tag))
    }

    /// The pods that a lock names or selects.
    pub fn candidates<'a: 'b, 'b>(
        &'a self,
        spec: &'b LockSpec,
        tags: &'b [Tag],
    ) -> Box<dyn Iterator<Item = &'a Pod> + 'b> {
        let Some(selector) = &spec.selector else {
            return Box::new(spec.pods.iter().filter_map(|name| self.get(name)));
        };
        let selected = |pod: &&Pod| selector.matches(&pod.labels);
        if tags == [Tag::EVERY_POD] {
            return Box::new(self.pods.values().map(AsRef::as_ref).filter(selected));
        }
        Box::new(
            tags.iter()
                .flat_map(|tag| self.labelled(*tag))
                .filter_map(|name| self.get(name))
                .filter(selected),
        )
    }
}
