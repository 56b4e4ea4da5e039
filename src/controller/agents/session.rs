//! Admitted agents: reports go to the rules, and notices come back.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_protocol::frames::{Message, Welcome};
use tenure_protocol::{Notice, Report, Stance};
use tenure_rules::{Identity, Input, SessionId};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::debug;

use super::admission::Admitted;
use super::connection::Connection;
use super::limits::Limit;
use super::outbox::{Outbox, Outgoing};
use super::pace::Pace;

const FIRST_REPORT_DEADLINE: Duration = Duration::from_secs(10);
/// How many messages share one write. The buffer that they need stays with the connection.
const BATCH: usize = 4;

pub struct Sessions {
    replica: u32,
    inputs: mpsc::Sender<Input>,
    open: Mutex<HashMap<SessionId, Arc<Outbox>>>,
    peers: Mutex<Vec<String>>,
}

impl Sessions {
    pub fn new(inputs: mpsc::Sender<Input>) -> Self {
        Self { replica: rand::random(), inputs, open: Mutex::default(), peers: Mutex::default() }
    }

    pub fn notify(&self, id: SessionId, notice: Notice) {
        if let Some(outbox) = self.open.lock().get(&id) {
            outbox.push(Outgoing::Notice(notice));
        }
    }

    pub fn close(&self, id: SessionId) {
        if let Some(outbox) = self.open.lock().remove(&id) {
            outbox.close();
        }
    }

    pub fn set_peers(&self, peers: Vec<String>) {
        if *self.peers.lock() != peers {
            *self.peers.lock() = peers;
            self.open.lock().values().for_each(|outbox| outbox.push(Outgoing::Peers));
        }
    }

    pub async fn serve(self: Arc<Self>, id: SessionId, connection: Box<Connection>, admitted: Box<Admitted>) {
        let outbox = Arc::new(Outbox::new());
        self.open.lock().insert(id, outbox.clone());
        let mut session = Session { id, sessions: &self, connection, outbox };
        let error = tokio::select! {
            biased;
            Err(error) = session.run(&admitted) => error,
            limit = admitted.turned_out() => io::Error::other(limit),
        };
        session.connection.abort();
        self.close(id);
        let Identity { lock, pod, .. } = &admitted.identity;
        debug!(%lock, %pod, %error, "an agent's connection ended");
        if let Some(limit) = Limit::behind(&error) {
            admitted.log(limit);
        }
        self.tell(|| Input::Disconnected(id)).await;
    }

    /// The input is made only once it has room, so that no session's task needs space for one.
    async fn tell(&self, input: impl FnOnce() -> Input) {
        // The rules stop listening only when the process is ending.
        if let Ok(room) = self.inputs.reserve().await {
            room.send(input());
        }
    }
}

struct Session<'a> {
    id: SessionId,
    sessions: &'a Sessions,
    connection: Box<Connection>,
    outbox: Arc<Outbox>,
}

impl Session<'_> {
    async fn run(&mut self, admitted: &Admitted) -> io::Result<Infallible> {
        let (id, sessions) = (self.id, self.sessions);
        self.connection.wire.queue(&Message::Welcome(Welcome {
            replica: sessions.replica,
            pod: admitted.identity.pod.clone(),
            peers: sessions.peers.lock().clone(),
            ticket: admitted.ticket.clone(),
        }))?;
        // The rules hear of a connection only with its first report. An agent that reaches this replica by two
        // addresses drops the second connection unused, and that must not displace the first.
        let mut report = timeout(FIRST_REPORT_DEADLINE, self.next_report()).await??;
        sessions.tell(|| Input::Connected(id, Box::new(admitted.identity.clone()))).await;
        let pace = Pace::connection();
        loop {
            // Losing its connection could cost a holder its term, and costs a waiter only its place in the queue.
            admitted.namespace.protect(matches!(report.stance, Stance::Holding { .. }));
            self.send_during(pin!(async {
                let slowed = |limit| admitted.log(limit);
                let _own = pace.turn(slowed).await;
                let _pod = admitted.pod.shared.turn(slowed).await;
                let _namespace = admitted.namespace.shared.turn(slowed).await;
                sessions.tell(|| Input::Report(id, report)).await;
            }))
            .await?;
            // An agent that has released hangs up next, and its successor should not wait for that to be handled.
            if report.stance == Stance::Idle {
                tokio::task::yield_now().await;
            }
            report = self.next_report().await?;
        }
    }

    async fn next_report(&mut self) -> io::Result<Report> {
        poll_fn(|context| {
            self.send(context)?;
            self.connection.poll_receive(context)
        })
        .await
    }

    async fn send_during(&mut self, mut wait: Pin<&mut impl Future<Output = ()>>) -> io::Result<()> {
        poll_fn(|context| {
            self.send(context)?;
            wait.as_mut().poll(context).map(Ok)
        })
        .await
    }

    /// Sends what the kernel will take. The rest stays in the outbox, where later notices can replace it.
    fn send(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let wire = &mut self.connection.wire;
        loop {
            let has_mail = self.outbox.has_mail(context.waker())?;
            if wire.poll_flush(context)?.is_pending() || !has_mail {
                return Ok(());
            }
            for next in std::iter::from_fn(|| self.outbox.pop()).take(BATCH) {
                wire.queue(&match next {
                    Outgoing::Notice(notice) => Message::Notice { notice },
                    Outgoing::Peers => Message::Peers { peers: self.sessions.peers.lock().clone() },
                })?;
            }
        }
    }
}
