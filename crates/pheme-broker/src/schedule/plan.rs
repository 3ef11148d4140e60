//! Working out, before a batch is proposed, which of its records are held and when the others expire.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::command::Entry;
use super::{Expiry, Terms, TimingError, TopicTiming, millis};
use crate::batch::{self, Builder, Header, Record};
use crate::once::digest;
use crate::shard::Append;
use crate::{Offset, PublishError, Timestamp};

/// The part of an append that holds records.
#[derive(prost::Message)]
pub(crate) struct Holding {
    #[prost(int64, tag = 1)]
    pub(crate) arrived: i64,
    /// Their offsets count from the batch's first record.
    #[prost(message, repeated, tag = 2)]
    pub(super) held: Vec<Entry>,
    /// The other records, if there are any, as a batch of their own.
    #[prost(bytes = "bytes", tag = 3)]
    pub(crate) plain: Bytes,
}

impl Holding {
    pub(crate) fn bytes(&self) -> usize {
        self.plain.len() + self.held.len() * size_of::<Entry>()
    }
}

/// Fills in the timing of `append`, for a checked batch.
pub(crate) fn plan(
    append: &mut Append,
    batch: &[u8],
    topic: TopicTiming,
    arrived: Timestamp,
) -> Result<(), PublishError> {
    let header = Header::read(batch)?;
    let (mut held, mut expiries, mut refusal) = (Vec::new(), Expiry::gather(), None);
    batch::for_each_record(batch, |record| {
        let Record { offset_delta: index, timestamp, headers, .. } = record;
        match Terms::read(topic, timestamp, arrived, headers) {
            Ok(Terms { due: Some(due), id, .. }) => {
                held.push(Entry::new((millis(due), Offset(index.into())), id.map(|id| digest(&[id]))));
            }
            Ok(Terms { expires, .. }) => expiries.add(expires),
            Err(reason) => refusal = Some(PublishError::Timing { index, reason }),
        }
        if refusal.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    refusal.map_or(Ok(()), Err)?;
    append.expiry = expiries.finish();
    if !held.is_empty() {
        check_ids_differ(&held)?;
        let is_mixed = held.len() < header.record_count as usize;
        let plain = if is_mixed { others(batch, &header, &held)? } else { Bytes::new() };
        append.holding = Some(Box::new(Holding { arrived: arrived.0, held, plain }));
    }
    Ok(())
}

fn check_ids_differ(held: &[Entry]) -> Result<(), PublishError> {
    let mut ids: Vec<_> = held.iter().filter_map(|entry| Some((entry.id()?, entry.key().1))).collect();
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => {
            Err(PublishError::Timing { index: pair[1].1.0 as i32, reason: TimingError::DuplicateId })
        }
        None => Ok(()),
    }
}

fn others(batch: &[u8], header: &Header, held: &[Entry]) -> Result<Bytes, PublishError> {
    let (mut plain, mut held) = (Builder::new(header.compression), held.iter().peekable());
    batch::for_each_record(batch, |record| {
        if held.next_if(|entry| entry.key().1.0 == i64::from(record.offset_delta)).is_none() {
            plain.push_with(record.timestamp, record.key, record.value, record.headers);
        }
        ControlFlow::Continue(())
    })?;
    Ok(plain.finish())
}
