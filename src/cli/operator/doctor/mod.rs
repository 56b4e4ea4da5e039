//! `tenure doctor`

mod ca;
mod controllers;
mod crd;
mod finding;
mod locks;
mod rbac;
mod setup;

use std::process::ExitCode;

use anyhow::Result;
use kube::Api;
use kube::core::DeserializeGuard;

use super::cluster::{Cluster, Connection, Failure};
use super::mirror::{self, Mirror};
use super::output::{self, Format};
use crate::api::DistributedLock;
use crate::naming::{namespace_name, object_name};
use finding::{Check, Finding, Level};
use setup::Setup;

const INCOMPLETE: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Check only the locks of this namespace [default: all that you may list]
    #[arg(short, long, env = "TENURE_NAMESPACE", value_parser = namespace_name)]
    namespace: Option<String>,
    /// The namespace that Tenure is installed in.
    #[arg(long, env = "TENURE_CONTROLLER_NAMESPACE", value_name = "NAMESPACE", value_parser = namespace_name, default_value = "tenure-system")]
    controller_namespace: String,
    /// The controller's service account [default: that of the Deployment `tenure`, or else `tenure`]
    #[arg(long, env = "TENURE_SERVICE_ACCOUNT", value_name = "NAME", value_parser = object_name)]
    service_account: Option<String>,
    /// The controller's --installation [default: that of the Deployment `tenure`, or else the UID of its namespace]
    #[arg(long, env = "TENURE_INSTALLATION", value_name = "ID")]
    installation: Option<String>,
    /// How long a lock may be without a status or a holder before that is a failure.
    #[arg(long, env = "TENURE_STUCK_AFTER", value_name = "DURATION", default_value = "1m")]
    stuck_after: humantime::Duration,
    /// Count warnings as failures.
    #[arg(long, env = "TENURE_STRICT", value_parser = clap::builder::BoolishValueParser::new())]
    strict: bool,
    /// Print every finding as data.
    #[arg(short, long, env = "TENURE_OUTPUT", value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.connection.open(args.namespace.clone()).await?;
    // Without this, every check would report the same thing.
    cluster.ask(cluster.client.apiserver_version()).await?;
    let setup =
        Setup::read(&cluster, args.controller_namespace, args.service_account, args.installation).await;
    let (locks, unread) = read_locks(&cluster, args.namespace.is_some()).await;
    let (crd, controllers, rbac, ca) = tokio::join!(
        crd::check(&cluster),
        controllers::check(&cluster, &setup, &locks),
        rbac::check(&cluster, &setup, &locks),
        ca::check(&cluster, &setup, &locks),
    );
    let mut findings: Vec<_> = [vec![crd], controllers, rbac, ca, unread].into_iter().flatten().collect();
    findings.extend(locks::check(&setup, &locks, args.stuck_after.into()));
    findings.sort_by_key(|finding| (finding.check, finding.level));

    output::print(&match args.output {
        Some(format) => format.document(&findings)?,
        None => finding::render(&findings),
    })?;
    let found = |level| findings.iter().any(|finding| finding.level == level);
    Ok(if found(Level::Failure) || (args.strict && found(Level::Warning)) {
        ExitCode::FAILURE
    } else if found(Level::Unknown) {
        INCOMPLETE.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// The locks that can be read, and findings about those that cannot.
async fn read_locks(cluster: &Cluster, one_namespace: bool) -> (Vec<DistributedLock>, Vec<Finding>) {
    let list = async |scope| {
        let api: Api<DeserializeGuard<DistributedLock>> = cluster.api(scope);
        Mirror::start(cluster, api, mirror::cached()).await
    };
    let (mut locks, mut findings) = (Vec::new(), Vec::new());
    let mut listed = list(one_namespace.then(|| cluster.namespace())).await;
    if let (Err(failure @ Failure::Forbidden(_)), false) = (&listed, one_namespace) {
        findings
            .push(Check::Locks.unread(&format!("locks outside namespace {}", cluster.namespace()), failure));
        listed = list(Some(cluster.namespace())).await;
    }
    match &listed {
        Err(failure) => findings.push(Check::Locks.unread("the locks", failure)),
        // The namespace may be mistyped.
        Ok(listed) if one_namespace && listed.objects().next().is_none() => {
            findings.push(Check::Locks.ok(format!("there are none in namespace {}", cluster.namespace())));
        }
        Ok(_) => {}
    }
    for lock in listed.iter().flat_map(Mirror::objects) {
        match &lock.0 {
            Ok(lock) => locks.push(lock.clone()),
            Err(invalid) => findings.push(Check::Locks.failure(
                format!("{} cannot be decoded: {invalid}", locks::name(&invalid.metadata)),
                "use a tenure of the controller's version; if this is one, delete the lock and create it again",
            )),
        }
    }
    (locks, findings)
}
