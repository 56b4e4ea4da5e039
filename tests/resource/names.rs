//! Tenure's own check of a lock's name agrees with the API server's.

use anyhow::Result;
use serde_json::json;
use tenure::naming::lock_name;

use crate::{lab, manifest};

#[tokio::test]
async fn the_commands_accept_exactly_the_names_that_the_api_server_does() -> Result<()> {
    let lab = lab().await?;
    for (name, valid) in [
        ("a", true),
        ("0", true),
        ("web-1", true),
        ("a--b", true),
        ("db.shop.v2", true),
        (&"a".repeat(63), true),
        (&"a".repeat(64), false),
        (&format!("{0}.{0}", "a".repeat(32)), false),
        ("", false),
        ("Web", false),
        ("-a", false),
        ("a-", false),
        (".a", false),
        ("a.", false),
        ("a..b", false),
        ("a-.b", false),
        ("a.-b", false),
        ("a_b", false),
        ("a b", false),
        ("shop/web", false),
        ("é", false),
    ] {
        assert_eq!(lock_name(name).is_ok(), valid, "{name:?}");
        let applied = lab.apply(&manifest(name, &json!({"pods": ["a"]}))).await?;
        assert_eq!(applied.status.success(), valid, "{name:?}: {}", applied.stderr);
    }
    Ok(())
}
