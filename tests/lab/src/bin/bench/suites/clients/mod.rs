//! The Python, Go and Java clients, each worked by its driver through a real sidecar.

mod crew;
mod failover;
mod rates;
mod replicated;
mod succession;

use std::process::Command;

use anyhow::{Context, Result};
use tenure_lab::{Controllers, Lab, Launcher, Sidecar, repository};

use self::replicated::Replicated;
use crate::Bench;
use crate::keys::{self, LOCK};

pub async fn run(bench: &Bench) -> Result<()> {
    // An old driver would measure an old client.
    let build = Command::new(repository().join("scripts/drivers"));
    tenure_lab::run(build, "").await?.success().context("scripts/drivers failed")?;

    // The failovers get an installation of their own, so that no proxy slows the other's Redis.
    // Both start at once, because a new one grants no key for several seconds.
    let lab = bench.lab().await?;
    let other_lab = Lab::on(lab.plane.clone(), &bench.tenure).await?;
    let redis = Replicated::start().await?;
    let other_launcher = other_lab.controllers().store(&["--redis-url", &redis.url()]);
    let ((controllers, sidecar), (other_controllers, other_sidecar)) =
        tokio::try_join!(install(&lab, lab.controllers()), install(&other_lab, other_launcher))?;

    failover::run(bench, &other_lab, &other_sidecar, redis).await?;
    drop((other_sidecar, other_controllers));
    rates::run(bench, &lab, &sidecar).await?;
    succession::run(bench, &lab, &controllers).await
}

/// Two replicas, a Keys lock, and the sidecar of a pod that may use it.
async fn install(lab: &Lab, launcher: Launcher<'_>) -> Result<(Controllers, Sidecar)> {
    let controllers = launcher.replicas(2).start().await?;
    let (_, files) = keys::tenure(lab, &controllers).await?;
    let installed = lab.with_installed_binary().await?;
    let sidecar = installed.sidecar(LOCK, &files, &controllers.addresses(), &[]).await?;
    Ok((controllers, sidecar))
}
