//! Reading the bodies of held messages, in one pass over their log however they are scattered.

use std::ops::ControlFlow;

use pheme_storage::{Item, Log, ReadLimit, StorageError};

use super::command::Entry;
use super::{Key, TopicTiming, terms};
use crate::batch::{self, Compression, Header, Record};
use crate::lookup::{offset_of, unreadable};
use crate::once::digest;
use crate::{Offset, Timestamp};

/// Reads grow from the one size to the other while the wanted records lie close together.
const STEP_BYTES: std::ops::RangeInclusive<usize> = 96 << 10..=2 << 20;

/// A held message, ready to go into a batch.
pub(super) struct Loaded {
    pub(super) entry: Entry,
    pub(super) timestamp: Timestamp,
    pub(super) expires: Option<Timestamp>,
    /// That of the batch it came in.
    pub(super) compression: Compression,
    /// Its key, value and headers, less those that delayed it.
    pub(super) content: Box<[u8]>,
}

impl Loaded {
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.content.len()
    }
}

/// The first of `wanted`, which are in due order, that fit in `max_bytes`, and at least one. Also gives
/// how many that is, since those that were cancelled and swept meanwhile are left out. Blocks.
pub(super) fn load(
    log: &Log,
    wanted: &[Key],
    max_bytes: usize,
    topic: TopicTiming,
) -> Result<(Vec<Loaded>, usize), StorageError> {
    let mut by_offset: Vec<_> = wanted.iter().enumerate().map(|(rank, key)| (key.1, rank)).collect();
    by_offset.sort_unstable();
    let slots = std::iter::repeat_with(|| None).take(wanted.len()).collect();
    let mut pass = Pass { wanted, left: &by_offset, slots, bytes: 0, max_bytes, topic, scratch: Vec::new() };
    let mut step_bytes = *STEP_BYTES.start();
    while let Some(from) = pass.next_offset() {
        let items = log.read_blocking(from, ReadLimit { max_bytes: step_bytes, at_least_one: true })?;
        let Some(last) = items.last().map(|item| item.span.last()) else { break };
        items.iter().try_for_each(|item| pass.take_from(item))?;
        let is_near = pass.next_offset().is_some_and(|next| next.0 - last.0 <= (last.0 - from.0) / 2 + 1);
        step_bytes = if is_near { (step_bytes * 2).min(*STEP_BYTES.end()) } else { *STEP_BYTES.start() };
    }
    let count = pass.slots.len();
    #[expect(clippy::filter_map_identity, reason = "unlike `flatten`, it reuses the allocation")]
    Ok((pass.slots.into_iter().filter_map(|slot| slot).collect(), count))
}

struct Pass<'a> {
    wanted: &'a [Key],
    /// The offsets not yet passed, each with its rank in `wanted`.
    left: &'a [(Offset, usize)],
    /// By rank. It is cut short when memory runs out.
    slots: Vec<Option<Loaded>>,
    bytes: usize,
    max_bytes: usize,
    topic: TopicTiming,
    scratch: Vec<u8>,
}

impl Pass<'_> {
    fn next_offset(&mut self) -> Option<Offset> {
        self.next_from(Offset(i64::MIN)).map(|(offset, _)| offset)
    }

    fn next_from(&mut self, from: Offset) -> Option<(Offset, usize)> {
        while let [(offset, rank), rest @ ..] = self.left {
            if *offset >= from && *rank < self.slots.len() {
                return Some((*offset, *rank));
            }
            self.left = rest;
        }
        None
    }

    fn take_from(&mut self, item: &Item) -> Result<(), StorageError> {
        let is_within =
            |next: Option<(Offset, usize)>| next.is_some_and(|(offset, _)| offset <= item.span.last());
        if !is_within(self.next_from(item.span.first())) {
            return Ok(());
        }
        let compression = Header::read(&item.bytes).map_err(|error| unreadable(item, &error))?.compression;
        let walked = batch::for_each_record(&item.bytes, |record| {
            let offset = offset_of(item, &record);
            let next = self.next_from(offset);
            if let Some((_, rank)) = next.filter(|next| next.0 == offset) {
                self.keep(rank, &record, compression, item.span.last_appended());
            }
            if is_within(next) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        self.next_from(item.span.last().next());
        walked.map_err(|error| unreadable(item, &error))
    }

    fn keep(&mut self, rank: usize, record: &Record<'_>, compression: Compression, arrived: Timestamp) {
        let headers = record.headers.clone();
        self.scratch.clear();
        let kept_headers = headers.clone().filter(|header| !terms::is_delay(header));
        batch::put_content(&mut self.scratch, record.key, record.value, kept_headers);
        let loaded = Loaded {
            entry: Entry::new(self.wanted[rank], terms::id_among(headers.clone()).map(|id| digest(&[id]))),
            // A lifetime counts from the timestamp, so a record that has none must not get a later one by its release.
            timestamp: if record.timestamp.0 < 0 { arrived } else { record.timestamp },
            expires: self.topic.expiry_of(record.timestamp, arrived, headers),
            compression,
            content: self.scratch[..].into(),
        };
        self.bytes += loaded.bytes();
        self.slots[rank] = Some(loaded);
        while self.bytes > self.max_bytes && self.slots.len() > 1 {
            let kept = self.slots.len() * 7 / 8;
            self.bytes -= self.slots.drain(kept..).flatten().map(|loaded| loaded.bytes()).sum::<usize>();
        }
    }
}
