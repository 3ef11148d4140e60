//! The state machines that groups drive, and the logs in which they keep their bulk.

use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use pheme_storage::{Log, LogId, Logs, Offset, Rolling, Timestamp};
use prost::{DecodeError, Message};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Term;
use crate::raft::{Proposal, Reply};

/// What a command may know of the world, the same on every copy and in every replay.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The term of the leader that proposed it.
    pub term: Term,
    /// That leader's clock at the time.
    pub now: Timestamp,
}

/// State that is a function of the commands applied to it, and nothing else.
pub trait Machine: Send + 'static {
    /// What changes the state.
    type Command: Message + Default;
    /// What the proposer of a command hears, perhaps on another node.
    type Reply: Serialize + DeserializeOwned + Send + 'static;
    /// The whole state, as stored. The default is the state before any command.
    type Snapshot: Message + Default;

    /// Applies one committed command. It must not block, read a clock or a segment, or call out.
    fn apply(&mut self, step: Step, command: Self::Command, body: Bytes) -> Self::Reply;

    /// Captures the state cheaply. Commands wait for this call, but not for the function it returns.
    fn freeze(&self) -> Box<dyn FnOnce() -> Self::Snapshot>;

    /// Replaces the state.
    fn restore(&mut self, snapshot: Self::Snapshot);

    /// The logs that belong with a snapshot. A copy fetches what it lacks of them before it restores that.
    fn logs_of(_snapshot: Self::Snapshot) -> Vec<HeldLog> {
        Vec::new()
    }
}

/// One of a snapshot's logs.
#[derive(Clone, Debug)]
pub struct HeldLog {
    /// Its number, as given to [`GroupLogs::open`].
    pub number: u64,
    /// The offsets that the snapshot has in it.
    pub offsets: Range<Offset>,
    /// When it starts a new segment.
    pub rolling: Rolling,
}

/// The logs of one group. They go when this node's copy of the group does.
#[derive(Clone)]
pub struct GroupLogs {
    logs: Logs,
    first_id: u64,
}

impl GroupLogs {
    /// A log's number has at most this many bits.
    pub const NUMBER_BITS: u32 = 54;

    pub(crate) fn new(logs: Logs, group: usize) -> Self {
        Self { logs, first_id: (group as u64) << Self::NUMBER_BITS }
    }

    /// The log with this number, made empty if there is none. A deleted log's number must not be used again.
    pub fn open(&self, number: u64, rolling: Rolling) -> Log {
        assert!(number >> Self::NUMBER_BITS == 0, "a log's number fits its bits");
        let log = self.logs.open(LogId(self.first_id + number));
        log.set_rolling(rolling);
        log
    }

    pub(crate) fn find(&self, number: u64) -> Option<Log> {
        let id = LogId(self.first_id + number);
        self.logs.range(id..=id).pop().map(|(_, log)| log)
    }

    pub(crate) fn delete_all_but(&self, kept: &[HeldLog]) {
        let kept: std::collections::HashSet<_> =
            kept.iter().map(|log| LogId(self.first_id + log.number)).collect();
        let all = self.logs.range(LogId(self.first_id)..LogId(self.first_id + (1 << Self::NUMBER_BITS)));
        all.iter().filter(|(id, _)| !kept.contains(id)).for_each(|(_, log)| log.delete());
    }
}

/// A [`Machine`] of any type, so that groups of different kinds share one Raft implementation.
pub(crate) trait AnyMachine: Send + Sync {
    fn apply(&self, term: Term, proposal: &Proposal) -> Result<Vec<Reply>, DecodeError>;
    fn freeze(&self) -> Box<dyn FnOnce() -> Bytes>;
    fn restore(&self, snapshot: &[u8]) -> Result<(), DecodeError>;
    fn logs_of(&self, snapshot: &[u8]) -> Result<Vec<HeldLog>, DecodeError>;
    fn encode_reply(&self, reply: &Reply) -> Option<Bytes>;
    fn decode_reply(&self, reply: &[u8]) -> Option<Reply>;
}

/// Everything is decoded from slices, which copies, so that no small field pins a large buffer.
impl<M: Machine> AnyMachine for Mutex<M> {
    fn apply(&self, term: Term, proposal: &Proposal) -> Result<Vec<Reply>, DecodeError> {
        let step = Step { term, now: Timestamp(proposal.time_ms) };
        let mut machine = self.lock();
        let mut replies = Vec::<Reply>::with_capacity(proposal.commands.len());
        for command in &proposal.commands {
            let decoded = M::Command::decode(&command.head[..])?;
            replies.push(Box::new(machine.apply(step, decoded, command.body.clone())));
        }
        Ok(replies)
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> Bytes> {
        let frozen = self.lock().freeze();
        Box::new(move || frozen().encode_to_vec().into())
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), DecodeError> {
        let snapshot = M::Snapshot::decode(snapshot)?;
        self.lock().restore(snapshot);
        Ok(())
    }

    fn logs_of(&self, snapshot: &[u8]) -> Result<Vec<HeldLog>, DecodeError> {
        M::Snapshot::decode(snapshot).map(M::logs_of)
    }

    fn encode_reply(&self, reply: &Reply) -> Option<Bytes> {
        postcard::to_stdvec(reply.downcast_ref::<M::Reply>()?).ok().map(Bytes::from)
    }

    fn decode_reply(&self, reply: &[u8]) -> Option<Reply> {
        Some(Box::new(postcard::from_bytes::<M::Reply>(reply).ok()?))
    }
}
