//! Vets a batch on arrival, so that nothing is stored that a reader would choke on.

use std::cmp::Ordering;

use bytes::Bytes;

use super::codec::Decoder;
use super::header::{at, attribute, checksum, get};
use super::limits::CHECK_WINDOW_BYTES;
use super::record::Outline;
use super::source::{Slice, Source, Stream};
use super::{BatchError, Header};
use crate::Timestamp;

/// What a topic asks of its records, beyond the format.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// Every record must have a key, as in a compacted topic.
    pub require_keys: bool,
}

/// A batch that a client may write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checked {
    /// Its bytes.
    pub batch: Bytes,
    /// Whether some record has a header whose name starts with [`OWN_HEADER_PREFIX`](super::OWN_HEADER_PREFIX).
    pub has_own_headers: bool,
}

/// Checks that `batch` is exactly one well-formed batch that a client may write.
///
/// The same bytes come back, unless the header's maximum timestamp is not that of its records.
/// Some clients never set it, and look-ups by time rely on it, so then a corrected copy comes back.
pub fn check(batch: Bytes, rules: Rules) -> Result<Checked, BatchError> {
    let header = Header::read(&batch)?;
    check_envelope(&batch)?;
    check_header(&header)?;
    let records = &batch[at::RECORDS..];
    let (max_timestamp, has_own_headers) = match Decoder::new(header.compression, records)? {
        None => check_records(Slice::new(records), &header, rules)?,
        Some(decoder) => check_records(Stream::new(decoder, &mut [0; CHECK_WINDOW_BYTES]), &header, rules)?,
    };
    if max_timestamp == header.max_timestamp {
        return Ok(Checked { batch, has_own_headers });
    }
    let mut corrected = batch.to_vec();
    Header { max_timestamp, ..header }.write(&mut corrected);
    Ok(Checked { batch: corrected.into(), has_own_headers })
}

fn check_envelope(batch: &[u8]) -> Result<(), BatchError> {
    let declared_bytes = usize::try_from(i32::from_be_bytes(get(batch, at::LENGTH))).unwrap_or(0);
    match (at::LEADER_EPOCH + declared_bytes).cmp(&batch.len()) {
        Ordering::Greater => Err(BatchError::Corrupt("it is shorter than its length field says")),
        Ordering::Less if at::LEADER_EPOCH + declared_bytes < at::RECORDS => {
            Err(BatchError::Corrupt("its length field is too small for a header"))
        }
        Ordering::Less => Err(BatchError::Invalid("more bytes follow it, where one batch is expected")),
        Ordering::Equal if checksum(batch) == u32::from_be_bytes(get(batch, at::CHECKSUM)) => Ok(()),
        Ordering::Equal => Err(BatchError::Corrupt("its checksum does not match")),
    }
}

fn check_header(header: &Header) -> Result<(), BatchError> {
    if header.is_control() {
        Err(BatchError::Control)
    } else if header.attributes & attribute::TRANSACTIONAL != 0 {
        Err(BatchError::Transactional)
    } else if header.attributes & attribute::LOG_APPEND_TIME != 0 {
        Err(BatchError::LogAppendTime)
    } else if header.record_count <= 0 {
        Err(BatchError::Invalid("it has no records"))
    } else if header.last_offset_delta != header.record_count - 1 {
        Err(BatchError::Invalid("its record count and last offset delta disagree"))
    } else if header.producer.is_some_and(|producer| producer.epoch < 0 || producer.base_sequence < 0) {
        Err(BatchError::Invalid("it has a producer id but a negative epoch or sequence"))
    } else {
        Ok(())
    }
}

/// Walks every record, and returns the latest timestamp and whether any has a header of ours.
fn check_records(
    mut source: impl Source,
    header: &Header,
    rules: Rules,
) -> Result<(Timestamp, bool), BatchError> {
    let (mut max_timestamp, mut has_own_headers) = (Timestamp(i64::MIN), false);
    for index in 0..header.record_count {
        let record = Outline::read(&mut source)?;
        if record.offset_delta != index {
            return Err(BatchError::Invalid("its offset deltas are not consecutive from 0"));
        }
        if rules.require_keys && record.key.is_none() {
            return Err(BatchError::MissingKey { index });
        }
        max_timestamp = max_timestamp.max(header.timestamp(record.timestamp_delta_ms));
        has_own_headers |= record.has_own_header;
    }
    if !source.is_exhausted()? {
        return Err(BatchError::Invalid("bytes are left over after its last record"));
    }
    Ok((max_timestamp, has_own_headers))
}
