//! The fixed fields that open a batch.

use super::{BatchError, Compression};
use crate::{Offset, Timestamp};

/// Where each field starts. All are big-endian.
pub(super) mod at {
    pub(crate) const LENGTH: usize = 8;
    pub(crate) const LEADER_EPOCH: usize = 12;
    pub(crate) const MAGIC: usize = 16;
    pub(crate) const CHECKSUM: usize = 17;
    pub(crate) const ATTRIBUTES: usize = 21;
    pub(crate) const LAST_OFFSET_DELTA: usize = 23;
    pub(crate) const BASE_TIMESTAMP: usize = 27;
    pub(crate) const MAX_TIMESTAMP: usize = 35;
    pub(crate) const PRODUCER_ID: usize = 43;
    pub(crate) const PRODUCER_EPOCH: usize = 51;
    pub(crate) const BASE_SEQUENCE: usize = 53;
    pub(crate) const RECORD_COUNT: usize = 57;
    pub(crate) const RECORDS: usize = 61;
}

/// The bits of the attributes field.
pub(super) mod attribute {
    pub(crate) const COMPRESSION: u16 = 0b111;
    pub(crate) const LOG_APPEND_TIME: u16 = 1 << 3;
    pub(crate) const TRANSACTIONAL: u16 = 1 << 4;
    pub(crate) const CONTROL: u16 = 1 << 5;
}

pub(super) const MAGIC: u8 = 2;

/// The idempotent producer that wrote a batch, and the batch's place in its sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    /// The id that the broker gave the producer.
    pub id: i64,
    /// Raised whenever the producer restarts its sequence.
    pub epoch: i16,
    /// The sequence number of the batch's first record.
    pub base_sequence: i32,
}

/// What a batch says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// How the records are compressed.
    pub compression: Compression,
    /// How many records there are.
    pub record_count: i32,
    /// The last record's offset, less the batch's base offset.
    pub last_offset_delta: i32,
    /// The latest of the records' timestamps.
    pub max_timestamp: Timestamp,
    /// Absent unless the producer is idempotent.
    pub producer: Option<Producer>,
    pub(super) attributes: u16,
    pub(super) base_timestamp: Timestamp,
}

impl Header {
    /// Reads the start of a batch, without verifying its length or checksum.
    pub fn read(batch: &[u8]) -> Result<Self, BatchError> {
        // The older formats keep their magic byte in the same place, but can be shorter.
        match batch.get(at::MAGIC) {
            Some(&old @ ..MAGIC) => return Err(BatchError::OldMagic(old)),
            Some(&MAGIC) | None => {}
            Some(_) => return Err(BatchError::Corrupt("its magic byte is unknown")),
        }
        if batch.len() < at::RECORDS {
            return Err(BatchError::Corrupt("it is shorter than a header"));
        }
        let attributes = u16::from_be_bytes(get(batch, at::ATTRIBUTES));
        let producer = Producer {
            id: i64::from_be_bytes(get(batch, at::PRODUCER_ID)),
            epoch: i16::from_be_bytes(get(batch, at::PRODUCER_EPOCH)),
            base_sequence: i32::from_be_bytes(get(batch, at::BASE_SEQUENCE)),
        };
        Ok(Self {
            compression: Compression::from_id((attributes & attribute::COMPRESSION) as u8)?,
            record_count: i32::from_be_bytes(get(batch, at::RECORD_COUNT)),
            last_offset_delta: i32::from_be_bytes(get(batch, at::LAST_OFFSET_DELTA)),
            max_timestamp: Timestamp(i64::from_be_bytes(get(batch, at::MAX_TIMESTAMP))),
            producer: (producer.id >= 0).then_some(producer),
            attributes,
            base_timestamp: Timestamp(i64::from_be_bytes(get(batch, at::BASE_TIMESTAMP))),
        })
    }

    /// Writes this header over the start of `batch`, then the length and checksum of the whole.
    /// The base offset and leader epoch stay as they are.
    pub(super) fn write(&self, batch: &mut [u8]) {
        let producer = self.producer.unwrap_or(Producer { id: -1, epoch: -1, base_sequence: -1 });
        let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
        put(batch, at::LENGTH, length.to_be_bytes());
        put(batch, at::MAGIC, [MAGIC]);
        put(batch, at::ATTRIBUTES, self.attributes.to_be_bytes());
        put(batch, at::LAST_OFFSET_DELTA, self.last_offset_delta.to_be_bytes());
        put(batch, at::BASE_TIMESTAMP, self.base_timestamp.0.to_be_bytes());
        put(batch, at::MAX_TIMESTAMP, self.max_timestamp.0.to_be_bytes());
        put(batch, at::PRODUCER_ID, producer.id.to_be_bytes());
        put(batch, at::PRODUCER_EPOCH, producer.epoch.to_be_bytes());
        put(batch, at::BASE_SEQUENCE, producer.base_sequence.to_be_bytes());
        put(batch, at::RECORD_COUNT, self.record_count.to_be_bytes());
        put(batch, at::CHECKSUM, checksum(batch).to_be_bytes());
    }

    /// Whether the batch is the broker's own, which clients step over.
    pub fn is_control(&self) -> bool {
        self.attributes & attribute::CONTROL != 0
    }

    /// The time of a record of this batch. It wraps, as it does in the clients that will read it.
    pub(super) fn timestamp(&self, delta_ms: i64) -> Timestamp {
        Timestamp(self.base_timestamp.0.wrapping_add(delta_ms))
    }
}

/// The first 16 bytes of a checked batch as a reader should see them: with its offset and leader
/// epoch filled in. The checksum covers neither, so the rest is sent as it is stored.
pub fn wire_prefix(batch: &[u8], base: Offset, epoch: i32) -> [u8; 16] {
    let mut prefix = get(batch, 0);
    put(&mut prefix, 0, base.0.to_be_bytes());
    put(&mut prefix, at::LEADER_EPOCH, epoch.to_be_bytes());
    prefix
}

pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..])
}

pub(super) fn get<const N: usize>(batch: &[u8], at: usize) -> [u8; N] {
    *batch[at..].first_chunk().expect("the header is whole")
}

pub(super) fn put<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}
