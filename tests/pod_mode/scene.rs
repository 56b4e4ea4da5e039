//! A lab with an observer, and shorthand for the one lock that most tests need.

use std::ops::Deref;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tenure::api::{Reason, TermStatus};
use tenure_lab::{Controllers, Lab, Launcher};

use crate::observer::Observer;

pub const TENURE: &str = env!("CARGO_BIN_EXE_tenure");
pub const LOCK: &str = "leader";
pub const LABEL: &str = "lock.tenure.dev/leader";
pub const TOKEN: &str = "token.tenure.dev/leader";
pub const LEASE: Duration = Duration::from_secs(1);
/// Long enough for a term to have timed out, if it were going to.
pub const A_WHILE: Duration = Duration::from_millis(2500);
/// Longer than a test waits, so a grant under this lease did not wait for it.
pub const ENDLESS: u32 = 3600;

pub struct Scene {
    lab: Lab,
    observer: Observer,
}

impl Deref for Scene {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// The overlay for a pod that [`web_selector`] selects.
pub fn web_pod() -> Value {
    json!({"metadata": {"labels": {"app": "web"}}})
}

/// The part of a spec that chooses candidates by label.
pub fn web_selector() -> Value {
    json!({"pods": [], "selector": {"matchLabels": {"app": "web"}}})
}

impl Scene {
    pub async fn start() -> Result<Self> {
        Self::of(Lab::start(TENURE).await?).await
    }

    pub async fn of(lab: Lab) -> Result<Self> {
        Ok(Self { observer: Observer::start(&lab).await?, lab })
    }

    /// One controller, the Ready pods `a`, `b` and `c`, and the term of `a` on a lock with `settings`.
    pub async fn held(settings: Value) -> Result<(Self, Controllers, TermStatus)> {
        let scene = Self::start().await?;
        let (controllers, term) = scene.hold(scene.controllers(), settings).await?;
        Ok((scene, controllers, term))
    }

    /// Like [`held`](Self::held), with controllers of the test's choice.
    pub async fn hold(&self, launcher: Launcher<'_>, settings: Value) -> Result<(Controllers, TermStatus)> {
        self.ready_pods(&["a", "b", "c"]).await?;
        let controllers = launcher.start().await?;
        self.create(settings).await?;
        let term = self.wait_for_holder(LOCK, "a").await?;
        self.eventually("the first label", async || {
            ensure!(self.labelled(LOCK).await?.iter().any(|pod| pod == "a"));
            Ok(())
        })
        .await?;
        Ok((controllers, term))
    }

    /// Creates the lock for `a`, `b` and `c` with [`LEASE`], except where `settings` differ.
    pub async fn create(&self, mut settings: Value) -> Result<()> {
        let spec = settings.as_object_mut().context("settings are an object")?;
        spec.entry("pods").or_insert(json!(["a", "b", "c"]));
        spec.entry("leaseDurationSeconds").or_insert(LEASE.as_secs().into());
        self.create_lock(LOCK, settings).await.map(drop)
    }

    /// Waits until `pod` holds the lock, and alone has the label.
    pub async fn leader(&self, pod: &str) -> Result<TermStatus> {
        let term = self.wait_for_holder(LOCK, pod).await?;
        self.wait_for_labels(LOCK, &[pod]).await?;
        Ok(term)
    }

    /// Finishes the pod `from`, and waits until `to` leads.
    pub async fn pass(&self, from: &str, to: &str) -> Result<TermStatus> {
        self.finish_pod(from).await?;
        self.leader(to).await
    }

    /// Checks for a while that `term` stands, and then that its pod alone has the label.
    pub async fn keeps(&self, term: &TermStatus) -> Result<()> {
        self.term_lasts(LOCK, term, A_WHILE).await?;
        self.wait_for_labels(LOCK, &[&term.pod]).await
    }

    /// Checks for a while that nothing is granted after `term`.
    pub async fn grants_nothing_after(&self, term: &TermStatus) -> Result<()> {
        self.throughout(A_WHILE, "no grant", async || {
            ensure!(self.status(LOCK).await?.last_issued() == Some(term.token), "a token was issued");
            Ok(())
        })
        .await
    }

    /// Waits for `reason`, and checks that its message has all of `words`.
    pub async fn says(&self, reason: Reason, words: &[&str]) -> Result<()> {
        self.eventually(&format!("a message with {words:?}"), async || {
            let status = self.status(LOCK).await?;
            let mut conditions = status.conditions.iter().filter(|condition| condition.reason == reason);
            let said = conditions.any(|condition| words.iter().all(|word| condition.message.contains(word)));
            ensure!(said, "no condition with the reason {reason} has them");
            Ok(())
        })
        .await
    }

    /// Waits until the slot's key has the value of `term`, and returns that value.
    pub async fn wait_for_key(&self, term: &TermStatus) -> Result<String> {
        self.eventually("the term's key", async || {
            let value = self.redis.get(&self.key(LOCK, term.slot)).await?.context("there is no key")?;
            ensure!(value.ends_with(&format!(":{}", term.token)), "the value is {value}");
            Ok(value)
        })
        .await
    }

    /// Waits until the slot has no key.
    pub async fn wait_for_no_key(&self, slot: u8) -> Result<()> {
        self.eventually("the key to go", async || {
            ensure!(self.redis.get(&self.key(LOCK, slot)).await?.is_none(), "it is there");
            Ok(())
        })
        .await
    }

    /// Checks the promises over the whole test, and that the lock went to exactly `holders`, in turn.
    pub async fn verdict(&self, holders: &[&str]) -> Result<()> {
        let checked = self.observer.check(self).await.and_then(|mut history| {
            let seen = history.remove(LOCK).unwrap_or_default();
            ensure!(seen == holders, "the lock went to {seen:?}, not to {holders:?}");
            Ok(())
        });
        self.explain(checked).await
    }
}
