//! Finds out which pod an agent runs in, and whether there is room for it.

use std::net::IpAddr;
use std::sync::Arc;

use governor::{DefaultDirectRateLimiter, RateLimiter};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::api::{Api, PostParams};
use ring::hmac;
use tenure_protocol::frames::{AUDIENCE, Ground, Hello, Refusal};
use tenure_rules::Identity;
use tokio::sync::Semaphore;

use super::limits::{CONNECTIONS_PER_POD, Full, Limits, Place, Places, REPORTS_PER_POD};
use crate::api::{LockId, Namespace, PodName, PodUid};
use crate::cluster::{DEADLINE, within};
use crate::naming::lock_name;

const LONGEST_AGENT_ID: usize = 63;
const CONCURRENT_REVIEWS: usize = 16;
const CURE: &str =
    "mount a projected serviceAccountToken with audience \"tenure\", and name it with --token-file";

/// An agent that may talk to the rules.
pub struct Admitted {
    pub identity: Identity,
    pub ticket: String,
    /// Shares the pod's budget of reports.
    pub place: Place<PodUid, DefaultDirectRateLimiter>,
    pub namespace_place: Place<Namespace, ()>,
}

pub struct Admission {
    reviews: Api<TokenReview>,
    review_queue: Arc<Places<IpAddr, ()>>,
    reviewing: Semaphore,
    connections: Arc<Places<PodUid, DefaultDirectRateLimiter>>,
    namespaces: Arc<Places<Namespace, ()>>,
}

impl Admission {
    pub fn new(client: kube::Client, limits: &Limits) -> Self {
        Self {
            reviews: Api::all(client),
            review_queue: Places::new(limits.unauthenticated / 4, limits.unauthenticated),
            reviewing: Semaphore::new(CONCURRENT_REVIEWS),
            connections: Places::new(CONNECTIONS_PER_POD, limits.connections),
            namespaces: Places::new(limits.connections / 4 * 3, limits.connections),
        }
    }

    /// An agent that was admitted before has a signed ticket. That is tried before its token, so that a holder that
    /// reconnects waits neither for the API server nor behind a flood of bad tokens.
    pub async fn admit(&self, hello: Hello, source: IpAddr, key: &hmac::Key) -> Result<Admitted, Refusal> {
        lock_name(&hello.lock).map_err(|error| {
            refusal(Ground::Misconfigured, format!("that is not the name of a lock: {error}"))
        })?;
        if !is_agent_id(&hello.agent) {
            let message = format!("an agent's ID is 1 to {LONGEST_AGENT_ID} printable ASCII characters");
            return Err(refusal(Ground::Misconfigured, message));
        }
        let pod = match hello.ticket.and_then(|ticket| Pod::from_ticket(&ticket, key)) {
            Some(pod) => pod,
            None => self.review(hello.token, source).await?,
        };
        let place = self.connections.take(pod.uid.clone(), || RateLimiter::direct(REPORTS_PER_POD));
        let place = place.map_err(|full| {
            let message = match full {
                Full::Party(limit) => {
                    format!("this pod has {limit} connections; spread its locks over more pods")
                }
                Full::Total(limit) => format!("the controller has {limit} agents; add another installation"),
            };
            refusal(Ground::Unavailable, message)
        })?;
        let namespace_place = self.namespaces.take(pod.namespace.clone(), || ()).map_err(|_| {
            refusal(
                Ground::Unavailable,
                "this namespace has its share of the controller's connections; add another installation",
            )
        })?;
        let ticket = pod.ticket(key);
        let lock = LockId { namespace: pod.namespace, name: hello.lock };
        let identity =
            Identity { lock, pod: pod.name, pod_uid: pod.uid, agent: hello.agent, observe: hello.observe };
        Ok(Admitted { identity, ticket, place, namespace_place })
    }

    async fn review(&self, token: String, source: IpAddr) -> Result<Pod, Refusal> {
        if token.is_empty() {
            return Err(refusal(Ground::Unauthenticated, format!("the token is empty; {CURE}")));
        }
        let _queued = self.review_queue.take(source, || ()).map_err(|_| {
            refusal(Ground::Unavailable, "too many tokens await review at the controller; try again")
        })?;
        let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.to_owned()]), token: Some(token) };
        let request = TokenReview { spec, ..TokenReview::default() };
        let review = within(DEADLINE, async {
            let _turn = self.reviewing.acquire().await;
            self.reviews.create(&PostParams::default(), &request).await
        });
        let review = review.await.map_err(|error| {
            let cure = "it needs the API server, and RBAC to create tokenreviews";
            refusal(Ground::Unavailable, format!("the controller cannot review the token; {cure}: {error}"))
        })?;
        Pod::from_review(review.status.unwrap_or_default())
    }
}

fn refusal(ground: Ground, message: impl Into<String>) -> Refusal {
    Refusal { ground, message: message.into() }
}

fn is_agent_id(text: &str) -> bool {
    (1..=LONGEST_AGENT_ID).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[derive(Debug, PartialEq, Eq)]
struct Pod {
    namespace: Namespace,
    name: PodName,
    uid: PodUid,
}

impl Pod {
    fn from_review(status: TokenReviewStatus) -> Result<Self, Refusal> {
        let wrong_audience =
            || refusal(Ground::Misconfigured, format!("the token has the wrong audience; {CURE}"));
        if status.authenticated != Some(true) {
            let why = status.error.unwrap_or_else(|| "unknown token".to_owned());
            // A `TokenReview` gives its reason only as text. The token is refused either way: this decides
            // only whether the agent gives up or tries again.
            if why.contains("is invalid for the target audiences") {
                return Err(wrong_audience());
            }
            return Err(refusal(Ground::Unauthenticated, format!("the token is not valid ({why}); {CURE}")));
        }
        // An authenticator that knows nothing of audiences passes a token and names none.
        if !status.audiences.iter().flatten().any(|audience| audience == AUDIENCE) {
            return Err(wrong_audience());
        }
        let bound = status.user.and_then(|user| {
            let (account, extra) = (user.username?, user.extra?);
            let (namespace, _) = account.strip_prefix("system:serviceaccount:")?.split_once(':')?;
            let claim = |name| extra.get(&format!("authentication.kubernetes.io/{name}"))?.first();
            Some(Self {
                namespace: namespace.into(),
                name: claim("pod-name")?.into(),
                uid: claim("pod-uid")?.into(),
            })
        });
        bound
            .ok_or_else(|| refusal(Ground::Misconfigured, format!("the token is not bound to a pod; {CURE}")))
    }

    /// A ticket has no expiry: the rules honour it only while a pod with this UID exists.
    fn ticket(&self, key: &hmac::Key) -> String {
        let claims = format!("{}/{}/{}", self.namespace, self.name, self.uid);
        format!("{claims}/{}", hex::encode(hmac::sign(key, claims.as_bytes())))
    }

    fn from_ticket(ticket: &str, key: &hmac::Key) -> Option<Self> {
        let (claims, signature) = ticket.rsplit_once('/')?;
        hmac::verify(key, claims.as_bytes(), &hex::decode(signature).ok()?).ok()?;
        let mut parts = claims.splitn(3, '/');
        Some(Self { namespace: parts.next()?.into(), name: parts.next()?.into(), uid: parts.next()?.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_good_only_unchanged_and_under_its_own_key() {
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"one");
        let pod = Pod { namespace: "shop".into(), name: "web-0".into(), uid: "1234".into() };
        let ticket = pod.ticket(&key);
        assert_eq!(Pod::from_ticket(&ticket, &key), Some(pod));
        assert_eq!(Pod::from_ticket(&ticket, &hmac::Key::new(hmac::HMAC_SHA256, b"two")), None);
        for end in 0..ticket.len() {
            assert_eq!(Pod::from_ticket(&ticket[..end], &key), None);
            assert_eq!(Pod::from_ticket(&format!("{}~{}", &ticket[..end], &ticket[end + 1..]), &key), None);
        }
    }
}
