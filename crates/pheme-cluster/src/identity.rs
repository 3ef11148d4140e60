//! Names for nodes, copies and eras.

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A node's number, which clients see as its broker id. None is given out twice, so a node that lost
/// its data can never be mistaken for the one that had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub i32);

impl NodeId {
    /// The node that starts a cluster.
    pub(crate) const FOUNDER: Self = Self(1);

    /// This node's copy of a group, as assigned by that version of the directory.
    pub(crate) fn copy(self, version: u32) -> CopyId {
        (u64::from(self.0.cast_unsigned()) << 32) | u64::from(version)
    }

    pub(crate) fn of(copy: CopyId) -> Self {
        Self((copy >> 32) as i32)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// What Raft knows as a node: one copy of one group. A node that gives a group up and gets it again
/// starts with an empty log, so it does that under a new id.
pub(crate) type CopyId = u64;

/// The version of the directory that assigned a copy.
pub(crate) fn assigned_in(copy: CopyId) -> u32 {
    copy as u32
}

/// A Raft term. It rises with each election, and so with each restart of a single node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term(pub u64);

/// Raised by each takeover. Nodes of different epochs have different histories and never work together.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub(crate) struct Epoch {
    #[prost(uint64, tag = 1)]
    pub(crate) takeovers: u64,
    #[prost(int64, tag = 2)]
    pub(crate) at_ms: i64,
    #[prost(int32, tag = 3)]
    pub(crate) by: i32,
}

impl Epoch {
    /// If both sides of a split took over, the one that did so first has served longer, and wins.
    pub(crate) fn supersedes(self, other: Self) -> bool {
        let rank = |epoch: Self| (epoch.takeovers, Reverse(epoch.at_ms), Reverse(epoch.by));
        rank(self) > rank(other)
    }
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
pub(crate) struct Identity {
    #[prost(string, tag = 1)]
    pub(crate) cluster: String,
    #[prost(int32, tag = 2)]
    pub(crate) node: i32,
    #[prost(message, required, tag = 3)]
    pub(crate) epoch: Epoch,
}
