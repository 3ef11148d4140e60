//! State machines that the crates above add to every shard. The broker replicates them and knows nothing of their meaning.
//!
//! One command can change a layer and append to a partition of the same shard, or keep a batch in the
//! layer's own log, which no protocol reads. That log keeps only the records that the layer refers to.

mod handle;
mod slot;

use std::any::Any;

use bytes::Bytes;
use pheme_cluster::Step;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::handle::Answerers;
pub use self::handle::{LayerHandle, Outcome};
pub(crate) use self::slot::{LayerCommand, SavedLayer, Slot};
use crate::partition::Refusal;
use crate::shard::{Append, Shard};
use crate::{Offset, Timestamp};

/// State that is a function of the commands applied to it, and nothing else. Each shard has its own.
pub trait Layer: Default + Send + 'static {
    /// Names it in what is stored, so it can never change.
    const NUMBER: u16;
    /// What changes the state.
    type Command: Message + Default;
    /// What the proposer of a command hears, perhaps on another node.
    type Reply: Serialize + DeserializeOwned + Send;
    /// The whole state, as stored. The default is the state before any command.
    type Snapshot: Message + Default;

    /// Applies one committed command. It must not block, read a clock or call out.
    fn apply(&mut self, turn: &mut Turn<'_>, command: Self::Command) -> Self::Reply;

    /// Captures the state cheaply. Commands wait for this call, but not for the function it returns.
    fn freeze(&self) -> Box<dyn FnOnce() -> Self::Snapshot>;

    /// Replaces the state.
    fn restore(&mut self, snapshot: Self::Snapshot);

    /// About how many references it has to records in its log. A fall brings on a sweep.
    fn reference_count(&self) -> usize;

    /// Captures cheaply which records of its log it refers to. The others may go, and must not be referred to again.
    fn references(&self) -> Box<dyn FnOnce() -> Vec<Offset> + Send>;
}

/// A layer for [`BrokerOptions::layers`](crate::BrokerOptions::layers). A store that has used one needs it from then on.
#[derive(Clone, Copy, Debug)]
pub struct LayerKind {
    number: u16,
    new: fn() -> Box<dyn AnyLayer>,
}

impl LayerKind {
    /// The kind of `L`.
    pub fn of<L: Layer>() -> Self {
        Self { number: L::NUMBER, new: || Box::new(L::default()) }
    }
}

/// What a layer may know and do while it applies a command.
pub struct Turn<'a> {
    shard: &'a mut Shard,
    number: u16,
    step: Step,
    append: Option<Append>,
    body: Bytes,
    refusal: Option<Refusal>,
}

impl Turn<'_> {
    /// The leader's clock when it proposed the command.
    pub fn now(&self) -> Timestamp {
        self.step.now
    }

    /// Appends the batch that came with the command, if one did, and says whether all is well.
    pub fn append(&mut self) -> bool {
        if let Some(append) = self.append.take() {
            self.refusal = self.shard.append(self.step, &append, std::mem::take(&mut self.body)).err();
        }
        self.refusal.is_none()
    }

    /// Keeps the batch that came with the command in the layer's log, and gives the offset of its first record.
    pub fn store(&mut self) -> Offset {
        self.shard.store_for_layer(self.step, self.number, std::mem::take(&mut self.body))
    }
}

pub(crate) trait AnyLayer: Any + Send {
    fn apply(&mut self, turn: &mut Turn<'_>, command: &[u8]) -> Bytes;
    fn freeze(&self) -> Box<dyn FnOnce() -> Vec<u8>>;
    fn restore(&mut self, snapshot: &[u8]);
    fn reference_count(&self) -> usize;
    fn references(&self) -> Box<dyn FnOnce() -> Vec<Offset> + Send>;
}

const READABLE: &str = "the store's format version covers its layers";

impl<L: Layer> AnyLayer for L {
    fn apply(&mut self, turn: &mut Turn<'_>, command: &[u8]) -> Bytes {
        let reply = Layer::apply(self, turn, L::Command::decode(command).expect(READABLE));
        crate::remote::encode(&reply).expect("replies can be encoded")
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> Vec<u8>> {
        let frozen = Layer::freeze(self);
        Box::new(move || frozen().encode_to_vec())
    }

    fn restore(&mut self, snapshot: &[u8]) {
        Layer::restore(self, L::Snapshot::decode(snapshot).expect(READABLE));
    }

    fn reference_count(&self) -> usize {
        Layer::reference_count(self)
    }

    fn references(&self) -> Box<dyn FnOnce() -> Vec<Offset> + Send> {
        Layer::references(self)
    }
}
