//! The member's half of the rules: which holds it has, and until when they are valid.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::limits::Denial;
use super::{Answer, Beat, Request, RequestId, Restatement, Scope};
use crate::contender::{Held, Validity};
use crate::countdown::{Countdown, LONGEST_HEARTBEAT_INTERVAL};
use crate::{Binding, Epoch, Moment, Token, rule};

/// Names the connection to one replica.
pub type Link = u32;

/// What the member's process must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Send this to every replica, ahead of any requests that wait.
    Beat(Beat),
    /// The request has become a hold.
    Granted(RequestId, Token),
    /// The request is over, for this reason.
    Denied(RequestId, Denial, String),
    /// [`Member::held`] has changed for every hold.
    Revalidated,
}

/// One process's membership of one lock. All its holds share one lease.
#[derive(Debug, Default)]
pub struct Member {
    entries: BTreeMap<RequestId, Entry>,
    last_id: RequestId,
    last_token: Option<Token>,
    bound: Option<(Binding, Epoch)>,
    /// The only connection that it takes grants and renewals from.
    link: Option<Link>,
    is_open: bool,
    /// For that connection, in order.
    unsent: VecDeque<Request>,
    countdown: Option<Countdown>,
    /// The holds that began before the last warning have been told to stop, for good.
    warnings: u64,
    is_warned: bool,
    /// When the work under lost holds is gone. Until then they still keep others out, if the active has them.
    lost_until: Option<Moment>,
    last_beat: Option<Moment>,
    effects: VecDeque<Effect>,
}

#[derive(Debug)]
struct Entry {
    scope: Scope,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Asking { waits: bool },
    Held { token: Token, warnings: u64 },
    Lost(Token),
}

impl Entry {
    fn asking(&self, id: RequestId) -> Option<Request> {
        let State::Asking { waits } = self.state else { return None };
        Some(if waits {
            Request::Acquire(id, self.scope.clone())
        } else {
            Request::Try(id, self.scope.clone())
        })
    }
}

impl Member {
    /// Asks for a hold on a scope that is normalized. Unless it `waits`, a key that is taken denies it.
    pub fn acquire(&mut self, scope: Scope, waits: bool) -> RequestId {
        self.last_id.0 += 1;
        let entry = Entry { scope, state: State::Asking { waits } };
        if self.is_open {
            self.unsent.extend(entry.asking(self.last_id));
        }
        self.entries.insert(self.last_id, entry);
        self.last_id
    }

    /// Gives up a hold or a request. Call it only when no work runs under it. A second call does nothing.
    pub fn release(&mut self, id: RequestId) {
        let Some(entry) = self.entries.remove(&id) else { return };
        // A grant may be on its way. With no connection, the next restatement leaves the hold out.
        let is_known = rule!("cancelled-request-is-released", true, without = entry.asking(id).is_none());
        if self.link.is_some() && is_known {
            self.unsent.push_back(Request::Release(id));
        }
    }

    /// How a hold stands; `None` once it is forgotten, which a lost one soon is.
    pub fn held(&self, id: RequestId) -> Option<Held> {
        let (token, validity) = match self.entries.get(&id)?.state {
            State::Asking { .. } => return None,
            State::Held { token, warnings } if warnings == self.warnings => (token, Validity::Renewed),
            State::Held { token, .. } => (token, Validity::Expiring),
            State::Lost(token) => (token, Validity::Lapsed),
        };
        let until = self.countdown.map_or(Moment::LONG_AGO, Countdown::until);
        Some(Held { token, slot: 0, until, validity, drain: None })
    }

    /// Whether the active takes its requests.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether the active also answers, so that only other holds can keep a request waiting.
    pub fn is_served(&self, now: Moment) -> bool {
        self.is_open && self.countdown.is_some_and(|countdown| !countdown.is_too_late_to_start(now))
    }

    /// Whether it has no hold and no request.
    pub fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    /// Sends a fresh heartbeat. Call it whenever a connection to a replica opens.
    pub fn beat(&mut self, now: Moment) {
        let sent = self.last_beat.map_or(now, |last| now.max(last + Duration::from_micros(1)));
        self.last_beat = Some(sent);
        let binding = self.bound.map_or_default(|(binding, _)| binding);
        self.effects.push_back(Effect::Beat(Beat { sent, binding }));
    }

    /// A connection has closed. The holds stay valid, and the next active connection learns of them afresh.
    pub fn disconnected(&mut self, link: Link) {
        if self.link == Some(link) {
            self.heed(None);
        }
    }

    fn heed(&mut self, link: Option<Link>) {
        (self.link, self.is_open) = (link, false);
        self.unsent.clear();
    }

    /// Takes a message from any replica.
    pub fn handle(&mut self, now: Moment, link: Link, answer: &Answer) {
        // A renewal that is read after the deadline must find the holds already lost.
        rule!("lost-hold-never-resumes", self.tick(now));
        match answer {
            &Answer::Bind { epoch, binding } => self.bind(now, link, (binding, epoch)),
            _ if rule!("member-heeds-one-connection", self.link != Some(link)) => {}
            &Answer::Renewed { from, lease } => self.renew(now, Countdown { from, lease }),
            Answer::Open => {
                self.is_open = true;
                self.unsent.extend(self.entries.iter().filter_map(|(id, entry)| entry.asking(*id)));
            }
            Answer::Closed => self.is_open = false,
            Answer::Granted(grants) => grants.iter().for_each(|&(id, token)| self.start(now, id, token)),
            Answer::Denied { denial, message, ids } => {
                for &id in ids {
                    if self.entries.get(&id).is_some_and(|it| matches!(it.state, State::Asking { .. })) {
                        // A request that was sent on both sides of an `Open` is answered twice.
                        self.release(id);
                        self.effects.push_back(Effect::Denied(id, *denial, message.clone()));
                    }
                }
            }
            Answer::Blocked { .. } | Answer::Terminating | Answer::Page(_) | Answer::Peers(_) => {}
        }
    }

    /// One step, so that the restatement shows all that the member will ever hold by an earlier connection.
    fn bind(&mut self, now: Moment, link: Link, offered: (Binding, Epoch)) {
        let is_outdated = |bound: (Binding, Epoch)| offered.0 <= bound.0 && offered != bound;
        if rule!("member-refuses-an-older-binding", self.bound.is_some_and(is_outdated)) {
            return;
        }
        self.bound = Some(offered);
        self.heed(Some(link));
        self.beat(now);
        let restated = |(id, entry): (&RequestId, &Entry)| match entry.state {
            State::Held { token, .. } | State::Lost(token) => {
                Some(Request::Holds(*id, token, entry.scope.clone()))
            }
            State::Asking { .. } => None,
        };
        let promised_for = self.countdown.map_or_default(|countdown| countdown.over_at().since(now));
        self.unsent.push_back(Request::Restate(Restatement {
            binding: offered.0,
            last_token: self.last_token,
            promised_for,
        }));
        self.unsent.extend(self.entries.iter().filter_map(restated));
        self.unsent.push_back(Request::Restated);
    }

    /// The latest promise stands even if it is shorter: its active may know nothing of the one before.
    fn renew(&mut self, now: Moment, next: Countdown) {
        if Some(next.from) > self.last_beat {
            return;
        }
        self.countdown = Some(next);
        self.is_warned &= now >= next.warn_at();
        self.effects.push_back(Effect::Revalidated);
        self.tick(now);
    }

    fn start(&mut self, now: Moment, id: RequestId, token: Token) {
        // Otherwise its release is on its way.
        let Some(entry) = self.entries.get_mut(&id).filter(|it| matches!(it.state, State::Asking { .. }))
        else {
            return;
        };
        if self.countdown.is_none_or(|countdown| countdown.is_too_late_to_start(now)) {
            // The answer to the heartbeat that is due comes before the next grant.
            self.unsent.push_back(Request::Release(id));
            return self.unsent.extend(entry.asking(id));
        }
        entry.state = State::Held { token, warnings: self.warnings };
        self.last_token = self.last_token.max(Some(token));
        self.effects.push_back(Effect::Granted(id, token));
    }

    /// Lets time pass. Call it at [`Self::deadline`].
    pub fn tick(&mut self, now: Moment) {
        if let Some(lapsed) = self.countdown.take_if(|countdown| now >= countdown.until()) {
            for entry in self.entries.values_mut() {
                if let State::Held { token, .. } = entry.state {
                    entry.state = State::Lost(token);
                    self.lost_until =
                        Some(rule!("lost-hold-waits-for-the-work", lapsed.over_at(), without = now));
                }
            }
            self.effects.push_back(Effect::Revalidated);
        }
        if !self.is_warned && self.countdown.is_some_and(|countdown| now >= countdown.warn_at()) {
            (self.is_warned, self.warnings) = (true, self.warnings + 1);
            self.effects.push_back(Effect::Revalidated);
        }
        if self.lost_until.take_if(|until| now >= *until).is_some() {
            let lost = self.entries.iter().filter(|(_, entry)| matches!(entry.state, State::Lost(_)));
            lost.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.release(id));
        }
        if now >= self.next_beat() {
            self.beat(now);
        }
    }

    fn next_beat(&self) -> Moment {
        let interval = self.countdown.map_or(LONGEST_HEARTBEAT_INTERVAL, Countdown::heartbeat_interval);
        self.last_beat.map_or(Moment::LONG_AGO, |last| last + interval)
    }

    /// When [`Self::tick`] next has something to do.
    pub fn deadline(&self) -> Moment {
        let step = self.countdown.map(|it| if self.is_warned { it.until() } else { it.warn_at() });
        [step, self.lost_until].into_iter().flatten().fold(self.next_beat(), Moment::min)
    }

    /// The next thing to do. Drain these after every call but `acquire` and `release`.
    pub fn poll(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// The connection that has requests waiting for it.
    pub fn wants_to_send(&self) -> Option<Link> {
        self.link.filter(|_| !self.unsent.is_empty())
    }

    /// The next request for that connection. They wait here while it is busy, so that heartbeats overtake them.
    pub fn next_request(&mut self) -> Option<Request> {
        self.unsent.pop_front()
    }
}
