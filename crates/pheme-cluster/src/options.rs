use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use pheme_storage::MasterKey;

use crate::{Layout, Network, Profile, Restart};

/// A node's place in its cluster.
#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// What the node tells the others about itself.
    pub profile: Profile,
    /// How it reaches them. Without this it can only be alone.
    pub peers: Option<PeerOptions>,
    /// The peer address of a node whose cluster to join. A node that has joined one before ignores it.
    pub join: Option<String>,
    /// How many copies of each shard a new cluster keeps, given enough nodes.
    pub replication_factor: u16,
    /// What a cluster must be like for this node to join it.
    pub required: Layout,
    /// In a cluster of two, take over once the other node has been silent for this long.
    pub takeover_after: Option<Duration>,
    /// What the previous run in this process stopped for.
    pub restart: Option<Restart>,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        let (profile, required) = Default::default();
        Self {
            profile,
            required,
            peers: None,
            join: None,
            replication_factor: 3,
            takeover_after: None,
            restart: None,
        }
    }
}

/// How a node talks to its peers.
#[derive(Clone)]
pub struct PeerOptions {
    /// Its listener, and its way out.
    pub network: Arc<dyn Network>,
    /// What every node of the cluster must prove that it has.
    pub secret: MasterKey,
}

impl fmt::Debug for PeerOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PeerOptions").finish_non_exhaustive()
    }
}
