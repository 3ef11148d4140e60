//! PUBLISH, as a client sends it.

use super::properties::Properties;
use super::reader::as_text;
use super::{Fault, Reader, Reason, Version, malformed, property, violation};

/// The properties that a PUBLISH and a will have in common, and the one that each has alone.
pub(super) const fn message_properties(own: u8) -> [u8; 7] {
    use property::*;
    [own, USER, PAYLOAD_FORMAT, MESSAGE_EXPIRY, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA]
}

/// A message: that of a PUBLISH, or a will.
#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    /// Empty if an alias stands for it.
    pub(crate) name: &'a str,
    pub(crate) payload: &'a [u8],
    pub(crate) qos: u8,
    pub(crate) is_retained: bool,
    pub(crate) properties: Properties<'a>,
}

pub(crate) struct Publish<'a> {
    pub(crate) content: Content<'a>,
    /// 0 at QoS 0.
    pub(crate) packet_id: u16,
    pub(crate) alias: Option<u16>,
}

impl<'a> Publish<'a> {
    #[inline]
    pub(super) fn read(first_byte: u8, mut body: Reader<'a>, version: Version) -> Result<Self, Fault> {
        let qos = match first_byte & 0b1110 {
            0b1000 => return Err(malformed("DUP is set at QoS 0")),
            0b0110 | 0b1110 => return Err(malformed("the QoS is 3")),
            flags => flags >> 1 & 0b11,
        };
        let name = body.text()?;
        let packet_id = if qos > 0 { body.packet_id()? } else { 0 };
        let properties = match version {
            Version::Five => body.properties(&message_properties(property::ALIAS))?,
            Version::Three => Properties::default(),
        };
        let content = Content { name, payload: body.0, qos, is_retained: first_byte & 1 != 0, properties };
        let alias = properties.number(property::ALIAS).map(|alias| alias as u16);
        content.check(alias.is_some()).map(|()| Self { content, packet_id, alias })
    }
}

impl Content<'_> {
    #[inline]
    pub(super) fn check(&self, has_alias: bool) -> Result<(), Fault> {
        if self.name.is_empty() && !has_alias {
            Err(violation("a topic name is empty"))
        } else if has_wildcard(self.name.as_bytes()) {
            Err(Reason::INVALID_NAME.because("a topic name has a wildcard"))
        } else if self.properties.bytes(property::RESPONSE_TOPIC).is_some_and(|name| !is_name(name)) {
            Err(violation("a response topic is empty or has a wildcard"))
        } else {
            Ok(())
        }
    }
}

fn has_wildcard(name: &[u8]) -> bool {
    name.iter().fold(false, |found, &byte| found | (byte == b'+') | (byte == b'#'))
}

/// Whether these bytes can be sent as a topic name.
pub(crate) fn is_name(bytes: &[u8]) -> bool {
    !bytes.is_empty() && !has_wildcard(bytes) && as_text(bytes).is_some()
}
