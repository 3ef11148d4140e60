//! Raft groups that share one [`Store`](pheme_storage::Store) on each node, and the nodes that hold them.
//!
//! Each group drives a deterministic [`Machine`]. A command given to [`Group::propose`], on any node,
//! is answered once a majority has synced it and it is applied. Consensus is openraft's. This crate
//! supplies its storage and transport, decides which nodes hold which groups, and brings new copies
//! up to date. It knows no topics. A single node is a cluster of one, and runs the same code.

mod admin;
mod boot;
mod catch_up;
mod clock;
mod cluster;
mod directory;
mod gossip;
mod group;
mod host;
mod identity;
mod joining;
mod keeper;
mod limits;
mod machine;
mod node;
mod options;
mod peer;
mod proposer;
mod raft;
mod status;
mod steward;
mod survivor;
mod takeover;
#[cfg(test)]
mod tests;

pub use admin::AdminError;
pub use boot::{Boot, OpenError};
pub use clock::Clock;
pub use cluster::{Cluster, Restart, Stop};
pub use directory::{Profile, Role};
pub use group::{Group, Leadership, Pending, Unavailable};
pub use identity::{NodeId, Term};
pub use joining::{Layout, Unadvertised};
pub use machine::{GroupLogs, HeldLog, Machine, Step};
pub use options::{ClusterOptions, PeerOptions};
pub use peer::{Network, Socket, TcpNetwork};
pub use status::{CopyStatus, GroupStatus, NodeState, NodeStatus, Status};
