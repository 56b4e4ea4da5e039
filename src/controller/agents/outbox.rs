//! What waits to be sent to one agent. It stays small, even if the agent has stopped reading.

use std::collections::VecDeque;
use std::io;
use std::task::Waker;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tenure_protocol::Notice;
use tenure_protocol::keys::Answer;
use tenure_protocol::keys::limits::IDS_IN_AN_ANSWER;

use super::limits::Limit;

const NOTICES: usize = 16;
/// Grants are merged, so this fits one for every request that can wait, and the answers to some frames besides.
const ANSWERS: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub enum Outgoing {
    Notice(Notice),
    Answer(Box<Answer>),
    Peers,
}

impl Outgoing {
    /// Whether an agent that gets this has no use for `older`.
    fn replaces(&self, older: &Self) -> bool {
        use Notice::{Blocked, Leader, Renewed};
        match (self, older) {
            (Self::Notice(Renewed(new)), Self::Notice(Renewed(old))) => {
                (new.epoch, new.token, new.lease) == (old.epoch, old.token, old.lease) && new.from >= old.from
            }
            (Self::Notice(Leader { .. }), Self::Notice(Leader { .. }))
            | (Self::Notice(Blocked { .. }), Self::Notice(Blocked { .. })) => true,
            (Self::Answer(_), _) => false,
            _ => self == older,
        }
    }

    /// Takes in the grants that come next, if they fit. Returns whether it has.
    fn absorbs(&mut self, next: &Self) -> bool {
        let (Self::Answer(last), Self::Answer(next)) = (self, next) else { return false };
        let (Answer::Granted(last), Answer::Granted(next)) = (&mut **last, &**next) else { return false };
        let fits = last.len() + next.len() <= IDS_IN_AN_ANSWER;
        if fits {
            last.extend(next);
        }
        fits
    }
}

pub struct Outbox {
    /// An error once the session is to end.
    queue: Mutex<Result<VecDeque<Outgoing>, End>>,
    capacity: usize,
    session: AtomicWaker,
}

#[derive(Clone, Copy)]
enum End {
    Closed,
    Overflowed,
}

impl Outbox {
    pub fn new(for_keys: bool) -> Self {
        let capacity = if for_keys { ANSWERS } else { NOTICES };
        Self { queue: Mutex::new(Ok(VecDeque::new())), capacity, session: AtomicWaker::new() }
    }

    pub fn push(&self, next: Outgoing) {
        let state = &mut *self.queue.lock();
        let Ok(queue) = state else { return };
        if queue.back_mut().is_some_and(|last| last.absorbs(&next)) {
            return;
        }
        queue.retain(|older| !next.replaces(older));
        if queue.len() < self.capacity {
            queue.push_back(next);
        } else {
            *state = Err(End::Overflowed);
        }
        self.session.wake();
    }

    pub fn close(&self) {
        *self.queue.lock() = Err(End::Closed);
        self.session.wake();
    }

    /// Whether anything waits, or an error if the session is to end. `waker` is woken at the next change.
    pub fn has_mail(&self, waker: &Waker) -> io::Result<bool> {
        self.session.register(waker);
        match &*self.queue.lock() {
            Ok(queue) => Ok(!queue.is_empty()),
            Err(End::Closed) => Err(io::Error::other("the agent has a newer connection")),
            Err(End::Overflowed) => Err(io::Error::other(Limit::Unread(self.capacity))),
        }
    }

    pub fn pop(&self) -> Option<Outgoing> {
        self.queue.lock().as_mut().ok()?.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use tenure_protocol::{Epoch, Token};

    use super::*;

    #[test]
    fn a_slow_reader_skips_to_the_latest_leader_and_misses_nothing_else() {
        let outbox = Outbox::new(false);
        let leader = |pod: usize| {
            let holder = Some((pod.to_string().into(), Token(1)));
            Outgoing::Notice(Notice::Leader { epoch: Epoch::with_base(Token::FIRST), holder, obstacle: None })
        };
        outbox.push(Outgoing::Notice(Notice::Terminating));
        (0..=1000).for_each(|pod| outbox.push(leader(pod)));
        let sent: Vec<_> = std::iter::from_fn(|| outbox.pop()).collect();
        assert_eq!(sent, [Outgoing::Notice(Notice::Terminating), leader(1000)]);
    }

    #[test]
    fn too_many_notices_that_all_matter_end_the_session() {
        let outbox = Outbox::new(false);
        for token in (1..).map(Token).take(NOTICES + 1) {
            assert!(outbox.has_mail(Waker::noop()).is_ok());
            outbox.push(Outgoing::Notice(Notice::Withdrawn { token }));
        }
        let error = outbox.has_mail(Waker::noop()).unwrap_err();
        assert_eq!(Limit::behind(&error), Some(Limit::Unread(NOTICES)));
    }
}
