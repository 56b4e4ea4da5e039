//! The other installations that locks name in their status. A lock passes to this one once its own no longer exists.

use std::collections::BTreeMap;

use tenure_protocol::Installation;

/// Bounds the inquiries that edited statuses can cause.
const MOST_INQUIRIES: usize = 64;

#[derive(Default)]
pub struct Installations(BTreeMap<Installation, Fate>);

#[derive(PartialEq, Eq)]
enum Fate {
    Unknown,
    Gone,
}

impl Installations {
    pub fn is_gone(&self, installation: &Installation) -> bool {
        self.0.get(installation) == Some(&Fate::Gone)
    }

    /// Returns whether to begin an inquiry.
    pub fn met(&mut self, installation: &Installation) -> bool {
        let is_new = self.0.len() < MOST_INQUIRIES && !self.0.contains_key(installation);
        if is_new {
            self.0.insert(installation.clone(), Fate::Unknown);
        }
        is_new
    }

    pub fn gone(&mut self, installation: Installation) {
        self.0.insert(installation, Fate::Gone);
    }
}
