//! `tenure release`

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;

use super::cluster::{Cluster, Connection};
use super::output;
use super::request::{Request, status_of};
use crate::api::names::{RELEASE_ANNOTATION, Release};
use crate::api::{AgentId, DistributedLock, LockStatus, NodeName};
use crate::naming::{lock_name, namespace_name, object_name};

#[derive(clap::Args)]
pub struct Args {
    /// The lock.
    #[arg(value_parser = lock_name)]
    lock: String,
    /// The holder or member that is dead [default: the only holder]
    #[arg(long, env = "TENURE_POD", value_name = "POD", value_parser = object_name)]
    pod: Option<String>,
    /// Accept that two holders work at once if the pod is alive after all. Without this, the command names the pod and
    /// the risk, and fails.
    #[arg(long)]
    force: bool,
    /// How long to wait for the controller, which first waits out one lease.
    #[arg(long, env = "TENURE_TIMEOUT", value_name = "DURATION", default_value = "2m")]
    timeout: humantime::Duration,
    /// The namespace [default: that of the context]
    #[arg(short, long, env = "TENURE_NAMESPACE", value_parser = namespace_name)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

/// A term or a member, as status names it.
struct Target {
    release: Release,
    node: Option<NodeName>,
    agent: Option<AgentId>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.connection.open(args.namespace).await?;
    let lock = cluster.lock(&args.lock).await?;
    let targets = choose(&lock, args.pod.as_deref())?;
    let (pod, node) = (&targets[0].release.pod, targets[0].node.as_deref().unwrap_or(output::NONE));
    output::note(&format!(
        "This takes your word that pod {pod} on node {node} is dead. If it is only cut off, it goes on working \
         beside the next holder, and only a store that checks fencing tokens refuses its writes."
    ));
    ensure!(
        args.force,
        "nothing is changed: to move a live holder use `tenure handover`; for a dead one, make sure that the pod or its node is off, then add --force"
    );

    let late = format!(
        "gave up after {}, and the request stands: see {} and `tenure doctor`",
        args.timeout,
        output::status_command(&lock)
    );
    tokio::time::timeout(args.timeout.into(), release_any(&cluster, &lock, &targets))
        .await
        .context(late)??;
    output::print(&format!("{} no longer waits for {}.\n", args.lock, output::plain(pod)))?;
    Ok(ExitCode::SUCCESS)
}

/// The terms, then the members.
fn targets_in(status: &LockStatus) -> impl Iterator<Item = Target> {
    let terms = status.terms.iter().map(|it| (it.token, &it.pod, &it.node, it.agent.as_ref()));
    let members = status.members.iter().map(|it| (it.binding.as_token(), &it.pod, &it.node, Some(&it.agent)));
    terms.chain(members).map(|(number, pod, node, agent)| Target {
        release: Release { number, pod: pod.clone() },
        node: node.clone(),
        agent: agent.cloned(),
    })
}

/// One target for each process of the pod; never none.
fn choose(lock: &DistributedLock, pod: Option<&str>) -> Result<Vec<Target>> {
    let (name, status) = (lock.name_any(), status_of(lock));
    let pods: BTreeSet<_> = targets_in(&status).map(|it| output::plain(&it.release.pod)).collect();
    ensure!(!pods.is_empty(), "lock {name} has no holder and no member, so there is nothing to release");
    let choices = Vec::from_iter(pods).join(", ");
    let pod = match (pod, &status.terms[..]) {
        (Some(pod), _) => pod,
        (None, [term]) => &term.pod,
        (None, _) => bail!("say which pod is dead: give --pod one of {choices}"),
    };
    let mut agents = BTreeSet::new();
    let targets: Vec<_> =
        targets_in(&status).filter(|it| *it.release.pod == *pod && agents.insert(it.agent.clone())).collect();
    ensure!(
        !targets.is_empty(),
        "pod {pod} is no holder or member of lock {name}: give --pod one of {choices}"
    );
    Ok(targets)
}

/// A live process can share a pod with the dead one, so a refusal is not the last word.
async fn release_any(cluster: &Cluster, lock: &DistributedLock, targets: &[Target]) -> Result<()> {
    let mut last_refusal = String::new();
    for target in targets {
        let mut request = Request {
            cluster: cluster.clone(),
            before: lock.clone(),
            annotation: RELEASE_ANNOTATION,
            value: target.release.to_string(),
            refused: |status| status.refused_release.as_ref(),
        };
        request.make(|_| Ok(())).await?;
        let refusal = await_outcome(&request, target).await?;
        request.withdraw().await?;
        match refusal {
            Some(refusal) => last_refusal = refusal,
            None => return Ok(()),
        }
    }
    bail!("refused: {last_refusal}")
}

/// Returns why the request was refused, or `None` once status no longer names its target.
async fn await_outcome(request: &Request, target: &Target) -> Result<Option<String>> {
    let unseen = "the release was asked for, but its result cannot be seen";
    let mut locks = request.watch().await.context(unseen)?;
    loop {
        let status = status_of(request.same_lock(locks.objects().next())?);
        if let Some(refusal) = request.refusal(&status) {
            return Ok(Some(refusal));
        }
        if targets_in(&status).all(|it| it.release != target.release) {
            let lives_on = target.agent.is_some() && targets_in(&status).any(|it| it.agent == target.agent);
            return Ok(
                lives_on.then(|| "the lock has changed meanwhile: look at its status again".to_owned())
            );
        }
        locks.changes().await.context(unseen)?;
    }
}
