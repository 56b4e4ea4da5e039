//! One connection, to a server or to a Cluster, and how scripts are sent over it.

use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Pipeline,
    RedisConnectionInfo, RedisResult, TlsCertificates, Value,
};
use tenure_rules::StoreFault;
use tokio::time::{Instant, timeout_at};

use super::fault::fault_of;
use super::options::Settings;
use super::scripts::{Call, Naming};
use super::url::{Address, Topology};

/// The Cluster client holds every request back while it tries a silent node, so this must leave
/// the keys on other nodes time to meet their deadline.
const CLUSTER_NODE_TIMEOUT: Duration = Duration::from_millis(400);

pub type Answer = Result<Value, StoreFault>;

#[derive(Clone)]
pub enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    /// Connects to the first address, or to a Cluster through any of them.
    pub async fn open(settings: &Settings, addresses: &[Address]) -> RedisResult<Self> {
        let url = &settings.url;
        let login = login(url.user.as_deref(), url.password.as_deref()).set_db(url.database.into());
        if url.topology != Topology::Cluster {
            return open_server(settings, &addresses[0], login).await.map(Self::Server);
        }
        let seeds = addresses.iter().map(|address| describe(settings, address, login.clone()));
        let mut builder = ClusterClientBuilder::new(seeds.collect::<RedisResult<Vec<_>>>()?)
            .tcp_settings(tcp_settings())
            .connection_timeout(CLUSTER_NODE_TIMEOUT)
            .response_timeout(CLUSTER_NODE_TIMEOUT)
            .overall_response_timeout(None)
            .retries(4)
            .min_retry_wait(10)
            .max_retry_wait(50);
        if let Some(certificates) = certificates(settings) {
            builder = builder.certs(certificates);
        }
        builder.build()?.get_async_connection().await.map(Self::Cluster)
    }

    /// Answers every call by the deadline.
    pub async fn run(&self, calls: &[Call<'_>], deadline: Instant) -> Vec<Answer> {
        let mut answers = self.send(calls, Naming::Hash, deadline).await;
        let resend = |calls: Vec<_>| async move { Some(self.send(&calls, Naming::Source, deadline).await) };
        retry(calls, &mut answers, |fault| *fault == StoreFault::NoScript, resend).await;
        answers
    }

    async fn send(&self, calls: &[Call<'_>], naming: Naming, deadline: Instant) -> Vec<Answer> {
        let commands = calls.iter().map(|call| call.command(naming));
        match self {
            Self::Server(server) => {
                let mut pipeline = Pipeline::with_capacity(calls.len());
                for command in commands {
                    pipeline.add_command(command);
                }
                match by(deadline, server.clone().req_packed_commands(&pipeline, 0, calls.len())).await {
                    Ok(values) => values
                        .into_iter()
                        .map(|value| value.extract_error().map_err(|it| fault_of(&it)))
                        .collect(),
                    Err(fault) => vec![Err(fault); calls.len()],
                }
            }
            // A Cluster pipeline must stay in one slot. Concurrent commands still share each node's writes.
            Self::Cluster(cluster) => {
                join_all(commands.map(|command| async move {
                    let mut cluster = cluster.clone();
                    let reply = async { cluster.req_packed_command(&command).await?.extract_error() };
                    by(deadline, reply).await.map_err(|fault| match fault {
                        // The redirects ran out: they lead to a node that is gone.
                        StoreFault::IsCluster => StoreFault::Unreachable,
                        fault => fault,
                    })
                }))
                .await
            }
        }
    }
}

/// Passes the calls whose fault is `curable` to `again`. If that returns answers, they replace the failed ones.
pub async fn retry<'a, F: Future<Output = Option<Vec<Answer>>>>(
    calls: &[Call<'a>],
    answers: &mut [Answer],
    curable: fn(&StoreFault) -> bool,
    again: impl FnOnce(Vec<Call<'a>>) -> F,
) {
    let failed: Vec<_> = (0..calls.len()).filter(|&at| answers[at].as_ref().is_err_and(curable)).collect();
    if !failed.is_empty()
        && let Some(fresh) = again(failed.iter().map(|&at| calls[at]).collect()).await
    {
        for (at, answer) in failed.into_iter().zip(fresh) {
            answers[at] = answer;
        }
    }
}

/// Waits for Redis until the deadline.
pub async fn by<T>(deadline: Instant, reply: impl Future<Output = RedisResult<T>>) -> Result<T, StoreFault> {
    timeout_at(deadline, reply).await.map_err(|_| StoreFault::Unreachable)?.map_err(|error| fault_of(&error))
}

/// Connects to one server or Sentinel. The caller sets every deadline.
pub async fn open_server(
    settings: &Settings,
    address: &Address,
    login: RedisConnectionInfo,
) -> RedisResult<MultiplexedConnection> {
    let info = describe(settings, address, login)?;
    let client = match certificates(settings) {
        Some(certificates) => Client::build_with_tls(info, certificates)?,
        None => Client::open(info)?,
    };
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

pub fn login(user: Option<&str>, password: Option<&str>) -> RedisConnectionInfo {
    // Naming the library would need CLIENT in the ACL.
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(user) = user {
        login = login.set_username(user);
    }
    if let Some(password) = password {
        login = login.set_password(password);
    }
    login
}

fn describe(
    settings: &Settings,
    address: &Address,
    login: RedisConnectionInfo,
) -> RedisResult<ConnectionInfo> {
    let (host, port) = address.clone();
    let address = if settings.url.tls {
        ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
    } else {
        ConnectionAddr::Tcp(host, port)
    };
    Ok(address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp_settings()))
}

fn certificates(settings: &Settings) -> Option<TlsCertificates> {
    settings.ca.clone().map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem.into_bytes()) })
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
