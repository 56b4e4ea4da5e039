//! Standalone, Sentinel and Cluster, with Redis and Valkey, under the documented ACL.

use anyhow::{Result, ensure};
use tenure::store::{Options, Store};
use tenure_lab::{Redis, eventually};
use tenure_rules::KeyOperation::Release;
use tenure_rules::KeyReply::{Kept, Missing, Taken};

use crate::deployment::{Deployment, PASSWORD, REDIS, REDIS_TLS, VALKEY_TLS, command, shows};
use crate::requests::{CLAIM, EXTEND, RENEW, ask, batch, connected, fails_with, healthy, request, served};

const KEYS: usize = 60;

/// Takes, renews and releases keys, and leaves them taken.
async fn in_use(deployment: &Deployment) -> Result<Store> {
    let store = connected(deployment.options.clone()).await?;
    // A call that timed out may have run, so only a second one has a certain answer.
    for (operation, reply) in [(CLAIM, Kept), (EXTEND, Kept), (Release, Missing), (RENEW, Kept)] {
        served(&store, &batch(KEYS, operation)).await?;
        assert_eq!(served(&store, &batch(KEYS, operation)).await?, [reply; KEYS]);
    }
    deployment.nothing_was_denied().await?;
    Ok(store)
}

async fn key_count(redis: &Redis) -> Result<usize> {
    Ok(command::<Vec<String>>(redis, "KEYS lock:*").await?.len())
}

/// Renews until the replica has been promoted and has the keys that it lacked.
async fn renew_until_restored(store: &Store, deployment: &Deployment) -> Result<()> {
    eventually("the keys on the promoted replica", async || {
        ensure!(store.run(&batch(KEYS, RENEW)).await.iter().all(Result::is_ok));
        ensure!(command::<String>(deployment.replica(), "INFO keyspace").await?.contains("keys="));
        Ok(())
    })
    .await?;
    assert_eq!(served(store, &batch(KEYS, EXTEND)).await?, [Kept; KEYS]);
    healthy(store).await
}

#[tokio::test]
async fn one_redis_or_valkey_serves_with_and_without_tls() -> Result<()> {
    for flavour in [REDIS, REDIS_TLS, VALKEY_TLS] {
        let deployment = Deployment::standalone(flavour).await?;
        in_use(&deployment).await?;
        assert_eq!(key_count(&deployment.servers[0]).await?, KEYS);
    }
    Ok(())
}

#[tokio::test]
async fn sentinel_is_followed_when_the_primary_dies() -> Result<()> {
    let deployment = Deployment::sentinel(VALKEY_TLS).await?;
    let store = in_use(&deployment).await?;
    shows(&deployment.servers[0], "INFO keyspace", "db2:").await?;
    deployment.lose_replicated_keys().await?;
    deployment.servers[0].process.kill();
    renew_until_restored(&store, &deployment).await
}

#[tokio::test]
async fn sentinel_is_followed_when_the_primary_and_a_sentinel_go_silent() -> Result<()> {
    let deployment = Deployment::sentinel(REDIS).await?;
    let store = in_use(&deployment).await?;
    deployment.lose_replicated_keys().await?;
    deployment.sentinels[0].freeze()?;
    deployment.servers[0].process.freeze()?;
    renew_until_restored(&store, &deployment).await
}

#[tokio::test]
async fn the_sentinel_with_the_newest_configuration_wins_while_the_old_primary_still_takes_writes()
-> Result<()> {
    let mut deployment = Deployment::empty(REDIS)?;
    let (old, new) = (deployment.add_server("").await?, deployment.add_server("").await?);
    let sentinels = [deployment.add_sentinel(old, 1)?, deployment.add_sentinel(new, 2)?];
    deployment.set_url("+sentinel", &sentinels, "/main");
    deployment.sentinels[1].freeze()?;
    let store = in_use(&deployment).await?;
    assert_eq!(key_count(&deployment.servers[0]).await?, KEYS);

    deployment.sentinels[1].thaw()?;
    renew_until_restored(&store, &deployment).await?;

    // The connection outlives the Sentinels.
    deployment.sentinels.drain(..).for_each(drop);
    let claim = async || ask(&store, "lock:0", 1, CLAIM).await.map(drop);
    tenure_lab::throughout(std::time::Duration::from_secs(1), "the primary to serve", claim).await
}

#[tokio::test]
async fn a_url_that_does_not_fit_the_servers_names_the_cure() -> Result<()> {
    let mut deployment = Deployment::empty(REDIS)?;
    let server = deployment.add_server("+@all").await?;
    let sentinel = deployment.add_sentinel(server, 0)?;
    let closed = tenure_lab::free_address()?.port();
    let login = format!("tenure:{PASSWORD}@127.0.0.1");
    let (with, without) = (deployment.options.redis_sentinel_password_file.clone(), None);
    for (url, file, phrase) in [
        (format!("redis+cluster://{login}:{server}"), &without, "not a Cluster"),
        (format!("redis+cluster://tenure:wrong@127.0.0.1:{server}"), &without, "credentials"),
        (format!("redis://{login}:{server}/99"), &without, "no such database"),
        (format!("redis://:watchword@127.0.0.1:{sentinel}"), &without, "use redis+sentinel://"),
        (format!("redis+sentinel://{login}:{server}/main"), &without, "use redis+sentinel://"),
        (format!("redis+sentinel://{login}:{sentinel}/other"), &with, "do not know this primary"),
        (format!("redis+sentinel://{login}:{sentinel}/main"), &without, "--redis-sentinel-password-file"),
        (format!("redis+sentinel://{login}:{closed}/main"), &with, "no Sentinel answers"),
    ] {
        let options = Options { redis_sentinel_password_file: file.clone(), ..crate::requests::at(&url) };
        fails_with(&Store::new(options)?, phrase).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_is_followed_when_a_primary_dies() -> Result<()> {
    let deployment = Deployment::cluster(VALKEY_TLS, 1500).await?;
    let store = in_use(&deployment).await?;
    deployment.lose_replicated_keys().await?;
    deployment.servers[0].process.kill();
    renew_until_restored(&store, &deployment).await?;
    deployment.nothing_was_denied().await
}

#[tokio::test]
async fn a_silent_cluster_node_fails_only_its_own_keys_until_its_replica_takes_over() -> Result<()> {
    let deployment = Deployment::cluster(REDIS, 120_000).await?;
    let store = in_use(&deployment).await?;
    let stranded = key_count(&deployment.servers[0]).await?;
    assert!(0 < stranded && stranded < KEYS);
    deployment.lose_replicated_keys().await?;
    deployment.servers[0].process.freeze()?;

    // Several times, so that it also holds on connections made since.
    for _ in 0..4 {
        eventually("the other nodes to serve", async || {
            let answers = store.run(&batch(KEYS, RENEW)).await;
            let failures: Vec<_> = answers.iter().filter_map(|answer| answer.as_ref().err()).collect();
            ensure!(failures.len() == stranded, "{answers:?}");
            assert!(
                failures.iter().all(|message| message.to_string().contains("does not answer")),
                "{failures:?}"
            );
            Ok(())
        })
        .await?;
    }
    command::<()>(deployment.replica(), "CLUSTER FAILOVER TAKEOVER").await?;
    renew_until_restored(&store, &deployment).await
}

#[tokio::test]
async fn a_key_is_served_at_each_step_of_moving_its_slot() -> Result<()> {
    let deployment = Deployment::cluster(REDIS_TLS, 120_000).await?;
    let store = connected(deployment.options.clone()).await?;
    let (key, neighbour, slot) = ("lock:{b}", "lock:{b}:new", 3300);
    let (source, target) = (&deployment.servers[0], &deployment.servers[1]);
    let source_id: String = command(source, "CLUSTER MYID").await?;
    let target_id: String = command(target, "CLUSTER MYID").await?;
    served(&store, &[request(key, 1, CLAIM)]).await?;

    for (node, step) in [
        (target, format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}")),
        (source, format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}")),
        (source, format!("MIGRATE 127.0.0.1 {} {key} 0 30000", deployment.ports[1])),
        (target, format!("CLUSTER SETSLOT {slot} NODE {target_id}")),
        (source, format!("CLUSTER SETSLOT {slot} NODE {target_id}")),
    ] {
        command::<()>(node, &step).await?;
        assert_eq!(ask(&store, key, 1, EXTEND).await?, Kept, "{step}");
        assert_eq!(ask(&store, neighbour, 1, CLAIM).await?, Taken, "{step}");
        assert_eq!(ask(&store, neighbour, 1, Release).await?, Kept, "{step}");
    }
    assert_eq!((key_count(source).await?, key_count(target).await?), (0, 1));
    deployment.nothing_was_denied().await?;

    let direct = format!("rediss://tenure:{PASSWORD}@127.0.0.1:{}", deployment.ports[0]);
    let direct = Store::new(Options { redis_url: Some(direct), ..deployment.options.clone() })?;
    eventually("a plain URL to be told of the Cluster", async || {
        let answer = ask(&direct, key, 1, EXTEND).await;
        ensure!(
            answer.as_ref().is_err_and(|error| error.to_string().contains("redis+cluster://")),
            "{answer:?}"
        );
        Ok(())
    })
    .await
}
