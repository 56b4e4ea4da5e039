//! One pair of lock and unlock, as each service's native client does it best.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};
use tenure::agent::{Client, Config, KeyLock};
use tenure_lab::PATIENCE;
use tokio_postgres::{NoTls, Statement};

use super::{LOCK, etcd};

const COMPARE_AND_DELETE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
/// Far more eager than any library's default.
const REDIS_POLL: Duration = Duration::from_millis(1);
/// Beyond this, tasks share connections.
const MOST_CONNECTIONS: usize = 32;
/// How many pairs share a pipeline.
const PIPELINE: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub enum Service {
    Tenure {
        controllers: Vec<String>,
        token_file: PathBuf,
        ca_file: PathBuf,
    },
    /// A connection for each task.
    Redis(SocketAddr),
    /// One connection for all, on which the client pipelines what is ready together.
    RedisMultiplexed(SocketAddr),
    /// A task for each 64 keys, which sends all their locks and then all their unlocks.
    RedisPipelined(SocketAddr),
    Postgres(SocketAddr),
    Etcd(SocketAddr),
}

pub enum Locker {
    Tenure(KeyLock),
    Redis { connection: MultiplexedConnection, unlock: String, batch: usize },
    Postgres(Arc<(tokio_postgres::Client, [Statement; 2])>),
    Etcd(etcd::Session),
}

impl Service {
    /// What so many tasks lock with.
    pub async fn lockers(&self, tasks: usize) -> Result<Vec<Locker>> {
        let mut lockers = Vec::new();
        match self.clone() {
            Self::Tenure { controllers, token_file, ca_file } => {
                let keys = Client::new(Config { controllers, token_file, ca_file }).keys(LOCK);
                lockers.resize_with(tasks, || Locker::Tenure(keys.clone()));
            }
            Self::Redis(address) => lockers = redis(address, tasks, MOST_CONNECTIONS, 1).await?,
            Self::RedisMultiplexed(address) => lockers = redis(address, tasks, 1, 1).await?,
            Self::RedisPipelined(address) => {
                lockers = redis(address, tasks.div_ceil(PIPELINE), MOST_CONNECTIONS, PIPELINE).await?;
            }
            Self::Postgres(address) => {
                let mut sessions = Vec::new();
                for _ in 0..tasks.min(MOST_CONNECTIONS) {
                    sessions.push(Arc::new(postgres(address).await?));
                }
                lockers.extend(sessions.into_iter().cycle().take(tasks).map(Locker::Postgres));
            }
            Self::Etcd(address) => {
                let channel = etcd::connect(address).await?;
                let sessions = (0..tasks).map(|_| etcd::Session::start(channel.clone()));
                lockers.extend(futures::future::try_join_all(sessions).await?.into_iter().map(Locker::Etcd));
            }
        }
        Ok(lockers)
    }
}

async fn redis(
    address: SocketAddr,
    tasks: usize,
    most_connections: usize,
    batch: usize,
) -> Result<Vec<Locker>> {
    let client = redis::Client::open(format!("redis://{address}"))?;
    let config =
        redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(Some(PATIENCE));
    let mut connections = Vec::new();
    for _ in 0..tasks.min(most_connections) {
        connections.push(client.get_multiplexed_async_connection_with_config(&config).await?);
    }
    let unlock: String =
        redis::cmd("SCRIPT").arg("LOAD").arg(COMPARE_AND_DELETE).query_async(&mut connections[0]).await?;
    let locker = |connection| Locker::Redis { connection, unlock: unlock.clone(), batch };
    Ok(connections.into_iter().cycle().take(tasks).map(locker).collect())
}

async fn postgres(address: SocketAddr) -> Result<(tokio_postgres::Client, [Statement; 2])> {
    let url = format!("postgres://bench@{address}/postgres");
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    let lock = client.prepare("SELECT pg_advisory_lock(hashtextextended($1, 0))").await?;
    let unlock = client.prepare("SELECT pg_advisory_unlock(hashtextextended($1, 0))").await?;
    Ok((client, [lock, unlock]))
}

impl Locker {
    /// Locks and unlocks the next key, or for Tenure `width` of them together. Returns how many pairs that made.
    pub async fn pair(&mut self, mut next_key: impl FnMut() -> String, width: usize) -> Result<usize> {
        match self {
            Self::Tenure(keys) => keys.request((0..width).map(|_| next_key())).acquire().await?.release()?,
            Self::Redis { connection, unlock, batch: 1 } => {
                let (key, owner) = (next_key(), rand::random::<u64>());
                let mut lock = redis::cmd("SET");
                lock.arg(&key).arg(owner).arg(&["NX", "PX", "6000"]);
                while !lock.query_async::<bool>(connection).await? {
                    tokio::time::sleep(REDIS_POLL).await;
                }
                let freed: bool = redis::cmd("EVALSHA")
                    .arg(&*unlock)
                    .arg(1)
                    .arg(key)
                    .arg(owner)
                    .query_async(connection)
                    .await?;
                ensure!(freed, "Redis has lost a key");
            }
            Self::Redis { connection, unlock, batch } => {
                let (mut locks, mut unlocks, owner) = (redis::pipe(), redis::pipe(), rand::random::<u64>());
                for key in (0..*batch).map(|_| next_key()) {
                    locks.cmd("SET").arg(&key).arg(owner).arg(&["NX", "PX", "6000"]);
                    unlocks.cmd("EVALSHA").arg(&*unlock).arg(1).arg(key).arg(owner);
                }
                for pipeline in [locks, unlocks] {
                    ensure!(
                        pipeline.query_async::<Vec<bool>>(connection).await?.into_iter().all(|done| done)
                    );
                }
                return Ok(*batch);
            }
            Self::Postgres(session) => {
                let (key, (client, statements)) = (next_key(), &**session);
                for statement in statements {
                    client.execute(statement, &[&key]).await?;
                }
            }
            Self::Etcd(session) => session.lock_and_unlock(next_key()).await?,
        }
        Ok(1)
    }
}
