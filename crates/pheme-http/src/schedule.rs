//! Messages that are held until they are due. Whoever may write to a topic may cancel and move them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pheme_broker::access::{Action, Resource};
use pheme_broker::schedule::limits::{ID_MAX_BYTES, LOAD_HORIZON, PAGE_MAX_MESSAGES};
use pheme_broker::schedule::{self, HeldCursor, HeldError, NewDue};
use pheme_broker::{Offset, Timestamp, Topic};
use pheme_client::api::messages::Header;
use pheme_client::api::schedule::{
    HeldChange, HeldChanges, HeldId, HeldMessage, HeldMove, HeldPage, HeldQuery, Schedule, ScheduleQuery,
};
use utoipa_axum::routes;

use crate::extract::{Change, Path, Query};
use crate::login::Caller;
use crate::openapi::Routes;
use crate::problem::{Code, Problem};
use crate::reply::{Json, page_max_bytes};
use crate::topics;

const DEFAULT_WINDOW_MS: u64 = 1000;
const DEFAULT_LIMIT: u32 = 100;

pub(crate) fn routes() -> Routes {
    Routes::tagged("schedule")
        .with(routes!(count))
        .with(routes!(list))
        .with(routes!(show))
        .with(routes!(cancel))
        .with(routes!(reschedule))
}

async fn open(caller: &Caller, name: &str, action: Action) -> Result<Arc<Topic>, Problem> {
    caller.check(action, Resource::Topic(name))?;
    topics::find(&caller.broker, name).await
}

/// Count a topic's held messages
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/schedule",
    params(ScheduleQuery),
    responses((status = OK, description = "The counts, and the peak load", body = Schedule))
)]
async fn count(
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<ScheduleQuery>,
) -> Result<Json<Schedule>, Problem> {
    let topic = open(&caller, &topic, Action::Describe).await?;
    let window_ms = query.window_ms.unwrap_or(DEFAULT_WINDOW_MS);
    let window = Duration::from_millis(window_ms);
    if window > LOAD_HORIZON {
        let most_ms = LOAD_HORIZON.as_millis();
        return Err(Problem::invalid(format!(
            "window_ms is at most {most_ms}, since load is kept for that long"
        )));
    }
    let schedule::HeldStats { held, total, next_due, peak_load } =
        caller.broker.held_stats(&topic, window).await?;
    Ok(Json(Schedule { held, total, next_due: next_due.map(|due| due.0), peak_load, window_ms }))
}

/// List a topic's held messages
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/schedule/messages",
    params(HeldQuery),
    responses((status = OK, description = "A page of them, in due order", body = HeldPage))
)]
async fn list(
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<HeldQuery>,
) -> Result<Json<HeldPage>, Problem> {
    let topic = open(&caller, &topic, Action::Read).await?;
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT) as usize;
    if !(1..=PAGE_MAX_MESSAGES).contains(&limit) {
        return Err(Problem::invalid(format!("limit is from 1 to {PAGE_MAX_MESSAGES}")));
    }
    let refusal = || Problem::invalid("that is no cursor; give one from a page, unchanged");
    let after = query.cursor.map(|cursor| parse_cursor(&cursor).ok_or_else(refusal)).transpose()?;
    let mut page = caller.broker.list_held(&topic, after, limit).await?;
    page.cut_to(page_max_bytes());
    let cursor =
        page.next.map(|HeldCursor { due, partition, place }| format!("{}.{partition}.{place}", due.0));
    Ok(Json(HeldPage { messages: page.messages.iter().map(describe).collect(), cursor }))
}

fn parse_cursor(cursor: &str) -> Option<HeldCursor> {
    let (due, rest) = cursor.split_once('.')?;
    let (partition, place) = rest.split_once('.')?;
    Some(HeldCursor {
        due: Timestamp(due.parse().ok()?),
        partition: partition.parse().ok()?,
        place: Offset(place.parse().ok()?),
    })
}

/// Show the held message with an id
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/schedule/message",
    params(HeldId),
    responses((status = OK, description = "One for each partition that holds the id", body = HeldPage))
)]
async fn show(
    caller: Caller,
    Path(topic): Path<String>,
    Query(id): Query<HeldId>,
) -> Result<Json<HeldPage>, Problem> {
    let topic = open(&caller, &topic, Action::Read).await?;
    let mut found = caller.broker.find_held(&topic, &id_bytes(id)?).await?;
    if found.is_empty() {
        return Err(HeldError::UnknownId.into());
    }
    found.sort_unstable_by_key(|held| (held.due, held.partition));
    Ok(Json(HeldPage { messages: found.iter().map(describe).collect(), cursor: None }))
}

/// Cancel the held message with an id
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/schedule/cancel",
    request_body = HeldId,
    responses((status = OK, description = "It will never be delivered", body = HeldChanges))
)]
async fn cancel(
    Path(topic): Path<String>,
    Change { caller, body, once, .. }: Change<HeldId>,
) -> Result<Json<HeldChanges>, Problem> {
    let topic = open(&caller, &topic, Action::Write).await?;
    Ok(changes(caller.broker.cancel_held(&topic, &id_bytes(body)?, once).await?))
}

/// Give the held message with an id another due time
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/schedule/move",
    request_body = HeldMove,
    responses((status = OK, description = "It falls due at the new time", body = HeldChanges))
)]
async fn reschedule(
    Path(topic): Path<String>,
    Change { caller, body, once, .. }: Change<HeldMove>,
) -> Result<Json<HeldChanges>, Problem> {
    let topic = open(&caller, &topic, Action::Write).await?;
    let id = id_bytes(HeldId { id: body.id, id_base64: body.id_base64 })?;
    let time = body.deliver_at.map(|time| time.to_string());
    let due = match (body.delay_ms, &time) {
        (Some(delay_ms), None) => NewDue::After(Duration::from_millis(delay_ms)),
        (None, Some(time)) => NewDue::At(time),
        _ => return Err(Problem::invalid("give either `delay_ms` or `deliver_at`")),
    };
    Ok(changes(caller.broker.reschedule_held(&topic, &id, due, once).await?))
}

fn id_bytes(id: HeldId) -> Result<Bytes, Problem> {
    let id = id.decode().map_err(Problem::invalid)?.filter(|id| (1..=ID_MAX_BYTES).contains(&id.len()));
    id.ok_or_else(|| Problem::invalid(format!("give an `id` or `id_base64` of 1 to {ID_MAX_BYTES} bytes")))
}

fn changes(mut changed: Vec<(i32, Timestamp)>) -> Json<HeldChanges> {
    changed.sort_unstable();
    let messages = changed.into_iter().map(|(partition, due)| HeldChange { partition, deliver_at: due.0 });
    Json(HeldChanges { messages: messages.collect() })
}

fn describe(held: &schedule::HeldMessage) -> HeldMessage {
    let (message, copy) = (&held.message, Bytes::copy_from_slice);
    let headers =
        message.headers().map(|header| Header { name: copy(header.name), value: header.value.map(copy) });
    HeldMessage {
        partition: held.partition,
        deliver_at: held.due.0,
        id: held.id().map(copy),
        timestamp: message.timestamp.0,
        expires_at: message.expires.map(|expires| expires.0),
        key: message.key.clone(),
        value: message.value.clone(),
        headers: headers.collect(),
    }
}

impl From<HeldError> for Problem {
    fn from(error: HeldError) -> Self {
        match error {
            HeldError::UnknownId => Self::new(Code::UnknownMessage, error),
            HeldError::Timing(_) => Self::new(Code::InvalidMessage, error),
            HeldError::Once(error) => error.into(),
            HeldError::Read(error) => error.into(),
        }
    }
}
