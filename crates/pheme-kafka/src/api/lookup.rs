//! Finds the topics and partitions that a request names.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use pheme_broker::{Broker, Partition, Topic, TopicId};
use uuid::Uuid;

/// A topic, or the error for each of its partitions.
pub(super) type Found = Result<Arc<Topic>, ResponseError>;

pub(super) fn by_name(broker: &Broker, name: &str) -> Found {
    broker.topic(name).ok_or(ResponseError::UnknownTopicOrPartition)
}

pub(super) fn by_id(broker: &Broker, id: Uuid) -> Found {
    broker.topic_by_id(TopicId(id)).ok_or(ResponseError::UnknownTopicId)
}

pub(super) fn partition(topic: &Found, index: i32) -> Result<Partition, ResponseError> {
    topic.as_ref().map_err(|error| *error)?.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)
}

/// A partition, if the client's idea of its leader's epoch is current. A negative epoch is no idea.
pub(super) fn partition_in_epoch(
    broker: &Broker,
    topic: &Found,
    index: i32,
    epoch: i32,
) -> Result<Partition, ResponseError> {
    let partition = partition(topic, index)?;
    if epoch < 0 {
        return Ok(partition);
    }
    match epoch.cmp(&broker.leadership(partition).epoch.0) {
        Ordering::Less => Err(ResponseError::FencedLeaderEpoch),
        Ordering::Equal => Ok(partition),
        Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
    }
}

/// The first item with each key, and whether that key came again. A request that repeats a name must
/// not multiply the work or the reply.
pub(super) fn distinct<Item, Key: Eq + Hash>(
    items: Vec<Item>,
    key: impl Fn(&Item) -> Key,
) -> Vec<(Item, bool)> {
    let mut positions = HashMap::new();
    let mut firsts: Vec<(Item, bool)> = Vec::new();
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(firsts.len());
        match firsts.get_mut(position) {
            Some((_, is_repeated)) => *is_repeated = true,
            None => firsts.push((item, false)),
        }
    }
    firsts
}
