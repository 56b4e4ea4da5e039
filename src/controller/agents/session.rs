//! Admitted agents: reports go to the rules and notices come back, or for keys, requests and answers.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tenure_protocol::frames::{Message, Welcome};
use tenure_protocol::keys::limits::FULL_FRAME;
use tenure_protocol::keys::{Answer, Request};
use tenure_protocol::{Report, Stance};
use tenure_rules::{Identity, Input, SessionId};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::debug;

use super::admission::{Admitted, KeyPlaces};
use super::connection::Connection;
use super::limits::Limit;
use super::outbox::{Outbox, Outgoing};
use super::pace::Pace;

const FIRST_REPORT_DEADLINE: Duration = Duration::from_secs(10);
/// How many messages share one write. The buffer that they need stays with the connection.
const BATCH: usize = 4;

/// Where sessions reach the rules.
pub struct Queues {
    /// All that comes of the other connections.
    pub reports: mpsc::Sender<Input>,
    /// All that comes of the connections for keys, so that no flood of requests stands before a report.
    pub requests: mpsc::Sender<Input>,
}

pub struct Sessions {
    replica: u32,
    queues: Queues,
    open: Mutex<HashMap<SessionId, Open>>,
    peers: Mutex<Vec<String>>,
}

struct Open {
    outbox: Arc<Outbox>,
    admitted: Arc<Admitted>,
}

impl Sessions {
    pub fn new(queues: Queues) -> Self {
        Self { replica: rand::random(), queues, open: Mutex::default(), peers: Mutex::default() }
    }

    pub fn send(&self, id: SessionId, message: Outgoing) {
        if let Some(open) = self.open.lock().get(&id) {
            open.outbox.push(message);
        }
    }

    pub fn protect(&self, id: SessionId, may_hold: bool) {
        if let Some(open) = self.open.lock().get(&id) {
            open.admitted.protect(may_hold);
        }
    }

    pub fn close(&self, id: SessionId) {
        if let Some(open) = self.open.lock().remove(&id) {
            open.outbox.close();
        }
    }

    pub fn set_peers(&self, peers: Vec<String>) {
        if *self.peers.lock() != peers {
            *self.peers.lock() = peers;
            self.open.lock().values().for_each(|open| open.outbox.push(Outgoing::Peers));
        }
    }

    pub async fn serve(self: Arc<Self>, id: SessionId, connection: Box<Connection>, admitted: Arc<Admitted>) {
        let for_keys = admitted.identity.keys;
        let outbox = Arc::new(Outbox::new(for_keys));
        self.open.lock().insert(id, Open { outbox: outbox.clone(), admitted: admitted.clone() });
        let inputs = if for_keys { &self.queues.requests } else { &self.queues.reports };
        let mut session = Session { id, sessions: &self, admitted: &admitted, inputs, connection, outbox };
        let error = tokio::select! {
            biased;
            Err(error) = session.run() => error,
            limit = admitted.turned_out() => io::Error::other(limit),
        };
        session.connection.abort();
        self.close(id);
        let Identity { lock, pod, .. } = &admitted.identity;
        debug!(%lock, %pod, %error, "an agent's connection ended");
        if let Some(limit) = Limit::behind(&error) {
            admitted.log(limit);
        }
        tell(inputs, || Input::Disconnected(id)).await;
    }
}

/// The input is made only once it has room, so that no session's task needs space for one.
async fn tell(inputs: &mpsc::Sender<Input>, input: impl FnOnce() -> Input) {
    // The rules stop listening only when the process is ending.
    if let Ok(room) = inputs.reserve().await {
        room.send(input());
    }
}

struct Session<'a> {
    id: SessionId,
    sessions: &'a Sessions,
    admitted: &'a Admitted,
    inputs: &'a mpsc::Sender<Input>,
    connection: Box<Connection>,
    outbox: Arc<Outbox>,
}

impl Session<'_> {
    async fn run(&mut self) -> io::Result<Infallible> {
        let admitted = self.admitted;
        self.connection.wire.queue(&Message::Welcome(Welcome {
            replica: self.sessions.replica,
            pod: admitted.identity.pod.clone(),
            peers: self.sessions.peers.lock().clone(),
            ticket: admitted.ticket.clone(),
            keys: admitted.identity.keys,
        }))?;
        match &admitted.for_keys {
            // Boxed, since every other session's task would otherwise keep room for it.
            Some(places) => Box::pin(self.carry_requests(places)).await,
            None => self.carry_reports().await,
        }
    }

    /// The rules hear of a connection only with its first frame. An agent that reaches this replica by two
    /// addresses drops the second connection unused, and that must not displace the first.
    async fn first_frame<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = timeout(FIRST_REPORT_DEADLINE, self.next_frame()).await??;
        tell(self.inputs, || Input::Connected(self.id, Box::new(self.admitted.identity.clone()))).await;
        Ok(frame)
    }

    async fn carry_requests(&mut self, places: &KeyPlaces) -> io::Result<Infallible> {
        let (id, inputs, admitted) = (self.id, self.inputs, self.admitted);
        let pace = Pace::connection();
        self.connection.enlarge_for_keys()?;
        // Asked again with each heartbeat, since a pod can become a candidate or stop being one.
        let vet = || Input::Vet(id, Box::new(admitted.identity.clone()));
        tell(inputs, vet).await;
        let mut requests: Vec<Request> = self.first_frame().await.map_err(without_keys)?;
        loop {
            self.send_during(pin!(async {
                // These can each cost a review or a page, so they count as reports.
                let is_report = requests
                    .iter()
                    .any(|it| matches!(it, Request::Beat(_) | Request::Leave | Request::List(_)));
                if is_report {
                    drop(admitted.turn(&pace).await);
                }
                let _turns = (places.pod.shared.lock().await, places.namespace.shared.lock().await);
                if is_report {
                    tell(inputs, vet).await;
                }
                tell(inputs, || Input::Requests(id, requests)).await;
            }))
            .await?;
            // The runtime looks at its sockets when tasks yield. Otherwise a report could go unseen for dozens of frames.
            tokio::task::yield_now().await;
            // Answers cannot be replaced by later ones, so a member that leaves them unread is not read either.
            poll_fn(|context| self.send(context)).await?;
            requests = self.next_frame().await.map_err(without_keys)?;
        }
    }

    async fn carry_reports(&mut self) -> io::Result<Infallible> {
        let (id, inputs, admitted) = (self.id, self.inputs, self.admitted);
        let mut report: Report = self.first_frame().await?;
        let pace = Pace::connection();
        loop {
            admitted.protect(matches!(report.stance, Stance::Holding { .. }));
            self.send_during(pin!(async {
                let _turn = admitted.turn(&pace).await;
                tell(inputs, || Input::Report(id, report)).await;
            }))
            .await?;
            // An agent that has released hangs up next, and its successor should not wait for that to be handled.
            if report.stance == Stance::Idle {
                tokio::task::yield_now().await;
            }
            report = self.next_frame().await?;
        }
    }

    async fn next_frame<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        poll_fn(|context| {
            let _ = self.send(context)?;
            self.connection.poll_receive(context)
        })
        .await
    }

    async fn send_during(&mut self, mut wait: Pin<&mut impl Future<Output = ()>>) -> io::Result<()> {
        poll_fn(|context| {
            let _ = self.send(context)?;
            wait.as_mut().poll(context).map(Ok)
        })
        .await
    }

    /// Sends what the kernel will take. The rest stays in the outbox, where later notices can replace it.
    fn send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = &mut self.connection.wire;
        loop {
            let has_mail = self.outbox.has_mail(context.waker())?;
            ready!(wire.poll_flush(context))?;
            if !has_mail {
                return Poll::Ready(Ok(()));
            }
            for next in std::iter::from_fn(|| self.outbox.pop()).take(BATCH) {
                let peers = || self.sessions.peers.lock().clone();
                match next {
                    Outgoing::Notice(notice) => wire.queue(&Message::Notice { notice }),
                    Outgoing::Answer(answer) => wire.queue(&answer),
                    Outgoing::Peers if self.admitted.identity.keys => wire.queue(&Answer::Peers(peers())),
                    Outgoing::Peers => wire.queue(&Message::Peers { peers: peers() }),
                }?;
                if wire.backlog() >= FULL_FRAME {
                    break;
                }
            }
        }
    }
}

/// A parser's error can quote the frame, and keys must reach no log.
fn without_keys(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::InvalidData { error.kind().into() } else { error }
}
