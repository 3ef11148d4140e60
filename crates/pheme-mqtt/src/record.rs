//! An MQTT message as a record. The topic name is its key and the payload its value; the rest is in headers.

use bytes::Bytes;
use pheme_broker::batch::{Builder, Compression, OWN_HEADER_PREFIX, RecordHeader};
use pheme_broker::schedule::{DELAY_HEADER, TTL_HEADER};
use pheme_broker::{Message, Timestamp};

use crate::packet::write::PropertyList;
use crate::packet::{Content, Fault, Reason, is_name, property};

/// `0` or `2`. A record without it has QoS 1.
const QOS: &[u8] = b"mqtt-qos";
/// `1` for a retained message.
pub(crate) const RETAIN: &[u8] = b"mqtt-retain";
/// The publisher's account and client id, if it has a subscription that must not get its own messages.
const CLIENT: &[u8] = b"mqtt-client";
/// `1` if the payload is said to be UTF-8.
const PAYLOAD_FORMAT: &[u8] = b"mqtt-payload-format";
/// The properties that are headers as they stand.
const COPIED: [(u8, &[u8]); 3] = [
    (property::CONTENT_TYPE, b"mqtt-content-type"),
    (property::RESPONSE_TOPIC, b"mqtt-response-topic"),
    (property::CORRELATION_DATA, b"mqtt-correlation-data"),
];
/// Goes before the name of a user property that would pass for one of the headers above, or for one escaped.
const ESCAPE: &[u8] = b"mqtt-user-";

fn is_reserved(name: &[u8]) -> bool {
    [QOS, RETAIN, CLIENT, PAYLOAD_FORMAT].contains(&name)
        || COPIED.iter().any(|copied| copied.1 == name)
        || name.starts_with(ESCAPE)
}

/// A message on its way into the log.
pub(crate) struct Inbound<'a> {
    /// Its name is the real one, without `$delayed/`.
    pub(crate) content: Content<'a>,
    delay_seconds: Option<u32>,
    publisher: Option<&'a str>,
}

impl<'a> Inbound<'a> {
    #[inline]
    pub(crate) fn new(mut content: Content<'a>, publisher: Option<&'a str>) -> Result<Self, Fault> {
        let mut delay_seconds = None;
        if let Some(rest) = content.name.strip_prefix("$delayed/") {
            let parts = rest.split_once('/').and_then(|(seconds, name)| Some((seconds.parse().ok()?, name)));
            let (seconds, name) = parts
                .filter(|(_, name)| !name.is_empty() && !name.starts_with("$delayed/"))
                .ok_or_else(|| {
                    Reason::INVALID_NAME.because(
                        "a delayed message goes to $delayed/SECONDS/TOPIC, with a whole number of seconds",
                    )
                })?;
            (delay_seconds, content.name) = (Some(seconds), name);
        }
        Ok(Self { content, delay_seconds, publisher })
    }

    /// Whether the broker might refuse it for its timing, which would take the rest of its batch with it.
    pub(crate) fn is_timed(&self) -> bool {
        let properties = self.content.properties;
        let is_own = |(name, _): (&str, _)| {
            RecordHeader { name: name.as_bytes(), value: None }.name_starts_with(OWN_HEADER_PREFIX)
        };
        self.delay_seconds.is_some()
            || !properties.is_empty()
                && (properties.pairs().any(is_own) || properties.number(property::MESSAGE_EXPIRY).is_some())
    }

    /// Gives `consume` its headers.
    #[inline]
    fn with_headers<T>(&self, consume: impl FnOnce(&[RecordHeader<'_>]) -> T) -> T {
        let header = |name, value| RecordHeader { name, value: Some(value) };
        let Content { qos, is_retained, properties, .. } = self.content;
        let of_qos = [header(QOS, if qos == 0 { b"0" } else { b"2" })];
        let of_qos = &of_qos[..usize::from(qos != 1)];
        if !is_retained && properties.is_empty() && self.delay_seconds.is_none() && self.publisher.is_none() {
            return consume(of_qos);
        }
        let delay_ms = self.delay_seconds.map(|seconds| (u64::from(seconds) * 1000).to_string());
        // An interval of 0 lasts for the second that has begun.
        let ttl_ms = properties
            .number(property::MESSAGE_EXPIRY)
            .map(|seconds| (u64::from(seconds) * 1000).max(999).to_string());
        let escape =
            |(name, _): (&str, _)| is_reserved(name.as_bytes()).then(|| [ESCAPE, name.as_bytes()].concat());
        let escaped: Vec<_> = properties.pairs().map(escape).collect();
        let own = [
            (RETAIN, is_retained.then_some(&b"1"[..])),
            (CLIENT, self.publisher.map(str::as_bytes)),
            (
                PAYLOAD_FORMAT,
                properties.number(property::PAYLOAD_FORMAT).filter(|&format| format == 1).map(|_| &b"1"[..]),
            ),
            (DELAY_HEADER.as_bytes(), delay_ms.as_ref().map(String::as_bytes)),
            (TTL_HEADER.as_bytes(), ttl_ms.as_ref().map(String::as_bytes)),
        ];
        let own = own.into_iter().chain(COPIED.map(|(id, name)| (name, properties.bytes(id))));
        let mut headers = of_qos.to_vec();
        headers.extend(own.filter_map(|(name, value)| Some(header(name, value?))));
        let pairs = properties.pairs().zip(&escaped);
        headers.extend(pairs.map(|((name, value), escaped)| {
            header(escaped.as_deref().unwrap_or(name.as_bytes()), value.as_bytes())
        }));
        consume(&headers)
    }

    #[inline]
    pub(crate) fn push_to(&self, batch: &mut Builder, now: Timestamp) {
        let Content { name, payload, .. } = self.content;
        self.with_headers(|headers| batch.push(now, Some(name.as_bytes()), Some(payload), headers));
    }

    pub(crate) fn to_letter(&self) -> Letter {
        let own = |header: &RecordHeader<'_>| LetterHeader {
            name: header.name.to_vec(),
            value: header.value.unwrap_or_default().to_vec(),
        };
        let headers = self.with_headers(|headers| headers.iter().map(own).collect());
        Letter {
            name: self.content.name.to_owned(),
            payload: Bytes::copy_from_slice(self.content.payload),
            headers,
            will_of: None,
        }
    }
}

/// A message that waits in the replicated state. The tags are part of the storage format.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Letter {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(bytes = "bytes", tag = 2)]
    payload: Bytes,
    #[prost(message, repeated, tag = 3)]
    headers: Vec<LetterHeader>,
    /// The account whose will it is, which must still be allowed to publish it when it falls due.
    #[prost(string, optional, tag = 4)]
    pub(crate) will_of: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct LetterHeader {
    #[prost(bytes = "vec", tag = 1)]
    name: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    value: Vec<u8>,
}

impl Letter {
    pub(crate) fn to_batch(&self, now: Timestamp) -> Bytes {
        let mut batch = Builder::new(Compression::None);
        let headers =
            self.headers.iter().map(|header| RecordHeader { name: &header.name, value: Some(&header.value) });
        batch.push_with(now, Some(self.name.as_bytes()), Some(&self.payload), headers);
        batch.finish()
    }
}

/// Copies a record for a backlog or to be retained. Its lifetime may have been its topic's, so the copy states it.
pub(crate) fn copy_to(batch: &mut Builder, message: &Message) {
    let ttl_ms =
        message.expires.map(|expires| expires.0.saturating_sub(message.timestamp.0).max(1).to_string());
    let ttl = ttl_ms
        .as_ref()
        .map(|ttl_ms| RecordHeader { name: TTL_HEADER.as_bytes(), value: Some(ttl_ms.as_bytes()) });
    batch.push_with(
        message.timestamp,
        message.key.as_deref(),
        message.value.as_deref(),
        message.headers().chain(ttl),
    );
}

/// What a record's headers say about who gets it, and how.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) qos: u8,
    pub(crate) is_retained: bool,
    pub(crate) publisher: Option<&'a [u8]>,
}

impl<'a> Facts<'a> {
    #[inline]
    pub(crate) fn of(message: &'a Message) -> Self {
        let mut facts = Self { qos: 1, is_retained: false, publisher: None };
        for RecordHeader { name, value } in message.headers() {
            match (name, value) {
                (QOS, Some(&[digit @ b'0'..=b'2'])) => facts.qos = digit - b'0',
                (RETAIN, value) => facts.is_retained = matches!(value, Some(b"1" | b"true")),
                (CLIENT, value) => facts.publisher = value,
                _ => {}
            }
        }
        facts
    }
}

/// Adds a record's headers and what is left of its lifetime. Headers that MQTT cannot carry are left out.
pub(crate) fn put_properties(properties: &mut PropertyList, message: &Message, now: Timestamp) {
    if let Some(expires) = message.expires {
        let left_seconds = (expires.0.saturating_sub(now.0).max(1) as u64).div_ceil(1000);
        properties.number(property::MESSAGE_EXPIRY, 4, left_seconds.try_into().unwrap_or(u32::MAX));
    }
    // A property given twice would make the client disconnect, and any producer can repeat a header.
    let mut given = 0_u16;
    let mut is_first = |id: u8| {
        given & 1 << id == 0 && {
            given |= 1 << id;
            true
        }
    };
    for RecordHeader { name, value } in message.headers() {
        let value = value.unwrap_or_default();
        match (name, COPIED.iter().find(|copied| copied.1 == name)) {
            (QOS | RETAIN | CLIENT, _) => {}
            (PAYLOAD_FORMAT, _) if value == b"1" && is_first(property::PAYLOAD_FORMAT) => {
                properties.number(property::PAYLOAD_FORMAT, 1, 1)
            }
            (_, Some(&(id, _))) if !is_first(id) || (id == property::RESPONSE_TOPIC && !is_name(value)) => {}
            (_, Some(&(id @ property::CORRELATION_DATA, _))) => properties.binary(id, value),
            (_, Some(&(id, _))) => properties.text(id, &[value]),
            _ if name == PAYLOAD_FORMAT || name.eq_ignore_ascii_case(TTL_HEADER.as_bytes()) => {}
            _ => properties.text(property::USER, &[name.strip_prefix(ESCAPE).unwrap_or(name), value]),
        }
    }
}
