//! A control plane to play with, where a stand-in kubelet starts and ends the pods of one namespace.

use std::path::Path;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tenure_lab::{Controllers, Lab, repository};

use crate::pod_mode::{self, LOCK, PODS};
use crate::step;

const AGENT_LOCK: &str = "job";
const KEYS_LOCK: &str = "orders";

pub async fn stay(lab: &Lab, controllers: &Controllers, tenure: &Path) -> Result<()> {
    let _beat = lab.keep_beating(&lab.node);
    pod_mode::elect(lab).await?;
    for pod in PODS {
        lab.patch_pod(pod, json!({"metadata": {"labels": {"app": "web"}}})).await?;
    }
    // `tenure doctor` checks the RBAC of an installation. Nothing runs its Deployments.
    let install = repository().join("deploy/install.yaml");
    let apply = ["apply", "--namespace=", "--filename", &install.to_string_lossy()];
    lab.kubectl(&apply).await?.success()?;
    for (lock, mode) in [(AGENT_LOCK, "Agent"), (KEYS_LOCK, "Keys")] {
        lab.create_lock(lock, json!({"mode": mode, "selector": {"matchLabels": {"app": "web"}}})).await?;
    }
    invite(lab, controllers, tenure).await?;
    play_kubelet(lab).await;
    Ok(())
}

async fn invite(lab: &Lab, controllers: &Controllers, tenure: &Path) -> Result<()> {
    let kubeconfig = lab.dir().join("kubeconfig");
    lab.plane.write_kubeconfig(&kubeconfig, &lab.plane.url(), &lab.plane.admin_token, &lab.namespace)?;
    let programs = [repository().join(".tools/bin"), tenure.parent().unwrap_or(tenure).to_owned()];
    step("Ready. In another terminal:");
    println!("export KUBECONFIG='{}'", kubeconfig.display());
    println!("export PATH='{}':\"$PATH\"", std::env::join_paths(programs)?.display());
    println!("export TENURE_CONTROLLER={}", controllers.addresses());
    println!("kubectl get dlock");
    println!("kubectl delete pod {}", PODS[0]);
    println!("kubectl run {} --image=none", PODS[0]);
    println!("tenure status {LOCK}");
    println!("tenure handover {LOCK} --to {}", PODS[0]);
    println!("tenure doctor");
    for pod in &PODS[1..] {
        let files = lab.credentials(pod).await?;
        let (token, ca) = (files.token_file.display(), files.ca_file.display());
        for what in [AGENT_LOCK, &format!("{KEYS_LOCK} --key order:123")] {
            println!(
                "tenure run --lock {what} --token-file '{token}' --ca-file '{ca}' -- sleep 30  # as pod {pod}"
            );
        }
    }
    println!("redis-cli -u {} keys '*'", lab.redis.url());
    println!("curl http://{}/metrics", controllers.active().await?.metrics_address);
    println!("\nIn the namespace {}, new pods are reported Ready and deleted ones finished.", lab.namespace);
    println!("Nothing makes pods for a Deployment. The controllers log to {}.", lab.dir().display());
    println!("Press Ctrl-C to stop.");
    Ok(())
}

async fn play_kubelet(lab: &Lab) {
    let pods = watcher(lab.pods(), watcher::Config::default()).default_backoff().applied_objects();
    let mut pods = std::pin::pin!(pods);
    while let Some(pod) = pods.next().await {
        // A pod that has changed or gone meanwhile comes round again, or needs nothing more.
        if let Ok(pod) = pod {
            tend(lab, &pod).await.ok();
        }
    }
}

async fn tend(lab: &Lab, pod: &Pod) -> Result<()> {
    let name = pod.name_any();
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    match (phase, pod.metadata.deletion_timestamp.is_some()) {
        (Some("Succeeded" | "Failed"), true) => lab.force_delete_pod(&name).await,
        (_, true) => lab.finish_pod(&name).await.map(drop),
        (Some("Pending"), false) if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()) => {
            lab.schedule_pod(&name).await
        }
        (Some("Pending"), false) => lab.set_ready(&name, true).await.map(drop),
        _ => Ok(()),
    }
}
