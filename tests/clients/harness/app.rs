//! An application, which is one client behind its driver.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tenure_lab::{Driver, Process};

use super::{Request, ends_busy, fresh};

pub struct App(Driver);

/// One command and its events: for a request, from asking until the block is left.
pub struct Call<'a> {
    driver: &'a Driver,
    name: String,
    /// 0 until it is held.
    pub token: u64,
    pub slot: u64,
}

impl App {
    pub async fn start(driver: &str, socket: &Path, logs: &Path) -> Result<Self> {
        let mut command = Driver::command(driver)?;
        command.env("TENURE_SOCKET", socket);
        // Optimizing costs a JVM more time than it saves in so short a life.
        command.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1");
        Ok(Self(Driver::spawn(&fresh(driver), command, logs).await?))
    }

    pub fn process(&self) -> &Process {
        &self.0.process
    }

    pub async fn call(&self, action: &str, request: &Request) -> Result<Call<'_>> {
        let name = fresh(action);
        self.0.send(request.with("do", action).with("name", &*name).0).await?;
        Ok(Call { driver: &self.0, name, token: 0, slot: 0 })
    }

    pub async fn ask(&self, request: &Request) -> Result<Call<'_>> {
        self.call("lock", request).await
    }

    pub async fn hold(&self, request: &Request) -> Result<Call<'_>> {
        self.ask(request).await?.held().await
    }

    /// Enters a block and leaves it. Returns the token.
    pub async fn pass(&self, request: &Request) -> Result<u64> {
        self.hold(request).await?.leave().await
    }

    pub async fn finds_busy(&self, request: &Request) -> Result<()> {
        self.is_turned_away(&request.once()).await
    }

    /// Checks that a request with a time limit ends as `Busy`.
    pub async fn is_turned_away(&self, request: &Request) -> Result<()> {
        ends_busy(async || self.ask(request).await?.expect("error").await).await
    }
}

impl Call<'_> {
    pub async fn expect(&self, event: &str) -> Result<Value> {
        self.driver.expect(&self.name, event).await
    }

    pub async fn tell(&self, action: &str) -> Result<()> {
        self.driver.send(json!({"do": action, "name": self.name})).await
    }

    pub async fn held(self) -> Result<Self> {
        let held = self.expect("held").await?;
        let number = |field: &str| held[field].as_u64().with_context(|| format!("no {field} in {held}"));
        Ok(Self { token: number("token")?, slot: number("slot")?, ..self })
    }

    /// Returns the message.
    pub async fn fails(&self, kind: &str) -> Result<String> {
        let error = self.expect("error").await.with_context(|| format!("expected {kind}"))?;
        ensure!(error["kind"] == kind, "expected {kind}, not {error}");
        Ok(error["message"].as_str().context("the error has no message")?.to_owned())
    }

    /// Fails if an event has come: a request still waits, or a hold has not been told to stop.
    pub fn is_quiet(&self) -> Result<()> {
        let events = self.driver.unread(&self.name);
        ensure!(events.is_empty(), "expected no event, not {}", json!(events));
        Ok(())
    }

    /// Does not wait, so it shows that `stopping` came before whatever the caller has just seen.
    pub async fn was_told_to_stop(&self) -> Result<()> {
        ensure!(self.is_quiet().is_err(), "the holder has not been told to stop");
        self.expect("stopping").await.map(drop)
    }

    pub async fn is_valid(&self) -> Result<bool> {
        self.tell("check").await?;
        self.expect("checked").await?["valid"].as_bool().context("the check has no answer")
    }

    /// Leaves the block, with no error. Returns the token.
    pub async fn leave(self) -> Result<u64> {
        self.tell("leave").await?;
        self.expect("left").await?;
        Ok(self.token)
    }

    pub async fn leave_lost(self) -> Result<()> {
        self.tell("leave").await?;
        self.fails("Lost").await.map(drop)
    }
}
