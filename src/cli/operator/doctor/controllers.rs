//! What the controller's Lease says about the replicas, and about Redis.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::ListParams;
use tenure_rules::{LeaseRecord, Peer};
use tokio::time::{Instant, sleep};

use super::finding::{Check, Finding, Level};
use super::setup::Setup;
use crate::api::DistributedLock;
use crate::api::names::{AUTHORITY_ANNOTATION, CONTROLLER_LEASE};
use crate::cli::operator::cluster::{Cluster, Failure};
use crate::cli::operator::output;
use crate::cluster::lease_view;

/// Long enough for a standby to take over, if the active has just gone.
const PATIENCE: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(200);

enum Sighting {
    NoLease,
    Still,
    Renewed(Box<LeaseRecord>),
}

pub async fn check(cluster: &Cluster, setup: &Setup, locks: &[DistributedLock]) -> Vec<Finding> {
    let lease = format!("the Lease {}/{CONTROLLER_LEASE}", setup.namespace);
    let revive = format!("see `kubectl -n {} describe pods` and {}", setup.namespace, setup.logs_command());
    let finding = match observe(cluster, setup).await {
        Ok(Sighting::Renewed(record)) => return judge(&record, setup, locks),
        Ok(Sighting::Still) => Check::Controllers.failure(
            format!("no replica is active: nothing renews {lease}"),
            format!("if Tenure is not installed, run `helm install`; otherwise {revive}"),
        ),
        Ok(Sighting::NoLease) => Check::Controllers.failure(
            format!("no controller has run here: {lease} does not exist"),
            match find_elsewhere(cluster).await {
                Some(namespace) => format!("one has run elsewhere: give --controller-namespace {namespace}"),
                None => format!(
                    "install the chart, or check --controller-namespace; if it is installed, {revive}"
                ),
            },
        ),
        Err(failure) => Check::Controllers.unread(&lease, &failure),
    };
    let redis = "only an active controller can tell whether it reaches Redis";
    vec![finding, Check::Redis.found(Level::Unknown, redis, "see the finding about the controllers")]
}

/// Watches for a renewal, which needs no trust in anyone's wall clock.
async fn observe(cluster: &Cluster, setup: &Setup) -> Result<Sighting, Failure> {
    let (leases, deadline) = (cluster.api::<Lease>(Some(&setup.namespace)), Instant::now() + PATIENCE);
    let (mut first, mut sighting) = (None, Sighting::Still);
    while Instant::now() < deadline {
        let Some(lease) = cluster.ask(leases.get_opt(CONTROLLER_LEASE)).await? else {
            return Ok(Sighting::NoLease);
        };
        let record = lease_view(&lease).record;
        let progress = record.as_ref().map(|record| (record.epoch, record.renewals));
        let moved = *first.get_or_insert(progress) != progress;
        if let Some(record) = record.filter(|record| moved && record.active.is_some()) {
            let reaches_redis = record.reach.store;
            sighting = Sighting::Renewed(Box::new(record));
            if reaches_redis {
                break;
            }
        }
        sleep(PAUSE).await;
    }
    Ok(sighting)
}

async fn find_elsewhere(cluster: &Cluster) -> Option<String> {
    let named = ListParams::default().fields(&format!("metadata.name={CONTROLLER_LEASE}"));
    let leases = cluster.ask(cluster.api::<Lease>(None).list(&named)).await.ok()?;
    leases.iter().find(|lease| lease.annotations().contains_key(AUTHORITY_ANNOTATION))?.namespace()
}

fn judge(record: &LeaseRecord, setup: &Setup, locks: &[DistributedLock]) -> Vec<Finding> {
    let name = |Peer { id, address, .. }: &Peer| address.as_ref().unwrap_or(id).clone();
    let active = record.active.as_ref().map_or_default(name);
    let standbys: Vec<_> = record.standbys.iter().map(name).collect();
    let replicas = if standbys.is_empty() {
        Check::Controllers.warning(
            format!("{active} is active and has no standby, so a restart or an outage of the API server ends Agent terms"),
            format!("set the chart value replicas to 2 or more; if it is, see `kubectl -n {} get pods`", setup.namespace),
        )
    } else {
        Check::Controllers.ok(format!("{active} is active; standing by: {}", standbys.join(", ")))
    };
    let redis = if record.reach.store {
        Check::Redis.ok("the active controller writes to Redis")
    } else {
        Check::Redis.failure(
            "the active controller cannot write to Redis, so no shared key is granted, and terms would not outlast an outage of the API server",
            format!("start Redis, or mend its URL, password or CA; {} gives the error", setup.logs_command()),
        )
    };
    [replicas, redis].into_iter().chain(quarantine(record, setup, locks)).collect()
}

/// Every new installation starts in quarantine, which matters only to the Agent terms that it covers.
fn quarantine(record: &LeaseRecord, setup: &Setup, locks: &[DistributedLock]) -> Option<Finding> {
    let quarantine = record.quarantine?;
    let terms =
        locks.iter().filter(|lock| setup.serves(lock)).flat_map(|lock| &lock.status).flat_map(|it| &it.terms);
    let covered = terms.filter(|term| term.agent.is_some() && quarantine.covers.includes(term.token)).count();
    (covered > 0).then(|| {
        Check::Controllers.warning(
            format!(
                "the active is in quarantine for another {}: if an agent from before it is silent, its term does \
                 not time out (Agent terms from before it: {covered})",
                output::roughly(quarantine.remaining)
            ),
            "none is needed while those agents are connected; for one that is dead, use `tenure release`",
        )
    })
}
