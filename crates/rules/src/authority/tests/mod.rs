//! Table tests of the parts.

mod active;
mod known_lease;
mod quarantine;
mod standby;

use super::*;
use crate::fixture::*;
use crate::{Coverage, Pledge, Predecessor, Quarantine};

fn request(epoch: Epoch, sent: u64) -> Pledge {
    Pledge { epoch, sent: at(sent), authority: ms(2000), ceiling: None }
}

fn note(from: &str, request: Option<Pledge>, pledge: Option<Pledge>) -> Note {
    Note { from: from.into(), request, pledge, ..Note::default() }
}

fn known(record: Option<LeaseRecord>) -> KnownLease {
    let mut lease = KnownLease::default();
    lease.observe(at(0), Some(LeaseView { version: 10, record }));
    lease
}
