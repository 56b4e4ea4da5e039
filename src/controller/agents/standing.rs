//! Whether a connection for keys may carry holds, and so keeps its place when others want one.

use tenure_protocol::keys::{Answer, Request};
use tenure_protocol::{Binding, ObstacleKind};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Newcomer,
    /// It says that some active has bound it. A standby has nothing else to go by.
    Claimed,
    /// The rules have said that it can be no member.
    Refused,
    /// This replica has bound it. Its holds can outlast a later refusal.
    Bound,
}

impl Standing {
    pub fn heard(&mut self, request: &Request) {
        if *self == Self::Newcomer
            && matches!(request, Request::Beat(beat) if beat.binding != Binding::default())
        {
            *self = Self::Claimed;
        }
    }

    pub fn told(&mut self, answer: &Answer) {
        match answer {
            Answer::Bind { .. } => *self = Self::Bound,
            Answer::Blocked { obstacle: ObstacleKind::NoSuchLock | ObstacleKind::Refused, .. }
                if *self != Self::Bound =>
            {
                *self = Self::Refused;
            }
            _ => {}
        }
    }

    pub fn may_hold(self) -> bool {
        matches!(self, Self::Claimed | Self::Bound)
    }
}

#[cfg(test)]
mod tests {
    use tenure_protocol::{Epoch, Token};

    use super::*;

    #[test]
    fn a_refusal_does_not_cost_a_bound_member_its_place() {
        let refusal = Answer::Blocked { obstacle: ObstacleKind::Refused, message: String::new() };
        let bind = Answer::Bind { epoch: Epoch::with_base(Token::FIRST), binding: Binding::default() };
        let mut standing = Standing::Claimed;
        for (answer, may_hold) in [(&refusal, false), (&bind, true), (&refusal, true)] {
            standing.told(answer);
            assert_eq!(standing.may_hold(), may_hold);
        }
    }
}
