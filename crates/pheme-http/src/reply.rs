//! JSON replies, and the bound on all that clients have not taken yet.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use pheme_broker::Message;
use pheme_client::api::messages::MessageView;
use serde::Serialize;

use crate::limits::{PAGE_MAX_BYTES, REPLIES_MAX_BYTES, SMALL_BYTES};
use crate::problem::{Code, Problem};

/// It bounds the memory of the process, so there is one however many listeners there are.
static UNSENT: Unsent = Unsent { bytes: AtomicUsize::new(0), max_bytes: REPLIES_MAX_BYTES };

/// A 200 with this value, or another status as `(StatusCode, Json(..))`.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        json_with_capacity(&self.0, 128)
    }
}

/// As [`Json`], for a large reply whose size is roughly known.
pub(crate) fn json_with_capacity(value: &impl Serialize, capacity_bytes: usize) -> Response {
    let mut text = Vec::with_capacity(capacity_bytes);
    write_json(&mut text, value);
    text.push(b'\n');
    hold(text).map(json_response).into_response()
}

pub(crate) fn write_json(text: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(text, value).expect("the API's types have only strings and numbers as keys");
}

pub(crate) fn json_response(text: Bytes) -> Response {
    let mut response = Response::new(Body::from(text));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// A message as the API shows it. It can be flattened into an object that has more fields.
pub(crate) fn message_json(partition: i32, message: &Message) -> impl Serialize {
    MessageView {
        partition,
        offset: message.offset.0,
        timestamp: message.timestamp.0,
        expires_at: message.expires.map(|expires| expires.0),
        key: message.key.as_deref(),
        value: message.value.as_deref(),
        headers: || message.headers().map(|header| (header.name, header.value)),
    }
}

/// How many bytes of messages to put in a reply now: few, while stalled clients hold much.
pub(crate) fn page_max_bytes() -> usize {
    UNSENT.page_max_bytes()
}

/// Counts a reply until the connection has sent or dropped it.
pub(crate) fn hold(reply: Vec<u8>) -> Result<Bytes, Problem> {
    UNSENT.hold(reply)
}

struct Unsent {
    bytes: AtomicUsize,
    max_bytes: usize,
}

impl Unsent {
    fn page_max_bytes(&self) -> usize {
        let is_short = self.bytes.load(Ordering::Relaxed) > self.max_bytes / 2;
        // JSON adds to a message's size.
        if is_short { SMALL_BYTES / 4 } else { PAGE_MAX_BYTES }
    }

    /// The reply that crosses the limit is let through, so that none is too large ever to be sent.
    fn hold(&'static self, reply: Vec<u8>) -> Result<Bytes, Problem> {
        if reply.capacity() <= SMALL_BYTES {
            return Ok(reply.into());
        }
        let before = self.bytes.fetch_add(reply.capacity(), Ordering::Relaxed);
        let held = Held { unsent: self, reply };
        (before < self.max_bytes).then(|| Bytes::from_owner(held)).ok_or_else(|| {
            Problem::new(Code::Unavailable, "slow clients hold all the room for large replies; try again")
        })
    }
}

struct Held {
    unsent: &'static Unsent,
    reply: Vec<u8>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.reply
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.unsent.bytes.fetch_sub(self.reply.capacity(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsent_replies_first_shrink_pages_and_then_refuse_large_ones_until_they_are_sent() {
        static UNSENT: Unsent = Unsent { bytes: AtomicUsize::new(0), max_bytes: 3 * SMALL_BYTES };
        let large = || UNSENT.hold(vec![0; 2 * SMALL_BYTES]);

        let first = large().unwrap();
        assert!(UNSENT.page_max_bytes() < SMALL_BYTES);
        let second = large().unwrap();
        assert_eq!(large().unwrap_err().code, Code::Unavailable);
        assert!(UNSENT.hold(vec![0; SMALL_BYTES]).is_ok());

        drop((first, second));
        assert_eq!((UNSENT.page_max_bytes(), UNSENT.bytes.load(Ordering::Relaxed)), (PAGE_MAX_BYTES, 0));
    }
}
