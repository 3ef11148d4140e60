//! What is stored about groups. The tags are part of the storage format: never reuse one.

use bytes::Bytes;
use prost::Message;

use super::OffsetError;
use super::limits::OFFSET_METADATA_MAX_BYTES;
use crate::{Offset, Partition};

/// A member's own terms, as it gave them when it last joined.
#[derive(Clone, PartialEq, Message)]
pub struct Profile {
    /// Makes the member static: a process that joins with the same id takes its place and its assignment.
    #[prost(string, optional, tag = "1")]
    pub instance_id: Option<String>,
    /// The client's name for itself.
    #[prost(string, tag = "2")]
    pub client_id: String,
    /// Where it connected from.
    #[prost(string, tag = "3")]
    pub client_host: String,
    /// How long it may be silent before it is removed.
    #[prost(uint32, tag = "4")]
    pub session_timeout_ms: u32,
    /// How long it may take to join a rebalance, and then to collect its assignment.
    #[prost(uint32, tag = "5")]
    pub rebalance_timeout_ms: u32,
    /// The protocols it can use, favourite first.
    #[prost(message, repeated, tag = "6")]
    pub protocols: Vec<Protocol>,
}

/// A way of dividing up the work, such as `range`.
#[derive(Clone, PartialEq, Message)]
pub struct Protocol {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// What the leader needs to know about the member, should this protocol be chosen.
    #[prost(bytes = "vec", tag = "2")]
    pub metadata: Vec<u8>,
}

/// How far a group has read in one partition.
#[derive(Clone, PartialEq, Message, serde::Serialize, serde::Deserialize)]
pub struct Committed {
    #[prost(int64, tag = "1")]
    offset: i64,
    #[prost(int32, optional, tag = "2")]
    leader_epoch: Option<i32>,
    #[prost(string, tag = "3")]
    metadata: String,
}

impl Committed {
    /// The next offset to read, the leader epoch of the record before it, and a note of the reader's.
    pub fn new(offset: Offset, leader_epoch: Option<i32>, metadata: &str) -> Result<Self, OffsetError> {
        if metadata.len() > OFFSET_METADATA_MAX_BYTES {
            return Err(OffsetError::MetadataTooLarge);
        }
        Ok(Self { offset: offset.0, leader_epoch, metadata: metadata.to_owned() })
    }

    /// The next offset to read.
    pub fn offset(&self) -> Offset {
        Offset(self.offset)
    }

    /// The leader epoch of the last record read, if the reader gave it.
    pub fn epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// The reader's note.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }
}

/// A group's last settled generation: stable, or empty.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Membership {
    #[prost(int32, tag = "1")]
    pub(super) generation: i32,
    #[prost(string, tag = "2")]
    pub(super) protocol_type: String,
    #[prost(string, tag = "3")]
    pub(super) protocol: String,
    #[prost(string, tag = "4")]
    pub(super) leader_id: String,
    #[prost(message, repeated, tag = "5")]
    pub(super) members: Vec<MemberRecord>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct MemberRecord {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(message, required, tag = "2")]
    pub(super) profile: Profile,
    #[prost(bytes = "vec", tag = "3")]
    pub(super) assignment: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct OffsetRecord {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) topic_id: Bytes,
    #[prost(int32, tag = "2")]
    pub(super) partition: i32,
    #[prost(message, required, tag = "3")]
    pub(super) committed: Committed,
}

impl OffsetRecord {
    pub(super) fn new(partition: Partition, committed: Committed) -> Self {
        Self { topic_id: partition.topic_id().to_bytes(), partition: partition.index(), committed }
    }
}

/// A change to one group: a new membership, offsets to commit, or both.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct GroupCommand {
    #[prost(string, tag = "1")]
    pub(crate) group: String,
    #[prost(message, optional, tag = "2")]
    pub(super) membership: Option<Membership>,
    #[prost(message, repeated, tag = "3")]
    pub(super) offsets: Vec<OffsetRecord>,
}

/// A shard's groups, each as the one command that recreates it.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct GroupSnapshot {
    #[prost(message, repeated, tag = "1")]
    pub(super) groups: Vec<GroupCommand>,
}
