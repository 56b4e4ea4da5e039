//! A program locks an order by its name, and a command waits for the same order.

use anyhow::Result;
use serde_json::json;
use tenure::agent::{Client, Config};
use tenure_lab::{Controllers, Lab, run};

use crate::{apply_lock, step};

const LOCK: &str = "orders";
const KEY: &str = "order:123";
const WORK: &str = r#"echo "refunding with token $TENURE_FENCING_TOKEN""#;

pub async fn show(lab: &Lab, controllers: &Controllers) -> Result<()> {
    step("Keys: one resource lets its pods lock any name, such as that of an order.");
    apply_lock(lab, LOCK, "  mode: Keys\n  selector:\n    matchLabels: {app: shop}").await?;
    for pod in ["shop-0", "shop-1"] {
        lab.ready_pod(pod, json!({"metadata": {"labels": {"app": "shop"}}})).await?;
    }
    let (first, second) = (lab.credentials("shop-0").await?, lab.credentials("shop-1").await?);
    let addresses = controllers.addresses();
    let client = Client::new(Config {
        controllers: addresses.split(',').map(str::to_owned).collect(),
        token_file: first.token_file,
        ca_file: first.ca_file,
    });
    println!("shop-0, in Rust: let hold = client.keys({LOCK:?}).lock({KEY:?}).await?;");
    let hold = client.keys(LOCK).lock(KEY).await?;
    println!("shop-0: charging with token {}", hold.token());

    println!("shop-1$ tenure run --lock {LOCK} --key {KEY} -- sh -c '{WORK}' &");
    let mut refund = lab.agent("run", LOCK, &second, &addresses);
    refund.args(["--key", KEY, "--", "sh", "-c", WORK]);
    let refund = lab.spawn("shop-1", refund)?;
    controllers.active().await?.wait_for_metric("tenure_hold_waiters", 1).await?;
    println!("shop-1$ tenure keys --lock {LOCK}");
    print!("{}", run(lab.agent("keys", LOCK, &second, &addresses), "").await?.success()?);

    step("shop-0 drops its hold, and shop-1 goes on at once, with a higher token.");
    hold.release()?;
    println!("shop-1: {}", refund.wait_for_log("refunding").await?);
    Ok(())
}
