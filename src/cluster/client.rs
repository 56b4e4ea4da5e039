//! A Kubernetes client with TCP options that kube has no settings for.
//!
//! Without `TCP_NODELAY`, the first request on each connection waits 40 ms for the server to acknowledge the end of
//! the handshake. Without keepalive, a dead connection looks like a slow server, and costs a whole deadline.

use std::time::Duration;

use hyper_util::client::legacy::Builder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use kube::client::retry::RetryPolicy;
use kube::config::AuthInfo;
use kube::{Client, Config};
use tenure_io::os;
use tokio::net::TcpStream;
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use crate::loopback::is_loopback;

const KEEPALIVE_AFTER: Duration = Duration::from_secs(2);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// A client whose tasks run on the calling runtime. Give each of its calls a deadline.
pub fn client(mut config: Config) -> Result<Client, Box<kube::Error>> {
    let stays_here = config.proxy_url.is_none() && config.cluster_url.host().is_some_and(is_loopback);
    if config.cluster_url.scheme_str() != Some("https") && !stays_here {
        // Anyone on the way could read them, and kubectl sends none.
        config.auth_info = AuthInfo::default();
    }
    if config.proxy_url.is_some() {
        // kube keeps its connectors for proxies to itself.
        return Ok(Client::try_from(config)?);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(KEEPALIVE_AFTER));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    // The peer's kernel gets as long to acknowledge anything as it gets to accept a connection.
    let silence = config.connect_timeout;
    let tcp = tcp.map_response(move |socket: TokioIo<TcpStream>| {
        // This fails only on a broken socket, which the handshake reports.
        let _ = silence.map(|limit| os::limit_silence(socket.inner(), limit));
        socket
    });
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(tls));
    Ok(Client::new(service, config.default_namespace))
}
