//! Liveness, readiness and metrics over HTTP, served apart from the control loop that they report on.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{StatusCode, header};
use parking_lot::Mutex;
use tenure_io::clock;
use tenure_protocol::Moment;
use tenure_rules::Census;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use super::metrics::Metrics;

/// The control loop turns several times a second, even when idle.
const STALL: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type CensusRequest = oneshot::Sender<Census>;

#[derive(Clone)]
pub struct Health {
    pulse: Arc<Mutex<Pulse>>,
    census: mpsc::Sender<CensusRequest>,
}

#[derive(Clone, Copy, Default)]
struct Pulse {
    /// `None` while start-up waits for the API server, which a restart would not help.
    last: Option<Moment>,
    /// Once ready, always ready: taking a replica out of the Service in an outage would only do harm.
    ready: bool,
}

impl Pulse {
    fn is_stalled(self, now: Moment) -> bool {
        self.last.is_some_and(|last| now.since(last) > STALL)
    }
}

impl Health {
    pub fn new() -> (Self, mpsc::Receiver<CensusRequest>) {
        let (census, requests) = mpsc::channel(4);
        (Self { pulse: Arc::default(), census }, requests)
    }

    pub fn pulse(&self, now: Moment, ready: bool) {
        let mut pulse = self.pulse.lock();
        *pulse = Pulse { last: Some(now), ready: ready || pulse.ready };
    }

    fn read(&self) -> Pulse {
        *self.pulse.lock()
    }

    fn liveness(&self, now: Moment) -> (StatusCode, &'static str) {
        verdict(!self.read().is_stalled(now), "the control loop has stalled\n")
    }

    fn readiness(&self) -> (StatusCode, &'static str) {
        verdict(
            self.read().ready,
            "this replica has not yet listed locks and pods, or joined the Lease: see its log\n",
        )
    }

    async fn census(&self) -> Option<Census> {
        if self.read().last.is_none() {
            return Some(Census::default());
        }
        let (request, reply) = oneshot::channel();
        self.census.try_send(request).ok()?;
        tokio::time::timeout(STALL, reply).await.ok()?.ok()
    }
}

fn verdict(good: bool, problem: &'static str) -> (StatusCode, &'static str) {
    if good { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, problem) }
}

pub async fn serve(listener: TcpListener, health: Health, metrics: Arc<Metrics>) {
    let (live, ready) = (health.clone(), health.clone());
    let scrape = move || async move {
        let text = health.census().await.and_then(|census| metrics.encode(&census).ok());
        text.map(|text| ([(header::CONTENT_TYPE, OPEN_METRICS)], text)).ok_or(StatusCode::SERVICE_UNAVAILABLE)
    };
    let routes = Router::new()
        .route("/healthz", get(move || async move { live.liveness(clock::moment()) }))
        .route("/readyz", get(move || async move { ready.readiness() }))
        .route("/metrics", get(scrape));
    axum::serve(listener, routes).await.ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn liveness_fails_once_the_control_loop_stops_turning() {
        let (health, _requests) = Health::new();
        let at = |seconds| Moment::from_origin(Duration::from_secs(seconds));
        assert_eq!(health.liveness(at(100)).0, StatusCode::OK);
        health.pulse(at(100), true);
        assert_eq!(health.liveness(at(104)).0, StatusCode::OK);
        assert_eq!(health.liveness(at(106)).0, StatusCode::SERVICE_UNAVAILABLE);
    }
}
