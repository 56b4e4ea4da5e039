//! A list-then-watch that backs off, gives each list a deadline, and says why it fails.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::request::{explain_status, explain_unreachable};
use super::{Complaint, Patience};

/// kube takes a watch that has been silent for a little longer than this to be dead.
const WATCH_SECONDS: u32 = 15;
/// Where lists work and watches never do, a server error causes a new list no more often than this.
const LIST_INTERVAL: Duration = Duration::from_secs(3);
const PAGE_DEADLINE: Duration = Duration::from_secs(20);

pub struct Follower<K> {
    api: Api<K>,
    config: watcher::Config,
    doing: String,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    listing: bool,
    pages: Patience,
    listed_at: Instant,
    backoff: ExponentialBackoff,
    complaint: Complaint,
}

fn backoff() -> ExponentialBackoff {
    let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
    delays.with_max_delay(Duration::from_secs(1)).with_jitter().without_max_times().build()
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Follower<K> {
    /// `what` names the objects in messages, and `fields` is a field selector.
    pub fn new(api: Api<K>, what: &str, fields: Option<String>) -> Self {
        let config =
            watcher::Config { field_selector: fields, ..watcher::Config::default().timeout(WATCH_SECONDS) };
        Self {
            events: watcher(api.clone(), config.clone()).boxed(),
            api,
            config,
            doing: format!("watch {what}"),
            listing: true,
            pages: Patience::at_least(PAGE_DEADLINE),
            listed_at: Instant::now(),
            backoff: backoff(),
            complaint: Complaint::default(),
        }
    }

    /// Starts over with a consistent list.
    pub fn relist(&mut self) {
        self.events = watcher(self.api.clone(), self.config.clone()).boxed();
        self.listing = true;
    }

    pub async fn next(&mut self) -> Event<K> {
        loop {
            let next = self.events.next().map(Ok);
            let next = if self.listing { self.pages.within(&(), next).await } else { next.await };
            let mut delay = Duration::ZERO;
            match next {
                Ok(Some(Ok(event))) => {
                    self.listing = matches!(event, Event::Init | Event::InitApply(_));
                    if matches!(event, Event::InitDone) {
                        self.listed_at = Instant::now();
                    }
                    // kube sends `Init` before it makes any request, so that is no sign that the API server works.
                    if !matches!(event, Event::Init) {
                        self.backoff = backoff();
                        self.complaint.withdraw(&self.doing);
                    }
                    return event;
                }
                Ok(Some(Err(error))) => delay = self.complain(&error),
                Ok(None) | Err(_) => {
                    self.complaint.raise(&explain_unreachable(&self.doing));
                    self.relist();
                }
            }
            tokio::time::sleep(self.backoff.next().unwrap_or_default().max(delay)).await;
        }
    }

    /// Logs the error, and lists afresh if the API server may have been away. Returns how long to wait at least.
    fn complain(&mut self, error: &watcher::Error) -> Duration {
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        tracing::debug!(%error, "cannot {}", self.doing);
        // etcd may be restored while the API server is away, which lowers its versions. A watch that resumed from the
        // old version would then report nothing, so list afresh.
        match error {
            WatchStartFailed(kube::Error::Api(status)) if status.code < 500 => {}
            WatchStartFailed(kube::Error::Api(status)) => {
                self.relist();
                self.complaint.raise(&explain_status(&self.doing, status.code, status));
                return LIST_INTERVAL.saturating_sub(self.listed_at.elapsed());
            }
            WatchStartFailed(_) => self.relist(),
            _ => {}
        }
        let (WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))) = error
        else {
            self.complaint.raise(&explain_unreachable(&self.doing));
            return Duration::ZERO;
        };
        match status.code {
            // The watch fell behind, and the list that follows mends that.
            410 => {}
            429 => {
                return Duration::from_secs(
                    status.details.as_ref().map_or(1, |it| it.retry_after_seconds.clamp(1, 10)).into(),
                );
            }
            code => self.complaint.raise(&explain_status(&self.doing, code, status)),
        }
        Duration::ZERO
    }
}
