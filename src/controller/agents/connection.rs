//! The stages of an agent's connection, and how much the agent may send in each.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use serde::de::DeserializeOwned;
use tenure_io::wire::{self, MAX_HELLO, MAX_RECORD, MAX_REPORT, Wire};
use tenure_protocol::frames::{ALPN, Hello};
use tenure_protocol::keys::limits::LARGEST_FRAME;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::limits::Limit;
use super::socket::Socket;

/// Fits two `ClientHello`s with post-quantum keys.
const MAX_HANDSHAKE: usize = 4096;
/// A frame may end in a record that goes on with other frames, and both have headers.
const SLACK: usize = MAX_RECORD + 256;

pub struct Connection {
    pub wire: Wire<TlsStream<Socket>>,
    max_frame: usize,
    /// How much may be read until the next frame ends.
    allowance: usize,
}

impl Connection {
    /// Shakes hands, and reads the hello.
    pub async fn open(stream: TcpStream, acceptor: TlsAcceptor) -> io::Result<(Box<Self>, Hello)> {
        // TLS reads on past the end of its handshake, so that shares an allowance with the hello.
        let stream = acceptor.accept(Socket::new(stream, MAX_HANDSHAKE + MAX_HELLO)?).await?;
        if stream.get_ref().1.alpn_protocol() != Some(ALPN) {
            return Err(io::Error::other("the peer named no protocol"));
        }
        let mut this =
            Box::new(Self { wire: Wire::new(stream), max_frame: MAX_HELLO, allowance: MAX_HELLO + SLACK });
        this.wire.limit_incoming(MAX_HELLO);
        let hello = poll_fn(|context| this.poll_receive(context)).await?;
        this.limit_frames(MAX_REPORT);
        Ok((this, hello))
    }

    pub fn poll_receive<T: DeserializeOwned>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        let frame = ready!(self.wire.poll_receive(context));
        self.allow_a_frame();
        Poll::Ready(match frame {
            Err(error) if wire::is_frame_too_large(&error) => {
                Err(io::Error::other(Limit::Frame(self.max_frame)))
            }
            frame => frame,
        })
    }

    pub fn enlarge_for_keys(&mut self) -> io::Result<()> {
        // One read can bring many frames. The limits on a frame and within TLS are enough for the few such connections.
        (self.max_frame, self.allowance) = (LARGEST_FRAME, usize::MAX);
        self.wire.enlarge(LARGEST_FRAME);
        self.allow_a_frame();
        let (socket, tls) = self.wire.stream_mut().get_mut();
        tls.set_buffer_limit(Some(LARGEST_FRAME / 2));
        socket.enlarge_for_keys()
    }

    /// Closes at once, whatever is unsent.
    pub fn abort(self) {
        self.wire.stream().get_ref().0.discard_unsent();
    }

    fn limit_frames(&mut self, bytes: usize) {
        (self.max_frame, self.allowance) = (bytes, bytes + SLACK);
        self.wire.limit_incoming(bytes);
        self.allow_a_frame();
    }

    fn allow_a_frame(&mut self) {
        self.wire.stream_mut().get_mut().0.allow(self.allowance);
    }
}
