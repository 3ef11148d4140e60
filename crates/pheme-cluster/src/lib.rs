//! Raft groups that share one [`Store`](pheme_storage::Store).
//!
//! Each group drives a deterministic [`Machine`]. A command given to [`Group::propose`] is answered
//! once it is synced and applied. Consensus is openraft's; this crate supplies its storage, batches
//! commands into entries, and takes the checkpoints that bound the journal. It knows no topics.
//!
//! A node is a cluster of one: every group has a single voter.

mod boot;
mod change;
mod clock;
mod cluster;
mod group;
mod log_store;
mod machine;
mod network;
mod node;
mod raft_log;
mod replica;
mod state_machine;
#[cfg(test)]
mod tests;
mod types;

pub use boot::Boot;
pub use clock::Clock;
pub use cluster::Cluster;
pub use group::{Group, Leadership, Pending, Unavailable};
pub use machine::{Machine, Step};
pub use types::{NodeId, Term};
