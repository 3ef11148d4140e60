//! Publishing one message, or a batch.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use pheme_broker::access::{Action, Resource};
use pheme_broker::limits::BATCH_MAX_BYTES;
use pheme_broker::{Draft, Once, Place, SendError, Sent, Topic};
use pheme_client::api::content::Each;
use pheme_client::api::messages::{Batch, Published, PublishedBatch};
use serde::Serialize;

use super::batch::{self, TIMING_HEADERS};
use crate::extract::{Change, OWN_HEADER_PREFIX, Path, Raw};
use crate::login::Caller;
use crate::problem::{Code, Problem};
use crate::reply::{Json, json_with_capacity};

/// What follows this in a request header's name is the name of one of the message's.
const CARRIED_HEADER_PREFIX: &str = "pheme-header-";

/// About the JSON of one [`Published`].
const PUBLISHED_BYTES: usize = 48;

/// Publish the body as one message
///
/// A request header `pheme-header-NAME` becomes the message's header `NAME`.
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/messages",
    params(
        ("key" = Option<String>, Query, description = "Its key, which chooses the partition as in Kafka"),
        ("key_base64" = Option<String>, Query, description = "Its key, in base64"),
        ("partition" = Option<i32>, Query, description = "Its partition"),
        ("pheme-delay-ms" = Option<u64>, Header, nullable = false, description = "How long it is held"),
        ("pheme-deliver-at" = Option<String>, Header, nullable = false, description = "Until when, in Unix ms or RFC 3339"),
        ("pheme-ttl-ms" = Option<u64>, Header, nullable = false, minimum = 1, description = "Its lifetime"),
        ("pheme-id" = Option<String>, Header, nullable = false, description = "Its name while it is held"),
    ),
    request_body(content = Option<String>, content_type = "application/octet-stream", description = "Its value: any bytes, of any content type"),
    responses((status = OK, description = "It is synced on a majority", body = Published))
)]
pub(super) async fn publish(
    Path(topic): Path<String>,
    Change { caller, body, once, .. }: Change<Raw, BATCH_MAX_BYTES>,
) -> Result<Json<Published>, Problem> {
    caller.check(Action::Write, Resource::Topic(&topic))?;
    let headers = message_headers(&body.head.headers)?;
    let mut draft = Draft { value: Some(body.bytes), headers, ..Draft::default() };
    read_query(body.head.uri.query().unwrap_or_default(), &mut draft)?;
    let sent = send(&caller, &topic, vec![draft], once).await?;
    Ok(Json(published(&sent[0])))
}

/// Publish several messages
///
/// All are checked before any is stored. After `unavailable` some may be: repeat it with its `Idempotency-Key`.
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/batches",
    request_body = Batch,
    responses((status = OK, description = "All are synced on a majority", body = PublishedBatch))
)]
pub(super) async fn publish_batch(
    Path(topic): Path<String>,
    Change { caller, body, once, .. }: Change<Raw, { Batch::MAX_BYTES }>,
) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Answer<T> {
        messages: T,
    }

    caller.check(Action::Write, Resource::Topic(&topic))?;
    let sent = send(&caller, &topic, batch::parse(&body.bytes)?, once).await?;
    let answer = Answer { messages: Each(|| sent.iter().map(published)) };
    Ok(json_with_capacity(&answer, (sent.len() + 1) * PUBLISHED_BYTES))
}

async fn send(
    caller: &Caller,
    name: &str,
    drafts: Vec<Draft>,
    once: Option<Once>,
) -> Result<Vec<Sent>, Problem> {
    let topic = match caller.broker.topic(name) {
        Some(topic) => topic,
        // Boxed, so that every publish does not carry the room for it.
        None => Box::pin(find_or_create(caller, name)).await?,
    };
    caller.broker.send(&topic, drafts, once).await.map_err(|error| match error {
        SendError::UnknownPartition { partition, .. } => super::unknown_partition(&topic, partition),
        SendError::Publish(error) => error.into(),
    })
}

async fn find_or_create(caller: &Caller, name: &str) -> Result<Arc<Topic>, Problem> {
    let may_create = caller.check(Action::Manage, Resource::Topic(name)).is_ok();
    if may_create && let Some(topic) = caller.broker.topic_or_create(name).await? {
        return Ok(topic);
    }
    super::find(&caller.broker, name).await
}

fn published(sent: &Sent) -> Published {
    let (offset, deliver_at) = match sent.place {
        Place::At(offset) => (Some(offset.0), None),
        Place::HeldUntil(due) => (None, Some(due.0)),
    };
    Published { partition: sent.partition, offset, deliver_at }
}

fn message_headers(request: &HeaderMap) -> Result<Vec<(Bytes, Option<Bytes>)>, Problem> {
    let mut headers = Vec::new();
    for (name, value) in request.iter().filter(|(name, _)| name.as_str().starts_with(OWN_HEADER_PREFIX)) {
        let timing = TIMING_HEADERS.into_iter().find(|known| name == known).map(Bytes::from);
        let carried = || Some(Bytes::from(name.as_str().strip_prefix(CARRIED_HEADER_PREFIX)?.to_owned()));
        // A misspelt delay must not deliver at once.
        let name = timing.or_else(carried).ok_or_else(|| {
            let known = TIMING_HEADERS.join(", ");
            let detail =
                format!("there is no header {name}; there are {known} and {CARRIED_HEADER_PREFIX}NAME");
            Problem::new(Code::InvalidMessage, detail)
        })?;
        headers.push((name, Some(Bytes::copy_from_slice(value.as_bytes()))));
    }
    Ok(headers)
}

/// The usual parser takes only text, and a key may be any bytes.
fn read_query(query: &str, draft: &mut Draft) -> Result<(), Problem> {
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value: Vec<u8> = percent_decode_str(&value.replace('+', " ")).collect();
        let is_repeated = match name {
            "key" => draft.key.replace(value.into()).is_some(),
            "key_base64" => {
                let key = STANDARD.decode(value);
                let key =
                    key.map_err(|_| Problem::invalid("key_base64 must be standard base64, percent-encoded"))?;
                draft.key.replace(key.into()).is_some()
            }
            "partition" => {
                let number = str::from_utf8(&value).ok().and_then(|text| text.parse().ok());
                draft
                    .partition
                    .replace(number.ok_or_else(|| Problem::invalid("partition must be a number"))?)
                    .is_some()
            }
            _ => {
                return Err(Problem::invalid(format!(
                    "the query takes key, key_base64 and partition, not {name:?}"
                )));
            }
        };
        if is_repeated {
            return Err(Problem::invalid("a message has one key and one partition"));
        }
    }
    Ok(())
}
