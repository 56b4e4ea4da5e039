//! What the API server's refusals mean, read from their code, reason and details.

use kube::core::Status;

/// Whether a 404 is about one object. One that names none means that the kind is not served, or comes from a proxy or
/// from a server that is still starting.
pub fn names_an_object(status: &Status) -> bool {
    status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

/// Whether nothing can be created in the namespace, because it is being deleted.
pub fn namespace_is_terminating(status: &Status) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "NamespaceTerminating")
}

/// Whether a part of the API server failed, as when it cannot call a webhook. Timeouts and lost connections to etcd
/// have other reasons.
pub fn is_internal_error(status: &Status) -> bool {
    status.reason == "InternalError"
}
