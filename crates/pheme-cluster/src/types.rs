//! What openraft is instantiated with.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use openraft::type_config::alias::{EntryOf, LogIdOf, MembershipOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// A node's number, which clients see as its broker id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub i32);

/// A Raft term. It rises with each election, and so with each restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(pub u64);

openraft::declare_raft_types!(pub(crate) Types: D = Payload, R = ());

pub(crate) type Raft = openraft::Raft<Types, crate::state_machine::StateMachine>;
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Membership = MembershipOf<Types>;
pub(crate) type SnapshotMeta = SnapshotMetaOf<Types>;
pub(crate) type Snapshot = SnapshotOf<Types, Bytes>;

/// A machine's reply, on its way to the one caller who knows its type.
pub(crate) type Reply = Box<dyn Any + Send>;

#[derive(Clone, prost::Message)]
pub(crate) struct Command {
    /// The machine's own command, encoded.
    #[prost(bytes = "bytes", tag = 1)]
    pub(crate) head: Bytes,
    /// Bulk that goes with it, kept apart so that it is never copied on the way.
    #[prost(bytes = "bytes", tag = 2)]
    pub(crate) body: Bytes,
}

/// All the commands that queued for a group, as one Raft entry.
#[derive(Clone, prost::Message)]
pub(crate) struct Proposal {
    /// The leader's clock.
    #[prost(int64, tag = 1)]
    pub(crate) time_ms: i64,
    #[prost(message, repeated, tag = 2)]
    pub(crate) commands: Vec<Command>,
}

/// Whoever proposed a command, and the share of a budget that the command holds until it is applied.
pub(crate) struct Caller {
    pub(crate) reply: oneshot::Sender<Reply>,
    pub(crate) _budget: Option<OwnedSemaphorePermit>,
}

/// The callers of a proposal made on this node. Dropping them tells each that the outcome is unknown.
pub(crate) struct Callers {
    pub(crate) each: Vec<Caller>,
    pub(crate) _turn: OwnedSemaphorePermit,
}

/// A proposal and its callers. They travel with the entry so that applying it answers them directly.
#[derive(Clone)]
pub(crate) struct Payload(Arc<(Proposal, Mutex<Option<Callers>>)>);

impl Payload {
    pub(crate) fn new(proposal: Proposal, callers: Option<Callers>) -> Self {
        Self(Arc::new((proposal, Mutex::new(callers))))
    }

    pub(crate) fn proposal(&self) -> &Proposal {
        &self.0.0
    }

    pub(crate) fn take_callers(&self) -> Option<Callers> {
        self.0.1.lock().take()
    }
}

/// Shows no contents, since openraft logs entries.
impl fmt::Display for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} commands", self.proposal().commands.len())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
