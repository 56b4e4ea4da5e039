//! One lock under Tenure or a peer, and the processes that contend for it.
//!
//! Every handover is timed over the same span: from the signal to the old holder until the first line
//! in which the new one says that it holds.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{self, SIGKILL};
use nix::unistd::Pid;
use serde_json::json;
use tenure_lab::{Controllers, Credentials, Lab, program};
use tokio::time::sleep;

use crate::handover::agent_lock;
use crate::talker::Talker;

/// Gives its process id after [`WORKING`], and ends on the first signal.
pub const WORK: [&str; 3] = ["sh", "-c", "echo working $$; exec sleep 300"];
pub const WORKING: &str = "working ";
/// Sides that are compared take turns, so that a drift in the machine's speed hits all.
pub const TRIALS_IN_A_TURN: usize = 10;
/// Lets a successor queue, when it gives no sign of that.
pub const QUEUEING: Duration = Duration::from_millis(100);
/// One with work has waited for longer, as a standby in a cluster has: long enough to be a member, and to be probed.
pub const STANDING_BY: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, PartialEq)]
pub enum Elector {
    /// `tenure run` as `tenure install` delivers it, with [`WORK`].
    Tenure,
    /// `etcdctl lock`, with [`WORK`].
    EtcdWithWork,
    Etcd,
    ClientGo,
    TunedClientGo,
}

#[derive(Clone, Copy)]
pub enum Blow {
    Work(Signal),
    Elector(Signal),
}

pub struct Lane<'a> {
    lab: &'a Lab,
    controllers: String,
    elector: Elector,
    name: String,
    pods: Option<[Credentials; 2]>,
}

impl<'a> Lane<'a> {
    pub async fn open(lab: &'a Lab, controllers: &Controllers, elector: Elector) -> Result<Self> {
        let name = format!("peer-{:08x}", rand::random::<u32>());
        let pods =
            if elector == Elector::Tenure { Some(agent_lock(lab, &name, json!({})).await?) } else { None };
        Ok(Self { lab, controllers: controllers.addresses(), elector, name, pods })
    }

    pub fn command(&self, turn: usize, work: &[&str]) -> Command {
        let (plane, name) = (&self.lab.plane, self.name.as_str());
        let mut command;
        if let Some(pods) = &self.pods {
            command = self.lab.agent("run", name, &pods[turn % 2], &self.controllers);
        } else if matches!(self.elector, Elector::Etcd | Elector::EtcdWithWork) {
            command = program("etcdctl");
            command.args([&format!("--endpoints={}", plane.etcd_address), "lock", "--ttl=15", name]);
        } else {
            command = program("kube-scheduler");
            command.arg("--kubeconfig").arg(plane.kubeconfig());
            command.args(["--secure-port=0", "--leader-elect-resource-name", name]);
        }
        match self.elector {
            Elector::Tenure | Elector::EtcdWithWork => command.arg("--").args(work),
            Elector::TunedClientGo => command.args([
                "--leader-elect-lease-duration=2s",
                "--leader-elect-renew-deadline=1500ms",
                "--leader-elect-retry-period=250ms",
            ]),
            Elector::Etcd | Elector::ClientGo => &mut command,
        };
        command
    }

    /// Returns when it won, and the rest of its line.
    async fn wins(&self, contender: &mut Talker) -> Result<(Instant, String)> {
        match self.elector {
            Elector::Tenure | Elector::EtcdWithWork => contender.says(WORKING).await,
            Elector::Etcd => contender.says(&format!("{}/", self.name)).await,
            Elector::ClientGo | Elector::TunedClientGo => contender.says("uccessfully acquired lease").await,
        }
    }

    pub async fn leader(&self) -> Result<(Talker, String)> {
        let mut leader = Talker::spawn(self.lab, self.command(0, &WORK))?;
        let (_, rest) = self.wins(&mut leader).await?;
        Ok((leader, rest))
    }

    /// The blow falls at a random point of the cycle of polls or renewals.
    pub async fn successions(&self, blow: Blow, trials: usize) -> Result<Vec<Duration>> {
        let cycle = Duration::from_millis(match (self.elector, blow) {
            (Elector::ClientGo, _) => 4000,
            (Elector::TunedClientGo, _) | (Elector::Tenure, Blow::Elector(SIGKILL)) => 500,
            (Elector::Etcd, Blow::Elector(SIGKILL)) => 5000,
            _ => 0,
        });
        let ((mut leader, mut work), mut timings) = (self.leader().await?, Vec::new());
        for turn in 1..=trials {
            let mut successor = Talker::spawn(self.lab, self.command(turn, &WORK))?;
            if matches!(self.elector, Elector::ClientGo | Elector::TunedClientGo) {
                successor.says("ttempting to acquire leader lease").await?;
            }
            let has_work = matches!(self.elector, Elector::Tenure | Elector::EtcdWithWork);
            sleep(if has_work { STANDING_BY } else { QUEUEING } + cycle.mul_f64(rand::random())).await;
            let start = Instant::now();
            match blow {
                Blow::Work(signal) => nix::sys::signal::kill(Pid::from_raw(work.parse()?), signal)?,
                Blow::Elector(signal) => leader.process.signal(signal)?,
            }
            let won;
            (won, work) = self.wins(&mut successor).await?;
            timings.push(won.checked_duration_since(start).context("a successor won before the blow")?);
            leader.process.wait().await?;
            leader = successor;
        }
        Ok(timings)
    }
}
