//! Answering members: what came of their requests, and the pages of a listing.

use std::collections::BTreeMap;

use tenure_protocol::keys::limits::{Denial, FULL_FRAME, IDS_IN_AN_ANSWER};
use tenure_protocol::keys::{Answer, Cursor, Listed, Page, RequestId};
use tenure_protocol::{Epoch, Token};

use super::member::Member;
use super::roster::Roster;
use crate::Action;
use crate::context::Context;
use crate::holds::{Outcomes, Table};

/// More than an entry of a page takes besides its keys, but for the name of its pod.
const ENTRY_OVERHEAD: usize = 192;

pub fn send_outcomes(cx: &mut Context, roster: &Roster, Outcomes { next_token, mut all }: Outcomes) {
    if all.iter().any(|(.., outcome)| outcome.is_ok()) {
        cx.authority.used_hold_token(next_token.plus(-1));
    }
    all.sort_by_key(|(account, ..)| *account);
    for outcomes in all.chunk_by(|a, b| a.0 == b.0).flat_map(|own| own.chunks(IDS_IN_AN_ANSWER)) {
        let Some(session) = roster.owner_of(outcomes[0].0).and_then(Member::open_session) else {
            continue;
        };
        let mut granted: Vec<(RequestId, Token)> = Vec::with_capacity(outcomes.len());
        let mut denied: BTreeMap<Denial, Vec<RequestId>> = BTreeMap::new();
        for &(_, id, outcome) in outcomes {
            match outcome {
                Ok(token) => granted.push((id, token)),
                Err(denial) => denied.entry(denial).or_default().push(id),
            }
        }
        let granted = (!granted.is_empty()).then_some(Answer::Granted(granted));
        let denied = denied.into_iter().map(|(denial, ids)| Answer::Denied {
            denial,
            message: denial.to_string(),
            ids,
        });
        cx.actions.extend(granted.into_iter().chain(denied).map(|answer| Action::Answer(session, answer)));
    }
}

pub fn page(epoch: Epoch, roster: &Roster, table: &Table, from: Cursor) -> Page {
    let (mut page, mut bytes) = (
        Page { epoch, from, entries: Vec::new(), next: None, partial: roster.first_in_doubt().is_some() },
        0,
    );
    for (cursor, scope, state) in table.entries(from) {
        let Some(owner) = roster.owner_of(cursor.0).map(Member::entry) else { continue };
        bytes += ENTRY_OVERHEAD + owner.pod.len() + scope.text_len() + 3 * scope.keys.len();
        if bytes > FULL_FRAME && !page.entries.is_empty() {
            page.next = Some(cursor);
            break;
        }
        let (pod, agent, scope) = (owner.pod.clone(), owner.agent.clone(), scope.clone());
        page.entries.push(Listed { pod, agent, scope, token: state.ok(), arrival: state.err() });
    }
    page
}
