//! One lock, with its terms and candidates.

use std::fmt::Write;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use serde::Serialize;
use tenure_rules::Pod;

use super::candidates::{self, Candidate};
use crate::api::{DistributedLock, LockStatus, Mode, Selector};
use crate::cli::operator::cluster::{Cluster, Failure};
use crate::cli::operator::mirror::{self, Mirror};
use crate::cli::operator::output::{self, Columns, Format, NONE};
use crate::cluster::PodObject;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    lock: DistributedLock,
    /// Absent if the user may not list pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    candidates: Option<Vec<Candidate>>,
}

pub async fn show(cluster: &Cluster, name: &str, format: Option<Format>, watch: bool) -> Result<()> {
    let lock = cluster.lock(name).await?;
    // A watch takes every pod, because the selector may change.
    let mut pods = read_pods(cluster, lock.spec.selector.as_ref().filter(|_| !watch)).await?;
    if !watch {
        output::print(&Report::new(&lock, pods.as_ref()).render(format)?)?;
        return Ok(());
    }
    let mut locks = Mirror::start(cluster, cluster.locks(), mirror::named(name)).await?;
    let mut shown = None;
    loop {
        let lock = locks.objects().next().with_context(|| format!("lock {name} has been deleted"))?;
        let report = Report::new(lock, pods.as_ref());
        // Most changes of pods have no bearing on this lock.
        let facts = Some(serde_json::to_value(&report)?);
        let gap = if shown.is_some() && format.is_none() { "\n---\n" } else { "" };
        if facts != shown && !output::print(&format!("{gap}{}", report.render(format)?))? {
            return Ok(());
        }
        shown = facts;
        tokio::select! {
            changes = locks.changes() => drop(changes?),
            Some(changes) = async { Some(pods.as_mut()?.changes().await) } => drop(changes?),
        }
    }
}

async fn read_pods(cluster: &Cluster, selector: Option<&Selector>) -> Result<Option<Mirror<PodObject>>> {
    let filter = selector.map(selector_text).transpose()?;
    let config = kube::runtime::watcher::Config { label_selector: filter, ..Default::default() };
    match Mirror::start(cluster, cluster.api(Some(cluster.namespace())), config).await {
        Err(failure @ Failure::Forbidden(_)) => {
            output::note(&format!("The candidates are left out: {failure}"));
            Ok(None)
        }
        pods => Ok(Some(pods?)),
    }
}

/// The selector as `kubectl -l` takes it.
fn selector_text(selector: &Selector) -> Result<String> {
    let standard: LabelSelector = serde_json::from_value(serde_json::to_value(selector)?)?;
    Ok(kube::core::Selector::try_from(standard)?.to_string())
}

impl Report {
    fn new(lock: &DistributedLock, pods: Option<&Mirror<PodObject>>) -> Self {
        let pods = pods.map(|pods| pods.objects().map(|pod| Pod::clone(&pod.value)).collect::<Vec<_>>());
        let status = lock.status.clone().unwrap_or_default();
        let candidates = pods.map(|pods| candidates::of(&lock.spec, &status, &pods));
        let mut lock = lock.clone();
        lock.metadata.managed_fields = None;
        Self { lock, candidates }
    }

    fn render(&self, format: Option<Format>) -> Result<String> {
        if let Some(format) = format {
            return format.document(self);
        }
        let status = self.lock.status.clone().unwrap_or_default();
        let mut text = Columns::default().align(self.summary(&status)?.iter().map(|(key, it)| [key, it]));
        let terms = status.terms.iter().map(|term| {
            [
                term.slot.to_string(),
                term.pod.to_string(),
                term.node.as_deref().unwrap_or(NONE).to_owned(),
                term.token.to_string(),
                term.state.to_string(),
                output::age(term.acquired_at),
            ]
        });
        text += &section(["SLOT", "HOLDER", "NODE", "TOKEN", "STATE", "AGE"], terms);
        let members = status.members.iter().filter(|_| self.lock.spec.mode == Mode::Keys).map(|member| {
            [
                member.agent.to_string(),
                member.pod.to_string(),
                member.node.as_deref().unwrap_or(NONE).to_owned(),
                format!("{}s", member.lease_duration_seconds),
            ]
        });
        text += &section(["MEMBER", "POD", "NODE", "LEASE"], members);
        let candidates = self.candidates.iter().flatten().map(|candidate| {
            [
                candidate.pod.to_string(),
                candidate.node.as_deref().unwrap_or(NONE).to_owned(),
                candidate.priority.map_or(NONE.to_owned(), |priority| priority.to_string()),
                candidate.state.to_string(),
                candidate.message.clone(),
            ]
        });
        Ok(text + &section(["CANDIDATE", "NODE", "PRIORITY", "STATE", "WHY"], candidates))
    }

    fn summary(&self, status: &LockStatus) -> Result<Vec<(String, String)>> {
        let Self { lock: lock @ DistributedLock { spec, .. }, .. } = self;
        let mut settings = format!("mode {}, lease {}s", spec.mode, spec.lease_duration_seconds);
        if spec.mode != Mode::Keys {
            write!(settings, ", slots {}", spec.slots)?;
        }
        if spec.preempt {
            settings += ", preempt";
        }
        if let Some(key) = &spec.shared_key {
            write!(settings, ", shared key {key}")?;
        }
        let mut lines = Vec::new();
        let mut add = |key: &str, text: String| lines.push((format!("{key}:"), output::plain(&text)));
        add("Lock", format!("{}/{}", lock.namespace().unwrap_or_default(), lock.name_any()));
        add("Settings", settings);
        if let Some(selector) = &spec.selector {
            add("Selector", selector_text(selector)?);
        }
        for it in &status.conditions {
            let age = output::age(it.last_transition_time);
            add(
                &format!("{:?}", it.kind),
                format!("{:?} for {age} ({}): {}", it.status, it.reason, it.message),
            );
        }
        if !status.members.is_empty() && spec.mode != Mode::Keys {
            let pods: Vec<_> = status.members.iter().map(|member| &*member.pod).collect();
            add("Members", format!("{} (their agents can get the lock with no API write)", pods.join(", ")));
        }
        for (request, refused) in
            [("Handover", &status.refused_handover), ("Release", &status.refused_release)]
        {
            if let Some(refused) = refused {
                add(request, format!("{} was refused: {}", refused.request, refused.message));
            }
        }
        if Some(status.observed_generation) != lock.metadata.generation {
            add("Warning", "no controller has seen this spec yet: if that lasts, run `tenure doctor`".into());
        }
        Ok(lines)
    }
}

/// A table after an empty line; nothing if it has no rows.
fn section<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    if rows.len() == 1 { String::new() } else { format!("\n{}", Columns::default().align(rows)) }
}
