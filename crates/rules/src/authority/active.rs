//! The active's side: renewing, extending, issuing tokens and resigning.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tenure_protocol::{Epoch, Moment};

use super::{AUTHORITY, Authority, Grip, ceiling_above, enlist};
use crate::api::Token;
use crate::time::{outlast, without_margin};
use crate::{Action, Heartbeat, LeaseRecord, Note, Now, Peer, Quarantine};

const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// A standby that has not answered for this long, while Redis worked, is taken off the list.
const STANDBY_SILENCE: Duration = Duration::from_secs(3);
const CONCESSION_INTERVAL: Duration = Duration::from_mins(1);

pub struct Active {
    pub epoch: Epoch,
    /// When it took over, or last got the Lease back after a time with no authority.
    since: Moment,
    /// It has had no authority at some time since it last renewed the Lease.
    lapsed: bool,
    /// How often it has lost its watches or its authority. etcd may have been restored each time.
    gaps: u64,
    /// When the last successful write of the Lease was sent.
    renewed: Moment,
    /// A renewal that has been sent and may yet be applied, and when it was first sent.
    unsettled: Option<(LeaseRecord, Moment)>,
    /// For each standby, when the latest heartbeat that it answered was sent.
    answered: BTreeMap<String, Moment>,
    /// For each standby, when it was first listed.
    listed: BTreeMap<String, Moment>,
    last_token: Token,
    quarantine: Option<(Epoch, Moment)>,
    /// No active before this one granted anything during the quarantine.
    quarantines_every_term: bool,
}

impl Active {
    pub fn new(now: Moment, bid_sent: Moment, epoch: Epoch, quarantine: Option<Quarantine>) -> Self {
        Self {
            epoch,
            since: now,
            lapsed: false,
            gaps: 0,
            renewed: bid_sent,
            unsettled: None,
            answered: BTreeMap::new(),
            listed: BTreeMap::new(),
            last_token: epoch,
            quarantines_every_term: quarantine.is_some_and(|it| it.before == Quarantine::EVERY_TERM),
            quarantine: quarantine.map(|it| (it.before, now + outlast(it.remaining))),
        }
    }

    pub fn renewed(&mut self, now: Moment, sent: Moment) {
        // A successor may have come and gone, and a restore of etcd may have wiped out every sign of it.
        if self.lapsed && sent > self.renewed + AUTHORITY {
            (self.since, self.gaps) = (now, self.gaps + 1);
        }
        self.renewed = self.renewed.max(sent);
        self.lapsed &= now >= self.renewed + AUTHORITY;
    }

    pub fn renewal_due(&self) -> Moment {
        self.renewed + RENEW_INTERVAL
    }

    pub fn heartbeat(&self, now: Moment) -> Heartbeat {
        Heartbeat { epoch: self.epoch, sent: now, authority: AUTHORITY }
    }

    pub fn read_answers(&mut self, now: Moment, notes: &[Note]) {
        for note in notes {
            if let Some(answer) = note.answer.filter(|it| it.epoch == self.epoch && it.sent <= now) {
                let latest = self.answered.entry(note.from.clone()).or_default();
                *latest = answer.sent.max(*latest);
            }
        }
        self.answered.retain(|_, sent| now.since(*sent) < STANDBY_SILENCE);
    }

    fn is_promised_by(&self, standbys: &[Peer], now: Moment) -> bool {
        let promises =
            |standby: &Peer| self.answered.get(&standby.id).is_some_and(|sent| now < *sent + AUTHORITY);
        !standbys.is_empty() && standbys.iter().all(promises)
    }
}

impl Authority {
    pub fn grip(&self, now: Moment) -> Grip {
        let (Some(active), Some(record)) = (&self.active, self.record()) else { return Grip::None };
        if now < active.renewed + AUTHORITY {
            return Grip::Leased;
        }
        // The Lease may hold either list, and a successor goes by the one it finds.
        let extended = now < active.renewed + self.extension_limit
            && active.is_promised_by(&record.standbys, now)
            && active.unsettled.as_ref().is_none_or(|(next, _)| active.is_promised_by(&next.standbys, now));
        if extended { Grip::Extended } else { Grip::None }
    }

    pub fn note_gap(&mut self) {
        self.lease.confirmed_at = None;
        if let Some(active) = &mut self.active {
            active.gaps += 1;
        }
    }

    pub fn note_lapse(&mut self) {
        if let Some(active) = &mut self.active {
            active.lapsed = true;
        }
    }

    /// Changes whenever what the active has cached may be newer than what the API server now has.
    pub fn stretch(&self) -> Option<(Epoch, u64)> {
        self.active.as_ref().map(|active| (active.epoch, active.gaps))
    }

    /// Whether this token is among those that this active has issued.
    pub fn has_issued(&self, token: Token) -> bool {
        self.active.as_ref().is_some_and(|active| active.epoch < token && token <= active.last_token)
    }

    /// Since when no other replica can have had authority, outside a quarantine.
    pub fn active_since(&self) -> Moment {
        self.active.as_ref().map_or_else(Moment::default, |active| active.since)
    }

    /// Until when an earlier active may go on renewing the term with this token.
    pub fn quarantined_until(&self, token: Token) -> Option<Moment> {
        let active = self.active.as_ref()?;
        let (before, until) = active.quarantine?;
        (active.quarantines_every_term || token < before).then_some(until)
    }

    /// Tells successors which terms a new quarantine covers. The epoch alone would not do as
    /// the limit: with the Lease lost, it rests on the wall clock, and older terms may have higher tokens.
    pub fn narrow_quarantine(&mut self, highest_stored: Token) {
        let Some(active) = self.active.as_mut().filter(|active| active.quarantines_every_term) else {
            return;
        };
        if let Some((before, _)) = &mut active.quarantine {
            let so_far = if *before == Quarantine::EVERY_TERM { active.epoch } else { *before };
            *before = so_far.max(highest_stored.plus(1));
        }
    }

    /// The token that would be issued now, if the ceiling allows.
    pub fn next_token(&self, now: Now) -> Token {
        let next = self.active.as_ref().map_or(Token::NONE, |active| active.last_token.plus(1));
        // After a forward step of the wall clock, count on until a renewal has raised the ceiling.
        let wall = Some(Token(now.wall.as_millisecond())).filter(|wall| *wall <= self.lease.ceiling);
        next.max(wall.unwrap_or(next))
    }

    /// The next token, unless the recorded ceiling has been reached.
    pub fn issue_token(&mut self, now: Now) -> Option<Token> {
        let token = Some(self.next_token(now)).filter(|token| *token <= self.lease.ceiling)?;
        self.active.as_mut()?.last_token = token;
        Some(token)
    }

    pub(super) fn active_saw_change(&mut self, now: Moment) {
        if !self.holds_lease() || self.epoch() != Some(self.lease.epoch) {
            self.active = None;
        }
        let (Some(active), Some(record)) = (&mut self.active, &self.lease.record) else { return };
        // The version has moved on, so the renewal either was applied or never can be.
        if let Some((renewal, sent)) = active.unsettled.take()
            && renewal.renewals == record.renewals
        {
            active.renewed(now, sent);
        }
    }

    pub(super) fn renew(&mut self, now: Now, actions: &mut VecDeque<Action>) {
        let reach = self.reach(now.moment);
        let silence_is_telling = self.store.has_lasted(now.moment, STANDBY_SILENCE);
        let (Some(active), Some(record)) = (&mut self.active, &self.lease.record) else { return };
        if now.moment < active.renewal_due() {
            return;
        }
        // Retries repeat the same list of standbys, so that at most two lists are ever in play.
        let (renewal, _) = active.unsettled.get_or_insert_with(|| {
            let mut next = record.clone();
            next.standbys.retain(|standby| {
                let listed = *active.listed.entry(standby.id.clone()).or_insert(now.moment);
                let silent =
                    now.moment.since(listed) > STANDBY_SILENCE && !active.answered.contains_key(&standby.id);
                !(silent && silence_is_telling)
            });
            enlist(&mut next.standbys, next.applicants.drain(..));
            active.listed.retain(|id, _| next.standbys.iter().any(|standby| standby.id == *id));
            next.renewals += 1;
            next.reach = reach;
            next.challenge = None;
            next.quarantine =
                active.quarantine.filter(|(_, until)| now.moment < *until).map(|(before, until)| {
                    Quarantine { before, remaining: without_margin(until.since(now.moment)) }
                });
            (next, now.moment)
        });
        renewal.ceiling = renewal.ceiling.max(ceiling_above(active.last_token, now));
        let renewal = renewal.clone();
        self.write(now.moment, renewal, actions);
    }

    /// Whether to yield to a standby that reaches more.
    pub(super) fn concedes(&mut self, now: Moment) -> bool {
        let challenge = self.record().and_then(|record| record.challenge.as_ref());
        let Some(reach) = challenge.map(|it| it.reach).filter(|it| it.exceeds(self.reach(now))) else {
            return false;
        };
        if self.active.is_none() || reach.store != self.reach(now).store {
            return true;
        }
        // An agent chooses which replica it talks to, and must not be able to keep the role moving.
        let allowed = now >= self.concede_for_agents_at;
        if allowed {
            self.concede_for_agents_at = now + CONCESSION_INTERVAL;
        }
        allowed
    }

    /// Ends the epoch for good. The Lease is told afterwards.
    pub(super) fn resign(&mut self) {
        if let Some(active) = self.active.take() {
            self.standby.resigned(active.epoch, active.last_token);
        }
    }
}
