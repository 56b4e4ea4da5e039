//! Both directions of a client's socket, made for a client that waits for each answer.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LinesCodec, LinesCodecError};

use super::lines::{Breach, LONGEST_LINE};
use crate::readiness;

const CHUNK: usize = 8 * 1024;
/// About what it costs to send the controller a frame.
const LINGER: Duration = Duration::from_micros(30);
/// After lingering in vain, so many chances to linger are passed over.
const CHANCES_PASSED_OVER: u8 = 32;

pub struct Reader {
    socket: AsyncFd<UnixStream>,
    chunk: Box<[u8; CHUNK]>,
    unread: BytesMut,
    codec: LinesCodec,
    chances_to_pass_over: u8,
}

/// It is watched only while it is full. Otherwise this process would be woken each time that the client reads.
pub struct Writer(UnixStream);

pub fn split(socket: tokio::net::UnixStream) -> io::Result<(Reader, Writer)> {
    let socket = socket.into_std()?;
    let writer = Writer(socket.try_clone()?);
    let reader = Reader {
        socket: readiness::watch(socket, Interest::READABLE)?,
        chunk: Box::new([0; CHUNK]),
        unread: BytesMut::new(),
        codec: LinesCodec::new_with_max_length(LONGEST_LINE),
        chances_to_pass_over: 0,
    };
    Ok((reader, writer))
}

impl Reader {
    /// `None` once the client has hung up. Half a line is then dropped, since a process that is killed can leave one.
    pub async fn next_line(&mut self) -> Result<Option<String>, Breach> {
        loop {
            let line = self.codec.decode(&mut self.unread).map_err(|error| match error {
                LinesCodecError::MaxLineLengthExceeded => Breach::TooLong,
                LinesCodecError::Io(_) => Breach::NotText,
            })?;
            if line.is_some() {
                return Ok(line);
            }
            // A client that never lets up must not keep the heartbeats from running.
            tokio::task::consume_budget().await;
            let mut ready = self.socket.readable().await?;
            match self.socket.get_ref().read(&mut *self.chunk) {
                Ok(0) => return Ok(None),
                Ok(count) => {
                    self.unread.extend_from_slice(&self.chunk[..count]);
                    if count < CHUNK {
                        ready.clear_ready();
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => ready.clear_ready(),
                // It has closed its end with answers unread.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(None),
                Err(error) => return Err(Breach::System(error)),
            }
        }
    }

    /// Waits a moment for another line, without letting other tasks run. A loop sends its next request just after a
    /// release, and the two then reach the controller in one frame.
    pub fn linger(&mut self) {
        if !self.unread.is_empty() {
            return;
        }
        if self.chances_to_pass_over > 0 {
            self.chances_to_pass_over -= 1;
            return;
        }
        let began = Instant::now();
        while began.elapsed() < LINGER {
            // The end of the stream shows again at the next read.
            if let Ok(count) = self.socket.get_ref().read(&mut *self.chunk) {
                return self.unread.extend_from_slice(&self.chunk[..count]);
            }
        }
        self.chances_to_pass_over = CHANCES_PASSED_OVER;
    }
}

impl Writer {
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        match (&self.0).write(bytes) {
            // A client that takes no more has not yet said that its work has stopped, so this ends nothing.
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                Ok(bytes.len())
            }
            written => written,
        }
    }

    /// Returns how many bytes it took. Cancelling it writes nothing.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match self.try_write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let full = readiness::watch(self.0.try_clone()?, Interest::WRITABLE)?;
                full.async_io(Interest::WRITABLE, |_| self.try_write(bytes)).await
            }
            written => written,
        }
    }
}
