//! The one reader that every protocol but Kafka's uses: committed, unexpired records, one by one.

use std::ops::ControlFlow;

use bytes::Bytes;
use pheme_storage::{Item, ReadLimit, StorageError};
use serde::{Deserialize, Serialize};

use crate::batch::{self, Compression, Header, Record, RecordHeaders};
use crate::broker::Core;
use crate::lookup::{offset_of, unreadable};
use crate::remote::Question;
use crate::schedule::TopicTiming;
use crate::{Bounds, Broker, Offset, Partition, ReadError, Timestamp};

/// One record. It may share the memory of its whole batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Its place in its partition.
    pub offset: Offset,
    /// The time that its producer gave it.
    pub timestamp: Timestamp,
    /// The last millisecond in which it may be delivered, if it has a lifetime.
    pub expires: Option<Timestamp>,
    /// Its key, if it has one.
    pub key: Option<Bytes>,
    /// Its value. A tombstone has none.
    pub value: Option<Bytes>,
    headers: Bytes,
}

impl Message {
    /// Its headers, in order.
    pub fn headers(&self) -> RecordHeaders<'_> {
        RecordHeaders::new(&self.headers)
    }

    /// The size of its key, value and headers.
    pub fn bytes(&self) -> usize {
        [&self.key, &self.value].into_iter().flatten().map(Bytes::len).sum::<usize>() + self.headers.len()
    }

    /// A copy that keeps no batch alive.
    pub(crate) fn detached(&self) -> Self {
        let copy = |part: &Bytes| Bytes::copy_from_slice(part);
        let (key, value) = (self.key.as_ref().map(copy), self.value.as_ref().map(copy));
        Self { key, value, headers: copy(&self.headers), ..*self }
    }

    fn new(item: &Item, record: &Record<'_>, expires: Option<Timestamp>, is_copied: bool) -> Self {
        let own =
            |part: &[u8]| if is_copied { Bytes::copy_from_slice(part) } else { item.bytes.slice_ref(part) };
        Self {
            offset: offset_of(item, record),
            timestamp: record.timestamp,
            expires,
            key: record.key.map(own),
            value: record.value.map(own),
            headers: own(record.headers.encoded()),
        }
    }
}

/// How much a read may return. It returns the first message whatever its size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Take {
    /// The most messages.
    pub max_messages: usize,
    /// No more are added once they have this much together.
    pub max_bytes: usize,
}

/// What a read found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// The partition's bounds.
    pub bounds: Bounds,
    /// In order. There may be none though `next` has moved, if what was read has expired.
    pub messages: Vec<Message>,
    /// Where to read next.
    pub next: Offset,
}

impl Broker {
    /// The messages from an offset on, from the partition's leader, without waiting for any.
    pub async fn read(&self, partition: Partition, from: Offset, take: Take) -> Result<Page, ReadError> {
        let here = self.core.read(partition, from, take).await;
        self.core.or_ask_leader(here, partition, Question::Read(partition, from, take)).await
    }
}

impl Core {
    /// Unavailable unless this node leads the partition.
    pub(crate) async fn read(
        &self,
        partition: Partition,
        from: Offset,
        take: Take,
    ) -> Result<Page, ReadError> {
        Ok(self.read_weighed(partition, from, take).await?.0)
    }

    /// As [`Core::read`], with the most memory that the messages' keys, values and headers keep alive.
    pub(crate) async fn read_weighed(
        &self,
        partition: Partition,
        from: Offset,
        take: Take,
    ) -> Result<(Page, usize), ReadError> {
        /// A read of a few messages should not decrypt megabytes. If they are larger, it comes back short.
        const GUESS_BYTES: usize = 16 << 10;
        let max_bytes = take.max_bytes.min(take.max_messages.saturating_mul(GUESS_BYTES));
        let (bounds, items) =
            self.read_items(partition, from, ReadLimit { max_bytes, at_least_one: true }).await?;
        let timing = match items.iter().any(|item| item.first_expiry().is_some()) {
            true => self.timing(partition)?,
            false => TopicTiming::default(),
        };
        let is_slow = items.iter().any(may_be_slow);
        let is_shared =
            |item: &Item| Header::read(&item.bytes).is_ok_and(|it| it.compression == Compression::None);
        let shared_bytes: usize =
            items.iter().filter(|item| is_shared(item)).map(|item| item.bytes.len()).sum();
        let has_copies = !items.iter().all(is_shared);
        let decode = move || decode(&items, from, take, timing, false);
        let (messages, next) = if is_slow { self.elsewhere(decode).await?? } else { decode()? };
        let copied_bytes = if has_copies { messages.iter().map(Message::bytes).sum() } else { 0 };
        Ok((Page { bounds, messages, next }, shared_bytes + copied_bytes))
    }
}

pub(crate) fn may_be_slow(item: &Item) -> bool {
    Header::read(&item.bytes).is_ok_and(|header| header.compression.may_be_slow(item.bytes.len()))
}

/// The messages of these batches from an offset on, and the offset after what was taken. Held messages
/// are copied out, and their batches say nothing of lifetimes.
pub(crate) fn decode(
    items: &[Item],
    from: Offset,
    take: Take,
    timing: TopicTiming,
    are_held: bool,
) -> Result<(Vec<Message>, Offset), StorageError> {
    let (mut messages, mut bytes, mut next) = (Vec::<Message>::new(), 0, from);
    for item in items {
        let header = Header::read(&item.bytes).map_err(|error| unreadable(item, &error))?;
        let is_copied = are_held || header.compression != Compression::None;
        let (may_expire, mut is_full) = (are_held || item.first_expiry().is_some(), false);
        let visit = |record: Record<'_>| {
            if offset_of(item, &record) >= from {
                let arrived = item.span.last_appended();
                let expires =
                    may_expire.then(|| timing.expiry_of(record.timestamp, arrived, record.headers.clone()));
                let message = Message::new(item, &record, expires.flatten(), is_copied);
                // Empty messages take memory too.
                (bytes, next) = (bytes + message.bytes().max(size_of::<Message>()), message.offset.next());
                messages.push(message);
                is_full = messages.len() >= take.max_messages || bytes >= take.max_bytes;
            }
            if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        if !header.is_control() {
            batch::for_each_record(&item.bytes, visit).map_err(|error| unreadable(item, &error))?;
        }
        if is_full {
            break;
        }
        next = item.span.last().next();
    }
    Ok((messages, next))
}
