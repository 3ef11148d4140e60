//! The state machines that groups drive.

use bytes::Bytes;
use parking_lot::Mutex;
use pheme_storage::Timestamp;
use prost::{DecodeError, Message};

use crate::Term;
use crate::types::{Proposal, Reply};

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
    /// What the proposer of a command hears.
    type Reply: Send + 'static;
    /// The whole state, as stored.
    type Snapshot: Message + Default;

    /// Applies one committed command. It must not block, read a clock or a segment, or call out.
    fn apply(&mut self, step: Step, command: Self::Command, body: Bytes) -> Self::Reply;

    /// Captures the state cheaply. Commands wait for this call, but not for the function it returns.
    fn freeze(&self) -> Box<dyn FnOnce() -> Self::Snapshot>;

    /// Replaces the state.
    fn restore(&mut self, snapshot: Self::Snapshot);
}

/// A [`Machine`] of any type, so that groups of different kinds share one Raft implementation.
pub(crate) trait AnyMachine: Send + Sync {
    fn apply(&self, term: Term, proposal: &Proposal) -> Result<Vec<Reply>, DecodeError>;
    fn freeze(&self) -> Box<dyn FnOnce() -> Bytes>;
    fn restore(&self, snapshot: Bytes) -> Result<(), DecodeError>;
}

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

    fn restore(&self, snapshot: Bytes) -> Result<(), DecodeError> {
        // Decoding from a slice copies, so that no small field pins the whole snapshot.
        let snapshot = M::Snapshot::decode(&snapshot[..])?;
        self.lock().restore(snapshot);
        Ok(())
    }
}
