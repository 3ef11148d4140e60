//! Decodes a request under a bound on the memory that this takes.
//!
//! `kafka_protocol` reserves room for as many elements as an array claims, provided that the buffer has
//! as many bytes left. An element is about a hundred bytes in memory, so a frame could reserve a hundred
//! times its size, and fill much of that with three-byte elements. The decoder is therefore given a
//! buffer that understates what it has left.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, HeaderVersion, StrBytes};

use crate::limits::{ARRAY_MAX_ELEMENTS, DECODED_FIELD_BYTES, REQUEST_MAX_FIELDS};

pub(super) struct Decoded<Body> {
    pub(super) client_id: StrBytes,
    pub(super) body: Body,
    /// An estimate of the memory taken besides the frame, of which strings and records are slices.
    pub(super) overhead_bytes: usize,
}

/// Like Kafka, ignores bytes after the last field: librdkafka has been known to send some.
pub(super) fn decode<Body>(frame: Bytes, version: i16) -> Result<Decoded<Body>, String>
where
    Body: Decodable + HeaderVersion,
{
    let mut source = Rationed { frame, fields: 0 };
    let decoded = RequestHeader::decode(&mut source, Body::header_version(version))
        .and_then(|header| Ok((header, Body::decode(&mut source, version)?)));
    match decoded {
        Ok((header, body)) => Ok(Decoded {
            client_id: header.client_id.unwrap_or_default(),
            body,
            overhead_bytes: source.fields * DECODED_FIELD_BYTES,
        }),
        Err(_) if source.is_spent() => Err(format!("it has more than {REQUEST_MAX_FIELDS} fields")),
        Err(error) => Err(error.to_string().trim_end().to_owned()),
    }
}

/// Shows the decoder a window of [`ARRAY_MAX_ELEMENTS`] bytes, which closes after
/// [`REQUEST_MAX_FIELDS`] reads. Strings and records cost no memory, so they may reach past it.
struct Rationed {
    frame: Bytes,
    fields: usize,
}

impl Rationed {
    fn is_spent(&self) -> bool {
        self.fields >= REQUEST_MAX_FIELDS
    }
}

impl Buf for Rationed {
    fn remaining(&self) -> usize {
        if self.is_spent() { 0 } else { self.frame.len().min(ARRAY_MAX_ELEMENTS) }
    }

    fn chunk(&self) -> &[u8] {
        &self.frame[..self.remaining()]
    }

    fn advance(&mut self, bytes: usize) {
        self.fields += 1;
        self.frame.advance(bytes);
    }
}

impl ByteBuf for Rationed {
    fn peek_bytes(&mut self, range: std::ops::Range<usize>) -> Bytes {
        self.frame.slice(range)
    }

    fn get_bytes(&mut self, bytes: usize) -> Bytes {
        self.fields += 1;
        self.frame.split_to(bytes)
    }

    fn try_get_bytes(&mut self, bytes: usize) -> Result<Bytes, NotEnoughBytesError> {
        if bytes <= self.frame.len() { Ok(self.get_bytes(bytes)) } else { Err(NotEnoughBytesError) }
    }
}
