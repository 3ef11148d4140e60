//! Consumer groups: who is in each, what each member was assigned, and how far the group has read.
//!
//! Membership follows Kafka's classic protocol. Members [`join`](Groups::join), one of them is made
//! leader and works out everyone's assignment, and each collects its own with
//! [`sync`](Groups::sync). What members tell one another is opaque here.
//!
//! The protocol itself is in `machine`, which has no clock and does no I/O. `runner` feeds it time
//! and carries out its effects, on the node that leads the group's shard. What must outlive a restart or
//! a change of leader is in that shard's `GroupStore`.

pub(crate) mod consumer;
mod driver;
mod error;
pub mod limits;
mod machine;
mod messages;
mod other_kind;
mod records;
mod runner;
mod store;

pub use driver::Groups;
pub use error::{GroupError, OffsetError};
pub use messages::{
    Caller, Description, Generation, GroupState, Identity, JoinRequest, Joined, MemberDescription, Summary,
    SyncRequest, Synced,
};
pub use records::{Committed, Profile, Protocol};
pub(crate) use records::{GroupCommand, GroupSnapshot};
pub(crate) use store::{GroupReply, GroupStore};
