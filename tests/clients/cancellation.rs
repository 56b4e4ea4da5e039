//! Requests that the application gives up. There is one test, since a driver can have only one of them open.

use anyhow::{Result, ensure};

use crate::harness::{key, lead, with_each_driver};

#[test]
fn a_cancelled_request_leaves_nothing_behind_and_the_clients_holds_go_on() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([a, b], witness) = (site.apps(driver), site.pods[0].connect().await?);
        let kept = b.hold(&key()).await?;

        let (order, marker) = (key(), key());
        let holder = a.hold(&order).await?;
        let waiter = b.ask(&order.and(&marker).with("cancellable", true)).await?;
        witness.wait_until_busy(&marker).await?;
        waiter.tell("cancel").await?;
        waiter.expect("cancelled").await?;
        // This would wait for ever behind a request that was still in line.
        a.pass(&marker).await?;
        holder.leave().await?;
        a.pass(&order).await?;
        waiter.is_quiet()?;

        let lock = site.agent_lock()?;
        let leader = a.hold(&lead(&lock)).await?;
        let waiter = b.ask(&lead(&lock).with("cancellable", true)).await?;
        b.finds_busy(&lead(&lock)).await?;
        waiter.tell("cancel").await?;
        waiter.expect("cancelled").await?;
        leader.leave().await?;
        a.pass(&lead(&lock)).await?;
        waiter.is_quiet()?;

        ensure!(kept.is_valid().await?);
        kept.leave().await.map(drop)
    })
}
