//! The baseline: an idle control plane, and Leases that are renewed as client-go renews them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tenure_lab::Lab;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Bench;
use crate::meter::Usage;
use crate::plot::Series;
use crate::report::{Column, count, figure, percent, times};
use crate::rig::{WRITERS, call, in_parallel};

const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// An API server is busy with itself for a while after it is ready.
const WARM_UP: Duration = Duration::from_secs(5);

/// CPU in cores.
pub struct Baseline {
    /// Of the API server and etcd with nothing to do.
    idle: f64,
    /// By rising number of Leases.
    costs: Vec<(usize, Cost)>,
}

/// For one lock or Lease, with and without the idle control plane.
#[derive(Clone, Copy)]
struct Cost {
    gross: f64,
    net: f64,
}

impl Cost {
    fn of(cores: f64, idle: f64, locks: f64, column: &Column) -> Self {
        let cost = Self { gross: cores / locks, net: (cores - idle) / locks };
        column.set("CPU of the control side, gross", percent(cores));
        column.set("CPU a second for each, gross", format!("{} µs", figure(cost.gross * 1e6)));
        column.set("CPU a second for each, net", format!("{} µs", figure(cost.net * 1e6)));
        cost
    }
}

impl Baseline {
    /// Measured once in a run.
    pub async fn of(bench: &Bench) -> Result<&Self> {
        bench.baseline.get_or_try_init(|| Self::measure(bench)).await
    }

    async fn measure(bench: &Bench) -> Result<Self> {
        let (lab, options) = (bench.lab().await?, &bench.options);
        sleep(WARM_UP).await;
        let idle = Usage::over(&lab, &[], options.window).await?.plane();
        bench.report.column("leases", "Idle").set("CPU of the control side, gross", percent(idle));

        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", lab.namespace);
        let sizes: BTreeSet<_> =
            options.sizes.iter().map(|size| size.get().min(options.most_leases)).collect();
        let (mut leases, mut costs) = (Vec::new(), Vec::new());
        for size in sizes {
            let create = async |number| call(&lab, Method::POST, &path, &lease(number)).await;
            leases.extend(in_parallel(leases.len()..size, create).await?);
            let usage = Usage::during(&lab, &[], renew(&lab, &path, &mut leases, options.window)).await?;
            let borne = usage.per_second("leases") * RETRY_PERIOD.as_secs_f64();
            ensure!(borne > 0.0, "no Lease was renewed");
            let column = bench.report.column("leases", format!("{} Leases", count(size)));
            column.set("Leases kept up at the default rate", figure(borne));
            costs.push((size, Cost::of(usage.plane(), idle, borne, &column)));
            bench.report.plot(
                Series::Leases,
                usage.writes.of("leases") * 2000 / millis(usage.span)?,
                usage.plane(),
            );
        }
        for size in &options.sizes {
            bench.report.plot(Series::Idle, size.get(), idle);
        }
        Ok(Self { idle, costs })
    }

    /// Reports the cost of a steady lock against as many Leases, or the most that were run.
    pub fn compare(&self, usage: &Usage, locks: usize, column: &Column) {
        let ours = Cost::of(usage.total(), self.idle, locks as f64, column);
        if let Some((_, lease)) = self.costs.iter().find(|(leases, _)| *leases >= locks).or(self.costs.last())
        {
            column.set("Cost of a Lease against a lock, gross", times(lease.gross / ours.gross));
            column.set("Cost of a Lease against a lock, net", times(lease.net / ours.net));
        }
    }
}

fn millis(span: Duration) -> Result<usize> {
    Ok(usize::try_from(span.as_millis())?.max(1))
}

fn lease(number: usize) -> Value {
    let now = MicroTime(jiff::Timestamp::now());
    json!({"metadata": {"name": format!("lease-{number}")}, "spec": {
        "holderIdentity": format!("web-{number}_0b7e4d52-6a1c-4f3e-9d28-c5a7e1f09b34"),
        "leaseDurationSeconds": 15, "acquireTime": now, "renewTime": now, "leaseTransitions": 0,
    }})
}

/// Spreads the renewals evenly over each period. Where the machine cannot keep up, they fall behind.
async fn renew(lab: &Lab, path: &str, leases: &mut [Value], window: Duration) -> Result<()> {
    let (start, each) = (Instant::now(), leases.len().div_ceil(WRITERS));
    let writers = leases.len().div_ceil(each) as f64;
    let writer = async |(writer, leases): (usize, &mut [Value])| {
        let step = RETRY_PERIOD.div_f64(leases.len() as f64);
        let mut due = start + step.mul_f64(writer as f64 / writers);
        for turn in (0..leases.len()).cycle() {
            if due.max(Instant::now()) >= start + window {
                break;
            }
            sleep_until(due).await;
            due += step;
            let lease = &mut leases[turn];
            lease["spec"]["renewTime"] = json!(MicroTime(jiff::Timestamp::now()));
            let name = lease["metadata"]["name"].as_str().unwrap_or_default();
            *lease = call(lab, Method::PUT, &format!("{path}/{name}"), lease).await?;
        }
        anyhow::Ok(())
    };
    try_join_all(leases.chunks_mut(each).enumerate().map(writer)).await?;
    Ok(())
}
