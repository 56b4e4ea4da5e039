//! A key is the same text in every language, and no client mends it.

use anyhow::{Context, Result};
use tenure_lab::DRIVERS;

use crate::harness::{fresh, keys, with_each_driver};

/// `#` stands for a fresh name. Neighbours would be one key if a client trimmed, cut, folded or normalized them.
const KEYS: &[&str] = &[
    "#",
    " #",
    "# ",
    "#\n",
    "#\r\n",
    "#\\n",
    "#\0",
    "#\0a",
    "#\\u0000",
    "#a",
    "#A",
    "#\u{430}",
    "#\u{e9}",
    "#e\u{301}",
    "#\"",
    "#\\\"",
    "#\",\"b",
    "#'<&>\u{7f}\u{2028}",
    "#🔒",
    "#🔓",
    "#?",
    "#\u{fffd}",
    "#注文 طلب आदेश",
];

#[test]
fn any_text_is_a_key_that_excludes_itself_in_every_language_and_no_other_key() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([app, _], raw, name) = (site.apps(driver), site.pods[1].connect().await?, fresh("key"));
        let mut holds = Vec::new();
        for text in KEYS {
            let request = keys(&[&text.replace('#', &name)]);
            holds.push(app.hold(&request.once()).await.with_context(|| format!("{text:?}"))?);
            raw.finds_busy(&request).await.with_context(|| format!("{text:?}"))?;
            for other in DRIVERS {
                site.apps(other)[1]
                    .finds_busy(&request)
                    .await
                    .with_context(|| format!("{text:?} in {other}"))?;
            }
        }
        for hold in holds {
            hold.leave().await?;
        }
        Ok(())
    })
}

#[test]
fn the_largest_requests_are_granted() -> Result<()> {
    with_each_driver(async |site, driver| {
        let ([app, _], raw) = (site.apps(driver), site.pods[1].connect().await?);
        // JSON takes six bytes for a control character, and the limits count one.
        for (count, bytes, filler) in [(1, 512, "🔒"), (8, 512, "\u{1}"), (128, 32, "x")] {
            let text =
                |_| format!("{:-<16}{}", fresh("key") + ":", filler.repeat((bytes - 16) / filler.len()));
            let texts: Vec<_> = (0..count).map(text).collect();
            let texts: Vec<_> = texts.iter().map(String::as_str).collect();
            let hold =
                app.hold(&keys(&texts)).await.with_context(|| format!("{count} keys of {filler:?}"))?;
            raw.finds_busy(&keys(&texts[count - 1..])).await?;
            hold.leave().await?;
        }
        Ok(())
    })
}
