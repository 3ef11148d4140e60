//! Listing, creating, showing and deleting topics.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Bounds, Broker, NodeId, Partition, Topic, TopicConfig};
use pheme_client::api::topics::{
    NewTopic, PartitionDetail, TopicDetail, TopicList, TopicSetting, TopicSummary,
};
use tokio::time::{Instant, timeout_at};

use crate::extract::{Change, Path};
use crate::limits::{CONCURRENT_QUESTIONS, QUESTION_TIMEOUT};
use crate::login::Caller;
use crate::problem::Problem;
use crate::reply::Json;

/// List the topics that the caller has any permission on
#[utoipa::path(get, path = "/v1/topics", responses((status = OK, description = "The topics", body = TopicList)))]
pub(super) async fn list(caller: Caller) -> Json<TopicList> {
    // A node that is cut off still says what it knows.
    let _ = super::catch_up(&caller.broker).await;
    let topics = caller.broker.topics();
    let visible = topics
        .iter()
        .filter(|topic| caller.principal.check(Action::Describe, Resource::Topic(&topic.name)).is_ok());
    Json(TopicList { topics: visible.map(|topic| summary(topic)).collect() })
}

/// Create a topic
#[utoipa::path(
    post,
    path = "/v1/topics",
    request_body = NewTopic,
    responses((status = CREATED, description = "It can be used at once", body = TopicSummary))
)]
pub(super) async fn create(
    Change { caller, body, once, .. }: Change<NewTopic>,
) -> Result<(StatusCode, Json<TopicSummary>), Problem> {
    let NewTopic { name, partitions, replication_factor, settings } = body;
    caller.check(Action::Manage, Resource::Topic(&name))?;
    let config = TopicConfig::parse(settings.iter().map(|(name, value)| (name.as_str(), value.as_str())))?;
    let new = pheme_broker::NewTopic { name, partitions, replication_factor, config, once };
    let topic = caller.broker.create_topic(new).await?;
    Ok((StatusCode::CREATED, Json(summary(&topic))))
}

/// Show a topic's partitions and settings
#[utoipa::path(get, path = "/v1/topics/{topic}", responses((status = OK, description = "The topic", body = TopicDetail)))]
pub(super) async fn show(caller: Caller, Path(topic): Path<String>) -> Result<Json<TopicDetail>, Problem> {
    caller.check(Action::Describe, Resource::Topic(&topic))?;
    let broker = &caller.broker;
    let topic = super::find(broker, &topic).await?;
    let members = broker.cluster().members().into_iter();
    let names =
        members.map(|(id, profile)| (id, profile.name)).filter(|(_, name)| !name.is_empty()).collect();
    let deadline = Instant::now() + QUESTION_TIMEOUT;
    let partitions = stream::iter(topic.partitions().collect::<Vec<_>>())
        .map(|partition| describe(broker, partition, &names, deadline))
        .buffered(CONCURRENT_QUESTIONS);
    let partitions = partitions.collect().await;
    let settings = topic.config.describe().into_iter().map(|setting| TopicSetting {
        name: setting.name.to_owned(),
        value: setting.value,
        is_default: setting.is_default,
    });
    let TopicSummary { name, id, .. } = summary(&topic);
    Ok(Json(TopicDetail { name, id, partitions, settings: settings.collect() }))
}

/// Delete a topic, its messages and the offsets committed for it
#[utoipa::path(delete, path = "/v1/topics/{topic}", responses((status = NO_CONTENT, description = "It is gone")))]
pub(super) async fn delete(
    Path(topic): Path<String>,
    Change { caller, once, .. }: Change,
) -> Result<StatusCode, Problem> {
    caller.check(Action::Manage, Resource::Topic(&topic))?;
    caller.broker.delete_topic_named(&topic, once).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn summary(topic: &Topic) -> TopicSummary {
    TopicSummary {
        name: topic.name.clone(),
        id: topic.id.0.to_string(),
        partition_count: topic.partition_count(),
    }
}

async fn describe(
    broker: &Broker,
    partition: Partition,
    names: &BTreeMap<NodeId, String>,
    deadline: Instant,
) -> PartitionDetail {
    let leadership = broker.leadership(partition);
    let bounds: Option<Bounds> = match leadership.leader {
        Some(_) => timeout_at(deadline, broker.bounds_at_leader(partition)).await.ok().and_then(Result::ok),
        None => None,
    };
    let numbers = |nodes: Vec<NodeId>| nodes.into_iter().map(|node| node.0).collect();
    PartitionDetail {
        partition: partition.index(),
        leader: leadership.leader.map(|leader| leader.0),
        leader_name: leadership.leader.and_then(|leader| names.get(&leader).cloned()),
        replicas: numbers(leadership.replicas),
        in_step: numbers(leadership.in_step),
        start_offset: bounds.map(|bounds| bounds.start.0),
        end_offset: bounds.map(|bounds| bounds.end.0),
    }
}
