//! A quarantine lasts for half an hour, but each kind of proof ends the wait.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::DeleteParams;
use serde_json::json;
use tenure::api::Reason;
use tenure::api::names::{CONTROLLER_LEASE, termination_line};
use tenure_lab::{Lab, Process, run};
use tenure_rules::{Coverage, Peer, ReplicaPod};

use crate::world::{LOCK, OVER_A_LEASE, TENURE, World};

/// Every replica has crashed, and the holder `a` has vanished with its pod. New replicas keep `b` waiting.
struct Stuck {
    world: World,
    /// One of those that crashed.
    earlier: Peer,
    _b: Process,
}

impl Stuck {
    async fn start() -> Result<Self> {
        let mut world = World::with(json!({}), |launcher| launcher.replicas(2).in_pods()).await?;
        let (a, mark) = world.holder("a", &[], "work").await?;
        world.wait_for_labels(LOCK, &["a"]).await?;
        // Until the active has recorded which terms it found, the quarantine of a new installation covers them all.
        let recorded = async || {
            let record = world.authority().await?;
            ensure!(record.quarantine.is_none_or(|it| it.covers != Coverage::EveryTerm), "it has not");
            record.active.context("there is no active")
        };
        let earlier = world.eventually("the active to narrow its quarantine", recorded).await?;
        world.controllers.iter().for_each(|replica| replica.process.kill());
        a.terminate().await?;
        world.gone(&mark).await?;
        world.force_delete_pod("a").await?;

        let successors = world.controllers().replicas(2).in_pods().start().await?;
        let crashed = std::mem::replace(&mut world.controllers, successors);
        let b = world.run("b", &[], "work").await?;
        let cure = format!("tenure release {LOCK} -n {} --pod a --force", world.namespace);
        world
            .eventually("status to offer a cure", async || {
                let awaited = world.wait_for_reason(LOCK, Reason::AwaitingProof).await?;
                ensure!(awaited.message.contains(&cure), "{}", awaited.message);
                Ok(())
            })
            .await?;
        drop(crashed);
        Ok(Self { world, earlier, _b: b })
    }

    fn earlier_pod(&self) -> Result<&ReplicaPod> {
        self.earlier.pod.as_ref().context("the Lease does not name the replica's pod")
    }

    /// With proof, the lock would move after the last pledge and one lease.
    async fn stays_stuck(&self) -> Result<()> {
        let nobody_works = async || {
            ensure!(self.world.marks()?.iter().all(|mark| mark.pod == "a"), "b works");
            Ok(())
        };
        self.world.throughout(OVER_A_LEASE + Duration::from_secs(3), "the lock to wait", nobody_works).await
    }
}

#[tokio::test]
async fn the_kubelets_report_that_a_replicas_pod_has_finished_ends_the_wait() -> Result<()> {
    let stuck = Stuck::start().await?;
    stuck.world.system().fail_pod(&stuck.earlier_pod()?.name, "").await?;
    stuck.world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn a_restarted_container_ends_the_wait_only_if_its_last_message_names_the_replica() -> Result<()> {
    let stuck = Stuck::start().await?;
    let (system, pod) = (stuck.world.system(), &stuck.earlier_pod()?.name);
    system.restart_container(pod, &termination_line(&"another".into())).await?;
    stuck.stays_stuck().await?;
    system.restart_container(pod, &termination_line(&stuck.earlier.id.as_str().into())).await?;
    stuck.world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn a_replicas_node_ends_the_wait_when_it_is_out_of_service_and_not_when_its_pod_is_deleted()
-> Result<()> {
    let stuck = Stuck::start().await?;
    let ReplicaPod { name, node, .. } = stuck.earlier_pod()?;
    stuck.world.set_node_ready(node, false).await?;
    stuck.world.system().force_delete_pod(name).await?;
    stuck.stays_stuck().await?;
    stuck.world.put_out_of_service(node).await?;
    stuck.world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn the_holders_node_ends_the_wait_when_it_is_out_of_service() -> Result<()> {
    let stuck = Stuck::start().await?;
    stuck.world.put_out_of_service(&stuck.world.node).await?;
    stuck.world.takes_over("b").await.map(drop)
}

#[tokio::test]
async fn the_cure_that_status_offers_ends_the_wait_and_leaves_an_event() -> Result<()> {
    let stuck = Stuck::start().await?;
    let world = &stuck.world;
    let advice = world.wait_for_reason(LOCK, Reason::AwaitingProof).await?.message;
    let mut cure = world.tenure();
    cure.args(advice.split('`').nth(1).context("there is no command")?.split(' ').skip(1));
    let outcome = run(cure, "").await?;
    ensure!(outcome.stderr.contains("goes on working beside the next holder"), "{outcome:?}");
    outcome.success()?;
    world.takes_over("b").await?;
    world.wait_for_event(LOCK, "ForcedRelease").await.map(drop)
}

#[tokio::test]
async fn the_locks_of_an_installation_are_served_by_another_only_once_it_no_longer_exists() -> Result<()> {
    // The Leases of other tests would count as traces of the installation.
    let mut world = World::on(Lab::private(TENURE).await?, json!({}), |launcher| launcher).await?;
    let (a, _) = world.holder("a", &[], "work").await?;
    a.terminate().await?;
    world.wait_for_reason(LOCK, Reason::Idle).await?;
    world.controllers[0].process.terminate().await?;

    let first_ca = world.ca_certificate().await?;
    let reinstalled = Lab::on(world.plane.clone(), TENURE).await?;
    world.controllers = reinstalled.controllers().watch(&[&world.namespace]).start().await?;
    let still_the_first = async || {
        ensure!(world.status(LOCK).await?.installation.as_ref() == Some(&world.installation), "it is taken");
        Ok(())
    };
    world.throughout(OVER_A_LEASE, "the lock to stay with its installation", still_the_first).await?;

    world.leases().delete(CONTROLLER_LEASE, &DeleteParams::default()).await?;
    world.system().remove_namespace().await?;
    world.controllers[0].process.terminate().await?;
    world.controllers[0].process.restart()?;
    let served =
        |status: tenure::api::LockStatus| status.installation.filter(|it| *it == reinstalled.installation);
    world.wait_for_status(LOCK, "the lock to be served again", served).await?;
    let replaced = async || {
        ensure!(world.ca_certificate().await? != first_ca, "it is the old one");
        Ok(())
    };
    world.eventually("the new installation's CA", replaced).await?;
    let _b = world.run("b", &[], "work").await?;
    world.takes_over("b").await.map(drop)
}
