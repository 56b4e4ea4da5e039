//! The stages of an agent's connection, and how much the agent may send in each.

use std::io;
use std::task::{Context, Poll, ready};

use tenure_io::wire::{MAX_HELLO, MAX_RECORD, MAX_REPORT, Wire};
use tenure_protocol::Report;
use tenure_protocol::frames::{ALPN, Hello};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::socket::Socket;

/// Fits two `ClientHello`s with post-quantum keys.
const MAX_HANDSHAKE: usize = 4096;

pub struct Connection {
    pub wire: Wire<TlsStream<Socket>>,
    max_frame: usize,
}

impl Connection {
    /// Shakes hands, and reads the hello.
    pub async fn open(stream: TcpStream, acceptor: TlsAcceptor) -> io::Result<(Box<Self>, Hello)> {
        // TLS reads on past the end of its handshake, so that shares an allowance with the hello.
        let stream = acceptor.accept(Socket::new(stream, MAX_HANDSHAKE + MAX_HELLO)?).await?;
        if stream.get_ref().1.alpn_protocol() != Some(ALPN) {
            return Err(io::Error::other("the peer named no protocol"));
        }
        let mut this = Box::new(Self { wire: Wire::new(stream), max_frame: MAX_HELLO });
        this.wire.limit_incoming(MAX_HELLO);
        let hello = this.wire.receive().await?;
        this.begin_stage(MAX_REPORT);
        Ok((this, hello))
    }

    pub fn poll_report(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Report>> {
        let report = ready!(self.wire.poll_receive(context));
        self.allow_a_frame();
        Poll::Ready(report)
    }

    /// Closes at once, whatever is unsent.
    pub fn abort(self: Box<Self>) {
        self.wire.stream().get_ref().0.discard_unsent();
    }

    fn begin_stage(&mut self, max_frame: usize) {
        self.max_frame = max_frame;
        self.wire.limit_incoming(max_frame);
        self.allow_a_frame();
    }

    /// A frame may end in a record that goes on with other frames. The rest is for the headers of both.
    fn allow_a_frame(&mut self) {
        self.wire.stream_mut().get_mut().0.allow(self.max_frame + MAX_RECORD + MAX_RECORD / 4);
    }
}
