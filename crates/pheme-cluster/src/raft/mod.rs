//! What openraft is given: its types, its storage and its network.

pub(crate) mod change;
pub(crate) mod log_store;
pub(crate) mod network;
mod raft_log;
pub(crate) mod replica;
pub(crate) mod state_machine;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use openraft::rt::deterministic_rng::DeterministicRng;
use openraft::type_config::alias::{EntryOf, LogIdOf, MembershipOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{Config, EmptyNode, EntryPayload, SnapshotPolicy, TokioRuntime};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::limits::{ELECTION_TIMEOUT_MAX, ELECTION_TIMEOUT_MIN, HEARTBEAT_INTERVAL};

/// Tokio, with election time-outs drawn from a seed that each group is given, so that a simulation can set them.
pub(crate) type Runtime = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(pub(crate) Types: D = Payload, R = (), Node = EmptyNode, AsyncRuntime = Runtime);

pub(crate) type Raft = openraft::Raft<Types, state_machine::StateMachine>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Membership = MembershipOf<Types>;
pub(crate) type SnapshotMeta = SnapshotMetaOf<Types>;
pub(crate) type Snapshot = SnapshotOf<Types, Bytes>;

pub(crate) fn config() -> Arc<Config> {
    let election_timeout_max = ELECTION_TIMEOUT_MAX.as_millis() as u64;
    Arc::new(Config {
        cluster_name: "pheme".to_owned(),
        heartbeat_interval: HEARTBEAT_INTERVAL.as_millis() as u64,
        election_timeout_min: ELECTION_TIMEOUT_MIN.as_millis() as u64,
        election_timeout_max,
        // A node that was cut off or paused must not depose a healthy leader on its return.
        enable_pre_vote: Some(true),
        // A leader that can send but not hear falls silent, so that the others elect.
        quorum_loss_probe_interval: Some(2 * election_timeout_max),
        // Snapshots and purging follow the node's checkpoints.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..Config::default()
    })
}

/// A machine's reply, on its way to the one caller who knows its type.
pub(crate) type Reply = Box<dyn Any + Send>;

#[derive(Clone, prost::Message, Serialize, Deserialize)]
pub(crate) struct Command {
    /// The machine's own command, encoded.
    #[prost(bytes = "bytes", tag = 1)]
    pub(crate) head: Bytes,
    /// Bulk that goes with it, kept apart so that it is never copied on the way to the journal or a peer.
    #[serde(skip)]
    #[prost(bytes = "bytes", tag = 2)]
    pub(crate) body: Bytes,
}

impl Command {
    /// About what it takes in memory.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.head.len() + self.body.len()
    }
}

/// All the commands that queued for a group, as one Raft entry.
#[derive(Clone, prost::Message, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The leader's clock.
    #[prost(int64, tag = 1)]
    pub(crate) time_ms: i64,
    #[prost(message, repeated, tag = 2)]
    pub(crate) commands: Vec<Command>,
}

pub(crate) fn commands(entry: &Entry) -> &[Command] {
    match &entry.payload {
        EntryPayload::Normal(payload) => &payload.proposal().commands,
        _ => &[],
    }
}

/// Whether any of the commands brings bulk, and so needs room on the disk.
pub(crate) fn has_bulk(commands: &[Command]) -> bool {
    commands.iter().any(|command| !command.body.is_empty())
}

/// About what an entry takes in memory.
pub(crate) fn entry_bytes(entry: &Entry) -> usize {
    2 * size_of::<Entry>() + commands(entry).iter().map(Command::bytes).sum::<usize>()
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

    pub(crate) fn unshared_proposal(&mut self) -> Option<&mut Proposal> {
        Arc::get_mut(&mut self.0).map(|(proposal, _)| proposal)
    }

    pub(crate) fn take_callers(&self) -> Option<Callers> {
        self.0.1.lock().take()
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.proposal().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Proposal::deserialize(deserializer).map(|proposal| Self::new(proposal, None))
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
