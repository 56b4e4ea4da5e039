//! The agent protocol by hand, for tests that do what the client never would.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tenure_io::wire::{self, MAX_RECORD, Wire};
use tenure_lab::{Credentials, PATIENCE};
use tenure_protocol::frames::{ALPN, Message, SERVER_NAME};
use tenure_protocol::keys::limits::LARGEST_FRAME;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::world::{LOCK, World};

pub const KEY_CONNECTIONS_OF_A_NAMESPACE: usize = 768;

pub type Stream = TlsStream<tokio::net::TcpStream>;

/// Connects past any proxy, by default to the first replica.
#[derive(Clone)]
pub struct Caller {
    pub tls: ClientConfig,
    pub from: Ipv4Addr,
    /// Whether to ask the kernel for its smallest buffers.
    pub cramped: bool,
    pub to: SocketAddr,
}

impl Caller {
    pub fn new(world: &World, files: &Credentials) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&files.ca_file)?)?;
        let tls = ClientConfig::builder_with_provider(wire::cryptography())
            .with_safe_default_protocol_versions()?;
        let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
        tls.alpn_protocols = vec![ALPN.to_vec()];
        tls.max_fragment_size = Some(MAX_RECORD);
        let to = (Ipv4Addr::LOCALHOST, world.controllers[0].address.port()).into();
        Ok(Self { tls, from: Ipv4Addr::LOCALHOST, cramped: false, to })
    }

    pub async fn connect(&self) -> Result<Stream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        if self.cramped {
            socket.set_recv_buffer_size(1)?;
            socket.set_send_buffer_size(1)?;
        }
        if self.from != Ipv4Addr::LOCALHOST {
            socket.bind((self.from, 0).into())?;
        }
        let connector = TlsConnector::from(Arc::new(self.tls.clone()));
        Ok(connector.connect(SERVER_NAME.try_into()?, socket.connect(self.to).await?).await?)
    }

    pub async fn greet(&self, hello: &Value) -> Result<(Wire<Stream>, Message)> {
        let mut wire = Wire::new(self.connect().await?);
        wire.queue(hello)?;
        let answer = timeout(PATIENCE, wire.receive()).await??;
        Ok((wire, answer))
    }

    /// Becomes a waiter, or returns the refusal's message.
    pub async fn join(&self, hello: &Value) -> Result<Result<Wire<Stream>, String>> {
        match self.greet(hello).await? {
            (mut wire, Message::Welcome(_)) => {
                wire.queue(&report(1, "waiting"))?;
                std::future::poll_fn(|context| wire.poll_flush(context)).await?;
                Ok(Ok(wire))
            }
            (_, Message::Refusal(refusal)) => Ok(Err(refusal.message)),
            _ => bail!("neither a welcome nor a refusal"),
        }
    }

    /// Becomes a member of a Keys lock, and returns once its requests are taken.
    pub async fn join_keys(&self, mut hello: Value) -> Result<Wire<Stream>> {
        hello["keys"] = json!(true);
        let (mut wire, _) = self.greet(&hello).await?;
        wire.enlarge(LARGEST_FRAME);
        wire.queue(&json!([{"beat": {"sent": 1, "binding": 0}}]))?;
        loop {
            let answer: Value = timeout(PATIENCE, wire.receive()).await??;
            if let Some(binding) = answer["bind"].get("binding") {
                wire.queue(&json!([{"restate": {"binding": binding}}, "restated"]))?;
            } else if answer == "open" {
                return Ok(wire);
            }
        }
    }

    /// The ticket of the pod that has this token.
    pub async fn ticket(&self, token: &str) -> Result<String> {
        match self.greet(&json!({"lock": LOCK, "agent": "x", "token": token})).await? {
            (_, Message::Welcome(welcome)) => Ok(welcome.ticket),
            _ => bail!("the token was refused"),
        }
    }
}

pub fn hello(files: &Credentials, agent: &str) -> Result<Value> {
    Ok(json!({"lock": LOCK, "agent": agent, "token": fs::read_to_string(&files.token_file)?}))
}

/// A hello for a lock that does not exist, with the longest names.
pub fn hello_for_missing_lock(ticket: &str, number: usize) -> Value {
    let name = format!("{number:063}");
    json!({"lock": name, "agent": name, "token": "", "ticket": ticket})
}

pub fn report(sent: u64, stance: &str) -> Value {
    json!({"sent": sent, "stance": stance, "finished": 0})
}

pub fn frame(body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [&u32::try_from(body.len()).unwrap_or(u32::MAX).to_be_bytes(), body].concat()
}

pub async fn hangs_up(mut stream: impl AsyncReadExt + AsyncWriteExt + Unpin, bytes: &[u8]) -> Result<()> {
    let exchange = async {
        let _ = stream.write_all(bytes).await;
        let _ = stream.flush().await;
        let _ = stream.read_to_end(&mut Vec::new()).await;
    };
    timeout(PATIENCE, exchange).await.context("the connection stayed open")
}
