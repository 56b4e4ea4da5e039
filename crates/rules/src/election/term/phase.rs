//! How far a term has got. It only ever moves to the right.
//!
//! ```text
//!        begin_ending            stop             retire
//! Active ───────────▶ Ending ──────────▶ Stopped ───────▶ Retired
//!    └───────────────────────────────────▲
//! ```

use tenure_protocol::{Cause, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The holder leads.
    Active,
    /// The holder is to stop, and may still be at work.
    Ending { cause: Cause, since: Moment },
    /// There is proof that it has stopped. The term keeps its slot until the active may decide.
    Stopped(Cause),
    /// It has left its slot. It is remembered while something stored names it, so that it is not adopted again.
    Retired,
}

impl Phase {
    /// Whether the holder may be at work.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Active | Self::Ending { .. })
    }

    /// Returns whether the phase has changed. The first cause stands.
    pub fn begin_ending(&mut self, now: Moment, cause: Cause) -> bool {
        let was_active = *self == Self::Active;
        if was_active {
            *self = Self::Ending { cause, since: now };
        }
        was_active
    }

    /// Users hear why the term was asked to end, and only otherwise what proved that it has.
    pub fn stop(&mut self, proof: Cause) {
        match *self {
            Self::Active => *self = Self::Stopped(proof),
            Self::Ending { cause, .. } => *self = Self::Stopped(cause),
            Self::Stopped(_) | Self::Retired => {}
        }
    }

    /// Returns why the term has ended, if it was stopped.
    pub fn retire(&mut self) -> Option<Cause> {
        let Self::Stopped(cause) = *self else { return None };
        *self = Self::Retired;
        Some(cause)
    }
}
