//! Listing, showing, setting and deleting queues.

use axum::http::StatusCode;
use pheme_broker::access::{Action, Resource};
use pheme_broker::queue::{self, Counts, DeadLetterTopic, QueueStatus, Settings};
use pheme_client::api::queues::{Queue, QueueChange, QueueList, QueueSettings};
use pheme_client::api::reading::Edge;

use super::{Names, defaults, may, open};
use crate::extract::{Change, Path};
use crate::login::Caller;
use crate::problem::Problem;
use crate::reply::Json;
use crate::topics;

/// List a topic's work queues
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/queues",
    responses((status = OK, description = "Those that the caller has any permission on", body = QueueList))
)]
pub(super) async fn list(caller: Caller, Path(topic): Path<String>) -> Result<Json<QueueList>, Problem> {
    caller.check(Action::Describe, Resource::Topic(&topic))?;
    let topic = topics::find(&caller.broker, &topic).await?;
    let queues = caller.broker.queues(&topic).await?.into_iter();
    let visible = queues.filter(|queue| caller.check(Action::Describe, Resource::Group(&queue.name)).is_ok());
    Ok(Json(QueueList { queues: visible.map(describe).collect() }))
}

/// Show a queue's counts and settings
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/queues/{queue}",
    responses((status = OK, description = "The queue", body = Queue))
)]
pub(super) async fn show(caller: Caller, names: Names) -> Result<Json<Queue>, Problem> {
    Ok(Json(describe(open(&caller, &names, Action::Describe).await?.status().await?)))
}

/// Change a queue's settings, making the queue if need be
#[utoipa::path(
    put,
    path = "/v1/topics/{topic}/queues/{queue}",
    request_body = QueueChange,
    responses((status = OK, description = "All its settings", body = QueueSettings))
)]
pub(super) async fn set(
    names: Names,
    Change { caller, body, once, .. }: Change<QueueChange>,
) -> Result<Json<QueueSettings>, Problem> {
    let queue = open(&caller, &names, Action::Manage).await?;
    let QueueChange { lease_ms, max_attempts, backoff_ms, max_backoff_ms, dead_letter_topic, from } = body;
    let dead_letter_topic = match dead_letter_topic {
        Some(Some(name)) if name.is_empty() => {
            return Err(Problem::invalid("dead_letter_topic cannot be empty; null stands for none"));
        }
        Some(Some(name)) => {
            caller.check(Action::Write, Resource::Topic(&name))?;
            topics::catch_up(&caller.broker).await?;
            Some(DeadLetterTopic { may_create: may(&caller, Action::Manage, &name), name })
        }
        Some(None) => Some(DeadLetterTopic::default()),
        None => None,
    };
    let change = queue::Change {
        lease_ms,
        max_attempts,
        backoff_ms,
        max_backoff_ms,
        dead_letter_topic,
        starts_at_end: from == Some(Edge::Latest),
        ..defaults(&caller, &queue)
    };
    Ok(Json(settings(queue.set(change, once).await?)))
}

/// Delete a queue with its progress
#[utoipa::path(
    delete,
    path = "/v1/topics/{topic}/queues/{queue}",
    responses((status = NO_CONTENT, description = "It is gone, and its topics keep their messages"))
)]
pub(super) async fn delete(names: Names, Change { caller, once, .. }: Change) -> Result<StatusCode, Problem> {
    open(&caller, &names, Action::Manage).await?.delete(once).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn describe(status: QueueStatus) -> Queue {
    let Counts { ready, leased, waiting, dead } = status.counts;
    Queue { name: status.name, ready, leased, waiting, dead, settings: settings(status.settings) }
}

fn settings(settings: Settings) -> QueueSettings {
    let Settings { lease_ms, max_attempts, backoff_ms, max_backoff_ms, dead_letter_topic } = settings;
    let dead_letter_topic = dead_letter_topic.map(|topic| topic.name);
    QueueSettings { lease_ms, max_attempts, backoff_ms, max_backoff_ms, dead_letter_topic }
}
