//! Taking messages from protocols that have no record batches of their own.

use std::ops::Range;

use bytes::Bytes;

use crate::batch::{BatchError, Builder, Compression, OWN_HEADER_PREFIX, RecordHeader};
use crate::publish::{Queued, check_size};
use crate::schedule::{self, Terms};
use crate::shard::Append;
use crate::{Appended, Broker, Offset, Once, Partition, PublishError, Timestamp, Topic};

/// The most that a batch's header, and a record's or a header's lengths and deltas, take.
const BATCH_FRAMING_BYTES: usize = 61;
const RECORD_FRAMING_BYTES: usize = 36;
const HEADER_FRAMING_BYTES: usize = 10;

/// A message to send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Draft {
    /// Without one, its key decides, or else its `pheme-id`. The rest of a request go to any one partition.
    pub partition: Option<i32>,
    /// Without one, the time of its arrival.
    pub timestamp: Option<Timestamp>,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value. A tombstone has none.
    pub value: Option<Bytes>,
    /// Its headers' names and values.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// Where a message went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    /// Its partition.
    pub partition: i32,
    /// Its place there.
    pub place: Place,
}

/// A message's place in its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It has this offset.
    At(Offset),
    /// It gets an offset at this time.
    HeldUntil(Timestamp),
}

/// Why messages were not sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// Nothing was stored.
    #[error("the topic has no partition {partition}; its partitions are 0 to {}", .count - 1)]
    UnknownPartition {
        /// The partition asked for.
        partition: i32,
        /// How many the topic has.
        count: u32,
    },
    /// Any index in it is that of a draft. If the shard refused or was unavailable, and the request made
    /// several batches, the others may have been stored.
    #[error(transparent)]
    Publish(#[from] PublishError),
}

impl Draft {
    fn headers(&self) -> impl Iterator<Item = RecordHeader<'_>> + Clone {
        self.headers.iter().map(|(name, value)| RecordHeader { name, value: value.as_deref() })
    }

    /// The most that it takes in a batch. It does not depend on the time, so a repeat is split as the first was.
    fn max_bytes(&self) -> usize {
        let bytes = |part: &Option<Bytes>| part.as_ref().map_or(0, Bytes::len);
        let headers =
            self.headers.iter().map(|(name, value)| HEADER_FRAMING_BYTES + name.len() + bytes(value));
        RECORD_FRAMING_BYTES + bytes(&self.key) + bytes(&self.value) + headers.sum::<usize>()
    }

    fn partition(&self, topic: &Topic, unkeyed: u32) -> Result<Partition, SendError> {
        let count = topic.partition_count();
        let id = || schedule::id_among(self.headers());
        let partition = self.partition.unwrap_or_else(|| match count {
            1 => 0,
            _ => self.key.as_deref().or_else(id).map_or(unkeyed, |key| partition_of_key(key, count)) as i32,
        });
        topic.partition(partition).ok_or(SendError::UnknownPartition { partition, count })
    }
}

/// Drafts of one partition that go as one batch.
type Run<'a> = &'a [(Partition, usize)];

/// One batch of a request.
struct Part<'a> {
    number: u64,
    /// How many parts of its partition come before it. It is queued only once those are stored: if one were
    /// lost and this one stored, a repeat of the request would append the lost one after it.
    wave: usize,
    run: Run<'a>,
    append: Append,
    batch: Bytes,
}

impl Broker {
    /// Appends or holds these messages, and says where each went once all are durable. Those of one
    /// partition keep their order. All are checked before any is stored.
    pub async fn send(
        &self,
        topic: &Topic,
        drafts: Vec<Draft>,
        once: Option<Once>,
    ) -> Result<Vec<Sent>, SendError> {
        let (core, count) = (&*self.core, topic.partition_count());
        let unkeyed = once.map_or_else(|| fastrand::u32(..count), |once| once.pick(count));
        let place = |(index, draft): (usize, &Draft)| Ok((draft.partition(topic, unkeyed)?, index));
        let mut order = drafts.iter().enumerate().map(place).collect::<Result<Vec<_>, SendError>>()?;
        order.sort_by_key(|(partition, _)| partition.index());

        let now = core.options.clock.now();
        let mut parts = Vec::<Part<'_>>::new();
        for (number, (run, bytes)) in (0..).zip(runs(&order, &drafts, topic.config.max_batch_bytes)) {
            let run = &order[run];
            core.check_room(topic, run[0].0)?;
            let (append, batch) =
                build(topic, &drafts, run, bytes, now).map_err(|error| of_draft(error, run))?;
            core.check_room_to_hold(&append)?;
            let wave = parts.last().filter(|last| last.run[0].0 == run[0].0).map_or(0, |last| last.wave + 1);
            parts.push(Part { number, wave, run, append, batch });
        }
        parts.sort_by_key(|part| part.wave);

        let mut sent = vec![Sent { partition: 0, place: Place::At(Offset(0)) }; drafts.len()];
        let mut receipts = Vec::with_capacity(parts.len());
        let mut parts = parts.into_iter().peekable();
        while let Some(Part { number, wave, run, append, batch }) = parts.next() {
            let budget = core.wait_for_room(batch.len()).await.map_err(PublishError::from)?;
            let queued = Queued { append, batch, record_count: run.len() as i32, budget };
            receipts
                .push((run, core.enqueue(topic, run[0].0, queued, None, once.map(|once| once.part(number)))));
            if parts.peek().is_none_or(|next| next.wave != wave) {
                for (run, receipt) in receipts.drain(..) {
                    let appended = receipt.await.map_err(|error| of_draft(error, run))?;
                    note_places(topic, &drafts, run, appended, &mut sent);
                }
            }
        }
        Ok(sent)
    }
}

fn note_places(topic: &Topic, drafts: &[Draft], run: Run<'_>, appended: Appended, sent: &mut [Sent]) {
    let Appended { mut base_offset, held_since, .. } = appended;
    for &(partition, index) in run {
        // Worked out from the reply, so that a repeat is told the due times of the first.
        let due = held_since.and_then(|arrived| {
            let draft = &drafts[index];
            let timestamp = draft.timestamp.unwrap_or(arrived);
            Terms::read(topic.config.timing, timestamp, arrived, draft.headers()).ok()?.due
        });
        let place = due.map_or(Place::At(base_offset), Place::HeldUntil);
        base_offset.0 += i64::from(due.is_none());
        sent[index] = Sent { partition: partition.index(), place };
    }
}

/// Cuts `order` into batches, and gives the most that each takes.
fn runs(order: Run<'_>, drafts: &[Draft], max_bytes: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let &(partition, first) = order.get(start)?;
        let (mut end, mut bytes) = (start + 1, drafts[first].max_bytes());
        while let Some(&(_, next)) = order.get(end).filter(|next| next.0 == partition)
            && let more_bytes = bytes + drafts[next].max_bytes()
            && BATCH_FRAMING_BYTES + more_bytes <= max_bytes
        {
            (end, bytes) = (end + 1, more_bytes);
        }
        Some((std::mem::replace(&mut start, end)..end, bytes))
    })
}

fn build(
    topic: &Topic,
    drafts: &[Draft],
    run: Run<'_>,
    bytes: usize,
    now: Timestamp,
) -> Result<(Append, Bytes), PublishError> {
    let mut builder = Builder::with_capacity(Compression::None, bytes);
    let mut is_timed = topic.config.timing.is_set();
    for (index, draft) in (0..).zip(run.iter().map(|&(_, index)| &drafts[index])) {
        if draft.key.is_none() && topic.config.compacts() {
            return Err(BatchError::MissingKey { index }.into());
        }
        is_timed |= draft.headers().any(|header| header.name_starts_with(OWN_HEADER_PREFIX));
        builder.push_with(
            draft.timestamp.unwrap_or(now),
            draft.key.as_deref(),
            draft.value.as_deref(),
            draft.headers(),
        );
    }
    let (mut append, batch) = (Append::to(run[0].0), builder.finish());
    check_size(topic, &batch)?;
    if is_timed {
        schedule::plan(&mut append, &batch, topic.config.timing, now)?;
    }
    Ok((append, batch))
}

/// Turns an index within a batch into one among the drafts.
fn of_draft(mut error: PublishError, run: Run<'_>) -> PublishError {
    if let PublishError::Timing { index, .. } | PublishError::Invalid(BatchError::MissingKey { index }) =
        &mut error
    {
        *index = run.get(*index as usize).map_or(*index, |&(_, draft)| draft as i32);
    }
    error
}

/// The partition that Kafka's Java producer gives a key: MurmurHash2 with its seed, less the sign bit.
pub fn partition_of_key(key: &[u8], count: u32) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !rest.is_empty() {
        hash =
            (hash ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    ((hash ^ (hash >> 15)) & 0x7fff_ffff) % count
}
