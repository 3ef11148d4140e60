//! Finds the topics and partitions that a request names.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Broker, LeaderEpoch, Partition, Topic, TopicId};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use uuid::Uuid;

use super::Context;
use crate::connection::Session;
use crate::limits::CATCH_UP_MAX;

/// A topic, or the error for each of its partitions.
pub(super) type Found = Result<Arc<Topic>, ResponseError>;

/// One request's view of the topics, which it reaches only with the permission for its action.
///
/// This node hears of a topic a moment after the node that created it, and clients take some answers
/// of "unknown" as final. So the first miss has it catch up with the cluster, and look again.
pub(super) struct Topics<'a> {
    session: &'a Session<'a>,
    broker: &'a Broker,
    action: Action,
    if_in_doubt: ResponseError,
    has_caught_up: OnceCell<bool>,
}

impl<'a> Topics<'a> {
    /// `if_in_doubt` is for a miss when the cluster cannot be asked: a code on which the call is retried.
    pub(super) fn new(context: &Context<'a>, action: Action, if_in_doubt: ResponseError) -> Self {
        let Context { session, broker, .. } = *context;
        Self { session, broker, action, if_in_doubt, has_caught_up: OnceCell::new() }
    }

    pub(super) async fn by_name(&self, name: &str) -> Found {
        self.authorize(name)?;
        self.find(|| self.broker.topic(name).ok_or(ResponseError::UnknownTopicOrPartition)).await
    }

    /// As in Kafka, a denial tells that the id is in use. Ids cannot be guessed, and the name stays hidden.
    pub(super) async fn by_id(&self, id: Uuid) -> Found {
        let topic = self.by_id_unchecked(id).await?;
        self.authorize(&topic.name).map(|()| topic)
    }

    /// For a listing, which must leave out what may not be described.
    pub(super) async fn by_id_unchecked(&self, id: Uuid) -> Found {
        self.find(|| self.broker.topic_by_id(TopicId(id)).ok_or(ResponseError::UnknownTopicId)).await
    }

    fn authorize(&self, name: &str) -> Result<(), ResponseError> {
        self.session.authorize(self.action, Resource::Topic(name))
    }

    async fn find(&self, look: impl Fn() -> Found) -> Found {
        if let Ok(topic) = look() {
            return Ok(topic);
        }
        // Boxed, so that the futures of Produce and Fetch stay small.
        let has_caught_up = *Box::pin(self.has_caught_up.get_or_init(|| catch_up(self.broker))).await;
        look().map_err(|error| if has_caught_up { error } else { self.if_in_doubt })
    }
}

/// Tries to learn of every topic that was created or deleted through another node, and says if it did.
pub(super) async fn catch_up(broker: &Broker) -> bool {
    timeout(CATCH_UP_MAX, broker.cluster().catch_up()).await == Ok(Ok(()))
}

pub(super) fn partition(topic: &Found, index: i32) -> Result<Partition, ResponseError> {
    topic.as_ref().map_err(|error| *error)?.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)
}

/// A partition and its epoch, if this node leads it and the client's idea of that epoch is current. A
/// negative epoch is no idea.
pub(super) fn led_partition(
    broker: &Broker,
    topic: &Found,
    index: i32,
    epoch: i32,
) -> Result<(Partition, LeaderEpoch), ResponseError> {
    let partition = partition(topic, index)?;
    let current = broker.leading_epoch(partition).ok_or(ResponseError::NotLeaderOrFollower)?;
    match epoch.cmp(&current.0) {
        Ordering::Less if epoch >= 0 => Err(ResponseError::FencedLeaderEpoch),
        Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
        _ => Ok((partition, current)),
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
