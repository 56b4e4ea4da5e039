//! The standby's side: applying to be listed, pledging, challenging the active and taking over.

use std::time::Duration;

use tenure_protocol::{Epoch, Moment, Token, rule};

use super::contacts::Contacts;
use super::known_lease::{Change, KnownLease};
use super::{AUTHORITY, LONGEST_AUTHORITY};
use crate::lease::{ceiling_above, enlist};
use crate::time::outlast;
use crate::{Challenge, Coverage, LeaseRecord, Note, Now, Peer, Pledge, Predecessor, Quarantine};

/// The watch may be dead, so a Lease that seems to stand still for this long is read.
const READ_INTERVAL: Duration = Duration::from_millis(750);
/// Longer than it takes the active to record a change in its own reach.
const STEADY_REACH: Duration = Duration::from_millis(1500);

/// The next request for the Lease.
pub enum Step {
    Read,
    Write(Box<LeaseRecord>),
}

impl Step {
    pub fn write(record: LeaseRecord) -> Self {
        Self::Write(Box::new(record))
    }
}

pub struct Standby {
    me: Peer,
    extension_limit: Duration,
    last_pledge: Option<Pledge>,
    /// It does not take over before this.
    pledged_until: Moment,
    /// The requests for a pledge that were on the board when it was last read. Dead replicas leave theirs behind.
    seen: Vec<Pledge>,
    /// The highest ceiling that any active has asked for on the board.
    asked_ceiling: Option<Token>,
    /// A takeover has been sent, and may yet be applied.
    taking_over: bool,
    read_at: Option<Moment>,
    /// When it first saw its own challenge in the Lease.
    challenged_at: Option<Moment>,
    /// It makes no pledge before this.
    withhold_until: Option<Moment>,
    yielded: Option<Yield>,
}

/// The last epoch that this process gave up.
#[derive(Clone, Copy)]
pub struct Yield {
    pub epoch: Epoch,
    pub last_token: Token,
    /// For how long it goes on renewing terms.
    pub linger: Option<Duration>,
}

impl Standby {
    pub fn new(me: Peer, extension_limit: Duration) -> Self {
        Self {
            me,
            extension_limit,
            last_pledge: None,
            pledged_until: Moment::LONG_AGO,
            seen: Vec::new(),
            asked_ceiling: None,
            taking_over: false,
            read_at: None,
            challenged_at: None,
            withhold_until: None,
            yielded: None,
        }
    }

    pub fn last_pledge(&self) -> Option<Pledge> {
        self.last_pledge
    }

    pub fn yielded(&mut self, yielded: Yield) {
        self.yielded = Some(yielded);
    }

    pub fn has_yielded(&self, epoch: Epoch) -> bool {
        self.yielded.is_some_and(|yielded| yielded.epoch == epoch)
    }

    pub fn lease_observed(&mut self, lease: &KnownLease, change: Option<Change>) {
        // After a restore of etcd, another replica can begin an epoch with the number of one that this has given up.
        if lease
            .record()
            .and_then(|record| record.active.as_ref())
            .is_some_and(|active| active.id != self.me.id)
        {
            self.yielded.take_if(|yielded| Some(yielded.epoch) == lease.epoch());
        }
        if change.is_some() {
            self.taking_over = false;
        }
        if change == Some(Change::Renewed) {
            (self.challenged_at, self.withhold_until) = (None, None);
        }
    }

    /// It counts those that it has not pledged too, since the standbys that did may be lost with their active.
    pub fn note_ceilings(&mut self, notes: &[Note]) {
        let pledges = notes.iter().flat_map(|note| note.request.into_iter().chain(note.pledge));
        self.asked_ceiling = pledges.map(|it| it.ceiling).fold(self.asked_ceiling, Option::max);
    }

    /// Answers a request for a pledge that it has not answered yet, if it may. Returns whether it did.
    pub fn pledge(&mut self, now: Moment, known: Option<Epoch>, notes: &[Note]) -> bool {
        let seen = std::mem::replace(&mut self.seen, notes.iter().filter_map(|note| note.request).collect());
        let is_new =
            |request: &&Pledge| rule!("dead-requests-get-no-pledge", !seen.contains(request), without = true);
        let may_be_replaced = |epoch| {
            rule!("earlier-epoch-gets-no-pledge", Some(epoch) < known)
                || rule!("no-pledge-during-a-takeover", Some(epoch) == known && self.taking_over)
                || self.has_yielded(epoch)
        };
        let open = self.seen.iter().filter(is_new).filter(|request| !may_be_replaced(request.epoch));
        // Epochs can fall when the Lease is lost, so the one that it shows goes first.
        let Some(latest) = open.copied().max_by_key(|it| (Some(it.epoch) == known, it.epoch)) else {
            return false;
        };
        if rule!("standby-withholds-from-a-cut-off-active", Some(now) < self.withhold_until) {
            return false;
        }
        self.last_pledge = Some(latest);
        self.pledged_until = self.pledged_until.max(now + outlast(latest.authority));
        true
    }

    /// When it must next read or write the Lease, if nothing changes.
    pub fn due(&self, lease: &KnownLease) -> Moment {
        match lease.still_since() {
            Some(still_since) if self.owed_yield(lease).is_none() => {
                let last_news = self.read_at.map_or(still_since, |read_at| read_at.max(still_since));
                self.takeover_at(lease, still_since).min(last_news + READ_INTERVAL)
            }
            _ => Moment::LONG_AGO,
        }
    }

    /// When the last active's authority has run out, both that from the Lease and that from this replica's pledge.
    fn takeover_at(&self, lease: &KnownLease, still_since: Moment) -> Moment {
        let run_out = |authority: Duration| {
            let by_lease = still_since
                + rule!("takeover-waits-for-standstill", outlast(authority), without = authority / 2);
            rule!("takeover-waits-for-its-own-pledge", by_lease.max(self.pledged_until), without = by_lease)
        };
        // With no Lease to say how long the last authority was, it is taken to be the shortest. The new
        // active waits out the rest.
        let Some(record) = lease.record() else { return run_out(AUTHORITY) };
        match &record.active {
            // The replica that yielded lets the others go first.
            None if record.epoch.is_some_and(|epoch| self.has_yielded(epoch)) => run_out(AUTHORITY),
            None => still_since,
            // Its own takeover has landed, though the answer was lost.
            Some(active) if active.id == self.me.id => still_since,
            // This replica is not listed. It waits longer, so that one that is can take over with no quarantine.
            Some(_) if self.needs_quarantine(lease) => run_out(record.authority) + AUTHORITY,
            Some(_) => run_out(record.authority),
        }
    }

    /// Whether the last active could be extending its authority without this replica's pledge.
    fn needs_quarantine(&self, lease: &KnownLease) -> bool {
        let Some(record) = lease.record() else { return rule!("missing-lease-means-quarantine", true) };
        let could_extend = record.active.is_some() && !record.standbys.is_empty();
        rule!("unlisted-replica-means-quarantine", could_extend && !lease.lists(&self.me))
    }

    /// The record that tells the others that this replica has yielded, while the Lease does not show that yet.
    pub fn owed_yield(&self, lease: &KnownLease) -> Option<LeaseRecord> {
        let record = lease.record().filter(|_| lease.is_held_by(&self.me))?;
        let Yield { last_token, linger, .. } = self.yielded.filter(|it| Some(it.epoch) == record.epoch)?;
        let mut predecessors = record.predecessors();
        predecessors.extend(rule!("successor-waits-for-a-lingering-active", linger).map(|remaining| {
            Predecessor {
                quarantine: Quarantine { covers: Coverage::EveryTerm, remaining },
                needs: vec![self.me.clone()],
            }
        }));
        let (ceiling, renewals) = (Some(last_token), record.renewals + 1);
        Some(
            LeaseRecord { active: None, ceiling, renewals, challenge: None, ..record.clone() }
                .with_predecessors(predecessors),
        )
    }

    pub fn step(&self, now: Moment, lease: &KnownLease, contacts: &Contacts) -> Option<Step> {
        if let Some(record) = self.owed_yield(lease) {
            Some(Step::write(record))
        } else if now >= self.due(lease) {
            Some(Step::Read)
        } else {
            self.application(lease).or_else(|| self.challenge(now, lease, contacts, false)).map(Step::write)
        }
    }

    /// What to write after a consistent read. Only such a read may lead to a takeover: a watch may have stalled.
    pub fn after_read(&mut self, now: Now, lease: &KnownLease, contacts: &Contacts) -> Option<LeaseRecord> {
        let still_since = lease.still_since().unwrap_or(now.moment);
        self.read_at = Some(now.moment);
        if self.owed_yield(lease).is_some() {
            return None;
        }
        // A missing Lease has no version, so nobody can tell whether it has been missing all along. Creating it
        // therefore gives no authority: the placeholder is taken over later, once it has stood still.
        if rule!("creating-the-lease-gives-no-authority", lease.version().is_none()) {
            let takeover = self.takeover(now, lease, contacts);
            return Some(LeaseRecord { active: None, epoch: None, ceiling: lease.ceiling(), ..takeover });
        }
        if now.moment >= self.takeover_at(lease, still_since) {
            self.taking_over = true;
            return Some(self.takeover(now, lease, contacts));
        }
        if self.active_cannot_write(now.moment, lease) {
            // Its pledges are all that keep that active going, and no grant is possible until it has gone.
            self.withhold_until = Some(now.moment + READ_INTERVAL * 2);
            return None;
        }
        let has_stalled =
            lease.record().is_some_and(|record| now.moment.since(still_since) >= record.authority);
        self.challenge(now.moment, lease, contacts, has_stalled)
    }

    /// Whether the API server works for this replica but not for the active, whose next renewal would have cleared
    /// this replica's challenge or written a readable Lease.
    fn active_cannot_write(&mut self, now: Moment, lease: &KnownLease) -> bool {
        let Some(record) = lease.record() else { return true };
        record.challenge.as_ref().is_some_and(|challenge| challenge.from == self.me.id)
            && now.since(*self.challenged_at.get_or_insert(now)) >= record.authority.saturating_mul(2)
    }

    /// Its entry, while the Lease lacks that. Release 0.1 drops parts of one.
    fn applicant(&self, lease: &KnownLease) -> Option<Peer> {
        let record =
            lease.record().filter(|record| record.active.is_some() && !lease.is_held_by(&self.me))?;
        record.standbys.iter().chain(&record.applicants).all(|it| *it != self.me).then(|| self.me.clone())
    }

    /// For its note on the board.
    pub fn slow_application(&self, lease: &KnownLease) -> Option<Peer> {
        let is_slow = lease.record().is_some_and(|record| record.authority > AUTHORITY);
        self.applicant(lease).filter(|_| rule!("standby-applies-through-the-board", is_slow))
    }

    /// Only the active edits the list of standbys, so that it always knows whose pledges it needs.
    fn application(&self, lease: &KnownLease) -> Option<LeaseRecord> {
        let (record, me) = lease.record().zip(self.applicant(lease))?;
        let mut record = record.clone();
        enlist(&mut record.applicants, [me]);
        Some(record)
    }

    /// Asks the active to yield, if it has `stalled` or this replica reaches more.
    fn challenge(
        &self,
        now: Moment,
        lease: &KnownLease,
        contacts: &Contacts,
        stalled: bool,
    ) -> Option<LeaseRecord> {
        let record = lease.record().filter(|record| record.challenge.is_none() && record.active.is_some())?;
        let reach = contacts.steady(now, STEADY_REACH);
        let reaches_more = lease.lists(&self.me) && reach.exceeds(record.reach);
        let challenge = || Some(Challenge { from: self.me.id.clone(), reach });
        (stalled || reaches_more).then(|| LeaseRecord { challenge: challenge(), ..record.clone() })
    }

    fn takeover(&self, now: Now, lease: &KnownLease, contacts: &Contacts) -> LeaseRecord {
        let last = lease.record();
        let ceiling =
            lease.ceiling().max(rule!("successor-starts-above-a-pledged-ceiling", self.asked_ceiling));
        let above_ceiling = rule!("successor-starts-above-the-ceiling", ceiling.map(|it| it.plus(1)));
        let by_clock = rule!("epoch-follows-the-wall-clock", now.as_token(), without = Token::FIRST);
        let epoch = Epoch::with_base(above_ceiling.unwrap_or(Token::FIRST).max(by_clock));

        let mut predecessors =
            rule!("quarantine-is-inherited", last.map(LeaseRecord::predecessors)).unwrap_or_default();
        predecessors.extend(self.needs_quarantine(lease).then(|| {
            Predecessor {
                quarantine: Quarantine {
                    covers: Coverage::EveryTerm,
                    remaining: last.map_or(self.extension_limit, |record| record.extension_limit),
                },
                needs: last
                    .into_iter()
                    .flat_map(|record| record.active.iter().chain(&record.standbys))
                    .cloned()
                    .collect(),
            }
        }));
        let is_in_plain_sight = lease.lists(&self.me) && lease.has_followed_its_active();
        let followed = last.filter(|_| {
            rule!("only-a-watchful-standby-continues-the-line", is_in_plain_sight, without = true)
        });
        let mut standbys = Vec::new();
        let others = last.into_iter().flat_map(|record| record.standbys.iter().chain(&record.applicants));
        enlist(&mut standbys, others.filter(|peer| peer.id != self.me.id).cloned());
        LeaseRecord {
            active: Some(self.me.clone()),
            epoch: Some(epoch),
            renewals: 0,
            ceiling: Some(ceiling_above(epoch.base(), now)),
            // This process may never have timed a write.
            authority: last.map_or(AUTHORITY, |record| record.authority.clamp(AUTHORITY, LONGEST_AUTHORITY)),
            extension_limit: self.extension_limit,
            standbys,
            applicants: Vec::new(),
            reach: contacts.current(now.moment),
            challenge: None,
            quarantine: None,
            predecessors: Vec::new(),
            unbroken: followed.map_or_default(|record| record.unbroken),
        }
        .with_predecessors(predecessors)
    }
}
