//! Lets kube watch a kind of object while decoding only part of each.

use std::borrow::Cow;
use std::fmt::Debug;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tenure_rules::Version;

/// A cut-down form of a Kubernetes object.
pub trait Decode: Clone + Debug + Send + Sized + 'static {
    /// The full object.
    type Kind: Resource<DynamicType = ()>;
    /// The fields that are read.
    type Wire: DeserializeOwned;

    /// Converts those fields. It cannot fail, since one failure would fail a whole list.
    fn decode(wire: Self::Wire) -> Slim<Self>;
}

/// A `T`, and the metadata that watching needs.
#[derive(Clone, Debug)]
pub struct Slim<T> {
    meta: ObjectMeta,
    /// The cut-down object.
    pub value: T,
}

impl<T> Slim<T> {
    pub(super) fn new(namespace: &str, name: &str, uid: &str, version: String, value: T) -> Self {
        let meta = ObjectMeta {
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            uid: Some(uid.to_owned()),
            resource_version: Some(version),
            ..ObjectMeta::default()
        };
        Self { meta, value }
    }
}

pub fn parse_version(version: &str) -> Version {
    version.parse().unwrap_or_default()
}

impl<'de, T: Decode> Deserialize<'de> for Slim<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::Wire::deserialize(deserializer).map(T::decode)
    }
}

impl<T: Decode> Resource for Slim<T> {
    type DynamicType = ();
    type Scope = <T::Kind as Resource>::Scope;

    fn kind(dynamic: &()) -> Cow<'_, str> {
        T::Kind::kind(dynamic)
    }

    fn group(dynamic: &()) -> Cow<'_, str> {
        T::Kind::group(dynamic)
    }

    fn version(dynamic: &()) -> Cow<'_, str> {
        T::Kind::version(dynamic)
    }

    fn plural(dynamic: &()) -> Cow<'_, str> {
        T::Kind::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
