//! Work queues: workers lease a topic's messages, and finish or return each one.
//!
//! A queue's progress in a partition is replicated state of that partition's shard (`state`). Its settings are
//! decided on the shard of the topic's first partition, which announces them to the others. A lease call, on
//! any node (`lease`), finds the shards that have work; their leaders choose the messages (`draw`). Each
//! leader also ends leases on time (`timer`) and takes dead messages to their topic (`courier`).

mod claims;
mod courier;
mod dead;
mod draw;
mod error;
mod handle;
mod leader;
mod lease;
mod letter;
pub mod limits;
mod private;
mod receipt;
mod settings;
mod settle;
mod sift;
mod state;
mod timer;
mod window;

use std::sync::Arc;

use tokio::task::JoinSet;

pub use self::dead::{Dead, DeadPage, Fate, LetterPlace};
pub use self::error::QueueError;
pub use self::handle::{Counts, QueueStatus, WorkQueue};
pub(crate) use self::leader::{Question, answer};
pub use self::lease::{LeaseRequest, Leased};
pub use self::private::{Lag, PrivateQueues};
pub use self::receipt::Receipt;
pub use self::settings::{Change, DeadLetterTopic, Settings};
pub use self::settle::Verdict;
pub use self::state::{Position, Selection};
pub(crate) use self::state::{QueueCommand, QueueReply, QueueSnapshot, QueueStore};
use crate::Broker;
use crate::broker::Core;
use crate::group::Groups;

/// What this node keeps outside the replicated state.
#[derive(Default)]
pub(crate) struct Runtime {
    read_ahead: window::ReadAhead,
}

pub(crate) fn start(core: &Arc<Core>, groups: &Arc<Groups>, tasks: &mut JoinSet<()>) {
    for shard in 0..core.shards.count() {
        tasks.spawn(timer::keep_time(core.clone(), shard));
        tasks.spawn(courier::keep_delivering(Broker::for_task(core, groups), shard));
    }
}
