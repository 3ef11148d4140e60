//! Topics, their partitions and their settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of `POST /v1/topics`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTopic {
    /// Its name.
    #[schema(pattern = "^[A-Za-z0-9._-]+$", max_length = 249, example = "orders")]
    pub name: String,
    /// How many partitions it has, if not the server's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 100_000)]
    pub partitions: Option<u32>,
    /// The fewest copies that it must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 65_535)]
    pub replication_factor: Option<u16>,
    /// Settings under Kafka's names, such as `retention.ms`.
    #[schema(example = json!({"retention.ms": "86400000"}))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

/// The answer to `GET /v1/topics`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TopicList {
    /// Those that the caller has any permission on, in order of name.
    pub topics: Vec<TopicSummary>,
}

/// A topic in a list, and the answer to `POST /v1/topics`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TopicSummary {
    /// Its name.
    pub name: String,
    /// Its identity. A topic made again under the same name has another.
    pub id: String,
    /// How many partitions it has.
    pub partition_count: u32,
}

/// The answer to `GET /v1/topics/{topic}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TopicDetail {
    /// Its name.
    pub name: String,
    /// Its identity.
    pub id: String,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionDetail>,
    /// All its settings, in order of name.
    pub settings: Vec<TopicSetting>,
}

/// One partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PartitionDetail {
    /// Its number.
    pub partition: i32,
    /// The node that takes its writes, if any does.
    pub leader: Option<i32>,
    /// That node's name, if it has one.
    pub leader_name: Option<String>,
    /// The nodes that hold a copy.
    pub replicas: Vec<i32>,
    /// Those of them that are up and keeping up.
    pub in_step: Vec<i32>,
    /// The oldest offset that it keeps, if its leader answered.
    pub start_offset: Option<i64>,
    /// The offset of its next message, if its leader answered.
    pub end_offset: Option<i64>,
}

/// One setting of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TopicSetting {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: String,
    /// Whether none was given.
    pub is_default: bool,
}
