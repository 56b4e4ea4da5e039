//! etcd's lock service over gRPC. The messages are declared here, since its client crate needs `protoc` to build.

use std::net::SocketAddr;

use anyhow::Result;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

#[derive(Message)]
struct LeaseGrant {
    #[prost(int64, tag = "1")]
    ttl: i64,
}

#[derive(Message)]
struct Lease {
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Message)]
struct Lock {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Message)]
struct Locked {
    #[prost(bytes = "vec", tag = "2")]
    key: Vec<u8>,
}

#[derive(Message)]
struct Unlock {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

/// One lease, which is what owns a lock.
pub struct Session {
    grpc: Grpc<Channel>,
    lease: i64,
}

pub async fn connect(address: SocketAddr) -> Result<Channel> {
    Ok(Endpoint::from_shared(format!("http://{address}"))?.connect().await?)
}

impl Session {
    pub async fn start(channel: Channel) -> Result<Self> {
        let mut session = Self { grpc: Grpc::new(channel), lease: 0 };
        let lease: Lease = session.call("/etcdserverpb.Lease/LeaseGrant", LeaseGrant { ttl: 600 }).await?;
        Ok(Self { lease: lease.id, ..session })
    }

    pub async fn lock_and_unlock(&mut self, name: String) -> Result<()> {
        let Locked { key } = self.call("/v3lockpb.Lock/Lock", Lock { name, lease: self.lease }).await?;
        self.call("/v3lockpb.Lock/Unlock", Unlock { key }).await
    }

    async fn call<R: Message + Default + 'static>(
        &mut self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<R> {
        self.grpc.ready().await?;
        let (request, path) = (tonic::Request::new(request), PathAndQuery::from_static(method));
        Ok(self.grpc.unary(request, path, ProstCodec::default()).await?.into_inner())
    }
}
