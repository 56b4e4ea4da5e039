//! A connection that follows docs/socket.md, and shares no code with the server or a client.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tenure_lab::{PATIENCE, eventually};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Request, ends_busy};

/// It reads only while it is asked for an event.
pub struct Raw {
    writer: Mutex<OwnedWriteHalf>,
    reader: Mutex<Reader>,
    next_id: AtomicU64,
}

struct Reader {
    lines: Lines<BufReader<OwnedReadHalf>>,
    unread: Vec<Value>,
    until: BTreeMap<u64, u64>,
}

#[derive(Deserialize)]
pub struct Grant {
    pub id: u64,
    pub token: u64,
}

/// The clock of every raw connection.
pub fn now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_millis().try_into().expect("the tests are short")
}

impl Raw {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let (reader, writer) = UnixStream::connect(socket).await?.into_split();
        let reader =
            Reader { lines: BufReader::new(reader).lines(), unread: Vec::new(), until: BTreeMap::new() };
        Ok(Self { writer: Mutex::new(writer), reader: Mutex::new(reader), next_id: AtomicU64::new(0) })
    }

    pub fn id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub async fn write(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        let mut writer = self.writer.lock().await;
        Ok(timeout(PATIENCE, writer.write_all(bytes.as_ref()))
            .await
            .context("the server does not read")??)
    }

    pub async fn send(&self, line: &Value) -> Result<()> {
        self.write(format!("{line}\n")).await
    }

    pub async fn shut_down_sending(&self) -> Result<()> {
        Ok(self.writer.lock().await.shutdown().await?)
    }

    /// The line for a request, under a new id.
    pub fn line(&self, request: &Request) -> (u64, Value) {
        let (id, op) = (self.id(), if request.0.get("keys").is_some() { "lock" } else { "lead" });
        (id, request.with("op", op).with("id", id).with("now", now()).0)
    }

    pub async fn ask(&self, request: &Request) -> Result<u64> {
        let (id, line) = self.line(request);
        self.send(&line).await?;
        Ok(id)
    }

    pub async fn hold(&self, request: &Request) -> Result<Grant> {
        self.granted(self.ask(request).await?).await
    }

    pub async fn release(&self, id: u64) -> Result<()> {
        self.send(&json!({"op": "release", "id": id})).await
    }

    /// Returns once the server has taken every earlier line.
    pub async fn ping(&self) -> Result<()> {
        self.ping_as(self.id()).await
    }

    pub async fn ping_as(&self, id: u64) -> Result<()> {
        self.send(&json!({"op": "ping", "id": id, "now": now()})).await?;
        self.expect(id, "pong").await.map(drop)
    }

    /// Takes the next event that has this id.
    pub async fn next(&self, id: u64) -> Result<Value> {
        let mut reader = self.reader.lock().await;
        let next = async {
            loop {
                if let Some(event) = reader.unread.extract_if(.., |event| event["id"] == id).next() {
                    return Ok(event);
                }
                ensure!(reader.read().await?, "the server closed the connection: {}", json!(reader.unread));
            }
        };
        timeout(PATIENCE, next).await.with_context(|| format!("no event came for the id {id}"))?
    }

    pub async fn expect(&self, id: u64, event: &str) -> Result<Value> {
        let next = self.next(id).await.with_context(|| format!("expected {event}"))?;
        ensure!(next["event"] == event, "expected {event}, not {next}");
        Ok(next)
    }

    pub async fn granted(&self, id: u64) -> Result<Grant> {
        Ok(serde_json::from_value(self.expect(id, "granted").await?)?)
    }

    /// Returns the message.
    pub async fn fails(&self, id: u64, kind: &str) -> Result<String> {
        let error = self.expect(id, "error").await?;
        ensure!(error["kind"] == kind, "expected {kind}, not {error}");
        Ok(error["message"].as_str().context("the error has no message")?.to_owned())
    }

    pub async fn finds_busy(&self, request: &Request) -> Result<()> {
        ends_busy(async || self.expect(self.ask(&request.once()).await?, "error").await).await
    }

    /// Waits until another holds these keys, or is in line for them.
    pub async fn wait_until_busy(&self, request: &Request) -> Result<()> {
        eventually("a request to be in line", async || {
            let id = self.ask(&request.once()).await?;
            let answer = self.next(id).await?;
            if answer["kind"] != "Busy" {
                self.release(id).await?;
                bail!("a try gives {answer}");
            }
            Ok(())
        })
        .await
    }

    /// The last `until` that has been read for a hold.
    pub async fn until(&self, id: u64) -> Result<u64> {
        self.reader.lock().await.until.get(&id).copied().context("it was never granted")
    }

    /// Checks that the server has nothing to say about a request or a hold.
    pub async fn is_quiet(&self, id: u64) -> Result<()> {
        self.ping().await?;
        let reader = self.reader.lock().await;
        let event = reader.unread.iter().find(|event| event["id"] == id);
        ensure!(event.is_none(), "expected no event, not {}", json!(event));
        Ok(())
    }

    pub async fn still_holds(&self, id: u64) -> Result<()> {
        self.is_quiet(id).await?;
        ensure!(self.until(id).await? > now(), "the hold has run out");
        Ok(())
    }

    /// Reads until the server closes the connection, and returns the error in which it says why.
    pub async fn closed(&self) -> Result<Value> {
        let mut reader = self.reader.lock().await;
        let end = async {
            while reader.read().await? {}
            anyhow::Ok(())
        };
        timeout(PATIENCE, end).await.context("the connection stays open")??;
        let last = reader.unread.pop().context("the server did not say why it closed the connection")?;
        ensure!(last["event"] == "error" && last.get("id").is_none(), "its last line is {last}");
        Ok(last)
    }
}

impl Reader {
    /// Returns `false` at the end of the connection.
    async fn read(&mut self) -> Result<bool> {
        let line = match self.lines.next_line().await {
            // This is how a close looks if the server left bytes unread.
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => None,
            line => line?,
        };
        let Some(line) = line else { return Ok(false) };
        let event: Value = serde_json::from_str(&line)?;
        if let Some(until) = event["until"].as_u64() {
            let ids = event["ids"].as_array().into_iter().flatten().chain([&event["id"]]);
            self.until.extend(ids.filter_map(|id| Some((id.as_u64()?, until))));
        }
        if event["event"] != "renewed" {
            self.unread.push(event);
        }
        Ok(true)
    }
}
