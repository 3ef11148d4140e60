//! Leaving expired records out of what is read.
//!
//! A client moves on only past records that it has been sent. So where the last offsets of a read have
//! expired, a marker stands in the very last one: clients step over it as they do over the end of a transaction.

use pheme_storage::{Item, StorageError};

use super::{TopicTiming, is_expired};
use crate::batch;
use crate::lookup::{offset_of, thinned};
use crate::{Offset, Timestamp};

/// When the first of a batch's records expires, and the last if all do.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Expiry {
    #[prost(int64, tag = 1)]
    pub(crate) first: i64,
    #[prost(int64, optional, tag = 2)]
    pub(crate) last: Option<i64>,
}

pub(super) struct Expiries {
    first: Option<i64>,
    last: Option<i64>,
}

impl Expiry {
    pub(super) fn gather() -> Expiries {
        Expiries { first: None, last: Some(i64::MIN) }
    }
}

impl Expiries {
    pub(super) fn add(&mut self, expires: Option<Timestamp>) {
        let expires = expires.map(|expires| expires.0);
        self.first = self.first.into_iter().chain(expires).min();
        self.last = self.last.zip(expires).map(|(last, expires)| last.max(expires));
    }

    pub(super) fn finish(self) -> Option<Expiry> {
        self.first.map(|first| Expiry { first, last: self.last })
    }
}

/// Stands for expired records, the last of which had this offset.
pub(crate) fn hole(offset: Offset, now: Timestamp, term: u64) -> Item {
    Item::new(offset..=offset, now, now, term, batch::marker(now, 0))
}

/// The same hole for a client that would show a marker's record. That lies just before `from`, where every
/// client discards records, and the batch reaches to the hole's end, or as far as a batch can.
pub(crate) fn hole_behind(hole: &Item, from: Offset) -> Item {
    let (first, now) = (from.0 - 1, hole.span.last_appended());
    let delta = i32::try_from(hole.span.last().0 - first).unwrap_or(i32::MAX);
    Item::new(
        Offset(first)..=Offset(first + i64::from(delta)),
        now,
        now,
        hole.term,
        batch::marker(now, delta),
    )
}

/// The items of a read at `from`, which is not empty, less what has expired.
pub(crate) fn without_expired(
    items: Vec<Item>,
    from: Offset,
    topic: TopicTiming,
    now: Timestamp,
) -> Result<Vec<Item>, StorageError> {
    let Some((last, term)) = items.last().map(|item| (item.span.last(), item.term)) else { return Ok(items) };
    let mut kept = Vec::with_capacity(items.len());
    for item in items.into_iter().filter(|item| !is_expired(item.span.last_expiry(), now)) {
        if !is_expired(item.first_expiry(), now) {
            kept.push(item);
            continue;
        }
        kept.extend(thinned(&item, |record| {
            let expires =
                topic.expiry_of(record.timestamp, item.span.last_appended(), record.headers.clone());
            offset_of(&item, record) >= from && !is_expired(expires, now)
        })?);
    }
    if kept.last().is_none_or(|item| item.span.last() < last) {
        kept.push(hole(last, now, term));
    }
    Ok(kept)
}
