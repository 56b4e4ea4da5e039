//! Hosts, each a network namespace, around a router that can drop the packets between any of them.

use std::cell::Cell;
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tenure_lab::{Process, run};

/// The router's address for this program's own questions. No partition touches it.
const OBSERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
/// The router's address for the API server.
pub const API_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);

/// The sandbox's own network namespace, as the router.
#[derive(Default)]
pub struct Network {
    hosts: Cell<u8>,
    cuts: Cell<u32>,
}

pub struct Host {
    pub ip: Ipv4Addr,
    /// Keeps the namespace alive while its programs are dead.
    anchor: Process,
}

/// A partition in force. Each is a table of its own, so that partitions may overlap.
#[must_use]
pub struct Cut(u32);

async fn feed(mut command: Command, arguments: [&str; 2], script: &str) -> Result<()> {
    command.args(arguments);
    run(command, script).await?.success().map(drop)
}

async fn ip(command: Command, script: &str) -> Result<()> {
    feed(command, ["-batch", "-"], script).await
}

async fn nft(script: &str) -> Result<()> {
    feed(Command::new("nft"), ["--file", "-"], script).await
}

impl Network {
    pub async fn start() -> Result<Self> {
        // A stray environment variable must not lead to changes in a network that is in use.
        let devices = procfs::net::dev_status()?;
        ensure!(devices.values().all(|device| device.sent_packets == 0), "this network is not a sandbox");
        let script = format!("link set lo up\naddr add {OBSERVER} dev lo\naddr add {API_SERVER} dev lo\n");
        ip(Command::new("ip"), &script).await?;
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        Ok(Self::default())
    }

    pub async fn add_host(&self, dir: &Path) -> Result<Host> {
        let number = self.hosts.replace(self.hosts.get() + 1) + 1;
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo ready; exec sleep infinity"]);
        let anchor = Process::spawn(&format!("host-{number}"), command, dir)?;
        anchor.wait_for_log("ready").await?;
        let (address, pid) = (Ipv4Addr::new(10, 0, 1, number), anchor.pid());
        let host = Host { ip: address, anchor };
        let outside = format!(
            "link add host{number} type veth peer name eth0 netns {pid}
             link set host{number} up
             route add {address} dev host{number} src {OBSERVER}\n"
        );
        let inside = format!(
            "link set lo up
             addr add {address} dev eth0
             link set eth0 up
             route add default via {OBSERVER} dev eth0 onlink\n"
        );
        ip(Command::new("ip"), &outside).await?;
        ip(host.enter(&Command::new("ip")), &inside).await?;
        Ok(host)
    }

    /// Silently drops every packet from one of `senders` to one of `receivers`.
    pub async fn cut_one_way(&self, senders: &[Ipv4Addr], receivers: &[Ipv4Addr]) -> Result<Cut> {
        self.drop_packets(&rule(senders, receivers)).await
    }

    pub async fn cut(&self, these: &[Ipv4Addr], others: &[Ipv4Addr]) -> Result<Cut> {
        self.drop_packets(&(rule(these, others) + &rule(others, these))).await
    }

    async fn drop_packets(&self, rules: &str) -> Result<Cut> {
        let number = self.cuts.replace(self.cuts.get() + 1);
        let chain = |hook| format!("chain {hook} {{ type filter hook {hook} priority 0; {rules} }}\n");
        nft(&format!("table ip cut{number} {{\n{}{}}}\n", chain("prerouting"), chain("output"))).await?;
        Ok(Cut(number))
    }
}

fn rule(senders: &[Ipv4Addr], receivers: &[Ipv4Addr]) -> String {
    let set = |hosts: &[Ipv4Addr]| hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    format!("ip saddr {{ {} }} ip daddr {{ {} }} drop; ", set(senders), set(receivers))
}

impl Cut {
    pub async fn heal(self) -> Result<()> {
        nft(&format!("delete table ip cut{}\n", self.0)).await
    }
}

impl Host {
    /// `command`, on this host. It keeps the process id that it is started with.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.args(["--net", "--target", &self.anchor.pid().to_string()]);
        tenure_lab::wrap(entered, command)
    }
}
