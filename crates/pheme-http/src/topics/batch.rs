//! Reading a batch's JSON straight into drafts, whose bytes are slices of the body.

use std::cell::Cell;
use std::fmt::{self, Display, Write};

use bytes::{Bytes, BytesMut};
use pheme_broker::schedule::{DELAY_HEADER, DELIVER_AT_HEADER, ID_HEADER, TTL_HEADER};
use pheme_broker::{Draft, Timestamp};
use pheme_client::api::messages::{Batch, NewMessage, NewMessageFields};
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::extract::parse_json;
use crate::limits::BATCH_MAX_HEADERS;
use crate::problem::Problem;

/// The headers that hold a message or give it a lifetime.
pub(super) const TIMING_HEADERS: [&str; 4] = [DELAY_HEADER, DELIVER_AT_HEADER, TTL_HEADER, ID_HEADER];

/// The digits of many messages' headers share an allocation of this size.
const DIGITS_BYTES: usize = 1 << 10;
const NUMBER_MAX_BYTES: usize = 20;

pub(super) fn parse(body: &Bytes) -> Result<Vec<Draft>, Problem> {
    let at_fault = Cell::new(None);
    let parsed = parse_json(body, Whole(Messages { body, at_fault: &at_fault }));
    parsed.map_err(|problem| at_fault.get().into_iter().fold(problem, Problem::at))
}

/// Reads the object.
struct Whole<'a>(Messages<'a>);

/// Reads its array.
struct Messages<'a> {
    body: &'a Bytes,
    /// The message that could not be read.
    at_fault: &'a Cell<Option<u32>>,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Messages,
}

impl<'de> DeserializeSeed<'de> for Whole<'de> {
    type Value = Vec<Draft>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<Draft>, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Whole<'de> {
    type Value = Vec<Draft>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a batch")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Vec<Draft>, A::Error> {
        fields.next_key::<Field>()?.ok_or_else(|| Error::missing_field("messages"))?;
        let drafts = fields.next_value_seed(self.0)?;
        fields.next_key::<Field>()?.map_or(Ok(drafts), |_| Err(Error::duplicate_field("messages")))
    }
}

impl<'de> DeserializeSeed<'de> for Messages<'de> {
    type Value = Vec<Draft>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<Draft>, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Messages<'de> {
    type Value = Vec<Draft>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array of messages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut messages: A) -> Result<Vec<Draft>, A::Error> {
        // About right for messages of 100 bytes, and never more memory than the body has.
        let mut drafts = Vec::with_capacity((self.body.len() / size_of::<Draft>()).min(Batch::MAX_MESSAGES));
        let (mut digits, mut header_count) = (BytesMut::new(), 0);
        loop {
            let message = messages.next_element::<NewMessageFields<'de>>().and_then(|fields| {
                let decoded = fields.map(|fields| fields.decode(|part: &[u8]| self.body.slice_ref(part)));
                decoded.transpose().map_err(Error::custom)
            });
            let Some(message) = message.inspect_err(|_| self.at_fault.set(Some(drafts.len() as u32)))? else {
                return Ok(drafts);
            };
            header_count += message.headers.len();
            if drafts.len() == Batch::MAX_MESSAGES || header_count > BATCH_MAX_HEADERS {
                let most = Batch::MAX_MESSAGES;
                let limit = format!("a batch has at most {most} messages and {BATCH_MAX_HEADERS} headers");
                return Err(Error::custom(limit));
            }
            drafts.push(draft(message, &mut digits));
        }
    }
}

fn draft(message: NewMessage, digits: &mut BytesMut) -> Draft {
    let mut decimal = |number: &dyn Display| {
        if digits.capacity() < NUMBER_MAX_BYTES {
            *digits = BytesMut::with_capacity(DIGITS_BYTES);
        }
        write!(digits, "{number}").expect("a buffer takes any text");
        digits.split().freeze()
    };
    let mut headers: Vec<_> = message.headers.into_iter().map(|header| (header.name, header.value)).collect();
    let mut add = |name: &'static str, value| headers.push((Bytes::from(name), Some(value)));
    message.delay_ms.into_iter().for_each(|number| add(DELAY_HEADER, decimal(&number)));
    message.deliver_at.into_iter().for_each(|number| add(DELIVER_AT_HEADER, decimal(&number)));
    message.ttl_ms.into_iter().for_each(|number| add(TTL_HEADER, decimal(&number)));
    message.id.into_iter().for_each(|name| add(ID_HEADER, name));
    let NewMessage { partition, timestamp, key, value, .. } = message;
    Draft { partition, timestamp: timestamp.map(Timestamp), key, value, headers }
}
