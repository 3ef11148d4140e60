//! Makes batches: from nothing, or from some of the records of another.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::codec::compress;
use super::header::{at, attribute};
use super::{BatchError, Compression, Header, Producer, Record, RecordHeader, for_each_record};
use crate::Timestamp;

/// Builds a batch, a record at a time. A batch needs at least one record to be valid.
#[derive(Clone, Debug)]
pub struct Builder {
    header: Header,
    /// Room for the header, and then the records.
    batch: Vec<u8>,
}

impl Builder {
    /// Starts an empty batch.
    pub fn new(compression: Compression) -> Self {
        Self::with_capacity(compression, 0)
    }

    /// Starts an empty batch, with room for this many bytes of records.
    pub fn with_capacity(compression: Compression, bytes: usize) -> Self {
        let header = Header {
            compression,
            record_count: 0,
            last_offset_delta: -1,
            max_timestamp: Timestamp(i64::MIN),
            producer: None,
            attributes: compression as u16,
            base_timestamp: Timestamp(0),
        };
        let mut batch = Vec::with_capacity(at::RECORDS + bytes);
        batch.resize(at::RECORDS, 0);
        batch[at::LEADER_EPOCH..at::MAGIC].copy_from_slice(&(-1_i32).to_be_bytes());
        Self { header, batch }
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
        self.push_with(timestamp, key, value, headers.iter().copied());
    }

    /// As [`Builder::push`], for headers that are not in a slice.
    pub fn push_with<'a>(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = RecordHeader<'a>> + Clone,
    ) {
        self.begin_record(timestamp, content_bytes(key, value, headers.clone()));
        put_content(&mut self.batch, key, value, headers);
    }

    /// Adds a record whose key, value and headers [`put_content`] has encoded.
    pub(crate) fn push_content(&mut self, timestamp: Timestamp, content: &[u8]) {
        self.begin_record(timestamp, content.len());
        self.batch.extend_from_slice(content);
    }

    fn begin_record(&mut self, timestamp: Timestamp, content_bytes: usize) {
        let offset_delta = self.header.record_count;
        if offset_delta == 0 {
            self.header.base_timestamp = timestamp;
        }
        let deltas = [timestamp.0.wrapping_sub(self.header.base_timestamp.0), offset_delta.into()];
        put_varint(
            &mut self.batch,
            (1 + varint_bytes(deltas[0]) + varint_bytes(deltas[1]) + content_bytes) as i64,
        );
        self.batch.push(0); // No attributes are defined.
        deltas.into_iter().for_each(|delta| put_varint(&mut self.batch, delta));
        count_record(&mut self.header, offset_delta, timestamp);
    }

    /// The batch's length so far, before compression.
    pub fn bytes(&self) -> usize {
        self.batch.len()
    }

    /// Compresses the records and returns the batch, with base offset 0 and no leader epoch.
    pub fn finish(self) -> Bytes {
        assemble(&self.header, self.batch)
    }
}

/// A batch of one record that clients step over without showing it: the end of an empty transaction.
/// The record has the batch's first offset, and the batch may reach further.
pub(crate) fn marker(timestamp: Timestamp, last_offset_delta: i32) -> Bytes {
    const VERSION_AND_COMMIT: [u8; 4] = [0, 0, 0, 1];
    const VERSION_AND_COORDINATOR_EPOCH: [u8; 6] = [0; 6];
    // Producer ids count up from 0, so this one is nobody's.
    let mut builder =
        Builder::new(Compression::None).producer(Producer { id: 1 << 52, epoch: 0, base_sequence: -1 });
    builder.header.attributes |= attribute::CONTROL | attribute::TRANSACTIONAL;
    builder.push(timestamp, Some(&VERSION_AND_COMMIT), Some(&VERSION_AND_COORDINATOR_EPOCH), &[]);
    builder.header.last_offset_delta = last_offset_delta;
    builder.finish()
}

/// Keeps only the records of a checked batch that `keep` approves, at the offsets they had.
///
/// Returns `None` if none is left, and the same bytes if all are. Otherwise the result has the same
/// codec, and the last offset delta and maximum timestamp of the records that remain.
pub fn retain(batch: &Bytes, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Option<Bytes>, BatchError> {
    let original = Header::read(batch)?;
    let mut header = Header { record_count: 0, max_timestamp: Timestamp(i64::MIN), ..original };
    let mut records = batch[..at::RECORDS].to_vec();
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
        _ => Some(assemble(&header, records)),
    })
}

fn count_record(header: &mut Header, offset_delta: i32, timestamp: Timestamp) {
    header.record_count += 1;
    header.last_offset_delta = offset_delta;
    header.max_timestamp = header.max_timestamp.max(timestamp);
}

/// `batch` has room for the header, and then the records uncompressed.
fn assemble(header: &Header, mut batch: Vec<u8>) -> Bytes {
    if header.compression != Compression::None {
        let mut compressed = batch[..at::RECORDS].to_vec();
        compress(header.compression, &batch[at::RECORDS..], &mut compressed)
            .expect("compressing into memory cannot fail");
        batch = compressed;
    }
    header.write(&mut batch);
    // Whoever keeps a batch accounts for its length, not its capacity.
    batch.into_boxed_slice().into()
}

/// Encodes the part of a record that is the same in any batch.
pub(crate) fn put_content<'a>(
    output: &mut Vec<u8>,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = RecordHeader<'a>> + Clone,
) {
    put_field(output, key);
    put_field(output, value);
    put_varint(output, headers.clone().count() as i64);
    for header in headers {
        put_field(output, Some(header.name));
        put_field(output, header.value);
    }
}

fn content_bytes<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = RecordHeader<'a>>,
) -> usize {
    let field =
        |field: Option<&[u8]>| field.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len());
    let (count, bytes) = headers.fold((0, 0), |(count, bytes), header| {
        (count + 1, bytes + field(Some(header.name)) + field(header.value))
    });
    field(key) + field(value) + varint_bytes(count) + bytes
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

fn varint_bytes(value: i64) -> usize {
    prost::encoding::encoded_len_varint(zigzag(value))
}

pub(super) fn put_varint(output: &mut Vec<u8>, value: i64) {
    let mut bits = zigzag(value);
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
