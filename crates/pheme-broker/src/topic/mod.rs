//! Topics: what one is, its settings, the catalog of all of them, and the calls that change that.

mod admin;
mod catalog;
mod config;

use std::collections::BTreeMap;

use bytes::Bytes;
use pheme_cluster::GroupLogs;
use pheme_storage::Log;
use uuid::Uuid;

pub use self::admin::{CreateTopicError, DeleteTopicError, NewTopic, check_topic_name};
pub(crate) use self::catalog::{Action as CatalogAction, Catalog, CatalogReply, TopicChange};
pub use self::config::{ConfigError, Setting, SettingKind, TopicConfig};
use crate::limits::TOPIC_MAX_PARTITIONS;

/// A topic's random identity. A topic made again under the same name gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct TopicId(pub Uuid);

impl TopicId {
    pub(crate) fn to_bytes(self) -> Bytes {
        Bytes::copy_from_slice(self.0.as_bytes())
    }

    /// The id stored as `bytes`. Any other length gives the nil id, which no topic has.
    pub(crate) fn from_slice(bytes: &[u8]) -> Self {
        Self(Uuid::from_slice(bytes).unwrap_or_default())
    }
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Partition {
    topic: TopicId,
    index: i32,
    shard: u16,
}

impl Partition {
    /// Its topic.
    pub fn topic_id(self) -> TopicId {
        self.topic
    }

    /// Its number within the topic, from 0.
    pub fn index(self) -> i32 {
        self.index
    }

    pub(crate) fn shard(self) -> u16 {
        self.shard
    }
}

/// A topic, as it was when looked up.
#[derive(Debug)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Its identity.
    pub id: TopicId,
    /// Its settings.
    pub config: TopicConfig,
    partition_count: u32,
    /// The sequence number of the catalog change that made it.
    serial: u64,
    /// Partitions go round `shard_count` shards, from this one.
    first_shard: u16,
    shard_count: u16,
}

impl Topic {
    /// How many partitions it has.
    pub fn partition_count(&self) -> u32 {
        self.partition_count
    }

    /// The partition with this number, if there is one.
    pub fn partition(&self, index: i32) -> Option<Partition> {
        let number = u32::try_from(index).ok().filter(|&number| number < self.partition_count)?;
        let shard = (u32::from(self.first_shard) + number) % u32::from(self.shard_count);
        Some(Partition { topic: self.id, index, shard: shard as u16 })
    }

    /// Its partitions, in order.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> + '_ {
        (0..).map_while(|index| self.partition(index))
    }

    /// One partition on each of the shards that it is spread over.
    pub(crate) fn one_partition_a_shard(&self) -> impl Iterator<Item = Partition> + '_ {
        self.partitions().take(self.shard_count.into())
    }

    pub(crate) fn open_log(&self, logs: &GroupLogs, index: i32) -> Log {
        logs.open(self.log_number(index), self.config.rolling)
    }

    /// The number of the log in which a partition's held messages wait.
    pub(crate) fn held_log_number(&self, index: i32) -> u64 {
        1 << (GroupLogs::NUMBER_BITS - 1) | self.log_number(index)
    }

    pub(crate) fn log_number(&self, index: i32) -> u64 {
        const INDEX_BITS: u32 = 20;
        const { assert!(TOPIC_MAX_PARTITIONS <= 1 << INDEX_BITS) };
        (self.serial << INDEX_BITS) | index as u64
    }
}

/// A topic, as commands and snapshots hold it.
#[derive(Clone, prost::Message)]
pub(crate) struct SavedTopic {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bytes = "bytes", tag = 2)]
    id: Bytes,
    #[prost(btree_map = "string, string", tag = 3)]
    settings: BTreeMap<String, String>,
    #[prost(uint32, tag = 4)]
    partition_count: u32,
    #[prost(uint64, tag = 5)]
    serial: u64,
    #[prost(uint32, tag = 6)]
    first_shard: u32,
    #[prost(uint32, tag = 7)]
    shard_count: u32,
}

impl From<&Topic> for SavedTopic {
    fn from(topic: &Topic) -> Self {
        Self {
            name: topic.name.clone(),
            id: topic.id.to_bytes(),
            settings: topic.config.given().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            partition_count: topic.partition_count,
            serial: topic.serial,
            first_shard: topic.first_shard.into(),
            shard_count: topic.shard_count.into(),
        }
    }
}

impl From<SavedTopic> for Topic {
    fn from(saved: SavedTopic) -> Self {
        let settings = saved.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Self {
            config: TopicConfig::parse(settings).expect("settings that were accepted stay valid"),
            name: saved.name,
            id: TopicId::from_slice(&saved.id),
            partition_count: saved.partition_count,
            serial: saved.serial,
            first_shard: saved.first_shard as u16,
            shard_count: saved.shard_count as u16,
        }
    }
}
