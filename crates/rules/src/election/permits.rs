//! One lock's share of the [`Budget`](crate::budget::Budget) of API writes.

use crate::budget::Place;
use crate::context::Context;

#[derive(Default)]
pub struct Permits {
    held: usize,
    queued: bool,
}

impl Permits {
    /// Takes a permit for one API write, or joins the queue for one.
    pub fn take(&mut self, cx: &mut Context, place: Place) -> bool {
        let granted = cx.budget.acquire(&cx.id.namespace, cx.has_turn);
        if granted {
            self.held += 1;
        } else if !std::mem::replace(&mut self.queued, true) {
            cx.budget.enqueue(cx.id, place);
        }
        granted
    }

    /// The lock has reached the front of the queue.
    pub fn called(&mut self, cx: &mut Context) {
        (self.queued, cx.has_turn) = (false, true);
    }

    pub fn return_one(&mut self, cx: &mut Context) {
        self.keep_only(cx, self.held.saturating_sub(1));
    }

    pub fn keep_only(&mut self, cx: &mut Context, needed: usize) {
        debug_assert!(needed <= self.held, "{}: a write is in flight without a permit", cx.id);
        if self.held > needed {
            cx.budget.release(&cx.id.namespace, self.held - needed);
            self.held = needed;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.held == 0 && !self.queued
    }
}
