//! `tenure handover`

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::cluster::{Cluster, Connection, Failure};
use super::mirror::{self, Mirror};
use super::output;
use crate::api::names::{HANDOVER_ANNOTATION, Handover};
use crate::api::{ConditionType, DistributedLock, LockStatus, Mode, Reason, TermState, TermStatus};
use crate::naming::{lock_name, namespace_name, object_name};

#[derive(clap::Args)]
pub struct Args {
    /// The lock.
    #[arg(value_parser = lock_name)]
    lock: String,
    /// The pod that is to hold next [default: the best other candidate]
    #[arg(long, env = "TENURE_TO", value_name = "POD", value_parser = object_name)]
    to: Option<String>,
    /// The holder whose term is to end. Needed when several slots are held. If this pod is not a holder,
    /// the command fails and changes nothing.
    #[arg(long, env = "TENURE_FROM", value_name = "POD", value_parser = object_name)]
    from: Option<String>,
    /// How long to wait for the successor. A request that the controller has not taken up by then is withdrawn.
    #[arg(long, env = "TENURE_TIMEOUT", value_name = "DURATION", default_value = "2m")]
    timeout: humantime::Duration,
    /// The namespace [default: that of the context]
    #[arg(short, long, env = "TENURE_NAMESPACE", value_parser = namespace_name)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.connection.open(args.namespace).await?;
    let before = cluster.lock(&args.lock).await?;
    let term = choose_term(&before, args.from.as_deref())?;
    let request = Handover { token: term.token, to: args.to.map(Into::into) };
    let mut attempt = Attempt { cluster, before, term, request, begun: false };

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let why = tokio::select! {
        successor = attempt.carry_out() => return attempt.report(successor?.as_ref()),
        () = tokio::time::sleep(args.timeout.into()) => format!("gave up after {}", args.timeout),
        _ = interrupt.recv() => "interrupted".to_owned(),
        _ = terminate.recv() => "terminated".to_owned(),
    };
    if attempt.begun {
        bail!("{why}; the handover goes on: follow it with `tenure status {} --watch`", args.lock);
    }
    attempt.withdraw().await.with_context(|| why.clone())?;
    bail!("{why}; no controller was seen to take the request up, so it is withdrawn: run `tenure doctor`")
}

fn choose_term(lock: &DistributedLock, from: Option<&str>) -> Result<TermStatus> {
    let (name, status) = (lock.name_any(), status_of(lock));
    let holders = status.terms.iter().map(|term| &*term.pod).collect::<Vec<_>>().join(", ");
    let term = match (&status.terms[..], from) {
        ([], _) => {
            bail!("nobody holds lock {name}, so there is nothing to hand over: {}", held_message(&status))
        }
        (terms, Some(from)) => (terms.iter().find(|term| *term.pod == *from))
            .with_context(|| format!("pod {from} does not hold lock {name}: give --from one of {holders}"))?,
        ([term], None) => term,
        (_, None) => bail!("lock {name} has several holders: give --from one of {holders}"),
    };
    ensure!(
        term.state == TermState::Active,
        "the term of {} is ending already: follow it with `tenure status {name} --watch`",
        term.pod
    );
    Ok(term.clone())
}

fn status_of(lock: &DistributedLock) -> LockStatus {
    lock.status.clone().unwrap_or_default()
}

fn held_message(status: &LockStatus) -> String {
    let held = status.condition(ConditionType::Held);
    output::plain(held.map_or("no controller has served it; run `tenure doctor`", |held| &held.message))
}

struct Attempt {
    cluster: Cluster,
    /// The lock just before the request.
    before: DistributedLock,
    term: TermStatus,
    request: Handover,
    /// Status has shown that the term is ending.
    begun: bool,
}

impl Attempt {
    /// Returns the successor's term; `None` if that was over before it could be seen.
    async fn carry_out(&mut self) -> Result<Option<TermStatus>> {
        self.ask().await?;
        let TermStatus { pod, token, .. } = &self.term;
        output::note(&format!("Asked to end the term of {pod} (token {token})."));
        let unseen = "the handover was asked for, but its result cannot be seen";
        let (mut locks, mut said) = (self.watch().await.context(unseen)?, String::new());
        loop {
            let status = status_of(self.same_lock(locks.objects().next())?);
            if let Some(refusal) = self.refusal(&status) {
                self.withdraw().await.with_context(|| format!("refused: {refusal}"))?;
                bail!("refused, and {} stays the holder: {refusal}", self.term.pod);
            }
            let state = status.terms.iter().find(|it| it.token == self.term.token).map(|it| it.state);
            let before = status_of(&self.before);
            if state.is_none() {
                let successor = self.successor(&status, &before);
                if successor.is_some()
                    || (self.before.spec.slots == 1 && status.transitions > before.transitions)
                {
                    return Ok(successor.cloned());
                }
            }
            if state != Some(TermState::Active) {
                self.begun = true;
                let progress = self.progress(&status, state.is_some());
                if progress != said {
                    output::note(&progress);
                    said = progress;
                }
            }
            locks.changes().await.context(unseen)?;
        }
    }

    /// Sets the annotation. The write names the version that was read, so it replaces nobody's request.
    async fn ask(&mut self) -> Result<()> {
        let (name, request) = (self.before.name_any(), self.request.to_string());
        loop {
            if self.refusal(&status_of(&self.before)).is_some() {
                self.before = self.clear_earlier_refusal().await?;
            }
            self.check_that_the_way_is_clear()?;
            let patch = Patch::Merge(json!({"metadata": {
                "resourceVersion": self.before.resource_version(),
                "annotations": {HANDOVER_ANNOTATION: request},
            }}));
            match self.cluster.ask(self.cluster.locks().patch(&name, &PatchParams::default(), &patch)).await {
                Err(Failure::Conflict(_)) => {}
                Err(failure @ Failure::Unreachable { .. }) => {
                    bail!("the request may have been made, so see `tenure status {name}`: {failure}")
                }
                written => return Ok(written.map(drop)?),
            }
            let reread = self.cluster.lock(&name).await?;
            self.before = self.same_lock(Some(&reread))?.clone();
        }
    }

    fn check_that_the_way_is_clear(&self) -> Result<()> {
        let status = status_of(&self.before);
        let is_running = |token| status.terms.iter().any(|term| term.token == token);
        ensure!(is_running(self.term.token), "the term of {} has just ended by itself", self.term.pod);
        let refused = status.refused_handover.as_ref().map(|refused| &refused.request);
        let standing = self.before.annotations().get(HANDOVER_ANNOTATION).filter(|it| Some(*it) != refused);
        match standing.and_then(|text| Handover::parse(text)) {
            Some(other) if other != self.request && is_running(other.token) => bail!(
                "the handover {other} is under way: wait for it, or remove the lock's annotation {HANDOVER_ANNOTATION}"
            ),
            _ => Ok(()),
        }
    }

    /// Status keeps a refusal until the annotation changes, so the same request must be withdrawn before it is
    /// repeated.
    async fn clear_earlier_refusal(&self) -> Result<DistributedLock> {
        self.withdraw().await?;
        let mut locks = self.watch().await?;
        loop {
            let lock = self.same_lock(locks.objects().next())?;
            if self.refusal(&status_of(lock)).is_none() {
                return Ok(lock.clone());
            }
            locks.changes().await?;
        }
    }

    /// Removes the annotation, if it still has this request.
    async fn withdraw(&self) -> Result<()> {
        let pointer = format!("/metadata/annotations/{}", HANDOVER_ANNOTATION.replace('/', "~1"));
        let patch = Patch::<()>::Json(serde_json::from_value(json!([
            {"op": "test", "path": pointer, "value": self.request.to_string()},
            {"op": "remove", "path": pointer},
        ]))?);
        let (locks, name) = (self.cluster.locks(), self.before.name_any());
        let remove = async {
            match locks.patch(&name, &PatchParams::default(), &patch).await {
                // The patch's `test` failed: the annotation is gone, or holds another request.
                Err(kube::Error::Api(status)) if status.is_invalid() => Ok(()),
                written => written.map(drop),
            }
        };
        let cure =
            || format!("the request may still stand: remove the lock's annotation {HANDOVER_ANNOTATION}");
        self.cluster.ask(remove).await.with_context(cure)
    }

    async fn watch(&self) -> Result<Mirror<DistributedLock>, Failure> {
        Mirror::start(&self.cluster, self.cluster.locks(), mirror::named(&self.before.name_any())).await
    }

    fn same_lock<'a>(&self, lock: Option<&'a DistributedLock>) -> Result<&'a DistributedLock> {
        let same = lock.filter(|lock| lock.uid() == self.before.uid());
        same.ok_or_else(|| anyhow!("lock {} has been deleted", self.before.name_any()))
    }

    fn refusal(&self, status: &LockStatus) -> Option<String> {
        let refused = status.refused_handover.as_ref().filter(|it| it.request == self.request.to_string());
        refused.map(|refused| output::plain(&refused.message))
    }

    /// Other slots may change hands meanwhile, so the wanted pod counts first, then the freed slot.
    fn successor<'a>(&self, status: &'a LockStatus, before: &LockStatus) -> Option<&'a TermStatus> {
        let last_issued = before.last_issued();
        let granted = status.terms.iter().filter(|term| Some(term.token) > last_issued);
        let rank =
            |term: &&TermStatus| (Some(&term.pod) == self.request.to.as_ref(), term.slot == self.term.slot);
        let was_free = |slot| before.terms.iter().all(|term| term.slot != slot);
        granted.filter(|term| rank(term) > (false, false) || was_free(term.slot)).max_by_key(rank)
    }

    fn progress(&self, status: &LockStatus, ending: bool) -> String {
        let pod = &self.term.pod;
        let held = status.condition(ConditionType::Held).filter(|held| held.reason != Reason::Granted);
        match (held, ending, self.before.spec.mode) {
            (Some(held), ..) => format!("Waiting ({}): {}", held.reason, held.message),
            (None, true, Mode::Agent) => format!("Waiting: {pod} is draining."),
            (None, true, Mode::Pod) => format!("Waiting: {pod} must see that its label is off."),
            (None, false, _) => format!("Waiting: the term of {pod} has ended, and its slot is free."),
        }
    }

    fn report(&self, successor: Option<&TermStatus>) -> Result<ExitCode> {
        let (lock, from) = (self.before.name_any(), &self.term.pod);
        let Some(TermStatus { pod, token, slot, .. }) = successor else {
            ensure!(
                self.request.to.is_none(),
                "the term of {from} has ended, and so has the next: the lock's Events say whose that was"
            );
            output::print(&format!("{from} has handed {lock} over, and the next term has ended already.\n"))?;
            return Ok(ExitCode::SUCCESS);
        };
        ensure!(
            self.request.to.as_ref().map_or(pod != from, |to| pod == to),
            "the term of {from} has ended, but the successor dropped out meanwhile and {pod} was granted the \
             lock: see `tenure status {lock}`"
        );
        let slot = if self.before.spec.slots == 1 { String::new() } else { format!("slot {slot} of ") };
        output::print(&format!("{pod} holds {slot}{lock} with token {token}.\n"))?;
        Ok(ExitCode::SUCCESS)
    }
}
