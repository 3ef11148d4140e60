//! Compaction: dropping records that a later one with the same key has replaced.
//!
//! A pass notes the last offset of each key in the finished segments that are new since the last
//! pass, then rewrites the log up to there. Offsets never change. The log's very last record always
//! stays, and no batch is left empty, so a reader at any offset always gets a record and reaches the end.

use std::collections::HashMap;
use std::ops::ControlFlow;

use aws_lc_rs::digest::{SHA256, digest};
use pheme_storage::{Item, Log, ReadLimit, StorageError};
use prost::Message;

use crate::batch;
use crate::broker::Core;
use crate::limits::COMPACTION_MAX_KEYS;
use crate::lookup::{offset_of, thinned, unreadable};
use crate::{Bounds, Offset, Partition, Timestamp, TopicConfig};

const READ_STEP: ReadLimit = ReadLimit { max_bytes: 1 << 20, at_least_one: true };
/// Tombstones are expired in this many steps per retention period, which bounds the rewrites they cause.
const EXPIRY_STEPS: i64 = 8;

/// How far this copy of a log is compacted. Kept as the log's note.
#[derive(Message)]
struct Progress {
    /// No two records before this offset have the same key.
    #[prost(int64, tag = 1)]
    clean_end: i64,
    /// Tombstones before this offset have stayed long enough.
    #[prost(int64, tag = 2)]
    expired_end: i64,
    /// When later ones will have, earliest first.
    #[prost(message, repeated, tag = 3)]
    expiries: Vec<Expiry>,
}

#[derive(Message)]
struct Expiry {
    #[prost(int64, tag = 1)]
    end: i64,
    #[prost(int64, tag = 2)]
    at: i64,
}

/// A key's digest. It must be collision resistant, or a chosen key could erase another's value.
type KeyDigest = [u8; 16];

fn key_digest(key: &[u8]) -> KeyDigest {
    *digest(&SHA256, key).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

/// Runs a pass if one is due. Blocks.
pub(super) fn compact(
    core: &Core,
    config: &TopicConfig,
    partition: Partition,
    log: &Log,
    bounds: Bounds,
) -> Result<(), StorageError> {
    let clock = &core.options.clock;
    let now = clock.now();
    let mut progress =
        Progress::decode(log.note()).map_err(|error| StorageError::damaged("checkpoint", error))?;
    let clean_end = Offset(progress.clean_end).max(bounds.start);
    let (mut dirty_end, mut dirty_bytes, mut total_bytes) = (clean_end, 0, 0);
    for span in log.finished_segments(now)? {
        if span.last() >= clean_end {
            if span.last() >= bounds.end || span.last_appended() > now.minus(config.compaction_lag) {
                break;
            }
            dirty_end = span.last().next();
            dirty_bytes += span.bytes();
        }
        total_bytes += span.bytes();
    }
    // A copy that is away may have a deleted value, and would never get a tombstone that has gone here.
    let may_expire = core.shards.of(partition).leadership().is_whole;
    let expired = progress.expiries.partition_point(|expiry| may_expire && expiry.at <= now.0);
    let is_dirty = dirty_bytes > 0 && dirty_bytes as f64 >= config.dirty_ratio * total_bytes as f64;
    if !is_dirty && expired == 0 {
        return Ok(());
    }
    progress.expired_end =
        progress.expiries.drain(..expired).next_back().map_or(progress.expired_end, |expiry| expiry.end);

    let (latest, end) = latest_offsets(log, clean_end, dirty_end)?;
    let mut has_new_tombstone = false;
    let filter = |item: Item| {
        thinned(&item, |record| {
            let offset = offset_of(&item, record);
            let is_replaced =
                record.key.and_then(|key| latest.get(&key_digest(key))).is_some_and(|&last| last > offset);
            let is_expired =
                record.value.is_none() && offset < Offset(progress.expired_end) && offset.next() < bounds.end;
            has_new_tombstone |= record.value.is_none() && offset >= clean_end && !is_replaced;
            !is_replaced && !is_expired
        })
    };
    log.rewrite(end, filter, || core.cluster.checkpoint_blocking())?;
    progress.clean_end = end.0;
    if has_new_tombstone {
        progress.expire_tombstones_later(config, clock.now());
    }
    log.set_note(progress.encode_to_vec().into());
    Ok(())
}

impl Progress {
    /// A tombstone's time counts from the pass that removed what it deletes, not from its append:
    /// a reader that saw the old value until then needs that long to reach the tombstone.
    fn expire_tombstones_later(&mut self, config: &TopicConfig, now: Timestamp) {
        let retention = i64::try_from(config.tombstone_retention.as_millis()).unwrap_or(i64::MAX);
        let earliest = now.0.saturating_add(retention);
        match self.expiries.last_mut() {
            Some(last) if last.at >= earliest => last.end = self.clean_end,
            _ => self
                .expiries
                .push(Expiry { end: self.clean_end, at: earliest.saturating_add(retention / EXPIRY_STEPS) }),
        }
    }
}

/// The last offset of each key from `from` on, and where that stopped: at `end`, or with too many keys.
fn latest_offsets(
    log: &Log,
    mut from: Offset,
    end: Offset,
) -> Result<(HashMap<KeyDigest, Offset>, Offset), StorageError> {
    let mut latest = HashMap::new();
    while from < end {
        let items = log.read_blocking(from, READ_STEP)?;
        if items.first().is_none_or(|item| item.span.first() >= end) {
            break;
        }
        for item in items.iter().take_while(|item| item.span.first() < end) {
            if latest.len() >= COMPACTION_MAX_KEYS {
                return Ok((latest, from));
            }
            let walked = batch::for_each_record(&item.bytes, |record| {
                latest.extend(record.key.map(|key| (key_digest(key), offset_of(item, &record))));
                ControlFlow::Continue(())
            });
            walked.map_err(|error| unreadable(item, &error))?;
            from = item.span.last().next();
        }
    }
    Ok((latest, end))
}
