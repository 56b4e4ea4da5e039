//! The flags that several agent commands share.

use std::path::{Path, PathBuf};

use anyhow::Context;
use tenure_client::{Client, Config, DEFAULT_CA_FILE, DEFAULT_CONTROLLER, DEFAULT_TOKEN_FILE};
use tokio::net::TcpListener;

use crate::listening::Address;
use crate::naming;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The controller's headless Service, or its replicas.
    #[arg(long, env = "TENURE_CONTROLLER", value_name = "HOST:PORT", default_value = DEFAULT_CONTROLLER)]
    #[arg(value_delimiter = ',', value_parser = host_and_port)]
    controller: Vec<String>,
    /// A pod-bound service account token with audience "tenure".
    #[arg(long, env = "TENURE_TOKEN_FILE", value_name = "FILE", default_value = DEFAULT_TOKEN_FILE)]
    token_file: PathBuf,
    /// The certificate of the controller's CA.
    #[arg(long, env = "TENURE_CA_FILE", value_name = "FILE", default_value = DEFAULT_CA_FILE)]
    ca_file: PathBuf,
}

impl Connection {
    pub fn client(&self) -> Client {
        Client::new(Config {
            controllers: self.controller.clone(),
            token_file: self.token_file.clone(),
            ca_file: self.ca_file.clone(),
        })
    }

    pub fn token_file(&self) -> &Path {
        &self.token_file
    }
}

pub fn lock_name(text: &str) -> Result<String, String> {
    naming::lock_name(text)
        .map_err(|error| format!("name a DistributedLock in the pod's own namespace: {error}"))
}

pub fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.contains('/') && port.parse::<u16>().is_ok() => {
            Ok(text.trim().to_owned())
        }
        _ => Err("write it as HOST:PORT, with no scheme and a port up to 65535"),
    }
}

/// Accepts `:PORT` for every interface, as the `leader-elector` sidecar does.
pub async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let listener = match (address.parse::<Address>(), address.strip_prefix("localhost:")) {
        (Ok(address), _) => address.bind().and_then(TcpListener::from_std),
        (_, Some(port)) => TcpListener::bind(format!("127.0.0.1:{port}")).await,
        _ => TcpListener::bind(address).await,
    };
    listener.with_context(|| format!("cannot listen on {address}; choose another address with --http"))
}
