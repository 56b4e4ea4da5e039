//! One application's connection: it takes the requests in order, and sends what comes of them.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tenure_client::{Error, Observer};
use tenure_protocol::{LockName, PodName};
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::holds::{Holds, Renew};
use super::lines::{Breach, Event, Failure, Id, Line, Question, Request};
use super::outbox::Outbox;
use super::stream::{self, Reader, Writer};
use crate::messages::say;
use crate::sidecar::locks::{Grant, Locks};

/// Holds and open requests: on one connection, and on all together.
const REQUESTS: usize = 10_000;
pub const REQUESTS_IN_ALL: usize = 100_000;
/// With this many bytes unsent, a client's lines wait until it reads. Renewals alone never get there, or the release of
/// a client that has had no reason to read would wait too.
const BACKLOG: usize = 256 * 1024;
/// Short beside the shortest lease, of 1 s.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
const SHUTTING_DOWN: &str = "the sidecar is shutting down";

/// What the connections share.
pub struct Shared<L> {
    pub locks: Arc<L>,
    /// A permit for each hold and open request.
    pub places: Arc<Semaphore>,
    pub shutdown: CancellationToken,
}

enum Answer<G> {
    Grant(G),
    Leader(Option<PodName>),
}

type Outcome<G> = (Id, Result<Answer<G>, Error>);

struct Open {
    abort: AbortHandle,
    is_for_a_term: bool,
    place: OwnedSemaphorePermit,
}

struct Connection<L: Locks> {
    shared: Arc<Shared<L>>,
    process: Option<i32>,
    open: BTreeMap<Id, Open>,
    answers: FuturesUnordered<Abortable<BoxFuture<'static, Outcome<L::Grant>>>>,
    holds: Holds<L::Grant>,
    /// Each ends when a term changes, so that a handover does not wait for the next review.
    changes: FuturesUnordered<BoxFuture<'static, Option<Observer>>>,
    is_shutting_down: bool,
    unsent: Outbox,
}

pub async fn serve<L: Locks>(socket: UnixStream, shared: Arc<Shared<L>>) {
    let process = socket.peer_cred().ok().and_then(|peer| peer.pid());
    let Ok((mut reader, writer)) = stream::split(socket) else { return };
    let (open, answers, changes, is_shutting_down, unsent) = Default::default();
    let holds = Holds::new();
    let mut connection =
        Connection { shared, process, open, answers, holds, changes, is_shutting_down, unsent };
    let ending = connection.converse(&mut reader, &writer).await;
    let Connection { holds, open, answers, mut unsent, .. } = connection;
    drop((answers, open));
    let Err(breach) = ending else { return holds.release_all() };
    say(format_args!("closed a client's connection: {breach}"));
    unsent.push(&Event::Error { id: None, failure: Failure::bad_request(&breach) });
    let _ = writer.try_write(unsent.bytes());
    drop((reader, writer));
    holds.release_all_once_expired().await;
}

impl<L: Locks> Connection<L> {
    /// Returns `Ok` once the client has hung up, which says that its work has stopped.
    async fn converse(&mut self, reader: &mut Reader, writer: &Writer) -> Result<(), Breach> {
        let mut reviews = interval(REVIEW_INTERVAL);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut shutdown = pin!(self.shared.shutdown.clone().cancelled_owned());
        loop {
            // Answers come before lines, so each request is made before the next is read. Writing comes last, so
            // answers that are ready together travel together.
            tokio::select! {
                biased;
                Some(outcome) = self.answers.next() => outcome.into_iter().for_each(|it| self.answer(it)),
                Some(observer) = self.changes.next() => self.follow(observer),
                _ = reviews.tick(), if self.holds.len() > 0 => self.review(),
                () = &mut shutdown, if !self.is_shutting_down => self.shut_down(),
                line = reader.next_line(), if self.unsent.bytes().len() < BACKLOG => {
                    let Some(line) = line? else { return Ok(()) };
                    let line = Line::read(&line)?;
                    let is_release = matches!(line.request, Ok(Request::Release));
                    self.take(line)?;
                    if is_release && self.open.is_empty() && self.unsent.bytes().is_empty() {
                        reader.linger();
                    }
                }
                written = writer.write(self.unsent.bytes()), if !self.unsent.bytes().is_empty() => self.unsent.sent(written?),
            }
        }
    }

    fn send(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.unsent.push(&event));
    }

    fn fail(&mut self, id: Id, failure: impl Into<Failure>) {
        self.send([Event::Error { id: Some(id), failure: failure.into() }]);
    }

    fn take(&mut self, Line { id, now, request }: Line) -> Result<(), Breach> {
        if let Some(now) = now {
            self.holds.clock.heard(now);
        }
        match request {
            Ok(Request::Release) => match self.open.remove(&id) {
                Some(open) => open.abort.abort(),
                None => self.holds.release(id),
            },
            _ if self.open.contains_key(&id) || self.holds.contains(id) => return Err(Breach::IdInUse(id)),
            Ok(Request::Ping) => {
                let news = self.holds.review(Renew::All);
                self.send(news.into_iter().chain([Event::Pong { id }]));
            }
            Ok(Request::Ask(lock, question)) => match self.find_a_place() {
                Ok(place) => self.ask(id, lock, question, place),
                Err(error) => self.fail(id, error),
            },
            Err(failure) => self.fail(id, failure),
        }
        Ok(())
    }

    fn find_a_place(&self) -> Result<OwnedSemaphorePermit, Error> {
        let full = |who, limit| {
            Error::Limit(format!(
                "this {who} is at its limit of {limit} holds and requests; release some, or give requests a timeout"
            ))
        };
        if self.is_shutting_down {
            Err(Error::Unavailable(SHUTTING_DOWN.to_owned()))
        } else if self.open.len() + self.holds.len() >= REQUESTS {
            Err(full("client", REQUESTS))
        } else {
            self.shared.places.clone().try_acquire_owned().map_err(|_| full("sidecar", REQUESTS_IN_ALL))
        }
    }

    fn ask(&mut self, id: Id, lock: LockName, question: Question, place: OwnedSemaphorePermit) {
        let (locks, process) = (self.shared.locks.clone(), self.process);
        let is_for_a_term = matches!(question, Question::Lead(_));
        // One future for each kind, since that for a term is far larger than the common one.
        let answer = match question {
            Question::Lock(scope, wait) => {
                async move { (id, locks.lock(&lock, scope, wait).await.map(Answer::Grant)) }.boxed()
            }
            Question::Lead(wait) => {
                async move { (id, locks.lead(&lock, process, wait).await.map(Answer::Grant)) }.boxed()
            }
            Question::Leader => async move { (id, locks.leader(&lock).await.map(Answer::Leader)) }.boxed(),
        };
        let (abort, registration) = AbortHandle::new_pair();
        self.open.insert(id, Open { abort, is_for_a_term, place });
        self.answers.push(Abortable::new(answer, registration));
    }

    fn answer(&mut self, (id, outcome): Outcome<L::Grant>) {
        let Open { is_for_a_term, place, .. } =
            self.open.remove(&id).expect("a request is aborted when it is removed");
        match outcome {
            Ok(Answer::Grant(grant)) => {
                self.changes.extend(grant.observer().map(next_change));
                match self.holds.add(id, grant, is_for_a_term, place) {
                    Some(granted) => self.send([granted]),
                    None => self.fail(
                        id,
                        Error::Unavailable("the grant ended before it could be used; ask again".to_owned()),
                    ),
                }
            }
            Ok(Answer::Leader(name)) => self.send([Event::Leader { id, name }]),
            Err(error) => self.fail(id, error),
        }
    }

    /// `None` for a term that has been released.
    fn follow(&mut self, observer: Option<Observer>) {
        if let Some(observer) = observer {
            self.changes.push(next_change(observer));
            self.review();
        }
    }

    fn review(&mut self) {
        let news = self.holds.review(if self.unsent.has_a_renewal() { Renew::None } else { Renew::Changed });
        self.send(news);
    }

    fn shut_down(&mut self) {
        self.is_shutting_down = true;
        self.answers.clear();
        for id in std::mem::take(&mut self.open).into_keys() {
            self.fail(id, Error::Unavailable(SHUTTING_DOWN.to_owned()));
        }
        let stops = self.holds.stop_terms(SHUTTING_DOWN);
        self.send(stops);
    }
}

fn next_change(mut observer: Observer) -> BoxFuture<'static, Option<Observer>> {
    async move { observer.changed().await.then_some(observer) }.boxed()
}
