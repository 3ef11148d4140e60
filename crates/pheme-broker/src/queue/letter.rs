//! A dead message as a record: its key, value and headers, and its history in headers of the broker's.

use bytes::Bytes;
use pheme_storage::Item;

use super::state::Failure;
use crate::batch::limits::DECOMPRESSED_MAX_BYTES;
use crate::batch::{Builder, Compression, RecordHeader};
use crate::schedule::{DELAY_HEADER, DELIVER_AT_HEADER, TTL_HEADER, TopicTiming};
use crate::{Message, Offset, Take, Timestamp, message};

/// What the names of the headers that hold a dead message's history start with.
const PREFIX: &str = "pheme-dead-";
/// More than a batch and a record add to what they hold.
const FRAMING_BYTES: usize = 128;
/// A message above this can only have come compressed, and so leaves that way.
const PLAIN_MAX_BYTES: usize = crate::limits::BATCH_MAX_BYTES;

/// The headers that a dead message gains.
pub(super) struct Envelope([(&'static str, String); 7]);

impl Envelope {
    pub(super) fn new(
        topic: &str,
        queue: &str,
        partition: i32,
        offset: i64,
        attempts: u32,
        history: &[Failure],
    ) -> Self {
        let line = |Failure { attempt, at, reason }: &Failure| {
            format!("{attempt} {at} {}", reason.replace(['\n', '\r'], " "))
        };
        Self([
            ("pheme-dead-topic", topic.to_owned()),
            ("pheme-dead-queue", queue.to_owned()),
            ("pheme-dead-partition", partition.to_string()),
            ("pheme-dead-offset", offset.to_string()),
            ("pheme-dead-attempts", attempts.to_string()),
            ("pheme-dead-reason", history.last().map(|failure| failure.reason.clone()).unwrap_or_default()),
            ("pheme-dead-history", history.iter().map(line).collect::<Vec<_>>().join("\n")),
        ])
    }

    /// At most what it adds to a batch, with the message's framing.
    pub(super) fn bytes(&self) -> usize {
        FRAMING_BYTES + self.0.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }

    fn headers(&self) -> impl Iterator<Item = RecordHeader<'_>> {
        self.0
            .iter()
            .map(|(name, value)| RecordHeader { name: name.as_bytes(), value: Some(value.as_bytes()) })
    }
}

/// Whether a header stays with a dead message. Those of time would hold or end it if it were forwarded.
fn is_kept(header: &RecordHeader<'_>) -> bool {
    let timing = [DELAY_HEADER, DELIVER_AT_HEADER, TTL_HEADER];
    !header.name_starts_with(PREFIX)
        && !timing.iter().any(|name| header.name.eq_ignore_ascii_case(name.as_bytes()))
}

fn pack<'a>(messages: impl Iterator<Item = (&'a Message, Option<&'a Envelope>)> + Clone) -> Bytes {
    let is_huge = messages.clone().any(|(message, _)| message.bytes() > PLAIN_MAX_BYTES);
    let mut builder = Builder::new(if is_huge { Compression::Zstd } else { Compression::None });
    for (message, envelope) in messages {
        // No reader could open a larger record.
        let envelope =
            envelope.filter(|envelope| message.bytes() + envelope.bytes() <= DECOMPRESSED_MAX_BYTES);
        let added = envelope.into_iter().flat_map(Envelope::headers);
        let headers: Vec<_> = message.headers().filter(is_kept).chain(added).collect();
        builder.push(message.timestamp, message.key.as_deref(), message.value.as_deref(), &headers);
    }
    builder.finish()
}

/// A batch of dead letters, or nothing if there are none.
pub(super) fn pack_letters(letters: &[(Message, Envelope)]) -> Bytes {
    match letters {
        [] => Bytes::new(),
        _ => pack(letters.iter().map(|(message, envelope)| (message, Some(envelope)))),
    }
}

/// A batch of one message, without history or lifetime.
pub(super) fn pack_plain(message: &Message) -> Bytes {
    pack([(message, None)].into_iter())
}

/// The message in a batch of one, as if it were at this offset.
pub(super) fn unpack(batch: &Bytes, offset: i64) -> Option<Message> {
    let (offset, take) = (Offset(offset), Take { max_messages: 1, max_bytes: 1 });
    let item = Item::new(offset..=offset, Timestamp(0), Timestamp(0), 0, batch.clone());
    message::decode(&[item], offset, take, TopicTiming::default(), false).ok()?.0.pop()
}
