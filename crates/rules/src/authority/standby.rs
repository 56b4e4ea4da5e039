//! The standby's side: joining, promising, challenging and taking over.

use std::collections::VecDeque;
use std::time::Duration;

use tenure_protocol::{Epoch, Moment};

use super::{AUTHORITY, Authority, ceiling_above, enlist};
use crate::api::Token;
use crate::time::outlast;
use crate::{Action, Challenge, Heartbeat, LeaseRecord, Note, Now, Quarantine, Reach};

/// The watch may be dead, so a Lease that seems to stand still for this long is read.
const READ_INTERVAL: Duration = Duration::from_millis(750);
/// Longer than it takes the active to record a change in its own reach.
const STEADY_REACH: Duration = Duration::from_millis(1500);
/// How long the active gets to renew once this standby has shown that the Lease can be written.
const CHALLENGE_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Standby {
    answer: Option<Heartbeat>,
    /// The heartbeats on the board when it was last read. Dead replicas leave theirs behind.
    seen: Vec<Heartbeat>,
    promised_until: Moment,
    /// A takeover has been sent, and may yet be applied.
    bidding: bool,
    read_at: Moment,
    challenged_at: Option<Moment>,
    withhold_until: Moment,
    /// The last epoch that this process gave up, and the last token that it issued.
    resigned: Option<(Epoch, Token)>,
}

impl Standby {
    pub fn answer(&self) -> Option<Heartbeat> {
        self.answer
    }

    pub fn resigned(&mut self, epoch: Epoch, last_token: Token) {
        self.resigned = Some((epoch, last_token));
    }

    /// After a restore of etcd, another replica can begin an epoch with the number of one that this has given up.
    pub fn another_leads(&mut self, epoch: Epoch) {
        self.resigned.take_if(|(resigned, _)| *resigned == epoch);
    }

    pub fn may_lead(&self, epoch: Epoch) -> bool {
        self.resigned.is_none_or(|(resigned, _)| resigned != epoch)
    }

    pub fn lease_changed(&mut self, renewed: bool) {
        self.bidding = false;
        if renewed {
            (self.challenged_at, self.withhold_until) = (None, Moment::default());
        }
    }

    /// Answers a heartbeat that it has not answered yet, if it may. Returns whether it did.
    pub fn promise(&mut self, now: Moment, known: Epoch, notes: &[Note]) -> bool {
        let seen =
            std::mem::replace(&mut self.seen, notes.iter().filter_map(|note| note.heartbeat).collect());
        let contested = |epoch| epoch < known || (epoch == known && self.bidding) || !self.may_lead(epoch);
        let open = self.seen.iter().filter(|it| !seen.contains(it) && !contested(it.epoch));
        // Epochs can fall when the Lease is lost, so the one that it shows goes first.
        let latest = open.copied().max_by_key(|it| (it.epoch == known, it.epoch));
        let Some(latest) = latest.filter(|_| now >= self.withhold_until) else { return false };
        self.answer = Some(latest);
        self.promised_until = self.promised_until.max(now + outlast(latest.authority));
        true
    }
}

impl Authority {
    /// When a standby that has nothing to write should next read the Lease.
    pub(super) fn standby_due(&self) -> Moment {
        let Some(still_since) = self.lease.still_since else { return Moment::default() };
        if self.leaving || self.owed_yield().is_some() {
            return Moment::default();
        }
        self.takeover_at(still_since).min(still_since.max(self.standby.read_at) + READ_INTERVAL)
    }

    fn takeover_at(&self, still_since: Moment) -> Moment {
        let lapse = |authority| self.standby.promised_until.max(still_since + outlast(authority));
        match self.record() {
            None => lapse(AUTHORITY),
            // The replica that yielded lets the others go first.
            Some(record) if record.active.is_none() && !self.standby.may_lead(record.epoch) => {
                lapse(AUTHORITY)
            }
            Some(record) if record.active.is_none() || self.holds_lease() => still_since,
            // A listed standby needs no quarantine, so it goes first.
            Some(record) if self.needs_quarantine() => lapse(record.authority) + AUTHORITY,
            Some(record) => lapse(record.authority),
        }
    }

    /// Whether the last active could be extending its authority without this replica's promise.
    fn needs_quarantine(&self) -> bool {
        self.record()
            .is_none_or(|record| record.active.is_some() && !record.standbys.is_empty() && !self.is_listed())
    }

    /// The record that tells the others of a resignation, while the Lease does not show it yet.
    fn owed_yield(&self) -> Option<LeaseRecord> {
        let record = self.record().filter(|_| self.holds_lease())?;
        let (_, ceiling) = self.standby.resigned.filter(|(epoch, _)| *epoch == record.epoch)?;
        Some(LeaseRecord {
            active: None,
            ceiling,
            renewals: record.renewals + 1,
            challenge: None,
            ..record.clone()
        })
    }

    pub(super) fn stand_by(&mut self, now: Moment, actions: &mut VecDeque<Action>) {
        if let Some(record) = self.owed_yield() {
            self.write(now, record, actions);
        } else if self.leaving {
            self.left = true;
            actions.push_back(Action::Exit);
        } else if now >= self.standby_due() {
            self.read(now, actions);
        } else if let Some(record) = self.application().or_else(|| self.challenge(now, false)) {
            self.write(now, record, actions);
        }
    }

    /// Acts on a consistent read. Only such a read may lead to a takeover.
    pub(super) fn standby_has_read(&mut self, now: Now, actions: &mut VecDeque<Action>) {
        let (moment, still_since) = (now.moment, self.lease.still_since.unwrap_or(now.moment));
        self.standby.read_at = moment;
        if self.owed_yield().is_some() {
            return;
        }
        if self.lease.version.is_none() {
            return self.write(moment, self.placeholder(now), actions);
        }
        if moment >= self.takeover_at(still_since) {
            self.standby.bidding = true;
            return self.write(moment, self.bid(now), actions);
        }
        let challenge = self.record().map(|record| record.challenge.as_ref());
        let ignored = match challenge {
            None => true,
            Some(Some(challenge)) if challenge.from == self.me.id => {
                moment.since(*self.standby.challenged_at.get_or_insert(moment)) >= CHALLENGE_PATIENCE
            }
            Some(_) => false,
        };
        if ignored {
            // The API server works, but not for the active: let its extensions run out.
            self.standby.withhold_until = moment + READ_INTERVAL * 2;
        } else if let Some(record) = self.challenge(moment, moment.since(still_since) >= AUTHORITY) {
            self.write(moment, record, actions);
        }
    }

    /// Only the active edits the list, so that it always knows whose promises it needs.
    fn application(&self) -> Option<LeaseRecord> {
        let unknown =
            |record: &&LeaseRecord| record.active.is_some() && !record.applicants.contains(&self.me);
        let mut record = self.record().filter(|_| !self.is_listed()).filter(unknown)?.clone();
        enlist(&mut record.applicants, [self.me.clone()]);
        Some(record)
    }

    fn challenge(&self, now: Moment, stalled: bool) -> Option<LeaseRecord> {
        let record = self.record().filter(|record| record.challenge.is_none() && record.active.is_some())?;
        let reach = Reach {
            store: self.store.has_lasted(now, STEADY_REACH),
            agents: self.agents.has_lasted(now, STEADY_REACH),
        };
        let better = record.standbys.contains(&self.me) && reach.exceeds(record.reach);
        let challenge = || Some(Challenge { from: self.me.id.clone(), reach });
        (stalled || better).then(|| LeaseRecord { challenge: challenge(), ..record.clone() })
    }

    /// A missing Lease has no version, so nobody can tell whether it has been missing all along. Creating
    /// it therefore gives no authority: it is taken over later, once it has stood still.
    fn placeholder(&self, now: Now) -> LeaseRecord {
        LeaseRecord { active: None, epoch: Epoch::NONE, ceiling: self.lease.ceiling, ..self.bid(now) }
    }

    fn bid(&self, now: Now) -> LeaseRecord {
        let last = self.record();
        let epoch = self.lease.ceiling.plus(1).max(Token(now.wall.as_millisecond()));
        let inherited = last.and_then(|record| record.quarantine);
        let quarantine = self.needs_quarantine().then(|| {
            let limit = last.map_or(self.extension_limit, |record| record.extension_limit);
            Quarantine {
                before: Quarantine::EVERY_TERM,
                remaining: limit.max(inherited.map_or(Duration::ZERO, |it| it.remaining)),
            }
        });
        let mut standbys = Vec::new();
        let others = last.into_iter().flat_map(|record| record.standbys.iter().chain(&record.applicants));
        enlist(&mut standbys, others.filter(|member| **member != self.me).cloned());
        LeaseRecord {
            active: Some(self.me.clone()),
            epoch,
            renewals: 0,
            ceiling: ceiling_above(epoch, now),
            authority: AUTHORITY,
            extension_limit: self.extension_limit,
            standbys,
            applicants: Vec::new(),
            reach: self.reach(now.moment),
            challenge: None,
            quarantine: quarantine.or(inherited),
        }
    }
}
