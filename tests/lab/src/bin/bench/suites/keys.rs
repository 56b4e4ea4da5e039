//! Pairs of lock and unlock a second, against Redis, PostgreSQL and etcd.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tenure_lab::{Controllers, Credentials, Lab, Redis, free_address};

use crate::Bench;
use crate::keys::load::Load;
use crate::keys::postgres::Postgres;
use crate::keys::{self, LOCK, Service, delay};
use crate::meter::Writes;
use crate::report::{count, figure, time, times};
use crate::rig::installation;
use crate::samples::{Samples, timed};

pub const MANY_TASKS: usize = 1024;
const CONTENDERS: usize = 8;
const RELAY_IP: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 3);

/// Where Redis, PostgreSQL and etcd listen.
type Peers = [SocketAddr; 3];

pub async fn run(bench: &Bench) -> Result<()> {
    let (lab, redis, postgres) = (bench.lab().await?, Redis::start().await?, Postgres::start().await?);
    let near = [redis.address, postgres.address, lab.plane.etcd_address];
    let controllers = lab.controllers().replicas(2).start().await?;
    let (tenure, files) = keys::tenure(&lab, &controllers).await?;
    compare(bench, "keys", &tenure, near).await?;
    other_shapes(bench, &lab, &tenure).await?;
    commands(bench, &lab, &controllers, &files).await?;
    drop(controllers);

    let lab = lab.sibling().await?;
    let controllers = installation(&lab).watch(&[&lab.namespace]).advertised(RELAY_IP.into()).start().await?;
    for replica in controllers.iter() {
        delay::relay(replica.address, (Ipv4Addr::LOCALHOST, replica.address.port()).into())?;
    }
    let mut far = near;
    for address in &mut far {
        *address = delay::relay(free_address()?, *address)?;
    }
    let added =
        round_trip(bench, far[0]).await?.median().saturating_sub(round_trip(bench, near[0]).await?.median());
    bench.report.column("key-shapes", "Measured").set("What the relay adds to a round trip", time(added));
    compare(bench, "keys-far", &keys::tenure(&lab, &controllers).await?.0, far).await
}

async fn round_trip(bench: &Bench, redis: SocketAddr) -> Result<Samples> {
    let mut connection =
        redis::Client::open(format!("redis://{redis}"))?.get_multiplexed_async_connection().await?;
    let mut timings = Vec::new();
    for _ in 0..bench.options.trials.get() {
        timings.push(timed(async { Ok(redis::cmd("PING").exec_async(&mut connection).await?) }).await?);
    }
    Ok(Samples::new(timings))
}

async fn compare(
    bench: &Bench,
    table: &'static str,
    tenure: &Service,
    [redis, postgres, etcd]: Peers,
) -> Result<()> {
    let rows = [
        ("One task", 1, 1),
        ("32 tasks", 32, 1),
        ("1,024 tasks", MANY_TASKS, 1),
        ("8 processes on one key", 1, CONTENDERS),
    ];
    for (row, tasks, processes) in rows {
        let shared_redis = if tasks == MANY_TASKS {
            Service::RedisPipelined(redis)
        } else {
            Service::RedisMultiplexed(redis)
        };
        let services = [
            ("Tenure", Some(tenure.clone())),
            ("Redis", Some(Service::Redis(redis))),
            ("Redis, pipelined", (tasks > 1).then_some(shared_redis)),
            ("PostgreSQL", Some(Service::Postgres(postgres))),
            ("etcd", Some(Service::Etcd(etcd))),
        ];
        let mut rates = Vec::new();
        for (name, service) in services {
            let column = bench.report.column(table, name);
            let Some(service) = service else {
                column.set(row, "");
                continue;
            };
            let load =
                Load { contended: processes > 1, ..Load::new(&service, tasks, bench.options.key_window) };
            let tallies = load.run(processes).await?;
            column.set(row, whole(*rates.push_mut(load.rate(&tallies))));
            if processes > 1 {
                let turns = || tallies.iter().map(|tally| tally.pairs as f64);
                let fairness = turns().fold(f64::MAX, f64::min) / turns().fold(0.0, f64::max);
                column.set("Their fewest turns, against the most", format!("{fairness:.2}"));
                column.set(
                    "Their longest wait",
                    time(tallies.iter().map(|it| it.longest_pause).max().unwrap_or_default()),
                );
            }
        }
        let best_peer = rates[1..].iter().copied().fold(0.0, f64::max);
        bench.report.column(table, "Against the best").set(row, times(rates[0] / best_peer));
    }
    Ok(())
}

/// Larger requests, and what the smallest cost the stores.
async fn other_shapes(bench: &Bench, lab: &Lab, tenure: &Service) -> Result<()> {
    let (column, plain) = (
        bench.report.column("key-shapes", "Measured"),
        Load::new(tenure, MANY_TASKS, bench.options.key_window),
    );
    for (row, load) in [
        ("Pairs a second, with keys of 512 bytes", Load { key_length: 512, ..plain.clone() }),
        ("Pairs a second, with 16 keys in each request", Load { keys_in_a_request: 16, ..plain.clone() }),
        ("Pairs a second, with all 1,024 tasks on one key", Load { contended: true, ..plain.clone() }),
    ] {
        column.set(row, whole(load.rate(&load.run(1).await?)));
    }
    for (what, load) in [
        (
            "one pair a second",
            Load { tasks: 1, pace: Some(std::time::Duration::from_secs(1)), ..plain.clone() },
        ),
        ("full load", plain),
    ] {
        let (writes, commands) = (Writes::read(lab).await?, redis_commands(&lab.redis).await?);
        let took = timed(load.run(1)).await?.as_secs_f64();
        let commands = (redis_commands(&lab.redis).await? - commands) as f64 / took;
        column.set(
            &format!("API writes to join, lock and leave, at {what}"),
            Writes::read(lab).await?.since(&writes).others(),
        );
        column.set(&format!("Redis commands a second, at {what}"), figure(commands));
    }
    Ok(())
}

async fn redis_commands(redis: &Redis) -> Result<usize> {
    let info: redis::InfoDict = redis.query(&["INFO", "stats"]).await?;
    info.get("total_commands_processed").context("Redis does not count its commands")
}

async fn commands(bench: &Bench, lab: &Lab, controllers: &Controllers, files: &Credentials) -> Result<()> {
    let installed = lab.with_installed_binary().await?;
    for (row, subcommand, arguments) in [
        ("`tenure run --key K -- true`", "run", &["--key", "k", "--", "true"][..]),
        ("`tenure keys`", "keys", &[]),
    ] {
        let command = || {
            let mut command = installed.agent(subcommand, LOCK, files, &controllers.addresses());
            command.args(arguments);
            command
        };
        let median = Samples::of_command(bench.options.process_trials, command).await?.median();
        bench.report.column("key-shapes", "Measured").set(row, time(median));
    }
    Ok(())
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a rate is positive, and small")]
pub fn whole(rate: f64) -> String {
    count(rate.round() as usize)
}
