//! What kubectl shows of a lock, and the manifests that it takes.

use anyhow::Result;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use tenure::api::{DistributedLock, LockSpec};
use tenure_lab::eventually;

use crate::{lab, manifest};

/// The objects that have fields, by path, each with the names of those fields.
fn objects(path: &str, schema: &Value) -> Vec<(String, Vec<String>)> {
    let Some(fields) = schema.get("items").unwrap_or(schema)["properties"].as_object() else {
        return Vec::new();
    };
    let nested = fields.iter().flat_map(|(name, field)| objects(&format!("{path}.{name}"), field));
    nested.chain([(path.to_owned(), fields.keys().cloned().collect())]).collect()
}

#[tokio::test]
async fn kubectl_explain_describes_every_field() -> Result<()> {
    let lab = lab().await?;
    let crd = json!(DistributedLock::crd());
    let objects = objects("dlock", &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    assert!(objects.iter().any(|(path, _)| path == "dlock.spec.selector.matchExpressions"));
    for (path, fields) in objects {
        // The API server publishes a schema a moment after it serves the resource.
        let text = eventually(&path, async || lab.kubectl(&["explain", &path]).await?.success()).await?;
        assert!(!text.contains("<no description>") && !text.contains("<empty>"), "{path}:\n{text}");
        for field in fields {
            assert!(text.contains(&format!("\n  {field}\t")), "{path} lacks {field}:\n{text}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_fills_in_the_documented_defaults() -> Result<()> {
    let lab = lab().await?;
    lab.apply(&manifest("lock", &json!({"pods": ["a"], "podMode": {}}))).await?.success()?;
    let stored = lab.kubectl(&["get", "dlock", "lock", "--output=jsonpath={.spec}"]).await?.success()?;
    let defaults = json!({
        "pods": ["a"],
        "mode": "Pod",
        "leaseDurationSeconds": 6,
        "podMode": {"eligibility": "Ready", "takeover": "Confirmed"},
        "preempt": false,
        "suspend": false,
        "slots": 1,
    });
    assert_eq!(serde_json::from_str::<Value>(&stored)?, defaults);
    Ok(())
}

#[tokio::test]
async fn manifests_are_read_as_people_save_them() -> Result<()> {
    let lab = lab().await?;
    let plain = "apiVersion: tenure.dev/v1\nkind: DistributedLock\nmetadata:\n  name: NAME\nspec:\n  pods:\n  - a\n  - b\n";
    let variants = [
        ("windows", format!("\u{feff}{}", plain.replace('\n', "\r\n"))),
        ("commented", format!("# Who leads\n---\n{}\n---\n", plain.replace("- a", "- 'a'  # preferred"))),
        ("blank-fields", format!("{plain}  selector:\n  podMode:\n  leaseDurationSeconds:\n")),
        ("with-status", format!("{plain}status:\n  holder: b\n  token: 7\n")),
    ];
    let expected = LockSpec { pods: vec!["a".into(), "b".into()], ..LockSpec::default() };
    for (name, text) in variants {
        lab.apply(&text.replace("NAME", name)).await?.success()?;
        let lock = lab.locks().get(name).await?;
        assert_eq!((&lock.spec, lock.status), (&expected, None), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn kubectl_waits_for_a_holder_and_shows_it() -> Result<()> {
    let lab = lab().await?;
    let _controllers = lab.controllers().start().await?;
    lab.apply(&manifest("leader", &json!({"pods": ["web-0"]}))).await?.success()?;
    lab.kubectl(&["wait", "dlock/leader", "--for=condition=Held=False", "--timeout=50s"]).await?.success()?;
    lab.kubectl(&["wait", "dlock/leader", "--for=condition=Held", "--timeout=0s"]).await?.failure()?;

    lab.ready_pods(&["web-0"]).await?;
    lab.kubectl(&["wait", "dlock/leader", "--for=condition=Held", "--timeout=50s"]).await?.success()?;
    let token = lab.status("leader").await?.last_issued().unwrap().to_string();
    let table = lab.kubectl(&["get", "dlock", "--output=wide"]).await?.success()?;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAME", "HOLDER", "TOKEN", "REASON", "AGE", "MODE", "SLOTS", "MESSAGE"]);
    assert_eq!(rows[1][..4], ["leader", "web-0", &token, "Granted"]);
    assert_eq!(rows[1][5..7], ["Pod", "1"]);
    Ok(())
}
