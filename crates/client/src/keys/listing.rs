//! Reads who holds and who waits, a page at a time.

use std::sync::Arc;
use std::time::Duration;

use tenure_protocol::keys::{Answer, Cursor, Listed, Page, Request};
use tenure_protocol::{Epoch, ObstacleKind};
use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::bid::FIRST_ANSWER;
use crate::dialer::{Caller, Dialer};
use crate::links::{Event, Links};

/// Only the active answers, and there may be none just now.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The holds and waiters of a lock.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KeyListing {
    /// In no particular order.
    pub entries: Vec<Listed>,
    /// A member that may hold keys has yet to tell a new controller which.
    pub is_partial: bool,
}

pub async fn list(dialer: Arc<Dialer>, lock: &str) -> Result<KeyListing, Error> {
    let mut links = Links::new(dialer, Caller { keys: true, ..Caller::new(lock) });
    let (mut listing, mut from, mut speaker) = (KeyListing::default(), Cursor::default(), None::<Epoch>);
    loop {
        let page = read_page(&mut links, from).await?;
        if speaker.replace(page.epoch).is_some_and(|earlier| earlier != page.epoch) {
            (listing, from, speaker) = Default::default();
            continue;
        }
        listing.entries.extend(page.entries);
        listing.is_partial |= page.partial;
        let Some(next) = page.next else { return Ok(listing) };
        from = next;
    }
}

async fn read_page(links: &mut Links<Answer>, from: Cursor) -> Result<Page, Error> {
    let (request, give_up_at) = ([Request::List(from)], Instant::now() + FIRST_ANSWER);
    links.send(&request);
    while Instant::now() < give_up_at {
        match timeout_at(give_up_at.min(Instant::now() + ASK_AGAIN_AFTER), links.next()).await {
            Ok(Event::Notice(_, Answer::Page(page))) if page.from == from => return Ok(page),
            Ok(Event::Notice(_, Answer::Blocked { obstacle, message }))
                if obstacle != ObstacleKind::Unavailable =>
            {
                return Err(Error::blocked(obstacle, message));
            }
            Ok(Event::Up(_)) | Err(_) => links.send(&request),
            Ok(_) => links.trouble().cloned().map_or(Ok(()), Err)?,
        }
    }
    Err(Error::no_answer())
}
