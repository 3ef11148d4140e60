//! Messages that were read together, and which of them each subscriber gets.

use std::hash::Hash;
use std::sync::Arc;

use pheme_broker::limits::BATCH_MAX_BYTES;
use pheme_broker::{Message, Offset, ReadError, Take, Topic};

use super::Hub;
use crate::limits::{CHUNK_BYTES, CHUNK_MESSAGES};
use crate::mapping::Mapped;
use crate::record::Facts;
use crate::state::{Source, Subscription};
use crate::trie::Trie;

pub(crate) struct Chunk {
    /// Absent for retained messages, whose offsets are in the layer's log.
    pub(crate) source: Option<Source>,
    /// The topic that they are from, if reading it takes a permission of its own.
    pub(crate) routed_topic: Option<Arc<Topic>>,
    pub(crate) messages: Vec<Message>,
    /// The offset after all that was looked at.
    pub(crate) next: Offset,
}

impl Chunk {
    /// About the memory that it keeps alive.
    pub(super) fn bytes(&self) -> usize {
        self.messages.iter().map(|message| size_of::<Message>() + message.bytes()).sum()
    }
}

/// One subscription's claim on one message of a chunk.
#[derive(Clone, Copy)]
pub(crate) struct Match {
    pub(crate) index: u16,
    pub(crate) qos: u8,
    pub(crate) is_retained: bool,
    /// 0 if it has none.
    pub(crate) subscription_id: u32,
}

impl Match {
    #[inline]
    pub(crate) fn new(index: usize, subscription: &Subscription, facts: Facts<'_>) -> Self {
        Self {
            index: index as u16,
            qos: facts.qos.min(subscription.qos as u8),
            is_retained: facts.is_retained && subscription.keeps_retain,
            subscription_id: subscription.id,
        }
    }
}

/// One subscriber's part of a chunk. The matches of one message are next to each other.
pub(crate) struct Parcel {
    pub(crate) chunk: Arc<Chunk>,
    pub(crate) matches: Vec<Match>,
    /// How many of them have been dealt with.
    pub(crate) done: usize,
}

impl Parcel {
    pub(crate) fn new(chunk: Arc<Chunk>, matches: Vec<Match>) -> Self {
        Self { chunk, matches, done: 0 }
    }
}

/// Visits each message whose key `admits` accepts, with each entry of `trie` that matches it.
#[inline]
pub(crate) fn each_match<'a, K: Eq + Hash, V>(
    trie: &'a Trie<K, V>,
    messages: &'a [Message],
    admits: impl Fn(&[u8]) -> bool,
    mut visit: impl FnMut(usize, Facts<'a>, &'a K, &'a V),
) {
    let (mut found, mut last_name) = (Vec::new(), None);
    for (index, message) in messages.iter().enumerate() {
        let Some(name) = message.key.as_deref() else { continue };
        // A publisher's messages come in runs.
        if last_name.replace(name) != Some(name) {
            found.clear();
            trie.visit(name, &mut |key, value| found.push((key, value)));
            if !found.is_empty() && !admits(name) {
                found.clear();
            }
        }
        if !found.is_empty() {
            let facts = Facts::of(message);
            found.iter().for_each(|(key, value)| visit(index, facts, key, value));
        }
    }
}

impl Hub {
    pub(crate) async fn read(&self, mapped: &Mapped, from: Offset) -> Result<Chunk, ReadError> {
        const { assert!(CHUNK_MESSAGES <= u16::MAX as usize) };
        let mut page = self
            .broker
            .read(mapped.partition, from, Take { max_messages: CHUNK_MESSAGES, max_bytes: CHUNK_BYTES })
            .await?;
        // A compressed record can unpack to more than a packet, a command or a call between nodes holds.
        page.messages.retain(|message| message.bytes() <= BATCH_MAX_BYTES);
        let routed_topic = mapped.target.topic.clone().filter(|_| !mapped.target.is_default());
        Ok(Chunk {
            source: Some(mapped.partition.into()),
            routed_topic,
            messages: page.messages,
            next: page.next,
        })
    }
}
