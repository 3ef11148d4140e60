//! Reads the records inside a batch.

use std::ops::{ControlFlow, Range};

use super::codec::decompress;
use super::header::at;
use super::source::{Slice, Source};
use super::{BatchError, Header};
use crate::Timestamp;

/// What the names of the headers that Pheme acts on start with, in any case.
pub const OWN_HEADER_PREFIX: &str = "pheme-";

/// One record, borrowed from its batch.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    /// The record's offset, less the batch's base offset.
    pub offset_delta: i32,
    /// The time that the producer gave it.
    pub timestamp: Timestamp,
    /// Its key, if it has one.
    pub key: Option<&'a [u8]>,
    /// Its value. A tombstone has none.
    pub value: Option<&'a [u8]>,
    /// Its headers, parsed as they are asked for.
    pub headers: RecordHeaders<'a>,
    /// The whole record as the batch holds it.
    pub(crate) encoded: &'a [u8],
}

/// One of a record's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeader<'a> {
    /// Meant to be UTF-8, which Kafka does not enforce either.
    pub name: &'a [u8],
    /// Absent is not the same as empty.
    pub value: Option<&'a [u8]>,
}

impl RecordHeader<'_> {
    /// Compares without regard to case.
    pub fn name_starts_with(&self, prefix: &str) -> bool {
        self.name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    }
}

/// A record's headers, in order.
#[derive(Clone, Debug)]
pub struct RecordHeaders<'a>(Slice<'a>);

impl<'a> RecordHeaders<'a> {
    /// `encoded` is what [`RecordHeaders::encoded`] gave.
    pub(crate) fn new(encoded: &'a [u8]) -> Self {
        Self(Slice::new(encoded))
    }

    pub(crate) fn encoded(&self) -> &'a [u8] {
        self.0.bytes
    }
}

impl<'a> Iterator for RecordHeaders<'a> {
    type Item = RecordHeader<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = self.0.bytes;
        // These bytes have been walked once already, so the only error is their end.
        let (name, value) = (field(&mut self.0).ok()??, field(&mut self.0).ok()?);
        Some(RecordHeader { name: &bytes[name], value: value.map(|value| &bytes[value]) })
    }
}

/// Calls `visit` with each record of a batch that has passed [`check`](super::check()), until it
/// breaks. A compressed batch is decompressed whole.
pub fn for_each_record(
    batch: &[u8],
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    let header = Header::read(batch)?;
    let records = decompress(header.compression, &batch[at::RECORDS..])?;
    let mut source = Slice::new(&records);
    for _ in 0..header.record_count {
        let start = source.position();
        let outline = Outline::read(&mut source)?;
        let record = Record {
            offset_delta: outline.offset_delta,
            timestamp: header.timestamp(outline.timestamp_delta_ms),
            key: outline.key.map(|key| &records[key]),
            value: outline.value.map(|value| &records[value]),
            headers: RecordHeaders(Slice::new(&records[outline.headers])),
            encoded: &records[start..source.position()],
        };
        if visit(record).is_break() {
            break;
        }
    }
    Ok(())
}

/// Positions in a [`Source`].
type Span = Range<usize>;

/// A record's numbers, and where its other parts lie.
pub(super) struct Outline {
    pub(super) offset_delta: i32,
    pub(super) timestamp_delta_ms: i64,
    pub(super) key: Option<Span>,
    value: Option<Span>,
    headers: Span,
    pub(super) has_own_header: bool,
}

impl Outline {
    /// Steps over one record, checking that its parts add up to its length.
    #[inline(always)]
    pub(super) fn read(source: &mut impl Source) -> Result<Self, BatchError> {
        let length = count(source)?;
        let end = source.position() + length;
        let _unused_attributes = source.byte()?;
        let timestamp_delta_ms = source.varlong()?;
        let offset_delta = source.varint()?;
        let key = field(source)?;
        let value = field(source)?;
        let header_count = count(source)?;
        let headers = source.position()..end;
        let mut has_own_header = false;
        for _ in 0..header_count {
            has_own_header |= is_own_name(source)?;
            field(source)?;
        }
        if source.position() != end {
            return Err(BatchError::Invalid("a record's parts do not add up to its length"));
        }
        Ok(Self { offset_delta, timestamp_delta_ms, key, value, headers, has_own_header })
    }
}

const NEGATIVE: BatchError = BatchError::Invalid("a record has a negative length or count");

#[inline(always)]
fn count(source: &mut impl Source) -> Result<usize, BatchError> {
    usize::try_from(source.varint()?).map_err(|_| NEGATIVE)
}

#[inline(always)]
fn field(source: &mut impl Source) -> Result<Option<Span>, BatchError> {
    let length = match source.varint()? {
        -1 => return Ok(None),
        length => usize::try_from(length).map_err(|_| NEGATIVE)?,
    };
    let start = source.position();
    source.skip(length)?;
    Ok(Some(start..start + length))
}

/// Steps over a header's name, and says whether it starts with [`OWN_HEADER_PREFIX`].
#[inline(always)]
fn is_own_name(source: &mut impl Source) -> Result<bool, BatchError> {
    let mut left = match source.varint()? {
        -1 => return Err(BatchError::Invalid("a record's header has no name")),
        length => usize::try_from(length).map_err(|_| NEGATIVE)?,
    };
    let mut is_own = left >= OWN_HEADER_PREFIX.len();
    for expected in OWN_HEADER_PREFIX.bytes() {
        if !is_own {
            break;
        }
        is_own = source.byte()?.to_ascii_lowercase() == expected;
        left -= 1;
    }
    source.skip(left).map(|()| is_own)
}
