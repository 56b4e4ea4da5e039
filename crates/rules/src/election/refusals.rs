//! The refusal of a request that a user has made in an annotation. It stands until the annotation changes, so that
//! a forgotten request never ends a term by surprise.

use std::fmt::Display;

use crate::api::RefusedRequest;
use crate::context::Context;
use crate::{Lock, News};

#[derive(Default)]
pub struct Refusals {
    refused: Option<Box<RefusedRequest>>,
    /// Whether a refusal by an earlier active has been read from status.
    resumed: bool,
}

impl Refusals {
    pub fn standing(&self) -> Option<&RefusedRequest> {
        self.refused.as_deref()
    }

    /// The request, unless it has been refused.
    pub fn open<'a>(
        &mut self,
        request: Option<&'a String>,
        stored: Option<&RefusedRequest>,
    ) -> Option<&'a String> {
        if !std::mem::replace(&mut self.resumed, true) {
            self.refused = stored.cloned().map(Box::new);
        }
        self.refused.take_if(|refused| Some(&refused.request) != request);
        request.filter(|_| self.refused.is_none())
    }

    pub fn refuse(
        &mut self,
        cx: &mut Context,
        lock: &Lock,
        reason: &'static str,
        request: &str,
        why: &impl Display,
    ) {
        let message = why.to_string();
        cx.announce(Some(lock), News::Warning { reason, message: message.clone() });
        self.refused = Some(Box::new(RefusedRequest { request: request.to_owned(), message }));
    }
}
