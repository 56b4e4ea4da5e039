//! Takes a connection from its first byte to its session.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tenure_io::wire::{self, Wire};
use tenure_protocol::frames::{ALPN, Hello, Message};
use tenure_rules::SessionId;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::admission::Admission;
use super::ca::Keys;
use super::lobby::{Lobby, Seat};
use super::session::{Connection, Sessions};

const BACKLOG: u32 = 4096;
const HELLO_DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub struct Listener {
    admission: Admission,
    sessions: Arc<Sessions>,
    keys: watch::Receiver<Arc<Keys>>,
    /// Handshakes have a thread to themselves, so that a storm of them cannot delay a heartbeat.
    handshakes: Handle,
    _keep_thread: oneshot::Sender<()>,
}

impl Listener {
    pub fn new(
        admission: Admission,
        sessions: Arc<Sessions>,
        keys: watch::Receiver<Arc<Keys>>,
    ) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().build()?;
        let handshakes = runtime.handle().clone();
        let (keep_thread, dropped) = oneshot::channel();
        std::thread::Builder::new().name("handshakes".to_owned()).spawn(move || runtime.block_on(dropped))?;
        Ok(Self { admission, sessions, keys, handshakes, _keep_thread: keep_thread })
    }

    pub async fn run(self, socket: TcpListener, seats: usize) {
        let lobby = Lobby::new(seats, self.handshakes.clone());
        let this = Arc::new(self);
        for id in (1..).map(SessionId) {
            match socket.accept().await {
                Ok((stream, from)) => {
                    let seat = lobby.enter(from.ip(), id).await;
                    let this = this.clone();
                    tokio::spawn(async move {
                        if let Err(error) = this.greet(stream, from.ip(), id, seat).await {
                            debug!(%from, %error, "dropped a connection before it was admitted");
                        }
                    });
                }
                Err(error) => {
                    warn!(%error, "cannot accept an agent's connection");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn greet(
        &self,
        stream: TcpStream,
        source: IpAddr,
        id: SessionId,
        mut seat: Seat,
    ) -> io::Result<()> {
        let keys = self.keys.borrow().clone();
        let hello = AbortOnDropHandle::new(self.handshakes.spawn(read_hello(stream, keys.clone())));
        let (mut wire, hello) = tokio::select! {
            biased;
            hello = timeout(HELLO_DEADLINE, hello) => hello???,
            () = seat.turned_out() => return Err(io::Error::other("too many connections have not said hello")),
        };
        drop(seat);
        match self.admission.admit(hello, source, &keys.ticket).await {
            // A new task, so that the large future of the handshake is freed.
            Ok(admitted) => drop(tokio::spawn(self.sessions.clone().serve(id, Box::new(wire), admitted))),
            Err(refusal) => {
                debug!(%source, refusal.message, "refused an agent");
                wire.queue(&Message::Refusal(refusal))?;
                // No limit counts this connection any more, so it gets one try at sending and no wait.
                tokio::task::unconstrained(wire.finish()).now_or_never();
            }
        }
        Ok(())
    }
}

async fn read_hello(stream: TcpStream, keys: Arc<Keys>) -> io::Result<(Connection, Hello)> {
    wire::tune(&stream)?;
    let stream = keys.acceptor.accept(stream).await?;
    if stream.get_ref().1.alpn_protocol() != Some(ALPN) {
        return Err(io::Error::other("the peer named no protocol"));
    }
    let mut wire = Wire::new(stream);
    let hello = wire.receive().await?;
    Ok((wire, hello))
}
