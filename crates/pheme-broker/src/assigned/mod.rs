//! Groups whose partitions the server assigns.
//!
//! Members and their partitions are part of the replicated state of the group's shard, so a change of
//! members, the new assignment and the check of who may commit are each one step. The shard's leader, the
//! group's *coordinator*, alone knows when each member was last heard from.
//!
//! Committed offsets are those of Kafka's [groups](crate::group), but only one kind has members at a time.
//! The calls, all on [`Broker`](crate::Broker), work on any node.

pub mod assignor;
mod coordinator;
mod error;
pub mod limits;
mod membership;
mod offsets;
mod poll;
mod records;
mod report;
mod roster;
mod sessions;
mod store;

pub(crate) use coordinator::{Question, answer};
pub use error::AssignedError;
pub use membership::{Assignment, Caller, Joining, Share, Start};
pub use offsets::{Destination, Move, Position};
pub use poll::{Poll, Polled};
pub(crate) use records::{AssignedCommand, AssignedReply, AssignedSnapshot};
pub use report::{GroupReport, MemberReport, Occupancy, Progress};
pub(crate) use sessions::start;
pub(crate) use store::AssignedStore;
