//! A Redis primary with an asynchronous replica, behind one address that follows a failover.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal::SIGKILL;
use tenure_lab::{Fault, Proxy, Redis, eventually};

use super::crew::fresh_name;

pub struct Replicated {
    endpoint: Proxy,
    primary: Redis,
}

pub struct Replica {
    server: Redis,
    /// Carries the replication, if that has an added lag.
    link: Option<Proxy>,
}

async fn server() -> Result<Redis> {
    // By default, a primary waits 5 s for more replicas before it serves the first.
    Redis::start_with("redis-server", &["--repl-diskless-sync-delay", "0"]).await
}

impl Replicated {
    pub async fn start() -> Result<Self> {
        let primary = server().await?;
        Ok(Self { endpoint: Proxy::start(primary.address).await?, primary })
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.endpoint.address)
    }

    /// Starts a replica, and waits until it is in step. From then on, writes reach it at least `lag` late.
    pub async fn replica(&self, lag: Duration) -> Result<Replica> {
        let link = if lag.is_zero() { None } else { Some(Proxy::start(self.primary.address).await?) };
        let source = link.as_ref().map_or(self.primary.address, |link| link.address);
        let server = server().await?;
        server.query::<()>(&["REPLICAOF", &source.ip().to_string(), &source.port().to_string()]).await?;
        // The first write may come with the snapshot. The second shows that the stream after it flows.
        for mark in [fresh_name(), fresh_name()] {
            self.primary.query::<()>(&["SET", "mark", &mark]).await?;
            eventually("a write to reach the replica", async || {
                ensure!(server.get("mark").await?.as_ref() == Some(&mark), "it has not");
                Ok(())
            })
            .await?;
        }
        if let Some(link) = &link {
            link.set(Fault::Delay(lag));
        }
        Ok(Replica { server, link })
    }

    /// Kills the primary, with the writes that the lag still holds back, and promotes the replica at once.
    pub async fn fail_over(&mut self, Replica { server, link }: Replica) -> Result<()> {
        self.primary.process.signal(SIGKILL)?;
        drop(link);
        server.query::<()>(&["REPLICAOF", "NO", "ONE"]).await?;
        self.endpoint.redirect(server.address)?;
        self.primary = server;
        Ok(())
    }

    /// Fails if nobody comes to the new primary, since then the failover has tested nothing.
    pub async fn wait_for_a_client(&self) -> Result<()> {
        eventually("a client of the promoted replica", async || {
            let info: redis::InfoDict = self.primary.query(&["INFO", "clients"]).await?;
            let clients: usize = info.get("connected_clients").context("Redis does not count its clients")?;
            ensure!(clients > 1, "this query is the only one");
            Ok(())
        })
        .await
    }
}
