//! Connections that have not said hello yet.
//!
//! Their number is limited. If new ones were refused at the limit, idle connections could keep holders out. So the
//! oldest connection of the address that has the most is closed, once it has had time to say hello.

use std::collections::{BTreeMap, HashMap};
use std::future::pending;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_rules::SessionId;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep_until};

use super::limits::Limit;

/// The least time that a connection gets. Without it, when many agents connect at once, none would finish its
/// handshake.
const GRACE: Duration = Duration::from_millis(500);

type Guests = HashMap<IpAddr, BTreeMap<SessionId, Guest>>;

struct Guest {
    arrived: Instant,
    _stay: oneshot::Sender<()>,
}

pub struct Lobby {
    seats: usize,
    room: Arc<Semaphore>,
    guests: Mutex<Guests>,
    handshakes: Handle,
}

/// A connection's seat, given back when dropped.
pub struct Seat {
    lobby: Arc<Lobby>,
    source: IpAddr,
    id: SessionId,
    turned_out: oneshot::Receiver<()>,
    _room: OwnedSemaphorePermit,
}

impl Lobby {
    pub fn new(seats: usize, handshakes: Handle) -> Arc<Self> {
        Arc::new(Self { seats, room: Arc::new(Semaphore::new(seats)), guests: Mutex::default(), handshakes })
    }

    pub async fn enter(self: &Arc<Self>, source: IpAddr, id: SessionId) -> Seat {
        let room = self.make_room().await;
        let (stay, turned_out) = oneshot::channel();
        self.guests
            .lock()
            .entry(source)
            .or_default()
            .insert(id, Guest { arrived: Instant::now(), _stay: stay });
        Seat { lobby: self.clone(), source, id, turned_out, _room: room }
    }

    async fn make_room(&self) -> OwnedSemaphorePermit {
        let vacancy = self.room.clone().acquire_owned();
        let evict = async {
            if self.room.available_permits() == 0
                && let Some((source, id, arrived)) = self.least_deserving()
            {
                // Even a timer that is due takes a millisecond, which would cap the rate of accepts.
                if arrived.elapsed() < GRACE {
                    sleep_until(arrived + GRACE).await;
                }
                // Lets the queued handshakes run first, so that no connection is closed because this replica is slow.
                let _ = self.handshakes.spawn(async {}).await;
                self.remove(source, id);
            }
            pending().await
        };
        let room = tokio::select! {
            biased;
            room = vacancy => room,
            never = evict => never,
        };
        room.expect("the semaphore is never closed")
    }

    fn least_deserving(&self) -> Option<(IpAddr, SessionId, Instant)> {
        let guests = self.guests.lock();
        let (source, crowd) = guests.iter().max_by_key(|(_, crowd)| crowd.len())?;
        crowd.first_key_value().map(|(id, guest)| (*source, *id, guest.arrived))
    }

    fn remove(&self, source: IpAddr, id: SessionId) {
        let mut guests = self.guests.lock();
        let Some(crowd) = guests.get_mut(&source) else { return };
        crowd.remove(&id);
        if crowd.is_empty() {
            guests.remove(&source);
        }
    }
}

impl Seat {
    /// Resolves when the connection must make way.
    pub async fn turned_out(&mut self) -> Limit {
        let _ = (&mut self.turned_out).await;
        Limit::Lobby(self.lobby.seats)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.remove(self.source, self.id);
    }
}
