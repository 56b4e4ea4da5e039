//! Admitted agents: reports go to the rules, and notices come back.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, RateLimiter};
use parking_lot::Mutex;
use tenure_io::wire::Wire;
use tenure_protocol::frames::{Message, Welcome};
use tenure_protocol::{Notice, Report};
use tenure_rules::{Input, SessionId};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tracing::{debug, warn};

use super::admission::Admitted;
use super::limits::REPORTS_PER_CONNECTION;

const QUEUE: usize = 256;
const FIRST_REPORT_DEADLINE: Duration = Duration::from_secs(10);

pub type Connection = Wire<TlsStream<TcpStream>>;

enum Outgoing {
    Notice(Notice),
    Peers,
}

pub struct Sessions {
    replica: u32,
    inputs: mpsc::Sender<Input>,
    /// Removing a session's sender ends it.
    open: Mutex<HashMap<SessionId, mpsc::Sender<Outgoing>>>,
    peers: Mutex<Vec<String>>,
}

impl Sessions {
    pub fn new(inputs: mpsc::Sender<Input>) -> Self {
        Self { replica: rand::random(), inputs, open: Mutex::default(), peers: Mutex::default() }
    }

    pub fn notify(&self, id: SessionId, notice: Notice) {
        let mut open = self.open.lock();
        if open.get(&id).is_some_and(|session| session.try_send(Outgoing::Notice(notice)).is_err()) {
            open.remove(&id);
        }
    }

    pub fn close(&self, id: SessionId) {
        self.open.lock().remove(&id);
    }

    pub fn set_peers(&self, peers: Vec<String>) {
        if *self.peers.lock() != peers {
            *self.peers.lock() = peers;
            self.open.lock().retain(|_, session| session.try_send(Outgoing::Peers).is_ok());
        }
    }

    pub async fn serve(self: Arc<Self>, id: SessionId, mut wire: Box<Connection>, admitted: Admitted) {
        let Admitted { identity, ticket, place, namespace_place: _kept } = admitted;
        let (lock, pod) = (identity.lock.clone(), identity.pod.clone());
        let (sender, mut outgoing) = mpsc::channel(QUEUE);
        self.open.lock().insert(id, sender);
        let welcome =
            Welcome { replica: self.replica, pod: pod.clone(), peers: self.peers.lock().clone(), ticket };

        // The rules hear of a connection only with its first report. An agent that reaches this replica by two
        // addresses drops the second connection unused, and that must not displace the first.
        let first = async {
            wire.queue(&Message::Welcome(welcome))?;
            timeout(FIRST_REPORT_DEADLINE, wire.receive::<Report>()).await?
        };
        if let Ok(report) = first.await {
            self.tell(Input::Connected(id, Box::new(identity))).await;
            self.tell(Input::Report(id, report)).await;
            match self.relay(id, &mut wire, &mut outgoing, &place.shared).await {
                Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
                    warn!(%lock, %pod, "dropped an agent that sent too many messages");
                }
                Err(error) => debug!(%lock, %pod, %error, "an agent's connection ended"),
                Ok(()) => {}
            }
            self.tell(Input::Disconnected(id)).await;
        }
        self.close(id);
    }

    async fn relay(
        &self,
        id: SessionId,
        wire: &mut Connection,
        outgoing: &mut mpsc::Receiver<Outgoing>,
        pod_budget: &DefaultDirectRateLimiter,
    ) -> io::Result<()> {
        let budget = RateLimiter::direct(REPORTS_PER_CONNECTION);
        loop {
            tokio::select! {
                biased;
                next = outgoing.recv() => wire.queue(&match next {
                    Some(Outgoing::Notice(notice)) => Message::Notice { notice },
                    Some(Outgoing::Peers) => Message::Peers { peers: self.peers.lock().clone() },
                    None => return Ok(()),
                })?,
                report = wire.receive() => {
                    let report = report?;
                    budget.check().and_then(|()| pod_budget.check()).map_err(|_| io::ErrorKind::QuotaExceeded)?;
                    self.tell(Input::Report(id, report)).await;
                }
            }
        }
    }

    async fn tell(&self, input: Input) {
        // The rules stop listening only when the process is ending.
        let _ = self.inputs.send(input).await;
    }
}
