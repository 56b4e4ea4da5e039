//! Each mistake has its own type of error, and a message that names the cure.

use anyhow::{Context, Result, ensure};
use tenure_lab::{DRIVERS, scratch_dir};

use crate::harness::{App, KEYS, LEASE, Request, Site, key, keys, lead, run, side_by_side, with_each_driver};

/// The message must have one of the `cures`, since a client can word its own refusals.
async fn fails(app: &App, action: &str, request: &Request, kind: &str, cures: &[&str]) -> Result<()> {
    let what = || format!("{action} {:.80}", request.0.to_string());
    let message = app.call(action, request).await?.fails(kind).await.with_context(what)?;
    ensure!(cures.iter().any(|cure| message.contains(cure)), "{}: {message:?} has none of {cures:?}", what());
    Ok(())
}

#[test]
fn a_missing_socket_is_named_with_the_ways_to_get_one() -> Result<()> {
    run(side_by_side(DRIVERS, async |driver| {
        let dir = scratch_dir()?;
        let app = App::start(driver, &dir.path().join("missing.sock"), dir.path()).await?;
        for (action, request) in [("lock", key()), ("lock", lead("job")), ("leader", lead("job"))] {
            for cure in ["missing.sock", "TENURE_SOCKET", "tenure dev"] {
                fails(&app, action, &request, "NoSidecar", &[cure]).await?;
            }
        }
        Ok(())
    }))
}

#[test]
fn a_lock_that_does_not_exist_or_is_in_the_other_mode_fails_without_waiting() -> Result<()> {
    with_each_driver(async |site, driver| {
        let [app, _] = site.apps(driver);
        for (name, cure) in [("missing", "check the name"), ("Not a name!", "name a DistributedLock")] {
            fails(app, "lock", &key().with("lock", name), "NoSuchLock", &[cure]).await?;
            fails(app, "lock", &lead(name), "NoSuchLock", &[cure]).await?;
            fails(app, "leader", &lead(name), "NoSuchLock", &[cure]).await?;
        }
        fails(app, "lock", &lead(KEYS), "Refused", &["name a key"]).await?;
        fails(app, "lock", &key().with("lock", site.agent_lock()?), "Refused", &["whole"]).await
    })
}

#[test]
fn a_pod_that_is_no_candidate_is_refused() -> Result<()> {
    run(async {
        let site = Site::real().await?;
        site.cluster()?.create_lock("their-keys", "Keys", "other", LEASE).await?;
        site.cluster()?.create_lock("their-job", "Agent", "other", LEASE).await?;
        side_by_side(DRIVERS, async |driver| {
            for request in [key().with("lock", "their-keys"), lead("their-job")] {
                fails(&site.apps(driver)[0], "lock", &request, "Refused", &["spec.selector"]).await?;
            }
            Ok(())
        })
        .await
    })
}

#[test]
fn bad_keys_are_invalid_and_do_not_disturb_the_clients_holds() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([app, other], order) = (site.apps(driver), key());
        let kept = app.hold(&order).await?;
        let invalid = async |request, cures| fails(app, "lock", &request, "InvalidKey", cures).await;
        let numbers = |count, width| {
            keys(&[]).with("keys", (0..count).map(|n| format!("{n:0width$}")).collect::<Vec<_>>())
        };

        invalid(keys(&[""]), &["512"]).await?;
        invalid(keys(&["good", ""]), &["512"]).await?;
        invalid(keys(&[&"x".repeat(513)]), &["512"]).await?;
        invalid(keys(&[&"🔒".repeat(129)]), &["512"]).await?;
        invalid(keys(&[&"x".repeat(100_000)]), &["512"]).await?;
        // This one passes the limit of a line only once it is escaped.
        invalid(keys(&[&"\u{1}".repeat(12_000)]), &["512"]).await?;
        invalid(numbers(129, 1), &["128"]).await?;
        invalid(numbers(9, 500), &["4096", "4,096"]).await?;

        ensure!(kept.is_valid().await?);
        other.finds_busy(&order).await?;
        kept.leave().await.map(drop)
    })
}

#[test]
fn a_request_with_no_keys_is_invalid_and_is_not_taken_for_one_to_lead() -> Result<()> {
    with_each_driver(async |site, driver| {
        fails(&site.apps(driver)[0], "lock", &keys(&[]), "InvalidKey", &["1 to 128", "at least one"]).await
    })
}
