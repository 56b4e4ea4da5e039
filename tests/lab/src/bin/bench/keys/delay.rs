//! Adds a round trip. Not every kernel has netem, and Tokio's timers count only whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// In each direction. Waking its threads takes the rest of half a millisecond.
const DELAY: Duration = Duration::from_micros(400);

/// Relays connections from `at` to `upstream` until this process ends, and returns `at`.
pub fn relay(at: SocketAddr, upstream: SocketAddr) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(at)?;
    let serve = move |near: TcpStream| -> io::Result<()> {
        let far = TcpStream::connect(upstream)?;
        carry(near.try_clone()?, far.try_clone()?)?;
        carry(far, near)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|near| drop(serve(near))));
    Ok(at)
}

fn carry(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, chunks) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(read @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + DELAY, buffer[..read].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, chunk) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
