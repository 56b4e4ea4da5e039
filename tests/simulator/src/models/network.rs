//! Links that delay and lose messages, each direction on its own.

use tenure_protocol::Notice;
use tenure_rules::{Action, Label};

use crate::world::{MS, SECOND, Time, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Api,
    Redis,
    Replica(usize),
    Node(usize),
}

impl Host {
    pub const ALL: [Self; 8] = [
        Self::Api,
        Self::Redis,
        Self::Replica(0),
        Self::Replica(1),
        Self::Replica(2),
        Self::Node(0),
        Self::Node(1),
        Self::Node(2),
    ];

    pub fn index(self) -> usize {
        match self {
            Self::Api => 0,
            Self::Redis => 1,
            Self::Replica(index) => 2 + index,
            Self::Node(index) => 5 + index,
        }
    }
}

#[derive(Default)]
pub struct Network {
    links: [[Link; Host::ALL.len()]; Host::ALL.len()],
    /// Until then, any message may be lost, late or repeated.
    pub noisy_until: Time,
    pub traps: Vec<Trap>,
    /// A trap has caught the message that is being sent.
    pub sprung: bool,
}

/// Holds up or loses the next message of one kind, while all others pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trap {
    Label,
    Status,
    Takeover,
    Grant,
}

#[derive(Clone, Copy, Default)]
pub struct Link {
    pub cut_until: Time,
    pub slow_until: Time,
    pub longest_delay: Time,
}

impl Network {
    pub fn spring_trap(&mut self, action: &Action) {
        let kind = match action {
            Action::WriteMark(write) if write.mark.label == Label::Held => Trap::Label,
            Action::WriteStatus(_) => Trap::Status,
            Action::WriteLease(_, record) if record.renewals == 0 => Trap::Takeover,
            Action::Notify(_, Notice::Granted(_)) => Trap::Grant,
            _ => return,
        };
        self.sprung = self.traps.contains(&kind);
        self.traps.retain(|trap| *trap != kind);
    }

    /// Ends every fault now.
    pub fn mend(&mut self, now: Time) {
        for link in self.links.iter_mut().flatten() {
            (link.cut_until, link.slow_until) = (link.cut_until.min(now), link.slow_until.min(now));
        }
        self.noisy_until = self.noisy_until.min(now);
        self.traps.clear();
    }

    pub fn link(&mut self, from: Host, to: Host) -> &mut Link {
        &mut self.links[from.index()][to.index()]
    }
}

impl World {
    pub fn cut(&mut self, from: Host, to: Host, span: Time) {
        let link = self.network.link(from, to);
        link.cut_until = link.cut_until.max(self.now + span);
    }

    /// Cuts every link between these hosts and those, both ways.
    pub fn separate(&mut self, side: &[Host], others: &[Host], span: Time) {
        for &host in side {
            for &other in others.iter().filter(|other| !side.contains(other)) {
                self.cut(host, other, span);
                self.cut(other, host, span);
            }
        }
    }

    pub fn slow_down(&mut self, from: Host, to: Host, longest_delay: Time, span: Time) {
        let link = self.network.link(from, to);
        (link.slow_until, link.longest_delay) = (self.now + span, longest_delay);
    }

    /// Whether every message between these two has been passing promptly since `since`.
    pub fn has_been_clear(&self, a: Host, b: Host, since: Time) -> bool {
        let is_clear = |from: Host, to: Host| {
            let link = &self.network.links[from.index()][to.index()];
            link.cut_until.max(link.slow_until + link.longest_delay) <= since
        };
        is_clear(a, b) && is_clear(b, a) && self.network.noisy_until <= since
    }

    pub fn noise_strikes(&mut self, percent: u64) -> bool {
        self.now < self.network.noisy_until && self.dice.percent(percent)
    }

    /// How long a message takes; `None` if it is lost.
    pub fn travel(&mut self, from: Host, to: Host) -> Option<Time> {
        let link = *self.network.link(from, to);
        if self.now < link.cut_until || self.noise_strikes(8) {
            self.count("seen: message lost");
            return None;
        }
        if std::mem::take(&mut self.network.sprung) {
            let longest = self.dice.pick(&[2 * SECOND, self.latest_write]);
            let delay = self.dice.within(0..longest.max(1));
            return self.dice.percent(70).then_some(delay);
        }
        let longest = if self.now < link.slow_until {
            link.longest_delay
        } else if self.noise_strikes(15) {
            3 * SECOND
        } else {
            return Some(self.dice.within(100..2 * MS));
        };
        self.count("seen: message delayed");
        Some(self.dice.within(100..longest))
    }

    pub fn round_trip(&mut self, from: Host, to: Host) -> Option<Time> {
        Some(self.travel(from, to)? + self.travel(to, from)?)
    }
}
