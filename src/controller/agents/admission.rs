//! Finds out which pod an agent runs in, and whether there is room for it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::api::{Api, PostParams};
use ring::hmac;
use tenure_protocol::frames::{AUDIENCE, Ground, Hello, Refusal};
use tenure_rules::Identity;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::limits::{
    CONNECTIONS_PER_POD, KEY_CONNECTIONS, KEY_CONNECTIONS_PER_NAMESPACE, KEY_CONNECTIONS_PER_POD, Limit,
    Limits,
};
use super::pace::{Pace, Turn};
use super::places::{Place, Places};
use crate::api::{LockId, Namespace, PodName, PodUid};
use crate::cluster::Patience;
use crate::naming::lock_name;

const LONGEST_AGENT_ID: usize = 63;
const CONCURRENT_REVIEWS: usize = 32;
/// Keeps an address with many tokens from filling the line that other addresses join.
const CONCURRENT_REVIEWS_PER_ADDRESS: usize = 16;
/// With the longest deadline of the review itself, this is within what an agent waits for its welcome.
const LONGEST_WAIT_FOR_REVIEW: Duration = Duration::from_secs(10);
const CURE: &str =
    "mount a projected serviceAccountToken with audience \"tenure\", and name it with --token-file";

/// An agent that may talk to the rules.
pub struct Admitted {
    pub identity: Identity,
    pub ticket: String,
    pub pod: Place<PodUid, Pace>,
    pub namespace: Place<Namespace, Pace>,
    pub for_keys: Option<KeyPlaces>,
    total: Limit,
}

/// The connections of a pod take turns at sending requests, and so do the pods of a namespace.
pub struct KeyPlaces {
    pub pod: Place<PodUid, Mutex<()>>,
    pub namespace: Place<Namespace, Mutex<()>>,
}

impl Admitted {
    /// Resolves when the connection must make way for another.
    pub async fn turned_out(&self) -> Limit {
        let for_keys = async {
            self.for_keys.as_ref()?.namespace.turned_out().await;
            Some(())
        };
        tokio::select! {
            () = self.namespace.turned_out() => self.total,
            Some(()) = for_keys => Limit::KeyConnections,
        }
    }

    /// Losing its connection could cost a holder its term, and costs a waiter only its place in the queue.
    pub fn protect(&self, may_hold: bool) {
        self.namespace.protect(may_hold);
        self.for_keys.iter().for_each(|places| places.namespace.protect(may_hold));
    }

    /// Waits until the rates of reports allow another. The next in line waits until the result is dropped.
    pub async fn turn<'a>(&'a self, own: &'a Pace) -> [Turn<'a>; 3] {
        let slowed = |limit| self.log(limit);
        [own.turn(slowed).await, self.pod.shared.turn(slowed).await, self.namespace.shared.turn(slowed).await]
    }

    pub fn log(&self, limit: Limit) {
        limit.log(&self.namespace.party, Some(&self.identity.pod));
    }
}

pub struct Admission {
    reviews: Api<TokenReview>,
    patience: Patience,
    review_queue: Arc<Places<IpAddr, Semaphore>>,
    reviewing: Semaphore,
    pods: Arc<Places<PodUid, Pace>>,
    namespaces: Arc<Places<Namespace, Pace>>,
    pods_with_keys: Arc<Places<PodUid, Mutex<()>>>,
    namespaces_with_keys: Arc<Places<Namespace, Mutex<()>>>,
}

impl Admission {
    pub fn new(client: kube::Client, limits: &Limits) -> Self {
        Self {
            reviews: Api::all(client),
            patience: Patience::default(),
            review_queue: Places::in_all(limits.reviews),
            reviewing: Semaphore::new(CONCURRENT_REVIEWS),
            pods: Places::for_each(CONNECTIONS_PER_POD),
            namespaces: Places::in_all(limits.connections),
            pods_with_keys: Places::for_each(KEY_CONNECTIONS_PER_POD),
            namespaces_with_keys: Places::for_good(KEY_CONNECTIONS_PER_NAMESPACE, KEY_CONNECTIONS),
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
        let refuse = |limit: Limit| {
            limit.log(&pod.namespace, Some(&pod.name));
            refusal(Ground::Unavailable, limit.to_string())
        };
        let pod_place = self.pods.take(pod.uid.clone(), Pace::pod);
        let pod_place = pod_place.ok_or_else(|| refuse(Limit::PodConnections(self.pods.limit())))?;
        let for_keys = hello.keys.then(|| self.places_for_keys(&pod)).transpose().map_err(refuse)?;
        let total = Limit::Connections(self.namespaces.limit());
        let namespace =
            self.namespaces.take(pod.namespace.clone(), Pace::namespace).ok_or_else(|| refuse(total))?;
        let ticket = pod.ticket(key);
        let lock = LockId { namespace: pod.namespace, name: hello.lock };
        let identity = Identity {
            lock,
            pod: pod.name,
            pod_uid: pod.uid,
            agent: hello.agent,
            observe: hello.observe,
            keys: hello.keys,
            runs_a_command: hello.command,
        };
        Ok(Admitted { identity, ticket, pod: pod_place, namespace, for_keys, total })
    }

    fn places_for_keys(&self, Pod { namespace, uid, .. }: &Pod) -> Result<KeyPlaces, Limit> {
        let pod = self.pods_with_keys.take(uid.clone(), Mutex::default);
        let pod = pod.ok_or(Limit::PodKeyConnections(KEY_CONNECTIONS_PER_POD))?;
        let namespace = self.namespaces_with_keys.take(namespace.clone(), Mutex::default);
        Ok(KeyPlaces { pod, namespace: namespace.ok_or(Limit::KeyConnections)? })
    }

    async fn review(&self, token: String, source: IpAddr) -> Result<Pod, Refusal> {
        if token.is_empty() {
            return Err(refusal(Ground::Unauthenticated, format!("the token is empty; {CURE}")));
        }
        let refuse = |limit: Limit| {
            limit.log(&source, None);
            refusal(Ground::Unavailable, limit.to_string())
        };
        let full = Limit::Reviews(self.review_queue.limit());
        let queued = self.review_queue.take(source, || Semaphore::new(CONCURRENT_REVIEWS_PER_ADDRESS));
        let queued = queued.ok_or_else(|| refuse(full))?;
        let turn = async { (queued.shared.acquire().await, self.reviewing.acquire().await) };
        let _turn = tokio::select! {
            biased;
            () = queued.turned_out() => Err(full),
            turn = timeout(LONGEST_WAIT_FOR_REVIEW, turn) => turn.or(Err(Limit::ReviewWait(LONGEST_WAIT_FOR_REVIEW))),
        }
        .map_err(refuse)?;
        queued.protect(true);

        let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.to_owned()]), token: Some(token) };
        let (request, params) = (TokenReview { spec, ..TokenReview::default() }, PostParams::default());
        // Boxed, since every connection in the lobby would otherwise keep room for it.
        let review = Box::pin(self.patience.within(&(), self.reviews.create(&params, &request)));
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
