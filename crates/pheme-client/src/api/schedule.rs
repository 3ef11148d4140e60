//! Messages that are held until they are due.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::{IntoParams, ToSchema};

use super::content::{
    ContentError, Header, HeaderFields, Keep, Text, decode, decode_headers, read_through, write_bytes,
    write_content, write_optional,
};

/// The query of `GET /v1/topics/{topic}/schedule`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ScheduleQuery {
    /// The length of the window for `peak_load`: a second unless given.
    #[param(maximum = 3_600_000)]
    pub window_ms: Option<u64>,
}

/// A topic's counts of held messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    /// How many are held now.
    pub held: u64,
    /// How many ever were, with those that have been released or cancelled.
    pub total: u64,
    /// When the next falls due.
    pub next_due: Option<i64>,
    /// The most that were held or released in any one window of the last hour.
    pub peak_load: u64,
    /// The length of that window, which includes both its ends.
    pub window_ms: u64,
}

/// The query of `GET /v1/topics/{topic}/schedule/messages`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HeldQuery {
    /// The most messages: 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
    /// Goes on after the page that had this cursor.
    pub cursor: Option<String>,
}

/// Some of a topic's held messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HeldPage {
    /// In the order in which they fall due.
    pub messages: Vec<HeldMessage>,
    /// What gives the next page, if there may be one.
    pub cursor: Option<String>,
}

/// A message that is waiting to fall due. It has no offset yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldMessage {
    /// The partition that it will go to.
    pub partition: i32,
    /// When.
    pub deliver_at: i64,
    /// Its `pheme-id`.
    pub id: Option<Bytes>,
    /// Its time.
    pub timestamp: i64,
    /// When its lifetime ends, if it has one.
    pub expires_at: Option<i64>,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value. A tombstone has none.
    pub value: Option<Bytes>,
    /// Its headers, as they were sent.
    pub headers: Vec<Header>,
}

/// A message that is waiting to fall due. What it lacks is left out.
#[derive(Deserialize, ToSchema)]
struct HeldMessageFields<'a> {
    /// The partition that it will go to.
    partition: i32,
    /// When. After a move, its headers still have the time that it was sent with.
    deliver_at: i64,
    /// Its `pheme-id`, if that is UTF-8.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    id: Option<Text<'a>>,
    /// Its id otherwise.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    id_base64: Option<Text<'a>>,
    /// Its time.
    timestamp: i64,
    /// When its lifetime ends.
    expires_at: Option<i64>,
    /// Its key, if that is UTF-8.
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
    /// Its headers, as they were sent.
    #[serde(default)]
    headers: Vec<HeaderFields<'a>>,
}

impl HeldMessageFields<'_> {
    fn decode(self, keep: impl Keep) -> Result<HeldMessage, ContentError> {
        Ok(HeldMessage {
            partition: self.partition,
            deliver_at: self.deliver_at,
            id: decode("id", self.id, self.id_base64, keep)?,
            timestamp: self.timestamp,
            expires_at: self.expires_at,
            key: decode("key", self.key, self.key_base64, keep)?,
            value: decode("value", self.value, self.value_base64, keep)?,
            headers: decode_headers(self.headers, keep)?,
        })
    }
}

read_through!(HeldMessage, HeldMessageFields);

impl Serialize for HeldMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("HeldMessage", 8)?;
        fields.serialize_field("partition", &self.partition)?;
        fields.serialize_field("deliver_at", &self.deliver_at)?;
        write_bytes(&mut fields, "id", "id_base64", self.id.as_deref())?;
        fields.serialize_field("timestamp", &self.timestamp)?;
        write_optional(&mut fields, "expires_at", self.expires_at)?;
        let headers = || self.headers.iter().map(Header::parts);
        write_content(&mut fields, self.key.as_deref(), self.value.as_deref(), headers)?;
        fields.end()
    }
}

/// A `pheme-id` in one of its two forms: the query of `GET /v1/topics/{topic}/schedule/message`, and the body of
/// `POST /v1/topics/{topic}/schedule/cancel`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HeldId {
    /// The id, as text.
    pub id: Option<String>,
    /// The id, as any bytes.
    #[schema(content_encoding = "base64")]
    pub id_base64: Option<String>,
}

impl HeldId {
    /// Names the messages whose id is these bytes.
    pub fn new(id: &[u8]) -> Self {
        Self { id: None, id_base64: Some(STANDARD.encode(id)) }
    }

    /// The bytes, if either form was given.
    pub fn decode(self) -> Result<Option<Bytes>, ContentError> {
        decode("id", self.id.map(Text::from), self.id_base64.map(Text::from), Bytes::copy_from_slice)
    }
}

/// The body of `POST /v1/topics/{topic}/schedule/move`. It has one form of the id, and one of the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HeldMove {
    /// The id, as text.
    pub id: Option<String>,
    /// The id, as any bytes.
    #[schema(content_encoding = "base64")]
    pub id_base64: Option<String>,
    /// It falls due this long from now.
    pub delay_ms: Option<u64>,
    /// It falls due at this time, or at once if that has passed.
    #[schema(minimum = 0)]
    pub deliver_at: Option<i64>,
}

/// The messages that were cancelled or moved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HeldChanges {
    /// One for each partition that held the id, in order of partition.
    pub messages: Vec<HeldChange>,
}

/// A message that was cancelled or moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HeldChange {
    /// Its partition.
    pub partition: i32,
    /// When it is now due, or was when it was cancelled.
    pub deliver_at: i64,
}
