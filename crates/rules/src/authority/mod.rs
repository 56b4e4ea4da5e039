//! Which replica is the active.
//!
//! Authority runs for [`AUTHORITY`] from when a request was sent. Renewing the Lease gives all of it.
//! When the API server is down, promises from every listed standby give enough to keep terms alive.

mod active;
mod standby;
mod streak;

use std::collections::VecDeque;
use std::time::Duration;

use active::Active;
use standby::Standby;
use streak::Streak;
use tenure_protocol::{Epoch, Moment};

use super::sightings::Sightings;
use crate::api::Token;
use crate::{Action, LeaseAnswer, LeaseRecord, LeaseView, Note, Now, Peer, Reach, Version};

const AUTHORITY: Duration = Duration::from_secs(2);
const POST_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How long a holder takes to find a replica that has just started, and to report to it.
const TIME_TO_BE_FOUND: Duration = Duration::from_secs(3);
/// Bounds the Lease while dead standbys cannot be told from live ones.
const MAX_STANDBYS: usize = 8;

/// How much a replica may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grip {
    /// Nothing.
    #[default]
    None,
    /// Renew running terms. A quarantined successor may exist, so it must not end or grant any.
    Extended,
    /// Everything: no successor can exist yet.
    Leased,
}

pub struct Authority {
    me: Peer,
    extension_limit: Duration,
    /// When it first read the Lease.
    started: Option<Moment>,
    lease: KnownLease,
    active: Option<Active>,
    standby: Standby,
    request: Option<Request>,
    retry_at: Moment,
    posting: bool,
    post_at: Moment,
    store: Streak,
    agents: Streak,
    concede_for_agents_at: Moment,
    leaving: bool,
    left: bool,
}

/// The latest that this process knows of the Lease.
#[derive(Default)]
struct KnownLease {
    /// `None` if it is missing.
    version: Option<Version>,
    record: Option<LeaseRecord>,
    /// When this process first saw the current renewal; `None` before its first read.
    still_since: Option<Moment>,
    /// When the last request was sent, if the API server has answered it and has not been lost since.
    confirmed_at: Option<Moment>,
    /// This, the epoch and the ceiling outlive a deleted Lease.
    newest: Progress,
    epoch: Epoch,
    ceiling: Token,
    /// A renewal that came back when etcd was restored. It says nothing about who is active now.
    restored: Option<Renewal>,
}

/// An epoch, and how often its active has written the Lease.
type Renewal = (Epoch, u64);

fn renewal_of(record: &LeaseRecord) -> Renewal {
    (record.epoch, record.renewals)
}

/// How far the Lease has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    version: Version,
    renewal: Renewal,
}

impl KnownLease {
    /// Notes a view that is behind what was known before it was read. The version alone does not show that:
    /// after a restore, one write can raise it again.
    fn check_for_restore(&mut self, known: Progress, view: &LeaseView) {
        let Some(renewal) = view.record.as_ref().map(renewal_of) else { return };
        if renewal.0 != Epoch::NONE && (view.version < known.version || renewal < known.renewal) {
            self.restored = Some(renewal);
        }
    }
}

struct Request {
    sent: Moment,
    /// How far the Lease was known to have got by then.
    known: Progress,
    /// For a write: the version that it needs, and the new content.
    write: Option<(Option<Version>, Box<LeaseRecord>)>,
}

impl Authority {
    pub fn new(me: Peer, extension_limit: Duration) -> Self {
        Self {
            me,
            extension_limit,
            started: None,
            lease: KnownLease::default(),
            active: None,
            standby: Standby::default(),
            request: None,
            retry_at: Moment::default(),
            posting: false,
            post_at: Moment::default(),
            store: Streak::default(),
            agents: Streak::default(),
            concede_for_agents_at: Moment::default(),
            leaving: false,
            left: false,
        }
    }

    /// The epoch outlasts a gap in authority, until a successor is seen.
    pub fn epoch(&self) -> Option<Epoch> {
        self.active.as_ref().map(|active| active.epoch)
    }

    /// When every holder that can reach this process has had time to report, and every other replica has had time to
    /// notice a restore of etcd, which a process that has just started cannot.
    pub fn found_at(&self) -> Moment {
        self.started.unwrap_or_default() + TIME_TO_BE_FOUND
    }

    pub fn store_is_up(&self, now: Moment) -> bool {
        self.store.is_current(now)
    }

    pub fn record(&self) -> Option<&LeaseRecord> {
        self.lease.record.as_ref()
    }

    /// Whether the Lease names this process, as the active or as a standby.
    pub fn is_listed(&self) -> bool {
        self.holds_lease() || self.record().is_some_and(|record| record.standbys.contains(&self.me))
    }

    fn holds_lease(&self) -> bool {
        self.record().is_some_and(|record| record.active.as_ref() == Some(&self.me))
    }

    fn reach(&self, now: Moment) -> Reach {
        Reach { store: self.store.is_current(now), agents: self.agents.is_current(now) }
    }

    pub fn heard_an_agent(&mut self, now: Moment) {
        self.agents.extend(now);
    }

    pub fn leave(&mut self) {
        self.leaving = true;
    }

    pub fn lease_seen(&mut self, now: Moment, view: LeaseView) {
        if view.version > self.lease.newest.version {
            self.lease.check_for_restore(self.lease.newest, &view);
            self.observe(now, Some(view));
        }
    }

    pub fn lease_answered(&mut self, now: Now, answer: LeaseAnswer, actions: &mut VecDeque<Action>) {
        let Some(Request { sent, known, write }) = self.request.take() else { return };
        self.lease.confirmed_at = (!matches!(answer, LeaseAnswer::Failed)).then_some(sent);
        if let LeaseAnswer::Found(Some(view)) = &answer {
            self.lease.check_for_restore(known, view);
        }
        match (write, answer) {
            (Some((_, record)), LeaseAnswer::Written(version)) => {
                let (epoch, quarantine) = (record.epoch, record.quarantine);
                if version >= self.lease.newest.version || self.lease.version.is_none() {
                    self.observe(now.moment, Some(LeaseView { version, record: Some(*record) }));
                }
                if self.holds_lease() && self.lease.epoch == epoch && self.standby.may_lead(epoch) {
                    let active =
                        self.active.get_or_insert_with(|| Active::new(now.moment, sent, epoch, quarantine));
                    active.renewed(now.moment, sent);
                }
            }
            (Some((base, _)), LeaseAnswer::Found(view)) if base == view.as_ref().map(|view| view.version) => {
                self.retry_at = now.moment + RETRY_INTERVAL;
            }
            // The watch has shown a newer version since. If the active went back to this one, it would send a renewal
            // again that has already landed, and count its authority from the second sending.
            (_, LeaseAnswer::Found(Some(view)))
                if (known.version..self.lease.newest.version).contains(&view.version) => {}
            (_, LeaseAnswer::Found(view)) => {
                self.observe(now.moment, view.map(|view| *view));
                if self.active.is_none() && !self.leaving {
                    self.standby_has_read(now, actions);
                }
            }
            _ => self.retry_at = now.moment + RETRY_INTERVAL,
        }
    }

    fn observe(&mut self, now: Moment, view: Option<LeaseView>) {
        self.started.get_or_insert(now);
        let (version, mut record) = view.map_or((None, None), |view| (Some(view.version), view.record));
        let placeholder = record.take_if(|record| record.epoch == Epoch::NONE);
        self.lease.ceiling = self.lease.ceiling.max(placeholder.map_or(Token::NONE, |it| it.ceiling));
        self.lease.newest.renewal = record.as_ref().map_or(self.lease.newest.renewal, renewal_of);
        record.take_if(|record| self.lease.restored == Some(renewal_of(record)));
        let renewal = |record: &Option<LeaseRecord>| record.as_ref().map(renewal_of);
        let changed = version != self.lease.version;
        let moved = renewal(&record) != renewal(&self.lease.record) || (record.is_none() && changed);
        if moved || self.lease.still_since.is_none() {
            self.lease.still_since = Some(now);
        }
        if let Some(record) = &record {
            (self.lease.epoch, self.lease.restored) = (record.epoch, None);
            self.lease.ceiling = record.ceiling;
            if record.active.as_ref().is_some_and(|active| *active != self.me) {
                self.standby.another_leads(record.epoch);
            }
        }
        self.lease.newest.version = version.unwrap_or(self.lease.newest.version);
        (self.lease.version, self.lease.record) = (version, record);
        if changed || moved {
            self.standby.lease_changed(moved);
            self.active_saw_change(now);
        }
    }

    pub fn board_answered(&mut self, now: Moment, notes: Option<&[Note]>) {
        self.posting = false;
        let Some(notes) = notes else { return };
        self.store.extend(now);
        if let Some(active) = &mut self.active {
            active.read_answers(now, notes);
        } else if !self.leaving && self.standby.promise(now, self.lease.epoch, notes) {
            self.post_at = now;
        }
    }

    /// Sends whatever is due.
    pub fn step(&mut self, now: Now, sightings: &mut Sightings, actions: &mut VecDeque<Action>) {
        if self.leaving || self.concedes(now.moment) {
            self.resign();
        }
        if self.request.is_none() && now.moment >= self.retry_at && !self.left {
            if self.active.is_some() {
                self.renew(now, actions);
            } else {
                self.stand_by(now.moment, actions);
            }
        }
        if !self.posting && now.moment >= self.post_at {
            (self.posting, self.post_at) = (true, now.moment + POST_INTERVAL);
            let heartbeat = self.active.as_ref().map(|active| active.heartbeat(now.moment));
            let answer = self.standby.answer().filter(|_| heartbeat.is_none());
            let sightings = sightings.for_the_board(now.moment);
            actions.push_back(Action::Post(Note { from: self.me.id.clone(), heartbeat, answer, sightings }));
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let due = self.active.as_ref().map_or_else(|| self.standby_due(), Active::renewal_due);
        let request = (self.request.is_none() && !self.left).then(|| due.max(self.retry_at));
        let post = (!self.posting).then_some(self.post_at);
        request.into_iter().chain(post).min()
    }

    fn read(&mut self, now: Moment, actions: &mut VecDeque<Action>) {
        actions.push_back(Action::ReadLease);
        self.request = Some(Request { sent: now, known: self.lease.newest, write: None });
    }

    /// After a restore of etcd, versions are used again. So one that is not fresh is read again first.
    fn write(&mut self, now: Moment, record: LeaseRecord, actions: &mut VecDeque<Action>) {
        if self.lease.confirmed_at.is_none_or(|confirmed| now > confirmed + AUTHORITY) {
            return self.read(now, actions);
        }
        let (base, record) = (self.lease.version, Box::new(record));
        actions.push_back(Action::WriteLease(base, record.clone()));
        self.request = Some(Request { sent: now, known: self.lease.newest, write: Some((base, record)) });
    }
}

/// Appends the newcomers, and keeps the latest members.
fn enlist(members: &mut Vec<Peer>, newcomers: impl IntoIterator<Item = Peer>) {
    for newcomer in newcomers {
        if !members.contains(&newcomer) {
            members.push(newcomer);
        }
    }
    members.drain(..members.len().saturating_sub(MAX_STANDBYS));
}

/// Room for the tokens that the wall clock, or a storm of grants, will ask for before the next renewal.
fn ceiling_above(last: Token, now: Now) -> Token {
    last.max(Token(now.wall.as_millisecond())).plus(2000)
}
