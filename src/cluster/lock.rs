//! Decoding locks, one at a time, so that a bad one spoils no list.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tenure_rules::Lock;

use super::slim::{Decode, Slim, parse_version};
use crate::api::{DistributedLock, LockId, LockName, LockUid, Namespace, names};

/// A lock, or why it cannot be read.
pub type LockObject = Slim<Result<Box<Lock>, String>>;

#[derive(Deserialize)]
pub struct WireLock {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Namespace,
    name: LockName,
    uid: LockUid,
    resource_version: String,
    generation: i64,
    annotations: BTreeMap<String, String>,
}

impl Decode for Result<Box<Lock>, String> {
    type Kind = DistributedLock;
    type Wire = WireLock;

    fn decode(WireLock { metadata, spec, status }: WireLock) -> LockObject {
        let Metadata { namespace, name, uid, resource_version, generation, mut annotations } = metadata;
        let id = LockId { namespace: namespace.clone(), name: name.clone() };
        let lock = (|| {
            Ok(Box::new(Lock {
                id,
                uid: uid.clone(),
                version: parse_version(&resource_version),
                generation,
                handover: annotations.remove(names::HANDOVER_ANNOTATION),
                release: annotations.remove(names::RELEASE_ANNOTATION),
                spec: serde_json::from_value(spec).map_err(|error| format!("spec: {error}"))?,
                status: serde_json::from_value::<Option<_>>(status)
                    .map_err(|error| format!("status: {error}"))?
                    .unwrap_or_default(),
            }))
        })();
        Slim::new(&namespace, &name, &uid, resource_version, lock)
    }
}
