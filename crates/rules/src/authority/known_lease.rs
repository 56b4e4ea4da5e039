//! What one process has seen of the controller's Lease.

use std::time::Duration;

use tenure_protocol::{Epoch, Moment, Token, rule};

use crate::{LeaseRecord, LeaseView, Peer, Version};

#[derive(Default)]
pub struct KnownLease {
    first_read: Option<Moment>,
    /// `None` if the Lease is missing.
    version: Option<Version>,
    /// `None` also if it is unreadable, a placeholder, or out of a backup. Nobody can then tell who is active.
    record: Option<LeaseRecord>,
    /// When this process first saw the current renewal.
    still_since: Option<Moment>,
    /// When the last request was sent, if the API server has answered it and has not been lost since.
    confirmed_at: Option<Moment>,
    /// The API server has been lost since the version last changed, so etcd may have been restored.
    may_be_restored: bool,
    /// The renewals that it has seen since the API server was last lost.
    renewals_followed: u8,
    /// A renewal that came back when etcd was restored.
    restored: Option<Renewal>,
    // These three outlive a deleted Lease.
    progress: Progress,
    epoch: Option<Epoch>,
    ceiling: Option<Token>,
}

/// An epoch, and how often its active has written the Lease.
type Renewal = (Epoch, u64);

fn renewal_of(record: &LeaseRecord) -> Option<Renewal> {
    Some((record.epoch?, record.renewals))
}

/// How far the Lease has got.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    version: Option<Version>,
    renewal: Option<Renewal>,
}

impl Progress {
    pub fn is_before(self, version: Version) -> bool {
        self.version < Some(version)
    }
}

/// How a view of the Lease differs from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Only a standby has written it, which does not show that the active lives.
    Edited,
    /// An active has written it, or may have.
    Renewed,
}

impl KnownLease {
    pub fn record(&self) -> Option<&LeaseRecord> {
        self.record.as_ref()
    }

    pub fn version(&self) -> Option<Version> {
        self.version
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.epoch
    }

    pub fn ceiling(&self) -> Option<Token> {
        self.ceiling
    }

    pub fn first_read(&self) -> Option<Moment> {
        self.first_read
    }

    /// Since when no renewal has been seen; `None` before the first read.
    pub fn still_since(&self) -> Option<Moment> {
        self.still_since
    }

    pub fn is_held_by(&self, peer: &Peer) -> bool {
        self.record().is_some_and(|record| record.active.as_ref().is_some_and(|it| it.id == peer.id))
    }

    /// Whether it names this replica, as the active or as a standby.
    pub fn lists(&self, peer: &Peer) -> bool {
        self.is_held_by(peer)
            || self.record().is_some_and(|record| record.standbys.iter().any(|it| it.id == peer.id))
    }

    /// The API server has answered a request that was sent at this moment.
    pub fn confirm(&mut self, sent: Moment) {
        self.confirmed_at = Some(sent);
    }

    pub fn doubt(&mut self) {
        (self.confirmed_at, self.may_be_restored, self.renewals_followed) = (None, true, 0);
    }

    /// Whether an active has written the Lease since any restore of etcd. The first renewal that is seen after a
    /// break may be a backup's.
    pub fn has_followed_its_active(&self) -> bool {
        self.renewals_followed >= 2
    }

    pub fn is_confirmed_within(&self, now: Moment, span: Duration) -> bool {
        self.confirmed_at.is_some_and(|confirmed| now <= confirmed + span)
    }

    /// Whether the Lease is known to exist with a later version.
    pub fn has_passed(&self, version: Version) -> bool {
        self.version.is_some() && Some(version) < self.progress.version
    }

    /// Whether the watch showed a later version while a read, sent at `known`, was on its way.
    pub fn has_overtaken(&self, known: Progress, read: Version) -> bool {
        (known.version..self.progress.version).contains(&Some(read))
    }

    /// A view that is behind what was `known` before it was read can only come from a backup. Renewals are compared
    /// as well as versions, since after a restore one write can raise the version again.
    pub fn check_for_restore(&mut self, known: Progress, view: &LeaseView) {
        let renewal = view.record.as_ref().and_then(renewal_of);
        if renewal.is_some() && (Some(view.version) < known.version || renewal < known.renewal) {
            self.restored = renewal;
        }
    }

    /// The backup's active may go on to yield. That says nothing of the successor that the restore has wiped out.
    fn is_from_a_backup(&self, record: &LeaseRecord) -> bool {
        let has_yielded = rule!("restored-active-cannot-yield", record.active.is_none());
        self.restored.is_some_and(|(epoch, renewals)| {
            record.epoch == Some(epoch) && (record.renewals == renewals || has_yielded)
        })
    }

    /// Takes what a read, a write or the watch has shown; `None` for a missing Lease.
    pub fn observe(&mut self, now: Moment, view: Option<LeaseView>) -> Option<Change> {
        self.first_read.get_or_insert(now);
        let (version, mut record) = view.map_or((None, None), |view| (Some(view.version), view.record));
        if let Some(placeholder) = record.take_if(|record| record.epoch.is_none()) {
            self.ceiling = self.ceiling.max(placeholder.ceiling);
        }
        self.progress.version = version.or(self.progress.version);
        self.progress.renewal = record.as_ref().and_then(renewal_of).or(self.progress.renewal);
        let backup =
            record.take_if(|record| rule!("restored-lease-counts-as-lost", self.is_from_a_backup(record)));
        // Its active may have gone on from the backup, and issued tokens up to there.
        self.ceiling =
            self.ceiling.max(rule!("restored-ceiling-still-counts", backup.and_then(|it| it.ceiling)));

        let edited = version != self.version;
        // A restore can wipe out a renewal whose answer was lost, and its active then makes it again.
        let may_be_repeated = rule!("renewal-can-repeat-after-a-restore", self.may_be_restored);
        self.may_be_restored &= !edited;
        let is_another = record.as_ref().and_then(renewal_of) != self.record().and_then(renewal_of);
        self.renewals_followed = self.renewals_followed.saturating_add(is_another.into());
        let renewed = is_another || (edited && (record.is_none() || may_be_repeated));
        if self.still_since.is_none() {
            self.still_since =
                Some(rule!("standstill-counts-from-the-first-read", now, without = Moment::LONG_AGO));
        } else if renewed {
            self.still_since = Some(now);
        }
        if let Some(record) = &record {
            (self.epoch, self.ceiling, self.restored) = (record.epoch, record.ceiling, None);
        }
        (self.version, self.record) = (version, record);
        renewed.then_some(Change::Renewed).or(edited.then_some(Change::Edited))
    }
}
