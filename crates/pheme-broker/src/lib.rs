//! Topics, partitions and consumer groups, behind one [`Broker`] handle that every protocol calls.
//!
//! One Raft group, which every node has, holds the catalog of topics. Each of the others is a shard, which holds
//! some partitions and some consumer groups. All changes are commands to one of them, and are
//! answered only once they are durable.

pub mod access;
pub mod assigned;
pub mod batch;
mod broker;
mod cleanup;
pub mod group;
pub mod layer;
pub mod limits;
mod lookup;
mod message;
mod once;
mod partition;
mod publish;
pub mod queue;
mod read;
mod remote;
pub mod route;
pub mod schedule;
mod send;
mod shard;
mod topic;

pub use broker::{Broker, BrokerOptions};
pub use lookup::TimedOffset;
pub use message::{Message, Page, Take};
pub use once::{Once, OnceError};
pub use partition::{Bounds, LeaderEpoch};
pub use pheme_cluster as cluster;
pub use pheme_cluster::{Clock, NodeId, OpenError, Stop, Unavailable};
pub use pheme_storage::{Offset, ReadLimit, Timestamp};
pub use publish::{Appended, ProducerId, PublishError, Receipt};
pub use read::{Fetched, Leadership, ReadError, StoredBatch};
pub use send::{Draft, Place, SendError, Sent, partition_of_key};
pub use topic::{
    ConfigError, CreateTopicError, DeleteTopicError, NewTopic, Partition, Setting, SettingKind, Topic,
    TopicConfig, TopicId, check_topic_name,
};
