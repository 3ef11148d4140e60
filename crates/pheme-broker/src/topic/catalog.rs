//! The metadata group's state machine: which topics exist, and the next producer id.
//!
//! Shards must hear of a topic before it is used, and of its deletion. Each such change is recorded
//! here with a sequence number and stays in the outbox until every shard has taken it. Shards take
//! only the next number, so delivery can be repeated after any failure.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::{Machine, Step};

use super::{CreateTopicError, SavedTopic, Topic, TopicId};
use crate::ProducerId;
use crate::limits::{MAX_PARTITIONS, MAX_TOPICS};

#[derive(prost::Message)]
pub(crate) struct CatalogCommand {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4")]
    pub(super) action: Option<Action>,
}

#[derive(prost::Oneof)]
pub(super) enum Action {
    #[prost(message, tag = 1)]
    Create(SavedTopic),
    #[prost(bytes = "bytes", tag = 2)]
    Delete(Bytes),
    /// Every shard has taken the changes up to this sequence number.
    #[prost(uint64, tag = 3)]
    Delivered(u64),
    #[prost(message, tag = 4)]
    NewProducerId(()),
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum CatalogReply {
    Created(Result<(), NoRoom>),
    Deleted { existed: bool },
    Done,
    ProducerId(ProducerId),
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum NoRoom {
    NameTaken,
    Full,
}

impl From<NoRoom> for CreateTopicError {
    fn from(reason: NoRoom) -> Self {
        match reason {
            NoRoom::NameTaken => Self::AlreadyExists,
            NoRoom::Full => Self::TooManyPartitions { topics: MAX_TOPICS, partitions: MAX_PARTITIONS },
        }
    }
}

#[derive(Clone, prost::Message)]
pub(crate) struct TopicChange {
    #[prost(uint64, tag = 1)]
    pub(crate) sequence: u64,
    #[prost(message, required, tag = 2)]
    pub(crate) topic: SavedTopic,
    #[prost(bool, tag = 3)]
    pub(crate) is_deletion: bool,
}

#[derive(Clone, prost::Message)]
struct Counters {
    #[prost(uint64, tag = 1)]
    last_change: u64,
    #[prost(uint64, tag = 2)]
    last_delivered: u64,
    #[prost(int64, tag = 3)]
    next_producer_id: i64,
}

#[derive(prost::Message)]
pub(crate) struct CatalogSnapshot {
    #[prost(message, required, tag = 1)]
    counters: Counters,
    #[prost(message, repeated, tag = 2)]
    topics: Vec<SavedTopic>,
    #[prost(message, repeated, tag = 3)]
    outbox: Vec<TopicChange>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    counters: Counters,
    by_name: BTreeMap<String, Arc<Topic>>,
    by_id: BTreeMap<TopicId, Arc<Topic>>,
    partition_count: u64,
    pub(super) outbox: Vec<TopicChange>,
}

impl Catalog {
    /// A topic shows only once every shard knows of it.
    fn is_visible(&self, topic: &Topic) -> bool {
        topic.serial <= self.counters.last_delivered
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values().filter(|topic| self.is_visible(topic))
    }

    pub(super) fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name).filter(|topic| self.is_visible(topic))
    }

    pub(crate) fn with_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id).filter(|topic| self.is_visible(topic))
    }

    pub(super) fn check_room_for(&self, name: &str, partitions: u32) -> Result<(), NoRoom> {
        if self.by_name.contains_key(name) {
            return Err(NoRoom::NameTaken);
        }
        if self.by_name.len() >= MAX_TOPICS || self.partition_count + u64::from(partitions) > MAX_PARTITIONS {
            return Err(NoRoom::Full);
        }
        Ok(())
    }

    fn create(&mut self, saved: SavedTopic) -> Result<(), NoRoom> {
        self.check_room_for(&saved.name, saved.partition_count)?;
        let topic = self.insert(SavedTopic { serial: self.counters.last_change + 1, ..saved });
        self.record_change(&topic, false);
        Ok(())
    }

    fn insert(&mut self, saved: SavedTopic) -> Arc<Topic> {
        let topic = Arc::new(Topic::from(saved));
        self.partition_count += u64::from(topic.partition_count);
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.by_id.insert(topic.id, topic.clone());
        topic
    }

    fn delete(&mut self, id: TopicId) -> bool {
        let Some(topic) = self.by_id.remove(&id) else { return false };
        self.by_name.remove(&topic.name);
        self.partition_count -= u64::from(topic.partition_count);
        self.record_change(&topic, true);
        true
    }

    fn record_change(&mut self, topic: &Topic, is_deletion: bool) {
        self.counters.last_change += 1;
        self.outbox.push(TopicChange {
            sequence: self.counters.last_change,
            topic: topic.into(),
            is_deletion,
        });
    }
}

impl Machine for Catalog {
    type Command = CatalogCommand;
    type Reply = CatalogReply;
    type Snapshot = CatalogSnapshot;

    fn apply(&mut self, _: Step, command: CatalogCommand, _: Bytes) -> CatalogReply {
        match command.action.expect("the store's format version covers its commands") {
            Action::Create(topic) => CatalogReply::Created(self.create(topic)),
            Action::Delete(id) => CatalogReply::Deleted { existed: self.delete(TopicId::from_slice(&id)) },
            Action::Delivered(sequence) => {
                self.counters.last_delivered = self.counters.last_delivered.max(sequence);
                self.outbox.retain(|change| change.sequence > sequence);
                CatalogReply::Done
            }
            Action::NewProducerId(()) => {
                self.counters.next_producer_id += 1;
                CatalogReply::ProducerId(ProducerId(self.counters.next_producer_id - 1))
            }
        }
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> CatalogSnapshot> {
        let (counters, outbox) = (self.counters.clone(), self.outbox.clone());
        let topics: Vec<_> = self.by_name.values().cloned().collect();
        Box::new(move || CatalogSnapshot {
            counters,
            outbox,
            topics: topics.iter().map(|topic| (&**topic).into()).collect(),
        })
    }

    fn restore(&mut self, snapshot: CatalogSnapshot) {
        *self = Self { counters: snapshot.counters, outbox: snapshot.outbox, ..Self::default() };
        snapshot.topics.into_iter().for_each(|topic| drop(self.insert(topic)));
    }
}
