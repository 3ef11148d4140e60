//! Listing a queue's dead messages, and sending them back or discarding them.

use axum::response::{IntoResponse, Response};
use pheme_broker::access::Action;
use pheme_broker::queue::{Dead, Fate, Position};
use pheme_client::api::content::Each;
use pheme_client::api::queues::{DeadChoice, DeadCount, DeadLetter, DeadPage, DeadPlace, DeadQuery};
use serde::Serialize;

use super::{Names, open};
use crate::extract::{Change, Query};
use crate::login::Caller;
use crate::problem::Problem;
use crate::reply::{Json, message_json, page_max_bytes};

const DEFAULT_LIMIT: u32 = 100;

/// [`DeadPage`], written without a copy of the messages.
#[derive(Serialize)]
struct PageView<M> {
    messages: M,
    cursor: Option<String>,
}

#[derive(Serialize)]
struct DeadView<M> {
    letter: Option<DeadLetter>,
    #[serde(flatten)]
    message: M,
}

fn view(dead: &Dead) -> impl Serialize {
    let letter = dead.letter.as_ref().map(|place| DeadLetter {
        topic: place.topic.name.clone(),
        partition: place.partition,
        offset: place.offset.0,
    });
    DeadView { letter, message: message_json(dead.partition, &dead.message) }
}

fn parse_cursor(cursor: &str) -> Option<Position> {
    let (partition, offset) = cursor.split_once('.')?;
    Some(Position { partition: partition.parse().ok()?, offset: offset.parse().ok()? })
}

/// List a queue's dead messages
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/queues/{queue}/dead",
    params(DeadQuery),
    responses((status = OK, description = "A page of them", body = DeadPage))
)]
pub(super) async fn list_dead(
    caller: Caller,
    names: Names,
    Query(query): Query<DeadQuery>,
) -> Result<Response, Problem> {
    let queue = open(&caller, &names, Action::Read).await?;
    let from = query.cursor.as_deref().map_or(Some(Position::default()), parse_cursor);
    let from = from.ok_or_else(|| Problem::invalid("cursor must be sent as a page gave it"))?;
    let max_messages = query.limit.unwrap_or(DEFAULT_LIMIT) as usize;
    let page = queue.dead(from, pheme_broker::Take { max_messages, max_bytes: page_max_bytes() }).await?;
    let cursor = page.next.map(|Position { partition, offset }| format!("{partition}.{offset}"));
    Ok(Json(PageView { messages: Each(|| page.messages.iter().map(view)), cursor }).into_response())
}

async fn resolve(names: &Names, change: Change<DeadChoice>, fate: Fate) -> Result<Json<DeadCount>, Problem> {
    let Change { caller, body: DeadChoice { messages, all }, once, .. } = change;
    let queue = open(&caller, names, Action::Manage).await?;
    if all == messages.is_some() {
        return Err(Problem::invalid("give either messages, or all as true"));
    }
    let position = |DeadPlace { partition, offset }| Position { partition, offset };
    let only = messages.map(|places| places.into_iter().map(position).collect());
    Ok(Json(DeadCount { count: queue.resolve_dead(fate, only, once).await? }))
}

/// Send dead messages back to their queue
///
/// Nothing is appended to the topic, so its other readers do not see them again.
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/queues/{queue}/dead/retry",
    request_body = DeadChoice,
    responses((status = OK, description = "They are ready, with all their attempts", body = DeadCount))
)]
pub(super) async fn retry(names: Names, change: Change<DeadChoice>) -> Result<Json<DeadCount>, Problem> {
    resolve(&names, change, Fate::Retry).await
}

/// Have a queue forget dead messages
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/queues/{queue}/dead/discard",
    request_body = DeadChoice,
    responses((status = OK, description = "A dead-letter topic keeps its copies", body = DeadCount))
)]
pub(super) async fn discard(names: Names, change: Change<DeadChoice>) -> Result<Json<DeadCount>, Problem> {
    resolve(&names, change, Fate::Discard).await
}
