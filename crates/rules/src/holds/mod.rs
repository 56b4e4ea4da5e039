//! The holds and waiters of one Keys lock. It knows nothing of time or of authority: its owner lets requests in only
//! while holds may be granted.

mod lines;
mod memory;
mod standalone;

use std::collections::{BTreeMap, VecDeque, btree_map};
use std::ops::Bound;

use itertools::Itertools;
use lines::{Arrival, Lines};
pub use memory::{KeyMemory, Room};
use memory::{cost_of_a_hold, cost_of_a_waiter};
pub use standalone::StandaloneKeys;
use tenure_protocol::keys::limits::{Denial, HOLDS_OF_A_MEMBER, WAITERS_OF_A_LOCK, WAITERS_OF_A_MEMBER};
use tenure_protocol::keys::{Cursor, RequestId, Scope};
use tenure_protocol::{Token, rule};

/// Names one member within its table.
pub type AccountId = u64;

#[derive(Default)]
pub struct Table {
    lines: Lines,
    accounts: BTreeMap<AccountId, Account>,
    /// Holds that are over, and still take up their keys. Freeing a million at once would hold up heartbeats.
    ended: VecDeque<btree_map::IntoIter<RequestId, Hold>>,
    arrivals: Arrival,
    waiters: usize,
    bytes: usize,
}

#[derive(Default)]
struct Account {
    holds: BTreeMap<RequestId, Hold>,
    waiting: BTreeMap<RequestId, Waiter>,
    bytes: usize,
}

struct Hold {
    token: Token,
    scope: Scope,
}

struct Waiter {
    arrival: Arrival,
    scope: Scope,
    /// So many of its keys were clear when it was last called. Nobody passes a waiter, so a call goes on from there.
    clear_keys: usize,
}

/// Takes what comes of requests, and numbers the holds.
pub struct Outcomes {
    pub next_token: Token,
    pub all: Vec<(AccountId, RequestId, Result<Token, Denial>)>,
}

impl Outcomes {
    fn grant(&mut self, account: AccountId, id: RequestId) -> Token {
        let token = self.next_token;
        self.next_token = token.plus(1);
        self.all.push((account, id, Ok(token)));
        token
    }
}

/// What a restated hold turns out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restated {
    Known,
    New,
    /// It is past a limit, and the table does not have it.
    Refused,
}

/// A hold with its token, or a waiter with its arrival.
pub type Entry<'a> = (Cursor, &'a Scope, Result<Token, Arrival>);

impl Table {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn waiters(&self) -> usize {
        self.waiters
    }

    pub fn holds(&self) -> usize {
        self.accounts.values().map(|account| account.holds.len()).sum()
    }

    pub fn has_holds_of(&self, account: AccountId) -> bool {
        self.accounts.get(&account).is_some_and(|account| !account.holds.is_empty())
    }

    /// Grants a hold, or puts the request in line if it `waits`. A request that it has already changes nothing.
    pub fn acquire(
        &mut self,
        (account_id, id): (AccountId, RequestId),
        mut scope: Scope,
        waits: bool,
        room: Room,
        outcomes: &mut Outcomes,
    ) -> Result<(), Denial> {
        let account = self.accounts.entry(account_id).or_default();
        if account.holds.contains_key(&id) || account.waiting.contains_key(&id) {
            return Ok(());
        }
        scope.normalize()?;
        let is_free = self.lines.admit(&scope, Arrival::MAX);
        let cost = if is_free { cost_of_a_hold(&scope) } else { cost_of_a_waiter(&scope) };
        let obstacles = [
            (!is_free && !waits, Denial::Busy),
            (account.holds.len() + account.waiting.len() >= HOLDS_OF_A_MEMBER, Denial::Holds),
            (!is_free && account.waiting.len() >= WAITERS_OF_A_MEMBER, Denial::Waiters),
            (!is_free && self.waiters >= WAITERS_OF_A_LOCK, Denial::LockWaiters),
            (!room.allows(account.bytes + cost, self.bytes + cost), Denial::Memory),
        ];
        if let Some((_, denial)) = obstacles.into_iter().find(|(applies, _)| *applies) {
            return Err(denial);
        }
        (account.bytes, self.bytes) = (account.bytes + cost, self.bytes + cost);
        if is_free {
            self.lines.take(&scope);
            account.holds.insert(id, Hold { token: outcomes.grant(account_id, id), scope });
        } else {
            (self.arrivals, self.waiters) = (self.arrivals + 1, self.waiters + 1);
            self.lines.join(&scope, self.arrivals, (account_id, id));
            account.waiting.insert(id, Waiter { arrival: self.arrivals, scope, clear_keys: 0 });
        }
        Ok(())
    }

    /// Ends a hold or a wait of this account, if it has one with this id.
    pub fn release(&mut self, account: AccountId, id: RequestId) {
        let Some(account) = self.accounts.get_mut(&account) else { return };
        let freed = if let Some(Hold { scope, .. }) = account.holds.remove(&id) {
            self.lines.give_back(&scope);
            cost_of_a_hold(&scope)
        } else if let Some(Waiter { arrival, scope, .. }) = account.waiting.remove(&id) {
            self.lines.step_out(&scope, arrival);
            self.waiters -= 1;
            cost_of_a_waiter(&scope)
        } else {
            return;
        };
        (account.bytes, self.bytes) = (account.bytes - freed, self.bytes - freed);
    }

    /// Grants the waiters whose turn has come. Call it after anything that ends holds or waits.
    pub fn serve(&mut self, outcomes: &mut Outcomes) {
        while let Some((account_id, id)) = self.lines.next_called() {
            let Some(account) = self.accounts.get_mut(&account_id) else { continue };
            let btree_map::Entry::Occupied(mut waiter) = account.waiting.entry(id) else { continue };
            let Waiter { arrival, scope, clear_keys } = waiter.get_mut();
            *clear_keys = self.lines.clear_keys(scope, *arrival, *clear_keys);
            // A restated hold can have taken a key that was clear.
            if *clear_keys < scope.keys.len() || !self.lines.admit(scope, *arrival) {
                continue;
            }
            let Waiter { arrival, scope, .. } = waiter.remove();
            self.lines.take(&scope);
            self.lines.step_out(&scope, arrival);
            let freed = cost_of_a_waiter(&scope) - cost_of_a_hold(&scope);
            (account.bytes, self.bytes) = (account.bytes - freed, self.bytes - freed);
            self.waiters -= 1;
            account.holds.insert(id, Hold { token: outcomes.grant(account_id, id), scope });
        }
    }

    pub fn forget_waiters_of(&mut self, account: AccountId) {
        let waiting = self.accounts.get(&account).into_iter().flat_map(|it| it.waiting.keys().copied());
        for id in waiting.collect::<Vec<_>>() {
            self.release(account, id);
        }
    }

    /// Takes the next hold of a restatement, which ends those that it has passed over since `previous`.
    ///
    /// A new hold takes its keys whoever else has them, so a member that lies can free none.
    pub fn restate(
        &mut self,
        (account_id, id): (AccountId, RequestId),
        previous: Option<RequestId>,
        (token, mut scope): (Token, Scope),
        room: Room,
    ) -> Restated {
        if Some(id) <= previous {
            return Restated::Refused;
        }
        let account = self.accounts.entry(account_id).or_default();
        let passed = (previous.map_or(Bound::Unbounded, Bound::Excluded), Bound::Excluded(id));
        let passed = account.holds.extract_if(passed, |_, _| true).collect();
        account.end(passed, &mut self.ended);
        if account.holds.contains_key(&id) {
            return Restated::Known;
        }
        let is_valid = scope.normalize().is_ok() && account.holds.len() < HOLDS_OF_A_MEMBER;
        let cost = cost_of_a_hold(&scope);
        if !is_valid || !room.allows(account.bytes + cost, self.bytes + cost) {
            return Restated::Refused;
        }
        (account.bytes, self.bytes) = (account.bytes + cost, self.bytes + cost);
        self.lines.take(&scope);
        account.holds.insert(id, Hold { token, scope });
        Restated::New
    }

    /// Ends the holds that come after the `last` one of a restatement.
    pub fn finish_restating(&mut self, account: AccountId, last: Option<RequestId>) {
        let Some(account) = self.accounts.get_mut(&account) else { return };
        let Some(first) = last.map_or(Some(0), |last| last.0.checked_add(1)) else { return };
        let rest = rule!("hold-that-is-not-restated-ends", account.holds.split_off(&RequestId(first)));
        account.end(rest, &mut self.ended);
    }

    /// Ends all that an account has.
    pub fn close(&mut self, account: AccountId) {
        self.forget_waiters_of(account);
        let holds = self.accounts.remove(&account).map(|account| account.holds);
        self.ended.extend(holds.filter(|holds| !holds.is_empty()).map(IntoIterator::into_iter));
    }

    /// Frees about this many keys of the holds that are over. Returns whether any are left.
    pub fn sweep(&mut self, mut keys: usize) -> bool {
        while let Some(holds) = self.ended.front_mut().filter(|_| keys > 0) {
            let Some((_, Hold { scope, .. })) = holds.next() else {
                self.ended.pop_front();
                continue;
            };
            self.lines.give_back(&scope);
            self.bytes -= cost_of_a_hold(&scope);
            keys = keys.saturating_sub(scope.keys.len());
        }
        !self.ended.is_empty()
    }

    /// The holds and waiters from `from` on.
    pub fn entries(&self, from: Cursor) -> impl Iterator<Item = Entry<'_>> {
        self.accounts.range(from.0..).flat_map(move |(&owner, account)| {
            let first = if owner == from.0 { from.1 } else { RequestId(0) };
            let at = move |id: &RequestId| Cursor(owner, *id);
            let holds = account.holds.range(first..).map(move |(id, it)| (at(id), &it.scope, Ok(it.token)));
            let waiting =
                account.waiting.range(first..).map(move |(id, it)| (at(id), &it.scope, Err(it.arrival)));
            holds.merge_by(waiting, |a, b| a.0.1 < b.0.1)
        })
    }
}

impl Account {
    fn end(
        &mut self,
        holds: BTreeMap<RequestId, Hold>,
        ended: &mut VecDeque<btree_map::IntoIter<RequestId, Hold>>,
    ) {
        if !holds.is_empty() {
            self.bytes -= holds.values().map(|hold| cost_of_a_hold(&hold.scope)).sum::<usize>();
            ended.push_back(holds.into_iter());
        }
    }
}
