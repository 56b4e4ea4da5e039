//! The HTTP answers to "who leads?", for the sidecar and for `run --http`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::stream;
use serde::Serialize;
use tenure_client::{Observer, Term};
use tenure_io::clock;
use tenure_protocol::Moment;
use tenure_protocol::contender::Held;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use crate::api::{PodName, Token};

const MAX_STREAMS: usize = 64;

/// What this process tells others about its own term.
#[derive(Clone, Copy, Default)]
struct Claim {
    token: Option<Token>,
    /// The latest time until which an answer has said that this pod leads.
    promised: Option<Moment>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Role {
    name: PodName,
    leader: bool,
    token: Option<Token>,
    slot: Option<u8>,
}

#[derive(Clone)]
pub struct Endpoints {
    observer: Observer,
    claim: watch::Sender<Claim>,
    streams: Arc<Semaphore>,
}

impl Endpoints {
    pub fn new(observer: Observer) -> Self {
        Self { observer, claim: watch::Sender::default(), streams: Arc::new(Semaphore::new(MAX_STREAMS)) }
    }

    pub fn serve(&self, listener: TcpListener) {
        let routes = Router::new().route("/leader", get(leader)).route("/events", get(events)).fallback(name);
        tokio::spawn(axum::serve(listener, routes.with_state(self.clone())).into_future());
    }

    /// Starts to answer "me", for as long as `term` is valid and not wanted back.
    pub fn claim(&self, term: &Term) {
        self.claim.send_modify(|claim| claim.token = Some(term.token()));
    }

    /// Stops answering "me".
    pub fn withdraw(&self) {
        self.claim.send_if_modified(|claim| claim.token.take().is_some());
    }

    /// Stops answering "me", and waits until every such answer has expired. Only then may the term be released.
    pub async fn retire(&self) {
        self.withdraw();
        let Some(promised) = self.claim.borrow().promised else { return };
        while clock::moment() < promised {
            tokio::time::sleep(clock::until(promised)).await;
        }
    }

    fn role(&self, claim: &Claim) -> (Role, Option<Held>) {
        let pod = self.observer.pod();
        let own = self.observer.held().filter(|term| {
            Some(term.token) == claim.token
                && term.drain.is_none()
                && !term.valid_for(clock::moment()).is_zero()
        });
        // The leader that the controller named may be out of date, so only this process's own term makes it the
        // leader.
        let name = match own {
            Some(_) => pod,
            None => self.observer.leader().filter(|leader| Some(leader) != pod.as_ref()),
        };
        let role = Role {
            name: name.unwrap_or_default(),
            leader: own.is_some(),
            token: own.map(|term| term.token),
            slot: own.map(|term| term.slot),
        };
        (role, own)
    }

    fn current_role(&self) -> Role {
        self.role(&self.claim.borrow()).0
    }
}

async fn name(State(endpoints): State<Endpoints>) -> Response {
    Json(serde_json::json!({ "name": endpoints.current_role().name })).into_response()
}

async fn leader(State(endpoints): State<Endpoints>) -> Response {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Answer {
        #[serde(flatten)]
        role: Role,
        valid_for_ms: u64,
    }

    let mut response = Response::default();
    // Under the claim's lock, so that `retire` cannot miss this promise.
    endpoints.claim.send_if_modified(|claim| {
        let (role, own) = endpoints.role(claim);
        claim.promised = claim.promised.max(own.map(|term| term.until));
        let valid_for = own.map_or(Duration::ZERO, |term| term.valid_for(clock::moment()));
        let valid_for_ms = u64::try_from(valid_for.as_millis()).unwrap_or_default();
        let status = if role.leader { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        response = (status, Json(Answer { role, valid_for_ms })).into_response();
        false
    });
    response
}

/// Nothing is queued for a reader: one that is slow gets the latest role when it comes back.
async fn events(State(endpoints): State<Endpoints>) -> Response {
    let Ok(permit) = endpoints.streams.clone().try_acquire_owned() else {
        let message = format!("{MAX_STREAMS} event streams are open; close one\n");
        return (StatusCode::TOO_MANY_REQUESTS, message).into_response();
    };
    let start = (endpoints.claim.subscribe(), endpoints, None, permit);
    let roles = stream::unfold(start, |(mut claims, mut endpoints, sent, permit)| async move {
        loop {
            let role = endpoints.current_role();
            if sent.as_ref() != Some(&role) {
                return Some((Event::default().json_data(&role), (claims, endpoints, Some(role), permit)));
            }
            tokio::select! {
                open = endpoints.observer.changed() => open.then_some(())?,
                changed = claims.changed() => changed.ok()?,
            }
        }
    });
    Sse::new(roles).keep_alive(KeepAlive::default()).into_response()
}
