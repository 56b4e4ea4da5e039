//! A table with no members, leases or replicas around it.

use tenure_protocol::keys::limits::Denial;
use tenure_protocol::keys::{RequestId, Scope};
use tenure_protocol::{Namespace, Token};

use super::{AccountId, KeyMemory, Outcomes, Table};

const ONLY_ACCOUNT: AccountId = 0;
const MEMORY: usize = 1 << 30;

/// The holds and waiters of one lock, for `tenure dev`. They are served as an active serves them.
#[derive(Default)]
pub struct StandaloneKeys {
    table: Table,
}

impl StandaloneKeys {
    /// Grants a hold, or puts the request in line if it `waits`. Returns the grant, if there is one.
    pub fn acquire(
        &mut self,
        id: RequestId,
        scope: Scope,
        waits: bool,
        next_token: Token,
    ) -> Result<Option<Token>, Denial> {
        let room = KeyMemory::default().room(MEMORY, &Namespace::default(), 0);
        let mut outcomes = Outcomes { next_token, all: Vec::new() };
        self.table.acquire((ONLY_ACCOUNT, id), scope, waits, room, &mut outcomes)?;
        outcomes.all.pop().map(|(.., outcome)| outcome).transpose()
    }

    /// Ends a hold or a wait. Returns the waiters that this grants, by rising token.
    pub fn release(&mut self, id: RequestId, next_token: Token) -> Vec<(RequestId, Token)> {
        let mut outcomes = Outcomes { next_token, all: Vec::new() };
        self.table.release(ONLY_ACCOUNT, id);
        self.table.serve(&mut outcomes);
        outcomes.all.into_iter().filter_map(|(_, id, outcome)| Some((id, outcome.ok()?))).collect()
    }

    /// Whether it has no hold and no waiter.
    pub fn is_empty(&self) -> bool {
        self.table.bytes() == 0
    }
}
