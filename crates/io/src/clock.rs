//! The clock that times leases.

use std::time::Duration;

use nix::time::ClockId;
use tenure_protocol::Moment;

/// Reads `CLOCK_BOOTTIME`, which keeps counting while the machine is suspended, as a lease does.
#[expect(clippy::missing_panics_doc, reason = "every supported kernel has this clock")]
pub fn moment() -> Moment {
    Moment::from_origin(ClockId::CLOCK_BOOTTIME.now().expect("CLOCK_BOOTTIME exists").into())
}

/// The time left until `deadline`; zero once it has passed.
pub fn until(deadline: Moment) -> Duration {
    deadline.since(moment())
}
