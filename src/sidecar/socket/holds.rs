//! One connection's grants, and what its client has been told of each.

use std::collections::BTreeMap;

use tenure_client::Stop;
use tenure_io::clock;
use tenure_protocol::contender::Held;
use tenure_protocol::{Moment, TIME_TO_DIE};
use tokio::sync::OwnedSemaphorePermit;

use super::client_clock::{ClientClock, millis};
use super::lines::{Event, Id};
use crate::sidecar::locks::Grant;

pub struct Holds<G> {
    pub clock: ClientClock,
    all: BTreeMap<Id, Hold<G>>,
    /// The latest time until which the client has been told that any of them lasts.
    promised: Moment,
}

struct Hold<G> {
    grant: G,
    is_term: bool,
    until: Moment,
    told: Told,
    _place: OwnedSemaphorePermit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Told {
    Granted,
    Stop,
    Lost,
}

/// Which holds a review renews.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renew {
    /// The client is not reading.
    None,
    Changed,
    /// Its clock may be better known than it was.
    All,
}

impl<G: Grant> Holds<G> {
    pub fn new() -> Self {
        Self { clock: ClientClock::default(), all: BTreeMap::new(), promised: Moment::LONG_AGO }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn contains(&self, id: Id) -> bool {
        self.all.contains_key(&id)
    }

    /// Returns the event for the client; `None`, having released it, if the grant has been lost already.
    pub fn add(&mut self, id: Id, grant: G, is_term: bool, place: OwnedSemaphorePermit) -> Option<Event> {
        let Some(held) = grant.held().filter(|held| Stop::of(held).is_none()) else {
            grant.release();
            return None;
        };
        let (until, margin) = (self.clock.converter()(held.until), millis(clock::until(held.until) / 4));
        self.promised = self.promised.max(held.until);
        self.all.insert(id, Hold { grant, is_term, until: held.until, told: Told::Granted, _place: place });
        Some(Event::Granted { id, token: held.token, slot: held.slot, until, margin })
    }

    pub fn release(&mut self, id: Id) {
        if let Some(hold) = self.all.remove(&id) {
            hold.grant.release();
        }
    }

    /// Returns all that the client has yet to hear.
    pub fn review(&mut self, renew: Renew) -> Vec<Event> {
        let (mut events, mut renewed) = (Vec::new(), BTreeMap::<Moment, Vec<Id>>::new());
        for (&id, hold) in self.all.iter_mut().filter(|(_, hold)| hold.told != Told::Lost) {
            let held = hold.grant.held();
            let stop = held.as_ref().map_or(Some(Stop::Lapsed), gravest_stop);
            events.extend(stop.and_then(|stop| hold.tell(id, stop)));
            let is_due =
                |until: &Moment| renew == Renew::All || (renew == Renew::Changed && *until != hold.until);
            if let Some(until) =
                held.map(|held| held.until).filter(is_due).filter(|_| hold.told != Told::Lost)
            {
                (hold.until, self.promised) = (until, self.promised.max(until));
                renewed.entry(until).or_default().push(id);
            }
        }
        let on_its_clock = self.clock.converter();
        events.extend(
            renewed.into_iter().map(|(until, ids)| Event::Renewed { ids, until: on_its_clock(until) }),
        );
        events
    }

    /// Holds on keys end soon by themselves, and terms only when they are asked to.
    pub fn stop_terms(&mut self, message: &str) -> Vec<Event> {
        let terms = self.all.iter_mut().filter(|(_, hold)| hold.is_term && hold.told == Told::Granted);
        let stop = |(&id, hold): (&Id, &mut Hold<G>)| {
            hold.told = Told::Stop;
            Event::Stop { id, message: message.to_owned() }
        };
        terms.map(stop).collect()
    }

    pub fn release_all(self) {
        self.all.into_values().for_each(|hold| hold.grant.release());
    }

    /// For a client that may still be at work.
    pub async fn release_all_once_expired(self) {
        let over_at = self.promised + TIME_TO_DIE;
        while self.len() > 0 && clock::moment() < over_at {
            tokio::time::sleep(clock::until(over_at)).await;
        }
        self.release_all();
    }
}

/// A warning that the lease is running out must not hide the controller's word that the term is lost.
fn gravest_stop(held: &Held) -> Option<Stop> {
    match (Stop::of(held)?, held.drain) {
        (Stop::Expiring, Some(drain)) => Some(Stop::Requested(drain.cause)),
        (stop, _) => Some(stop),
    }
}

impl<G> Hold<G> {
    fn tell(&mut self, id: Id, stop: Stop) -> Option<Event> {
        // An expiring hold is still exclusive, so work that ends in time has lost nothing.
        let next = if stop.is_loss() && stop != Stop::Expiring { Told::Lost } else { Told::Stop };
        if next <= self.told {
            return None;
        }
        self.told = next;
        let message = stop.to_string();
        Some(if next == Told::Lost { Event::Lost { id, message } } else { Event::Stop { id, message } })
    }
}

#[cfg(test)]
mod tests {
    use tenure_protocol::contender::{Drain, Validity};
    use tenure_protocol::{Cause, Token};

    use super::*;

    #[test]
    fn a_term_that_is_running_out_can_still_be_lost() {
        let until = clock::moment() + std::time::Duration::from_mins(1);
        let expiring =
            Held { token: Token::FIRST, slot: 0, until, validity: Validity::Expiring, drain: None };
        let drain = Some(Drain { cause: Cause::KeyLost, restartable: false });
        assert_eq!(gravest_stop(&expiring), Some(Stop::Expiring));
        assert_eq!(gravest_stop(&Held { drain, ..expiring }), Some(Stop::Requested(Cause::KeyLost)));
    }
}
