//! The events that a client has yet to be sent.

use super::lines::Event;

#[derive(Default)]
pub struct Outbox {
    unsent: Vec<u8>,
    /// How many bytes must go before no renewal is left.
    up_to_the_last_renewal: usize,
}

impl Outbox {
    pub fn push(&mut self, event: &Event) {
        serde_json::to_writer(&mut self.unsent, event).expect("an event is plain data");
        self.unsent.push(b'\n');
        if matches!(event, Event::Renewed { .. }) {
            self.up_to_the_last_renewal = self.unsent.len();
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.unsent
    }

    pub fn has_a_renewal(&self) -> bool {
        self.up_to_the_last_renewal > 0
    }

    pub fn sent(&mut self, bytes: usize) {
        self.unsent.drain(..bytes);
        self.up_to_the_last_renewal = self.up_to_the_last_renewal.saturating_sub(bytes);
    }
}
