//! Keys, values and headers in JSON: text where they are UTF-8, and otherwise `<field>_base64`.
//!
//! The types that hold bytes have a twin with the fields as they are on the wire, which gives their schema.

use std::borrow::Cow;

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

/// One header of a message. Names may repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// Its name.
    pub name: Bytes,
    /// Its value, which Kafka lets be null.
    pub value: Option<Bytes>,
}

impl Header {
    /// A header with a value.
    pub fn new(name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }

    pub(super) fn parts(&self) -> (&[u8], Option<&[u8]>) {
        (&self.name, self.value.as_deref())
    }
}

/// Why a message's JSON does not stand for bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it all")]
pub enum ContentError {
    #[error("give `{0}` or `{0}_base64`, not both")]
    Both(&'static str),
    #[error("`{0}_base64` must be standard base64, with padding")]
    NotBase64(&'static str),
    #[error("a header needs a `name`")]
    Nameless,
}

/// A JSON string, which is not copied unless it has escapes.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

/// Turns a part of the JSON that is being read into bytes that outlive the reading.
pub trait Keep: Fn(&[u8]) -> Bytes + Copy {}
impl<F: Fn(&[u8]) -> Bytes + Copy> Keep for F {}

/// The bytes of the field `name`, from whichever of its forms was given.
pub(super) fn decode(
    name: &'static str,
    text: Option<Text<'_>>,
    base64: Option<Text<'_>>,
    keep: impl Keep,
) -> Result<Option<Bytes>, ContentError> {
    Ok(match (text, base64) {
        (None, None) => None,
        (Some(Text(Cow::Borrowed(text))), None) => Some(keep(text.as_bytes())),
        (Some(Text(Cow::Owned(text))), None) => Some(text.into()),
        (None, Some(Text(base64))) => {
            Some(STANDARD.decode(&*base64).map_err(|_| ContentError::NotBase64(name))?.into())
        }
        (Some(_), Some(_)) => return Err(ContentError::Both(name)),
    })
}

/// One header of a message. Names may repeat.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Header)]
pub(super) struct HeaderFields<'a> {
    /// Its name, if that is UTF-8.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    name: Option<Text<'a>>,
    /// Its name otherwise.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    name_base64: Option<Text<'a>>,
    /// Its value, if that is UTF-8. With neither form, the value is null.
    #[schema(value_type = Option<String>)]
    value: Option<Text<'a>>,
    /// Its value otherwise.
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    value_base64: Option<Text<'a>>,
}

pub(super) fn decode_headers(
    headers: Vec<HeaderFields<'_>>,
    keep: impl Keep,
) -> Result<Vec<Header>, ContentError> {
    let decode_one = |header: HeaderFields<'_>| {
        Ok(Header {
            name: decode("name", header.name, header.name_base64, keep)?.ok_or(ContentError::Nameless)?,
            value: decode("value", header.value, header.value_base64, keep)?,
        })
    };
    headers.into_iter().map(decode_one).collect()
}

/// Writes a message's key, value and headers among the fields of its object, leaving out what it lacks.
/// `headers` starts a walk of the names and values.
pub fn write_content<'a, S: SerializeStruct, I: Iterator<Item = (&'a [u8], Option<&'a [u8]>)>>(
    fields: &mut S,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Fn() -> I,
) -> Result<(), S::Error> {
    write_bytes(fields, "key", "key_base64", key)?;
    write_bytes(fields, "value", "value_base64", value)?;
    match headers().next() {
        Some(_) => fields.serialize_field("headers", &Each(|| headers().map(HeaderParts))),
        None => Ok(()),
    }
}

/// Writes bytes under `text_name` if they are UTF-8, and otherwise under `base64_name`.
pub fn write_bytes<S: SerializeStruct>(
    fields: &mut S,
    text_name: &'static str,
    base64_name: &'static str,
    bytes: Option<&[u8]>,
) -> Result<(), S::Error> {
    let Some(bytes) = bytes else { return Ok(()) };
    match str::from_utf8(bytes) {
        Ok(text) => fields.serialize_field(text_name, text),
        Err(_) => {
            fields.serialize_field(base64_name, &format_args!("{}", Base64Display::new(bytes, &STANDARD)))
        }
    }
}

/// Writes a field, unless it has no value.
pub fn write_optional<S: SerializeStruct>(
    fields: &mut S,
    name: &'static str,
    value: Option<impl Serialize>,
) -> Result<(), S::Error> {
    value.map_or(Ok(()), |value| fields.serialize_field(name, &value))
}

/// An array of what a walk yields, written without collecting it first.
pub struct Each<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Each<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

struct HeaderParts<'a>((&'a [u8], Option<&'a [u8]>));

impl Serialize for HeaderParts<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (name, value) = self.0;
        let mut fields = serializer.serialize_struct("Header", 2)?;
        write_bytes(&mut fields, "name", "name_base64", Some(name))?;
        write_bytes(&mut fields, "value", "value_base64", value)?;
        fields.end()
    }
}

/// Reads and describes a type through its twin, which has a method `decode(self, impl Keep)`.
macro_rules! read_through {
    ($type:ident, $fields:ident) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let fields = $fields::deserialize(deserializer)?;
                fields.decode(bytes::Bytes::copy_from_slice).map_err(serde::de::Error::custom)
            }
        }

        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                <$fields<'_> as utoipa::PartialSchema>::schema()
            }
        }

        impl utoipa::ToSchema for $type {
            fn schemas(schemas: &mut Vec<(String, utoipa::openapi::RefOr<utoipa::openapi::Schema>)>) {
                <$fields<'_> as utoipa::ToSchema>::schemas(schemas);
            }
        }
    };
}
pub(super) use read_through;
