//! Locks that exist only in this process, for `tenure dev`. A term is a hold on the one key of its lock.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_client::{Error, Observer, Scope, Token};
use tenure_io::clock;
use tenure_protocol::contender::{Held, Validity};
use tenure_protocol::keys::RequestId;
use tenure_protocol::keys::limits::Denial;
use tenure_protocol::{LockName, PodName};
use tenure_rules::StandaloneKeys;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::locks::{Grant, Locks};
use crate::api::Mode;

/// As often as an agent renews.
const RENEWALS_PER_LEASE: u32 = 12;

pub struct LocalLocks {
    /// If this is empty, every name is a lock in either mode.
    declared: BTreeMap<LockName, Mode>,
    lease: Duration,
    /// Until then, holds from an earlier process may be valid.
    opens_at: Instant,
    tables: Arc<Mutex<Tables>>,
}

/// A lock's name, and whether it is the table of its terms.
type TableName = (LockName, bool);

#[derive(Default)]
struct Tables {
    all: BTreeMap<TableName, Table>,
    last_id: RequestId,
    last_token: Option<Token>,
}

#[derive(Default)]
struct Table {
    keys: StandaloneKeys,
    waiting: BTreeMap<RequestId, oneshot::Sender<Token>>,
    leader: Option<(RequestId, PodName)>,
}

impl LocalLocks {
    pub fn new(declared: BTreeMap<LockName, Mode>, lease: Duration, opens_at: Instant) -> Self {
        Self { declared, lease, opens_at, tables: Arc::default() }
    }

    fn find(&self, lock: &str, wanted: Mode) -> Result<TableName, Error> {
        let name = LockName::from(lock);
        match self.declared.get(&name) {
            None if !self.declared.is_empty() => Err(Error::NoSuchLock(format!(
                "there is no lock {lock}: check the name, or give `tenure dev` --lock {lock}={wanted:?}"
            ))),
            Some(mode) if *mode != wanted => {
                let cure = if *mode == Mode::Keys { "name a key" } else { "take it whole, with no key" };
                Err(Error::Refused(format!("lock {lock} is in mode {mode:?}: {cure}")))
            }
            _ => Ok((name, wanted == Mode::Agent)),
        }
    }

    /// Returns what is left of `wait`.
    async fn opened(&self, wait: Option<Duration>) -> Result<Option<Duration>, Error> {
        let closed_for = self.opens_at.saturating_duration_since(Instant::now());
        if closed_for.is_zero() {
            return Ok(wait);
        }
        timeout(wait.unwrap_or(Duration::MAX), sleep_until(self.opens_at)).await.map_err(|_| {
            Error::Unavailable(
                "`tenure dev` was killed, and waits one lease for its holds to run out".to_owned(),
            )
        })?;
        Ok(wait.map(|wait| wait.saturating_sub(closed_for)))
    }

    async fn acquire(
        &self,
        table: TableName,
        scope: Scope,
        wait: Option<Duration>,
    ) -> Result<LocalGrant, Denial> {
        let (reply, granted) = oneshot::channel();
        let claim = Claim { id: self.tables.lock().next_id(), table, tables: self.tables.clone() };
        self.tables.lock().acquire(&claim, scope, wait != Some(Duration::ZERO), reply)?;
        let token = timeout(wait.unwrap_or(Duration::MAX), granted).await;
        Ok(LocalGrant {
            claim,
            token: token.ok().and_then(Result::ok).ok_or(Denial::Busy)?,
            lease: self.lease,
        })
    }
}

impl Locks for LocalLocks {
    type Grant = LocalGrant;

    async fn lock(&self, lock: &str, scope: Scope, wait: Option<Duration>) -> Result<LocalGrant, Error> {
        self.acquire(self.find(lock, Mode::Keys)?, scope, self.opened(wait).await?)
            .await
            .map_err(Error::denied)
    }

    async fn lead(
        &self,
        lock: &str,
        process: Option<i32>,
        wait: Option<Duration>,
    ) -> Result<LocalGrant, Error> {
        let whole = Scope { keys: [lock.into()].into(), shared: false };
        let (table, wait) = (self.find(lock, Mode::Agent)?, self.opened(wait).await?);
        let grant = self.acquire(table, whole, wait).await.map_err(|denial| match denial {
            Denial::Busy => Error::Busy(format!("lock {lock} is held by another process")),
            _ => Error::denied(denial),
        })?;
        if let Some(table) = self.tables.lock().all.get_mut(&grant.claim.table) {
            table.leader = Some((grant.claim.id, format!("pid-{}", process.unwrap_or_default()).into()));
        }
        Ok(grant)
    }

    fn leader(&self, lock: &str) -> impl Future<Output = Result<Option<PodName>, Error>> {
        let leader = |name| Some(self.tables.lock().all.get(&name)?.leader.clone()?.1);
        std::future::ready(self.find(lock, Mode::Agent).map(leader))
    }
}

impl Tables {
    fn next_id(&mut self) -> RequestId {
        self.last_id.0 += 1;
        self.last_id
    }

    /// Tokens follow the clock, so that they also rise across a restart.
    fn next_token(&self) -> Token {
        let by_the_clock = Token(jiff::Timestamp::now().as_microsecond());
        self.last_token.map_or(by_the_clock, |last| last.plus(1).max(by_the_clock))
    }

    fn acquire(
        &mut self,
        claim: &Claim,
        scope: Scope,
        waits: bool,
        reply: oneshot::Sender<Token>,
    ) -> Result<(), Denial> {
        let next_token = self.next_token();
        let table = self.all.entry(claim.table.clone()).or_default();
        match table.keys.acquire(claim.id, scope, waits, next_token)? {
            Some(token) => {
                self.last_token = Some(token);
                let _ = reply.send(token);
            }
            None => drop(table.waiting.insert(claim.id, reply)),
        }
        Ok(())
    }

    fn release(&mut self, claim: &Claim) {
        let next_token = self.next_token();
        let Entry::Occupied(mut entry) = self.all.entry(claim.table.clone()) else { return };
        let table = entry.get_mut();
        table.waiting.remove(&claim.id);
        table.leader.take_if(|(id, _)| *id == claim.id);
        for (id, token) in table.keys.release(claim.id, next_token) {
            self.last_token = Some(token);
            table.waiting.remove(&id).map(|reply| reply.send(token));
        }
        if table.keys.is_empty() {
            entry.remove();
        }
    }
}

/// A request or a hold, which ends when this is dropped.
struct Claim {
    id: RequestId,
    table: TableName,
    tables: Arc<Mutex<Tables>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.tables.lock().release(self);
    }
}

pub struct LocalGrant {
    claim: Claim,
    token: Token,
    lease: Duration,
}

impl Grant for LocalGrant {
    /// It is never lost while this process runs, and a successor on the same socket waits for a lease.
    fn held(&self) -> Option<Held> {
        let until = clock::moment().floor(self.lease / RENEWALS_PER_LEASE) + self.lease;
        Some(Held { token: self.token, slot: 0, until, validity: Validity::Renewed, drain: None })
    }

    fn observer(&self) -> Option<Observer> {
        None
    }

    fn release(self) {}
}
