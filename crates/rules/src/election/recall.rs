//! What a replica remembers of a lock's status after etcd was restored to an older one.

use std::borrow::Cow;

use tenure_protocol::rule;

use crate::Lock;
use crate::api::{LockStatus, MemberStatus, TermStatus};

/// The newest status that this replica has seen, while the stored one is behind it.
#[derive(Default)]
pub struct Recall {
    status: Option<Box<LockStatus>>,
    /// The members of that status, until an active has taken them over or written status again.
    members: Vec<MemberStatus>,
}

impl Recall {
    /// Takes a change of the stored lock.
    pub fn update(&mut self, old: Option<&Lock>, new: Option<&Lock>) {
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.uid == new.uid) else {
            *self = Self::default();
            return;
        };
        if rule!("newer-status-is-recalled", new.version < old.version) {
            self.status = Some(Box::new(self.correct(&old.status).into_owned()));
            self.members.extend(rule!("members-are-recalled", old.status.members.clone()));
        } else if new.status != old.status {
            self.forget_members();
        }
        self.status.take_if(|recalled| !is_behind(&new.status, recalled));
    }

    pub fn members(&self) -> &[MemberStatus] {
        &self.members
    }

    pub fn forget_members(&mut self) {
        self.members = Vec::new();
    }

    /// The stored status, with the terms that have begun since and without those that have ended.
    pub fn correct<'a>(&self, stored: &'a LockStatus) -> Cow<'a, LockStatus> {
        let Some(recalled) = &self.status else { return Cow::Borrowed(stored) };
        let mut status = LockStatus::clone(recalled);
        // A deleted lock's term enters status whenever it is found, so its absence from the newer status proves
        // nothing. But a pod has only one term at a time.
        let is_open = |orphan: &&TermStatus| recalled.terms.iter().all(|term| term.pod_uid != orphan.pod_uid);
        status.terms.extend(stored.terms.iter().filter(|term| term.orphaned).filter(is_open).cloned());
        Cow::Owned(status)
    }
}

fn is_behind(stored: &LockStatus, recalled: &LockStatus) -> bool {
    let names_an_ended_term =
        || stored.terms.iter().any(|term| !term.orphaned && !recalled.names(Some(term.token)));
    match stored.last_issued().cmp(&recalled.last_issued()) {
        std::cmp::Ordering::Less => stored.transitions < recalled.transitions,
        std::cmp::Ordering::Equal => names_an_ended_term(),
        std::cmp::Ordering::Greater => false,
    }
}
