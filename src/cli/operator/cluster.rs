//! The connection to the API server, chosen as kubectl chooses it, and its errors in plain words.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::NamespaceResourceScope;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, Resource};

use crate::api::DistributedLock;
use crate::cli::proxy;
use crate::cluster::refusal::names_an_object;
use crate::cluster::within;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig file [default: those in `$KUBECONFIG`, then `~/.kube/config`, then the pod's own credentials]
    #[arg(long, env = "TENURE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, env = "TENURE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// How long to wait for one answer from the API server.
    #[arg(long, env = "TENURE_REQUEST_TIMEOUT", value_name = "DURATION", default_value = "30s")]
    request_timeout: humantime::Duration,
}

impl Connection {
    /// Sends nothing yet. Without `namespace`, the cluster's default is that of the context.
    pub async fn open(self, namespace: Option<String>) -> Result<Cluster> {
        let timeout = self.request_timeout.into();
        let mut config = self.config().await.map_err(|error| {
            anyhow!("cannot choose a cluster; check --kubeconfig, --context and $KUBECONFIG: {error}")
        })?;
        config.default_namespace = namespace.unwrap_or(config.default_namespace);
        // Without the proxy's password.
        let proxy = config.proxy_url.as_ref().and_then(|url| url.authority()?.as_str().rsplit('@').next());
        let route = proxy.map_or_default(|proxy| format!(" through the proxy {proxy}"));
        let server = format!("{}{route}", config.cluster_url);
        let client = crate::cluster::client(config).context("cannot use the kubeconfig")?;
        Ok(Cluster { client, server, timeout })
    }

    async fn config(self) -> Result<Config> {
        let kubeconfig = match (self.kubeconfig, &self.context) {
            (Some(file), _) => Kubeconfig::read_from(file)?,
            (None, Some(_)) => Kubeconfig::read()?,
            (None, None) => match Kubeconfig::read() {
                Ok(kubeconfig) if kubeconfig.current_context.as_ref().is_some_and(|it| !it.is_empty()) => {
                    kubeconfig
                }
                // Not the parser's words, which can quote a token.
                Err(KubeconfigError::Parse(_)) => {
                    bail!("the kubeconfig is malformed; `kubectl config view` says where")
                }
                // The pod's own credentials, or an error that names both places.
                _ => return Ok(Config::infer().await?),
            },
        };
        let own_proxy = own_proxy(&kubeconfig, self.context.as_ref());
        let options = KubeConfigOptions { context: self.context, ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        let proxy = own_proxy.or_else(|| proxy::for_url(&config.cluster_url));
        config.proxy_url = proxy.map(|url| url.parse()).transpose().context("its proxy is no URL")?;
        if let Some(proxy) = &config.proxy_url {
            // kube's own refusal would show the proxy's password.
            let is_known = matches!(proxy.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
            ensure!(is_known, "its proxy must start with http://, https:// or socks5://");
        }
        Ok(config)
    }
}

/// The `proxy-url` of the context's cluster. No variable overrides it.
fn own_proxy(kubeconfig: &Kubeconfig, context: Option<&String>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_ref())?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == *name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}; ask the cluster's administrator for that right")]
    Forbidden(String),
    #[error("the API server does not accept your credentials: log in again, or check --context")]
    Unauthorized,
    #[error("{0}")]
    NotFound(String),
    #[error("this cluster does not serve DistributedLocks: install Tenure, or check --context")]
    NoResource,
    #[error("{0}")]
    Conflict(String),
    #[error("the API server answered: {0}")]
    Other(String),
    #[error("no answer from the API server at {server}: {cause}; check that it is up, and check --context")]
    Unreachable { server: String, cause: String },
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    server: String,
    timeout: Duration,
}

impl Cluster {
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The objects of one kind in `namespace`, or in all.
    pub fn api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        let client = self.client.clone();
        match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }

    pub fn locks(&self) -> Api<DistributedLock> {
        self.api(Some(self.namespace()))
    }

    pub async fn lock(&self, name: &str) -> Result<DistributedLock> {
        self.ask(self.locks().get(name)).await.map_err(|failure| match failure {
            Failure::NotFound(_) => anyhow!(
                "there is no lock {name} in namespace {}: check -n, or list all with `tenure status -A`",
                self.namespace()
            ),
            failure => failure.into(),
        })
    }

    /// Waits for a request until `--request-timeout`, and explains its failure.
    pub async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        within(self.timeout, request).await.map_err(|error| self.explain(error))
    }

    pub fn explain(&self, error: kube::Error) -> Failure {
        let kube::Error::Api(status) = error else {
            let cause = anyhow!(error).root_cause().to_string();
            return Failure::Unreachable { server: self.server.clone(), cause };
        };
        match status.code {
            401 => Failure::Unauthorized,
            403 => Failure::Forbidden(status.message),
            404 if names_an_object(&status) => Failure::NotFound(status.message),
            404 => Failure::NoResource,
            409 => Failure::Conflict(status.message),
            _ => Failure::Other(status.message),
        }
    }
}
