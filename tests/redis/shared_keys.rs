//! Locks with `sharedKey`, against other Redis clients and other installations.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tenure::api::Reason;
use tenure_lab::{Controllers, Lab, Process, program, run};

use crate::deployment::command;

const TENURE: &str = env!("CARGO_BIN_EXE_tenure");
const LOCK: &str = "billing";
const KEY: &str = "lock:billing";
const LEASE_LOST: i32 = 76;

/// Adds one to a counter, slowly enough that an overlap loses an update, and signs for it.
const INCREMENT: &str = r#"n=$(cat counter); sleep 0.03; echo $((n + 1)) >counter; echo "$0" >>turns"#;

const REDIS_PY: &str = r#"
import os, subprocess, time, redis
lock = redis.Redis.from_url(os.environ["URL"]).lock(os.environ["KEY"], timeout=60, sleep=0.02)
while not os.path.exists("stop"):
    with lock:
        subprocess.run(["sh", "-c", os.environ["INCREMENT"], "redis-py"], check=True)
    time.sleep(0.15)
"#;

const REDIS_CLI: &str = r#"
release='if redis.call("get", KEYS[1]) == ARGV[1] then return redis.call("del", KEYS[1]) else return 0 end'
until [ -e stop ]; do
  id=$(cat /proc/sys/kernel/random/uuid)
  until [ "$("$CLI" -u "$URL" SET "$KEY" "$id" NX PX 60000)" = OK ]; do sleep 0.02; done
  sh -c "$INCREMENT" redis-cli
  [ "$("$CLI" -u "$URL" EVAL "$release" 1 "$KEY" "$id")" = 1 ] || exit 1
  sleep 0.15
done
"#;

/// An installation with the pod `a`, and a lock on [`KEY`].
struct Party {
    lab: Lab,
    controllers: Controllers,
}

impl Party {
    async fn start() -> Result<Self> {
        let lab = Lab::start(TENURE).await?;
        let url = lab.redis.url();
        Self::join(lab, &url).await
    }

    /// The namespace may use any key that starts with `lock:` or `tenure:`, but for another's `lock:theirs`.
    async fn join(lab: Lab, url: &str) -> Result<Self> {
        let rules = format!("--allow-shared-keys={0}=lock:,{0}=tenure:,other=lock:theirs", lab.namespace);
        let controllers = lab.controllers().store(&["--redis-url", url]).args(&[&rules]).start().await?;
        lab.ready_pods(&["a"]).await?;
        let party = Self { lab, controllers };
        party.create_lock(LOCK, KEY).await?;
        Ok(party)
    }

    async fn create_lock(&self, name: &str, key: &str) -> Result<()> {
        self.lab.create_lock(name, json!({"pods": ["a"], "mode": "Agent", "sharedKey": key})).await.map(drop)
    }

    async fn agent(&self, lock: &str, arguments: &[&str]) -> Result<Command> {
        let files = self.lab.credentials("a").await?;
        let mut agent = self.lab.agent("run", lock, &files, &self.controllers.addresses());
        agent.args(arguments);
        Ok(agent)
    }

    /// Starts an agent whose work lasts until it is stopped.
    async fn contend(&self, lock: &str) -> Result<Process> {
        let agent = self.agent(lock, &["--", "sh", "-c", "echo at work; exec sleep 600"]).await?;
        self.lab.spawn(&format!("agent-{:x}", rand::random::<u32>()), agent)
    }

    async fn wait_until_held_externally(&self, phrase: &str) -> Result<()> {
        let explained = async || {
            let message = self.lab.wait_for_reason(LOCK, Reason::HeldExternally).await?.message;
            ensure!(message.contains(phrase), "{message}");
            Ok(())
        };
        self.lab.eventually(phrase, explained).await
    }
}

#[tokio::test]
async fn redis_py_and_redis_cli_and_tenure_run_lose_no_update() -> Result<()> {
    let party = Party::start().await?;
    let (lab, dir) = (&party.lab, party.lab.dir());
    let take_turn = async || {
        let mut agent = party.agent(LOCK, &["--", "sh", "-c", INCREMENT, "tenure"]).await?;
        agent.current_dir(dir);
        lab.explain(run(agent, "").await.and_then(tenure_lab::Finished::success)).await
    };
    fs::write(dir.join("counter"), "0")?;
    take_turn().await?;

    let mut outsiders = Vec::new();
    for (name, mut outsider, script) in
        [("redis-py", program("python"), REDIS_PY), ("redis-cli", Command::new("sh"), REDIS_CLI)]
    {
        outsider.current_dir(dir).args(["-c", script]).env("CLI", program("redis-cli").get_program());
        outsider.envs([("URL", &*lab.redis.url()), ("KEY", KEY), ("INCREMENT", INCREMENT)]);
        outsiders.push(lab.spawn(name, outsider)?);
    }
    lab.eventually("15 turns for each party", async || {
        take_turn().await.expect("tenure run takes its turn");
        let turns = fs::read_to_string(dir.join("turns"))?;
        ensure!(["tenure", "redis-py", "redis-cli"].iter().all(|name| turns.matches(name).count() >= 15));
        Ok(())
    })
    .await?;
    fs::write(dir.join("stop"), "")?;
    for outsider in outsiders {
        ensure!(outsider.wait().await?.success(), "{}", outsider.log_tail());
    }

    let turns = fs::read_to_string(dir.join("turns"))?;
    assert_eq!(fs::read_to_string(dir.join("counter"))?.trim().parse(), Ok(turns.lines().count()), "{turns}");
    Ok(())
}

#[tokio::test]
async fn two_installations_on_two_api_servers_elect_one_leader() -> Result<()> {
    let (east, west) = tokio::try_join!(Lab::start(TENURE), Lab::private(TENURE))?;
    let url = east.redis.url();
    let (east, west) = tokio::try_join!(Party::join(east, &url), Party::join(west, &url))?;
    let first = east.contend(LOCK).await?;
    first.wait_for_log("at work").await?;
    let second = west.contend(LOCK).await?;
    west.wait_until_held_externally("another party").await?;
    let only_one_works = async || {
        ensure!(first.is_running() && !second.log().contains("at work"));
        Ok(())
    };
    west.lab.throughout(Duration::from_secs(7), "one leader for more than a lease", only_one_works).await?;

    first.terminate().await?;
    second.wait_for_log("at work").await?;
    let third = east.contend(LOCK).await?;
    east.wait_until_held_externally("another party").await?;

    // A cluster that is lost releases nothing.
    west.controllers[0].process.kill();
    third.wait_for_log("at work").await?;
    assert_eq!(second.exit_status().and_then(|status| status.code()), Some(LEASE_LOST), "{}", second.log());
    Ok(())
}

#[tokio::test]
async fn a_forbidden_key_touches_nothing_in_redis() -> Result<()> {
    let party = Party::start().await?;
    let (lab, redis) = (&party.lab, &party.lab.redis);
    let mut monitor = program("redis-cli");
    monitor.args(["-u", &redis.url(), "MONITOR"]);
    let monitor = lab.spawn("monitor", monitor)?;
    monitor.wait_for_log("OK").await?;

    let slot_key = lab.key("victim", 0);
    let forbidden = ["elsewhere:billing", "lock:theirs:billing", &slot_key, "tenure:another:replicas"];
    let mut agents = Vec::new();
    for (number, key) in forbidden.iter().enumerate() {
        let name = format!("forbidden-{number}");
        party.create_lock(&name, key).await?;
        agents.push(party.contend(&name).await?);
        assert!(lab.wait_for_reason(&name, Reason::Forbidden).await?.message.contains("sharedKeys"));
    }
    // An allowed key, asked for last, shows that the controller grants and that the monitor sees it.
    party.contend(LOCK).await?.wait_for_log("at work").await?;
    monitor.wait_for_log(&format!("\"SET\" \"{KEY}\"")).await?;

    let commands = monitor.log();
    assert!(forbidden.iter().all(|key| !commands.contains(key)), "{commands}");
    assert!(agents.iter().all(|agent| !agent.log().contains("at work")));
    Ok(())
}

#[tokio::test]
async fn a_key_of_the_wrong_type_or_with_no_expiry_is_explained_and_left_alone() -> Result<()> {
    let party = Party::start().await?;
    let redis = &party.lab.redis;
    redis.query::<()>(&["HSET", KEY, "owner", "theirs"]).await?;
    let agent = party.contend(LOCK).await?;
    party.wait_until_held_externally("wrong type").await?;
    // Nobody is at work, so no job may skip its turn.
    agent.wait_for_log("cannot be granted").await?;
    assert_eq!(redis.query::<String>(&["HGET", KEY, "owner"]).await?, "theirs");

    redis.query::<()>(&["SET", KEY, "theirs"]).await?;
    party.wait_until_held_externally("no expiry").await?;
    assert_eq!(redis.query::<i64>(&["PTTL", KEY]).await?, -1);

    let skipped = run(party.agent(LOCK, &["--wait=0s", "--", "true"]).await?, "").await?;
    assert_eq!(skipped.status.code(), Some(75), "{skipped:?}");
    assert!(!agent.log().contains("at work"));
    redis.query::<()>(&["DEL", KEY]).await?;
    agent.wait_for_log("at work").await.map(drop)
}

#[tokio::test]
async fn a_missing_or_foreign_value_ends_the_term() -> Result<()> {
    let party = Party::start().await?;
    let (lab, redis) = (&party.lab, &party.lab.redis);
    for (fault, left) in [(format!("DEL {KEY}"), None), (format!("SET {KEY} theirs EX 600"), Some("theirs"))]
    {
        let agent = party.contend(LOCK).await?;
        agent.wait_for_log("at work").await?;
        command::<()>(redis, &fault).await?;
        assert_eq!(agent.wait().await?.code(), Some(LEASE_LOST), "{}", agent.log());
        lab.wait_for_status(LOCK, "no term", |status| status.terms.is_empty().then_some(())).await?;
        assert_eq!(redis.get(KEY).await?.as_deref(), left);
    }
    Ok(())
}

#[tokio::test]
async fn work_on_a_shared_key_stops_when_redis_goes_silent() -> Result<()> {
    let party = Party::start().await?;
    let agent = party.contend(LOCK).await?;
    agent.wait_for_log("at work").await?;
    party.lab.redis.process.freeze()?;
    assert_eq!(agent.wait().await?.code().context("it was killed")?, LEASE_LOST, "{}", agent.log());
    Ok(())
}
