//! Agents that break the protocol or its limits are dropped, and hurt nobody.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tenure_io::wire::{self, Wire};
use tenure_lab::{Credentials, Fault, PATIENCE};
use tenure_protocol::frames::{ALPN, Ground, MAX_FRAME, Message, SERVER_NAME};
use tenure_protocol::{Moment, Notice, Report, Stance};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::world::{LOCK, World};

type Stream = TlsStream<TcpStream>;

async fn connect(world: &World, files: &Credentials, protocol: &[u8]) -> Result<Stream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&files.ca_file)?)?;
    let tls =
        ClientConfig::builder_with_provider(wire::cryptography()).with_safe_default_protocol_versions()?;
    let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![protocol.to_vec()];
    let socket = TcpStream::connect(world.controllers[0].address).await?;
    socket.set_nodelay(true)?;
    Ok(TlsConnector::from(Arc::new(tls)).connect(SERVER_NAME.try_into()?, socket).await?)
}

fn hello(files: &Credentials, agent: &str) -> Result<Value> {
    Ok(json!({"lock": LOCK, "agent": agent, "token": fs::read_to_string(&files.token_file)?}))
}

async fn greet(world: &World, files: &Credentials, hello: &Value) -> Result<(Wire<Stream>, Message)> {
    let mut wire = Wire::new(connect(world, files, ALPN).await?);
    wire.queue(hello)?;
    let answer = timeout(PATIENCE, wire.receive()).await??;
    Ok((wire, answer))
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&u32::try_from(body.len()).unwrap_or(u32::MAX).to_be_bytes(), body].concat()
}

async fn hangs_up(mut stream: impl AsyncReadExt + AsyncWriteExt + Unpin, bytes: &[u8]) -> Result<()> {
    let exchange = async {
        let _ = stream.write_all(bytes).await;
        let _ = stream.flush().await;
        let _ = stream.read_to_end(&mut Vec::new()).await;
    };
    timeout(PATIENCE, exchange).await.context("the connection stayed open")
}

#[tokio::test]
async fn garbage_and_floods_end_their_own_connection_only() -> Result<()> {
    let world = World::start().await?;
    let (_a, mark) = world.holder("a", &[], "work").await?;
    let files = world.pod("b").await?;
    assert!(connect(&world, &files, b"tenure/0").await.is_err());
    hangs_up(TcpStream::connect(world.controllers[0].address).await?, b"GET / HTTP/1.0\r\n\r\n").await?;

    let hello = frame(hello(&files, "b")?.to_string().as_bytes());
    let report = frame(br#"{"sent":1,"stance":"idle","finished":0}"#);
    let garbage = [
        u32::MAX.to_be_bytes().to_vec(),
        frame(&vec![b' '; MAX_FRAME + 1]),
        frame(b""),
        frame(b"\xff\xfe"),
        frame(&vec![b'['; MAX_FRAME]),
        frame(br#"{"sent":-1}"#),
        report.repeat(100_000),
    ];
    for garbage in garbage {
        hangs_up(connect(&world, &files, ALPN).await?, &garbage).await?;
        hangs_up(connect(&world, &files, ALPN).await?, &[&hello[..], &report, &garbage].concat()).await?;
    }
    world.controllers[0].process.wait_for_log("too many messages").await?;
    world.connected(1).await?;
    assert_eq!(world.works("a").await?, mark);
    Ok(())
}

#[tokio::test]
async fn no_report_from_another_pod_touches_a_term() -> Result<()> {
    let world = World::start().await?;
    let holder = world.pod("a").await?;
    let _a = world.spawn("a", world.command("a", &holder, &[], "work"))?;
    let mark = world.works("a").await?;
    let agent =
        tenure::api::names::terminated_agents(&holder.termination_message()?).next().context("no nonce")?;
    let files = world.pod("b").await?;

    let mut random = StdRng::seed_from_u64(1);
    let tokens = [i64::MIN, -1, 0, mark.token - 1, mark.token, mark.token + 1, i64::MAX];
    for _ in 0..10 {
        let (mut wire, _) = greet(&world, &files, &hello(&files, &agent)?).await?;
        for sent in (0..50).chain([u64::MAX - 1, u64::MAX]) {
            let mut token = || tokens[random.random_range(..tokens.len())];
            let holding = json!({"holding": {"token": token(), "epoch": token()}});
            let (finished, stances) = (token(), [json!("waiting"), json!("idle"), json!("lapsed"), holding]);
            let stance = &stances[random.random_range(..stances.len())];
            wire.queue(&json!({"sent": sent, "stance": stance, "finished": finished, "from": "the future"}))?;
        }
        wire.finish().await;
    }
    world.carries_on(&mark).await
}

#[tokio::test]
async fn a_ticket_stands_in_for_a_token_unless_it_was_altered() -> Result<()> {
    let world = World::start().await?;
    let files = world.pod("a").await?;
    let (_, Message::Welcome(welcome)) = greet(&world, &files, &hello(&files, "x")?).await? else {
        bail!("the token was refused");
    };
    let with = |ticket: &str| json!({"lock": LOCK, "agent": "x", "token": "", "ticket": ticket});
    let (_, answer) = greet(&world, &files, &with(&welcome.ticket.replace("/a/", "/b/"))).await?;
    assert!(matches!(answer, Message::Refusal(refusal) if refusal.ground == Ground::Unauthenticated));

    let (mut wire, _) = greet(&world, &files, &with(&welcome.ticket)).await?;
    wire.queue(&Report { sent: Moment::LONG_AGO, stance: Stance::Waiting, finished: None })?;
    while !matches!(timeout(PATIENCE, wire.receive()).await??, Message::Notice { notice: Notice::Granted(_) })
    {
    }
    world.wait_for_holder(LOCK, "a").await.map(drop)
}

#[tokio::test]
async fn a_holder_reconnects_through_a_crowd_of_connections_that_never_speak() -> Result<()> {
    let world = World::proxied().await?;
    let (_a, mark) = world.holder("a", &[], "work").await?;
    let proxy = &world.controllers[0].faults().agents;
    let mut crowd = Vec::new();
    for _ in 0..1500 {
        crowd.push(TcpStream::connect(("127.0.0.1", proxy.address.port())).await?);
    }
    proxy.set(Fault::Refuse);
    world.connected(0).await?;
    proxy.set(Fault::Pass);
    world.connected(1).await?;
    world.carries_on(&mark).await?;
    for idler in crowd {
        hangs_up(idler, b"").await?;
    }
    Ok(())
}
