//! Topics and their messages.

mod admin;
mod batch;
mod cursor;
mod publish;
mod read;
mod reader;
mod tail;

use std::sync::Arc;

use pheme_broker::{Broker, Partition, Topic, Unavailable};
use tokio::time::timeout;
use utoipa_axum::routes;

use crate::limits::CATCH_UP_TIMEOUT;
use crate::openapi::Routes;
use crate::problem::{Code, Problem};

pub(crate) fn routes() -> Routes {
    Routes::tagged("topics")
        .with(routes!(admin::list, admin::create))
        .with(routes!(admin::show, admin::delete))
        .with(routes!(publish::publish, read::read))
        .with(routes!(publish::publish_batch))
        .with(routes!(tail::tail))
}

/// The topic with this name, even if another node created it a moment ago. Check the permission first.
pub(crate) async fn find(broker: &Broker, name: &str) -> Result<Arc<Topic>, Problem> {
    if let Some(topic) = broker.topic(name) {
        return Ok(topic);
    }
    catch_up(broker).await?;
    broker.topic(name).ok_or_else(|| unknown_topic(name))
}

/// Waits until this node's catalog shows all that was acknowledged anywhere.
pub(crate) async fn catch_up(broker: &Broker) -> Result<(), Unavailable> {
    timeout(CATCH_UP_TIMEOUT, broker.cluster().catch_up()).await.unwrap_or(Err(Unavailable))
}

pub(crate) fn unknown_topic(name: &str) -> Problem {
    Problem::new(Code::UnknownTopic, format!("there is no topic {name:?}"))
}

/// The partition with this number, or a refusal that says which there are.
pub(crate) fn partition(topic: &Topic, index: i32) -> Result<Partition, Problem> {
    topic.partition(index).ok_or_else(|| unknown_partition(topic, index))
}

fn unknown_partition(topic: &Topic, index: i32) -> Problem {
    let valid = match topic.partition_count() {
        1 => "only partition 0".to_owned(),
        count => format!("partitions 0 to {}", count - 1),
    };
    Problem::new(Code::UnknownPartition, format!("topic {} has {valid}, not {index}", topic.name))
}
