//! The cluster, and changes to its nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The answer to `GET /v1/cluster`: the cluster as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ClusterStatus {
    /// The cluster's identity.
    pub cluster: String,
    /// The node that answered.
    pub node: i32,
    /// How many takeovers there have been.
    pub epoch: u64,
    /// How many copies of each shard it keeps, given enough nodes.
    pub replication_factor: u32,
    /// Whether every copy is where it should be.
    pub is_settled: bool,
    /// Why writes are being refused, and what to do, if they are.
    pub problem: Option<String>,
    /// Its nodes.
    pub nodes: Vec<Node>,
    /// Its Raft groups.
    pub groups: Vec<RaftGroup>,
}

/// One node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Node {
    /// Its number.
    pub id: i32,
    /// Its name, or nothing.
    pub name: String,
    /// What it is for.
    pub role: NodeRole,
    /// Whether it is heard from.
    pub state: NodeState,
    /// Whether it is being removed.
    pub is_leaving: bool,
    /// Whether leaders are kept off it.
    pub is_drained: bool,
    /// Where peers reach it.
    pub peer: String,
    /// Where clients reach it, by protocol.
    pub clients: BTreeMap<String, String>,
}

/// What a node is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeRole {
    /// It serves clients.
    Full,
    /// It only votes and keeps copies.
    Tiebreaker,
}

/// Whether a node is heard from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum NodeState {
    Up,
    Down,
}

/// The metadata, or one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RaftGroup {
    /// Its number among the shards. The metadata has none.
    pub shard: Option<usize>,
    /// Its leader, if one reaches a majority.
    pub leader: Option<i32>,
    /// The node that should lead it when all are up.
    pub preferred_leader: Option<i32>,
    /// Its term.
    pub term: u64,
    /// Its copies.
    pub copies: Vec<RaftCopy>,
}

/// One copy of a Raft group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RaftCopy {
    /// The node that holds it.
    pub node: i32,
    /// Whether it counts towards a majority.
    pub is_voter: bool,
    /// Whether it is up and keeping up.
    pub is_in_step: bool,
    /// How many entries it is behind the leader, if there is one.
    pub lag_entries: Option<u64>,
}

/// The body of `POST /v1/cluster/nodes`: a fresh node, by one of its addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NewNode {
    /// The `HOST:PORT` of its peer listener.
    Peer(String),
    /// The `HOST:PORT` of its HTTP listener, which is asked for the peer address without TLS or a login.
    Http(String),
}

/// The answer to a change of the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChangedNode {
    /// The node that was added, is being removed, was drained or undrained, or is left behind by a takeover.
    pub node: i32,
}
