//! The commands take a proxy exactly when kubectl does.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tenure_lab::{ApiFilter, Lab, free_address, run, wrap};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{TENURE, assert_line, command, kubeconfig_through};

/// Go does not count it as loopback, but it is this machine all the same.
const IP: &str = "0.0.0.0";
/// The commands get a hosts file in which it is 127.0.0.1.
const NAME: &str = "api.corp.test";

/// The server's host, its `proxy-url`, the variables, and whether the proxy is used.
const CASES: &[(&str, Option<&str>, &str, bool)] = &[
    (IP, None, "HTTPS_PROXY=http://@", true),
    (IP, None, "https_proxy=@", true),
    (IP, None, "HTTP_PROXY=@;ALL_PROXY=@", false),
    (IP, None, "HTTPS_PROXY=http://@;NO_PROXY=0.0.0.0:#", false),
    (IP, None, "HTTPS_PROXY=http://@;NO_PROXY=0.0.0.0:1", true),
    (IP, None, "HTTPS_PROXY=http://@;no_proxy=a.test, 0.0.0.0/8,", false),
    (IP, None, "HTTPS_PROXY=http://@;NO_PROXY=a.test;no_proxy=0.0.0.0", true),
    (IP, None, "HTTPS_PROXY=http://@;NO_PROXY=a.test,*", false),
    (IP, None, "HTTPS_PROXY=http://@;NO_PROXY=<local>,,https://0.0.0.0:#", true),
    (NAME, None, "HTTPS_PROXY=http://@;NO_PROXY=CORP.test", false),
    (NAME, None, "HTTPS_PROXY=http://@;NO_PROXY=*.corp.test:#", false),
    (NAME, None, "HTTPS_PROXY=http://@;NO_PROXY=.api.corp.test,orp.test,127.0.0.1", true),
    ("127.0.0.1", None, "HTTPS_PROXY=http://@", false),
    ("localhost", None, "HTTPS_PROXY=http://@", false),
    ("127.0.0.1", Some("http://@"), "NO_PROXY=*", true),
];

/// Tunnels each connection to the API server, whatever it asks for.
async fn tunnel(proxy: TcpListener, server: String, was_used: Arc<AtomicBool>) -> Result<()> {
    loop {
        let (mut client, server) = (BufReader::new(proxy.accept().await?.0), server.clone());
        was_used.store(true, Ordering::Relaxed);
        tokio::spawn(async move {
            while client.read_line(&mut String::new()).await? > "\r\n".len() {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
        });
    }
}

/// With only these variables for proxies, and with the lab's hosts file.
fn isolated(lab: &Lab, command: &Command, variables: &str) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]);
    unshare.arg(lab.dir().join("hosts"));
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
        unshare.env_remove(name).env_remove(name.to_lowercase());
    }
    let mut isolated = wrap(unshare, command);
    isolated.envs(variables.split(';').filter_map(|it| it.split_once('=')));
    isolated.env("KUBECONFIG", lab.dir().join("kubeconfig"));
    isolated
}

#[tokio::test]
async fn a_proxy_is_used_exactly_when_kubectl_uses_it() -> Result<()> {
    let lab = Lab::start(TENURE).await?;
    let (proxy, was_used) = (free_address()?, Arc::new(AtomicBool::new(false)));
    let server = lab.plane.url().replace("https://", "");
    let port = server.rsplit(':').next().context("no port")?;
    tokio::spawn(tunnel(TcpListener::bind(proxy).await?, server.clone(), was_used.clone()));
    fs::write(lab.dir().join("hosts"), format!("127.0.0.1 localhost {NAME}\n"))?;
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(lab.plane.kubeconfig())?)?;
    let mut point_at = |host: &str, proxy_url: Option<String>| {
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        cluster["server"] = json!(format!("https://{host}:{port}"));
        (cluster["tls-server-name"], cluster["proxy-url"]) = (json!("localhost"), json!(proxy_url));
        fs::write(lab.dir().join("kubeconfig"), kubeconfig.to_string())
    };
    let fill = |text: &str| text.replace('@', &proxy.to_string()).replace('#', port);
    let (mut kubectl, tenure) = (lab.plane.kubectl(), command(&lab, "status"));
    kubectl.args(["get", "--raw=/version"]);

    let mut mistakes = Vec::new();
    for (host, proxy_url, variables, expected) in CASES {
        point_at(host, proxy_url.map(fill))?;
        for program in [&kubectl, &tenure] {
            let finished = run(isolated(&lab, program, &fill(variables)), "").await?;
            if was_used.swap(false, Ordering::Relaxed) != *expected || !finished.status.success() {
                mistakes.push(format!(
                    "{} to {host} with {variables}: {}",
                    program.get_program().display(),
                    finished.stderr
                ));
            }
        }
    }
    assert!(mistakes.is_empty(), "{mistakes:#?}");

    point_at(IP, None)?;
    let dead = free_address()?;
    let error =
        run(isolated(&lab, &tenure, &format!("HTTPS_PROXY=me:secret@{dead}")), "").await?.failure()?;
    assert_line(&error, &[&format!("through the proxy {dead}")]);
    assert!(!error.contains("secret"), "{error}");

    let variables = format!("HTTPS_PROXY=socks4://me:secret@{dead}");
    let error = run(isolated(&lab, &tenure, &variables), "").await?.failure()?;
    assert!(error.contains("socks5://") && !error.contains("secret"), "{error}");
    fs::write(lab.dir().join("kubeconfig"), "users: [{token: secret")?;
    let error = run(isolated(&lab, &tenure, ""), "").await?.failure()?;
    assert!(error.contains("malformed") && !error.contains("secret"), "{error}");

    let mut inject = lab.tenure();
    inject.args(["inject", "--lock=web", "-f-"]).env("DOCKER_CONFIG", lab.dir());
    for (registry, expected) in [
        (format!("127.0.0.1:{}", dead.port()), false),
        (format!("{NAME}:{port}"), false),
        (format!("{IP}:{port}"), true),
    ] {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "labels": {"app": "web"}},
            "spec": {"containers": [{"name": "main", "image": format!("{registry}/app:1")}]}});
        let variables = fill("HTTP_PROXY=@;HTTPS_PROXY=@;NO_PROXY=corp.test:#");
        let error = run(isolated(&lab, &inject, &variables), &pod.to_string()).await?.failure()?;
        assert_eq!(was_used.swap(false, Ordering::Relaxed), expected, "{registry}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn no_credentials_leave_the_machine_without_tls() -> Result<()> {
    let lab = Lab::start(TENURE).await?;
    let filter = ApiFilter::start(&lab.plane).await?;
    let status = async |host: &str| {
        let mut status = isolated(&lab, &command(&lab, "status"), "");
        status.env(
            "KUBECONFIG",
            kubeconfig_through(&lab, &format!("http://{host}:{}", filter.address.port()))?,
        );
        run(status, "").await
    };
    fs::write(lab.dir().join("hosts"), format!("127.0.0.1 localhost {NAME}\n"))?;
    status("127.0.0.1").await?.success()?;
    for host in [IP, NAME] {
        assert_line(&status(host).await?.failure()?, &["system:anonymous"]);
    }
    Ok(())
}
