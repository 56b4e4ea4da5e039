//! A fail-open admission webhook on pods that hangs, as a policy engine does when it is overloaded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use serde_json::json;
use tenure_lab::{Lab, PATIENCE, eventually_within};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_util::task::AbortOnDropHandle;

use crate::scene::{LOCK, Scene};

/// Makes each update of a pod in the lab's namespace take `seconds`.
async fn hang(lab: &Lab, seconds: u64) -> Result<AbortOnDropHandle<()>> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = ServerConfig::builder_with_provider(tenure_io::wire::cryptography())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await?);
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": lab.namespace},
        "webhooks": [{
            "name": "slow.example.com",
            "clientConfig": {
                "url": format!("https://{}", listener.local_addr()?),
                "caBundle": ByteString(identity.cert.pem().into_bytes()),
            },
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
            "failurePolicy": "Ignore",
            "timeoutSeconds": seconds,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    });
    let server = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut unanswered = Vec::new();
        while let Ok((stream, _)) = listener.accept().await {
            unanswered.push(acceptor.accept(stream).await);
        }
    }));
    lab.apply(&webhook.to_string()).await?.success()?;
    let in_force = async || {
        let start = Instant::now();
        let touch = ["annotate", "pod", "a", "touched=yes", "--dry-run=server", "--request-timeout=1s"];
        ensure!(!lab.kubectl(&touch).await?.status.success() && start.elapsed() >= Duration::from_secs(1));
        Ok(())
    };
    lab.eventually("the webhook to be in force", in_force).await?;
    Ok(server)
}

#[tokio::test]
async fn the_label_lands_under_a_webhook_that_hangs_for_the_default_time() -> Result<()> {
    let scene = Scene::start().await?;
    scene.ready_pods(&["a"]).await?;
    let (_webhook, controllers) = tokio::try_join!(hang(&scene, 10), scene.controllers().start())?;
    scene.create(json!({})).await?;
    let labelled = async || {
        ensure!(scene.labelled(LOCK).await? == ["a"]);
        Ok(())
    };
    scene.explain(eventually_within(PATIENCE * 3, "the label", labelled).await).await?;
    controllers[0].process.wait_for_log("slow admission webhook").await?;
    scene.verdict(&["a"]).await
}
