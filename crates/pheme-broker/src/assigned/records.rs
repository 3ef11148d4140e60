//! What is stored about these groups. The tags are part of the storage format: never reuse one.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};
use serde::{Deserialize, Serialize};

use super::{AssignedError, Assignment};

/// A change to one group.
#[derive(Message, Serialize, Deserialize)]
pub(crate) struct AssignedCommand {
    #[prost(string, tag = 1)]
    pub(super) group: String,
    /// Until they have their assignments, only the coordinator knows of them.
    #[prost(bool, tag = 2)]
    pub(super) has_kafka_members: bool,
    #[prost(oneof = "Change", tags = "3, 4, 5, 6, 7, 8, 9")]
    pub(super) change: Option<Change>,
}

#[derive(Oneof, Serialize, Deserialize)]
pub(super) enum Change {
    #[prost(message, tag = 3)]
    Join(Join),
    #[prost(message, tag = 4)]
    Resubscribe(Resubscribe),
    #[prost(message, tag = 5)]
    Leave(Badge),
    #[prost(message, tag = 6)]
    TimeOut(Silent),
    #[prost(message, tag = 7)]
    Commit(Commit),
    #[prost(message, tag = 8)]
    Reset(Placed),
    #[prost(message, tag = 9)]
    Delete(()),
}

/// What a caller must match to act as a member.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Badge {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    /// Drawn at each join, so that a member that lost its place cannot act as a later one of its name.
    #[prost(fixed64, tag = 2)]
    pub(super) nonce: u64,
    #[prost(string, tag = 3)]
    pub(super) account: String,
}

impl Badge {
    pub(super) fn member_id(&self) -> String {
        format!("{}-{:016x}", self.name, self.nonce)
    }

    pub(super) fn parse(member_id: &str, account: &str) -> Option<Self> {
        let (name, nonce) = member_id.rsplit_once('-')?;
        Some(Self { name: name.into(), nonce: u64::from_str_radix(nonce, 16).ok()?, account: account.into() })
    }
}

#[derive(Message, Serialize, Deserialize)]
pub(super) struct Join {
    #[prost(message, required, tag = 1)]
    pub(super) badge: Badge,
    #[prost(uint32, tag = 2)]
    pub(super) session_timeout_ms: u32,
    /// Its offsets count only where the group has none.
    #[prost(message, required, tag = 3)]
    pub(super) added: Placed,
}

#[derive(Message, Serialize, Deserialize)]
pub(super) struct Resubscribe {
    #[prost(message, required, tag = 1)]
    pub(super) badge: Badge,
    #[prost(message, required, tag = 2)]
    pub(super) added: Placed,
    #[prost(string, repeated, tag = 3)]
    pub(super) dropped: Vec<String>,
}

/// Topics, and offsets in them.
#[derive(Message, Serialize, Deserialize)]
pub(super) struct Placed {
    /// Their ids, by name.
    #[prost(btree_map = "string, bytes", tag = 1)]
    pub(super) topics: BTreeMap<String, Bytes>,
    #[prost(message, repeated, tag = 2)]
    pub(super) marks: Vec<Mark>,
}

#[derive(Message, Serialize, Deserialize)]
pub(super) struct Silent {
    #[prost(message, repeated, tag = 1)]
    pub(super) badges: Vec<Badge>,
}

#[derive(Message, Serialize, Deserialize)]
pub(super) struct Commit {
    #[prost(message, required, tag = 1)]
    pub(super) badge: Badge,
    #[prost(message, repeated, tag = 2)]
    pub(super) marks: Vec<Mark>,
    /// Marks in others' partitions are left out, and do not fail the rest.
    #[prost(bool, tag = 3)]
    pub(super) skips_unowned: bool,
}

/// An offset to commit.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Mark {
    #[prost(string, tag = 1)]
    pub(super) topic: String,
    #[prost(int32, tag = 2)]
    pub(super) partition: i32,
    #[prost(int64, tag = 3)]
    pub(super) offset: i64,
    /// The commit takes the messages from here on, so the committed offset must not have passed this.
    #[prost(int64, optional, tag = 4)]
    pub(super) taken_from: Option<i64>,
}

/// What a command did. It is kept in snapshots by position, so new variants go last.
#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Done,
    Assigned(Assignment),
    Marked(Vec<Mark>),
}

pub(crate) type AssignedReply = Result<Outcome, AssignedError>;

#[derive(Message)]
pub(crate) struct AssignedSnapshot {
    #[prost(message, repeated, tag = 1)]
    pub(super) groups: Vec<SavedGroup>,
}

#[derive(Message)]
pub(super) struct SavedGroup {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    /// In order of seniority.
    #[prost(message, repeated, tag = 2)]
    pub(super) members: Vec<SavedMember>,
}

#[derive(Message)]
pub(super) struct SavedMember {
    #[prost(message, required, tag = 1)]
    pub(super) badge: Badge,
    #[prost(uint32, tag = 2)]
    pub(super) session_timeout_ms: u32,
    #[prost(uint64, tag = 3)]
    pub(super) version: u64,
    #[prost(message, repeated, tag = 4)]
    pub(super) subscriptions: Vec<SavedSubscription>,
}

#[derive(Message)]
pub(super) struct SavedSubscription {
    #[prost(bytes = "bytes", tag = 1)]
    pub(super) topic_id: Bytes,
    #[prost(int32, repeated, tag = 2)]
    pub(super) partitions: Vec<i32>,
}
