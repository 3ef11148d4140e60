//! Messages, as they are published and as they are read.

use bytes::Bytes;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

pub use super::content::Header;
use super::content::{
    ContentError, HeaderFields, Keep, Text, decode, decode_headers, read_through, write_bytes, write_content,
    write_optional,
};

/// A message that has been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Its partition.
    pub partition: i32,
    /// Its place there.
    pub offset: i64,
    /// Its time.
    pub timestamp: i64,
    /// When its lifetime ends, if it has one.
    pub expires_at: Option<i64>,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value. A tombstone has none.
    pub value: Option<Bytes>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
}

/// A message that has been read. What it lacks is left out.
#[derive(Deserialize, ToSchema)]
struct MessageFields<'a> {
    /// Its partition.
    partition: i32,
    /// Its place there.
    offset: i64,
    /// Its time.
    timestamp: i64,
    /// When its lifetime ends.
    expires_at: Option<i64>,
    /// Its key, if that is UTF-8.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    key: Option<Text<'a>>,
    /// Its key otherwise.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    key_base64: Option<Text<'a>>,
    /// Its value, if that is UTF-8.
    #[schema(value_type = Option<String>)]
    value: Option<Text<'a>>,
    /// Its value otherwise.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    value_base64: Option<Text<'a>>,
    /// Its headers, in order.
    #[serde(default)]
    headers: Vec<HeaderFields<'a>>,
}

impl MessageFields<'_> {
    fn decode(self, keep: impl Keep) -> Result<Message, ContentError> {
        let Self { partition, offset, timestamp, expires_at, .. } = self;
        let key = decode("key", self.key, self.key_base64, keep)?;
        let value = decode("value", self.value, self.value_base64, keep)?;
        let headers = decode_headers(self.headers, keep)?;
        Ok(Message { partition, offset, timestamp, expires_at, key, value, headers })
    }
}

read_through!(Message, MessageFields);

/// A [`Message`] whose bytes are borrowed from wherever they are. Every message is written through it.
#[expect(missing_docs, reason = "the fields are those of a message")]
pub struct MessageView<'a, H> {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub expires_at: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Starts a walk of the headers' names and values.
    pub headers: H,
}

impl<'a, H: Fn() -> I, I: Iterator<Item = (&'a [u8], Option<&'a [u8]>)>> Serialize for MessageView<'a, H> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Message", 7)?;
        fields.serialize_field("partition", &self.partition)?;
        fields.serialize_field("offset", &self.offset)?;
        fields.serialize_field("timestamp", &self.timestamp)?;
        write_optional(&mut fields, "expires_at", self.expires_at)?;
        write_content(&mut fields, self.key, self.value, &self.headers)?;
        fields.end()
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { partition, offset, timestamp, expires_at, .. } = *self;
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        let headers = || self.headers.iter().map(Header::parts);
        MessageView { partition, offset, timestamp, expires_at, key, value, headers }.serialize(serializer)
    }
}

/// A message to publish.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewMessage {
    /// Its partition. Without one the key chooses, or else the server.
    pub partition: Option<i32>,
    /// Its time, if not now.
    pub timestamp: Option<i64>,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value. A tombstone has none.
    pub value: Option<Bytes>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
    /// How long it is held before it can be read.
    pub delay_ms: Option<u64>,
    /// Until when it is held.
    pub deliver_at: Option<i64>,
    /// Its lifetime.
    pub ttl_ms: Option<u64>,
    /// Its name while it is held.
    pub id: Option<Bytes>,
}

/// A message to publish.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessageFields<'a> {
    /// Its partition. Without one the key chooses, or else the server.
    partition: Option<i32>,
    /// Its time, if not now.
    timestamp: Option<i64>,
    /// Its key, as text.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    key: Option<Text<'a>>,
    /// Its key, as any bytes.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    key_base64: Option<Text<'a>>,
    /// Its value, as text. With neither form, the message is a tombstone.
    #[schema(value_type = Option<String>)]
    value: Option<Text<'a>>,
    /// Its value, as any bytes.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    value_base64: Option<Text<'a>>,
    /// Its headers, in order.
    #[serde(default)]
    headers: Vec<HeaderFields<'a>>,
    /// Short for the header `pheme-delay-ms`.
    delay_ms: Option<u64>,
    /// Short for the header `pheme-deliver-at`.
    deliver_at: Option<i64>,
    /// Short for the header `pheme-ttl-ms`.
    #[schema(minimum = 1)]
    ttl_ms: Option<u64>,
    /// Short for the header `pheme-id`, as text.
    #[schema(value_type = Option<String>)]
    id: Option<Text<'a>>,
    /// The same, as any bytes.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    id_base64: Option<Text<'a>>,
}

impl NewMessageFields<'_> {
    /// The message that these fields stand for.
    pub fn decode(self, keep: impl Keep) -> Result<NewMessage, ContentError> {
        Ok(NewMessage {
            partition: self.partition,
            timestamp: self.timestamp,
            key: decode("key", self.key, self.key_base64, keep)?,
            value: decode("value", self.value, self.value_base64, keep)?,
            headers: decode_headers(self.headers, keep)?,
            delay_ms: self.delay_ms,
            deliver_at: self.deliver_at,
            ttl_ms: self.ttl_ms,
            id: decode("id", self.id, self.id_base64, keep)?,
        })
    }
}

read_through!(NewMessage, NewMessageFields);

impl Serialize for NewMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("NewMessage", 9)?;
        write_optional(&mut fields, "partition", self.partition)?;
        write_optional(&mut fields, "timestamp", self.timestamp)?;
        let headers = || self.headers.iter().map(Header::parts);
        write_content(&mut fields, self.key.as_deref(), self.value.as_deref(), headers)?;
        write_optional(&mut fields, "delay_ms", self.delay_ms)?;
        write_optional(&mut fields, "deliver_at", self.deliver_at)?;
        write_optional(&mut fields, "ttl_ms", self.ttl_ms)?;
        write_bytes(&mut fields, "id", "id_base64", self.id.as_deref())?;
        fields.end()
    }
}

/// The body of `POST /v1/topics/{topic}/batches`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// Those for one partition are appended in this order.
    #[schema(max_items = 100_000)]
    pub messages: Vec<NewMessage>,
}

impl Batch {
    /// The most messages of one batch.
    pub const MAX_MESSAGES: usize = 100_000;

    /// The most bytes of one batch, as JSON.
    pub const MAX_BYTES: usize = 32 << 20;
}

/// Where a message went: the answer to `POST /v1/topics/{topic}/messages`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Published {
    /// Its partition.
    pub partition: i32,
    /// Its place there. A held message gets one when it falls due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
    /// When it falls due, if it is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliver_at: Option<i64>,
}

/// The answer to a [`Batch`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PublishedBatch {
    /// Where each message went, in the order given.
    pub messages: Vec<Published>,
}
