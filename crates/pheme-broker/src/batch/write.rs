//! Makes batches: from nothing, or from some of the records of another.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::codec::compress;
use super::header::at;
use super::{BatchError, Compression, Header, Producer, Record, RecordHeader, for_each_record};
use crate::Timestamp;

/// Builds a batch, a record at a time. A batch needs at least one record to be valid.
#[derive(Clone, Debug)]
pub struct Builder {
    header: Header,
    records: Vec<u8>,
    /// The record being written, which has to wait here until its length is known.
    record: Vec<u8>,
}

impl Builder {
    /// Starts an empty batch.
    pub fn new(compression: Compression) -> Self {
        let header = Header {
            compression,
            record_count: 0,
            last_offset_delta: -1,
            max_timestamp: Timestamp(i64::MIN),
            producer: None,
            attributes: compression as u16,
            base_timestamp: Timestamp(0),
        };
        Self { header, records: Vec::new(), record: Vec::new() }
    }

    /// Marks the batch as the work of an idempotent producer.
    #[must_use]
    pub fn producer(mut self, producer: Producer) -> Self {
        self.header.producer = Some(producer);
        self
    }

    /// Adds a record.
    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader<'_>],
    ) {
        let offset_delta = self.header.record_count;
        if offset_delta == 0 {
            self.header.base_timestamp = timestamp;
        }
        let record = &mut self.record;
        record.clear();
        record.push(0); // No attributes are defined.
        put_varint(record, timestamp.0.wrapping_sub(self.header.base_timestamp.0));
        put_varint(record, offset_delta.into());
        put_field(record, key);
        put_field(record, value);
        put_varint(record, headers.len() as i64);
        for header in headers {
            put_field(record, Some(header.name));
            put_field(record, header.value);
        }
        put_field(&mut self.records, Some(record));
        count_record(&mut self.header, offset_delta, timestamp);
    }

    /// Compresses the records and returns the batch, with base offset 0 and no leader epoch.
    pub fn finish(self) -> Bytes {
        let mut prefix = [0; at::MAGIC];
        prefix[at::LEADER_EPOCH..].copy_from_slice(&(-1_i32).to_be_bytes());
        assemble(&prefix, &self.header, &self.records)
    }
}

/// Keeps only the records of a checked batch that `keep` approves, at the offsets they had.
///
/// Returns `None` if none is left, and the same bytes if all are. Otherwise the result has the same
/// codec, and the last offset delta and maximum timestamp of the records that remain.
pub fn retain(batch: &Bytes, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Option<Bytes>, BatchError> {
    let original = Header::read(batch)?;
    let mut header = Header { record_count: 0, max_timestamp: Timestamp(i64::MIN), ..original };
    let mut records = Vec::new();
    for_each_record(batch, |record| {
        if keep(&record) {
            // Deltas count from the batch's bases, which do not move, so the encoding still holds.
            records.extend_from_slice(record.encoded);
            count_record(&mut header, record.offset_delta, record.timestamp);
        }
        ControlFlow::Continue(())
    })?;
    Ok(match header.record_count {
        0 => None,
        kept if kept == original.record_count => Some(batch.clone()),
        _ => Some(assemble(&batch[..at::MAGIC], &header, &records)),
    })
}

fn count_record(header: &mut Header, offset_delta: i32, timestamp: Timestamp) {
    header.record_count += 1;
    header.last_offset_delta = offset_delta;
    header.max_timestamp = header.max_timestamp.max(timestamp);
}

fn assemble(prefix: &[u8], header: &Header, records: &[u8]) -> Bytes {
    let mut batch = prefix.to_vec();
    batch.resize(at::RECORDS, 0);
    compress(header.compression, records, &mut batch).expect("compressing into memory cannot fail");
    header.write(&mut batch);
    // Whoever keeps a batch accounts for its length, not its capacity.
    batch.into_boxed_slice().into()
}

pub(super) fn put_varint(output: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while bits >= 0x80 {
        output.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    output.push(bits as u8);
}

fn put_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(output, field.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(field.unwrap_or_default());
}
