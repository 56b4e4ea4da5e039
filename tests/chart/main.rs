//! The chart and what is generated from it, checked with the real helm.

mod access;
mod generated;
mod monitoring;
mod placement;
mod values;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use tenure_lab::{Finished, program, repository, run};

const TENURE: &str = env!("CARGO_BIN_EXE_tenure");

/// Runs `helm template` or `helm lint` for a release in `tenure-system`.
async fn helm(arguments: &[&str], values: &Value) -> Result<Finished> {
    let mut helm = program("helm");
    helm.args(arguments).arg(repository().join("charts/tenure"));
    helm.args(["--namespace=tenure-system", "--values=-"]);
    run(helm, &values.to_string()).await
}

/// The objects of a release.
struct Release(Vec<Value>);

impl Release {
    async fn render(values: &Value) -> Result<Self> {
        Self::parse(&helm(&["template", "tenure"], values).await?.success()?)
    }

    fn parse(text: &str) -> Result<Self> {
        let objects = serde_yaml::Deserializer::from_str(text).map(Value::deserialize);
        Ok(Self(objects.collect::<Result<_, _>>()?))
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    fn get(&self, kind: &str, name: &str) -> Result<&Value> {
        let found = self.all(kind).find(|object| object["metadata"]["name"] == name);
        found.with_context(|| format!("the release has no {kind} {name}"))
    }

    fn controller_pod(&self) -> Result<&Value> {
        Ok(&self.get("Deployment", "tenure")?["spec"]["template"])
    }
}

/// The elements of a JSON array; none for anything else.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
