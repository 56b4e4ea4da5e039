//! The control loop: the only place where the rules run.

use std::pin::{Pin, pin};
use std::time::Duration;

use tenure_io::clock;
use tenure_rules::{Action, Input, Now, Replica};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::effects::Effects;
use super::health::{CensusRequest, Health};
use crate::api::{Installation, Mode};

/// Inputs taken from each queue before connections and timers get a turn.
const BATCH: usize = 128;
/// How long to try to yield, unless it is still renewing terms. After that, a standby takes over as after a crash.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct Control {
    pub replica: Replica,
    pub installation: Installation,
    pub effects: Effects,
    pub health: Health,
    /// Agents, and the answers to requests.
    pub urgent: mpsc::Receiver<Input>,
    /// The connections for keys.
    pub requests: mpsc::Receiver<Input>,
    /// Watches. A relist fills this queue, and must not hold up a heartbeat.
    pub bulk: mpsc::Receiver<Input>,
    pub census_requests: mpsc::Receiver<CensusRequest>,
}

impl Control {
    pub async fn run(mut self, mut stop: Pin<&mut impl Future<Output = ()>>) {
        let (mut urgent, mut requests, mut bulk) = (Vec::new(), Vec::new(), Vec::new());
        let (mut timer, mut timer_set_for) = (pin!(sleep(Duration::ZERO)), None);
        let (mut stopping, mut warm, mut was_active) = (None::<Instant>, false, false);
        loop {
            tokio::select! {
                _ = self.urgent.recv_many(&mut urgent, BATCH) => {}
                _ = self.requests.recv_many(&mut requests, BATCH) => {}
                _ = self.bulk.recv_many(&mut bulk, BATCH) => {}
                () = &mut timer => timer_set_for = None,
                () = self.effects.announcer.due() => self.effects.announcer.flush(),
                Some(reply) = self.census_requests.recv() => drop(reply.send(self.replica.census(now()))),
                () = &mut stop, if stopping.is_none() => {
                    tracing::info!("stopping");
                    stopping = Some(Instant::now());
                    urgent.push(Input::Shutdown);
                }
            }
            for input in urgent.drain(..).chain(requests.drain(..)).chain(bulk.drain(..)) {
                warm |= matches!(input, Input::Synced(..));
                self.note(&input);
                self.replica.handle(now(), input);
            }
            let now = now();
            if self.replica.deadline().is_some_and(|deadline| deadline <= now.moment) {
                self.replica.tick(now);
            }
            let (exit, active) = (self.act(), self.replica.has_authority(now.moment));
            if exit || (!active && stopping.is_some_and(|since| since.elapsed() > SHUTDOWN_PATIENCE)) {
                return self.effects.announcer.flush();
            }

            if std::mem::replace(&mut was_active, active) != active {
                tracing::info!("this replica is now {}", if active { "the active" } else { "a standby" });
            }
            self.health.pulse(now.moment, warm && self.replica.is_in_lease());
            let deadline = self.replica.deadline().unwrap_or(now.moment + LONGEST_SLEEP);
            if timer_set_for.replace(deadline) != Some(deadline) {
                timer.as_mut().reset(Instant::now() + clock::until(deadline).min(LONGEST_SLEEP));
            }
            if !self.bulk.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    fn note(&mut self, input: &Input) {
        match input {
            // A namespace has only one ConfigMap for the CA, so only the installation that serves the lock writes it.
            Input::Lock(lock)
                if lock.spec.mode != Mode::Pod
                    && lock.status.installation.as_ref() == Some(&self.installation) =>
            {
                self.effects.agents.publish_ca(&lock.id.namespace);
            }
            Input::NodeSeen(_, wait) => self.effects.heartbeats.end(*wait),
            _ => {}
        }
    }

    /// Carries out what the rules ask for. Returns whether the process is to end.
    fn act(&mut self) -> bool {
        let mut exit = false;
        while let Some(action) = self.replica.poll() {
            exit |= matches!(action, Action::Exit);
            self.effects.perform(action);
        }
        self.effects.keys.flush();
        exit
    }
}

fn now() -> Now {
    Now { moment: clock::moment(), wall: jiff::Timestamp::now() }
}
