//! The packets that a server sends.

use bytes::BufMut;

use super::{Ack, Fault, Reason, Version, property};
use crate::limits::{ALIASES_MAX, PACKET_MAX_BYTES};

/// What a client said of the packets that it can take.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) version: Version,
    pub(crate) packet_max_bytes: u32,
    /// Whether acknowledgements may give reasons in words.
    pub(crate) wants_problems: bool,
}

/// The properties of a packet that is being written.
#[derive(Default)]
pub(crate) struct PropertyList(Vec<u8>);

impl PropertyList {
    /// `bytes` is the property's width.
    pub(crate) fn number(&mut self, id: u8, bytes: usize, number: u32) {
        self.0.push(id);
        self.0.put_uint(number.into(), bytes);
    }

    pub(crate) fn subscription_id(&mut self, id: u32) {
        self.0.push(property::SUBSCRIPTION_ID);
        put_varint(&mut self.0, id as usize);
    }

    /// Left out if it is too long for a packet.
    pub(crate) fn binary(&mut self, id: u8, bytes: &[u8]) {
        if bytes.len() <= u16::MAX.into() {
            self.0.push(id);
            put_binary(&mut self.0, bytes);
        }
    }

    /// Left out unless all parts are strings that MQTT allows.
    pub(crate) fn text(&mut self, id: u8, parts: &[&[u8]]) {
        if parts.iter().all(|part| super::reader::as_text(part).is_some()) {
            self.0.push(id);
            parts.iter().for_each(|part| put_binary(&mut self.0, part));
        }
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}

#[inline]
fn put_varint(output: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

fn varint_bytes(number: usize) -> usize {
    prost::encoding::encoded_len_varint(number as u64)
}

#[inline]
fn put_binary(output: &mut Vec<u8>, bytes: &[u8]) {
    output.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    output.extend_from_slice(bytes);
}

/// A PUBLISH to be written.
pub(crate) struct Outgoing<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) payload: &'a [u8],
    pub(crate) qos: u8,
    pub(crate) is_retained: bool,
    pub(crate) is_repeat: bool,
    pub(crate) packet_id: u16,
    pub(crate) properties: &'a PropertyList,
}

impl Dialect {
    pub(crate) fn of(version: Version) -> Self {
        Self { version, packet_max_bytes: u32::MAX, wants_problems: true }
    }

    /// Writes the fixed header, unless the client cannot take the packet.
    #[inline]
    fn begin(self, output: &mut Vec<u8>, first_byte: u8, body_bytes: usize) -> bool {
        let fits = 1 + varint_bytes(body_bytes) + body_bytes <= self.packet_max_bytes as usize;
        if fits {
            output.push(first_byte);
            put_varint(output, body_bytes);
        }
        fits
    }

    #[inline]
    fn property_bytes(self, properties: &PropertyList) -> usize {
        if self.version == Version::Five { varint_bytes(properties.0.len()) + properties.0.len() } else { 0 }
    }

    #[inline]
    fn put_properties(self, output: &mut Vec<u8>, properties: &PropertyList) {
        if self.version == Version::Five {
            put_varint(output, properties.0.len());
            output.extend_from_slice(&properties.0);
        }
    }

    /// Returns whether the client can take it.
    fn packet(
        self,
        output: &mut Vec<u8>,
        first_byte: u8,
        head: &[u8],
        properties: &PropertyList,
        tail: &[u8],
    ) -> bool {
        let fits = self.begin(output, first_byte, head.len() + self.property_bytes(properties) + tail.len());
        if fits {
            output.extend_from_slice(head);
            self.put_properties(output, properties);
            output.extend_from_slice(tail);
        }
        fits
    }

    /// With the reason in words, if there is one and it fits.
    fn explained(self, output: &mut Vec<u8>, first_byte: u8, head: &[u8], detail: Option<&str>, tail: &[u8]) {
        let mut properties = PropertyList::default();
        detail.inspect(|detail| properties.text(property::REASON, &[detail.as_bytes()]));
        if !self.packet(output, first_byte, head, &properties, tail) {
            self.packet(output, first_byte, head, &PropertyList::default(), tail);
        }
    }

    /// Returns whether the client can take it.
    #[inline]
    pub(crate) fn publish(self, output: &mut Vec<u8>, message: &Outgoing<'_>) -> bool {
        let &Outgoing { name, payload, qos, is_retained, is_repeat, packet_id, properties } = message;
        let body_bytes =
            2 + name.len() + if qos > 0 { 2 } else { 0 } + self.property_bytes(properties) + payload.len();
        let fits = self.begin(
            output,
            0x30 | u8::from(is_repeat) << 3 | qos << 1 | u8::from(is_retained),
            body_bytes,
        );
        if fits {
            put_binary(output, name);
            if qos > 0 {
                output.extend_from_slice(&packet_id.to_be_bytes());
            }
            self.put_properties(output, properties);
            output.extend_from_slice(payload);
        }
        fits
    }

    /// Version 3 has no way to give a refusal, and gets none.
    #[inline]
    pub(crate) fn ack(self, output: &mut Vec<u8>, ack: Ack, packet_id: u16, refusal: Option<&Fault>) {
        let [high, low] = packet_id.to_be_bytes();
        match refusal.filter(|_| self.version == Version::Five) {
            None => output.extend_from_slice(&[ack as u8, 2, high, low]),
            Some(refusal) => {
                let detail = self.wants_problems.then_some(refusal.detail());
                self.explained(output, ack as u8, &[high, low, refusal.reason().0], detail, &[]);
            }
        }
    }

    pub(crate) fn accept(
        self,
        output: &mut Vec<u8>,
        is_resumed: bool,
        assigned_id: Option<&str>,
        keep_alive_seconds: Option<u16>,
    ) {
        let mut properties = PropertyList::default();
        properties.number(property::PACKET_MAX, 4, PACKET_MAX_BYTES as u32);
        properties.number(property::ALIAS_MAX, 2, ALIASES_MAX.into());
        assigned_id.inspect(|id| properties.text(property::ASSIGNED_CLIENT_ID, &[id.as_bytes()]));
        keep_alive_seconds
            .inspect(|&seconds| properties.number(property::SERVER_KEEP_ALIVE, 2, seconds.into()));
        Self::of(self.version).packet(output, 0x20, &[is_resumed.into(), 0], &properties, &[]);
    }

    /// Version 3 has codes for only some refusals. For the rest its connection is just closed.
    pub(crate) fn refuse(self, output: &mut Vec<u8>, refusal: &Fault) {
        let code = match (self.version, refusal.reason()) {
            (Version::Five, Reason(code)) => code,
            (_, Reason::UNSUPPORTED_VERSION) => 1,
            (_, Reason::INVALID_CLIENT_ID) => 2,
            (
                _,
                Reason::UNAVAILABLE | Reason::BUSY | Reason::QUOTA_EXCEEDED | Reason::CONNECTING_TOO_OFTEN,
            ) => 3,
            (_, Reason::BAD_LOGIN) => 4,
            (_, Reason::NOT_AUTHORIZED) => 5,
            _ => return,
        };
        self.explained(output, 0x20, &[0, code], Some(refusal.detail()), &[]);
    }

    /// Each outcome is the QoS granted, or a refusal.
    pub(crate) fn subscribed(self, output: &mut Vec<u8>, packet_id: u16, outcomes: &[Result<u8, Fault>]) {
        let refusal = |fault: &Fault| if self.version == Version::Five { fault.reason() } else { Reason::UNSPECIFIED }.0;
        let codes: Vec<_> =
            outcomes.iter().map(|outcome| outcome.as_ref().map_or_else(refusal, |&qos| qos)).collect();
        let detail =
            outcomes.iter().find_map(|outcome| outcome.as_ref().err()).filter(|_| self.wants_problems);
        self.explained(output, 0x90, &packet_id.to_be_bytes(), detail.map(Fault::detail), &codes);
    }

    pub(crate) fn unsubscribed(self, output: &mut Vec<u8>, packet_id: u16, existed: &[bool]) {
        let code = |&existed: &bool| if existed { Reason::SUCCESS } else { Reason::NO_SUBSCRIPTION }.0;
        let codes: Vec<_> = existed.iter().filter(|_| self.version == Version::Five).map(code).collect();
        self.explained(output, 0xb0, &packet_id.to_be_bytes(), None, &codes);
    }

    pub(crate) fn pong(self, output: &mut Vec<u8>) {
        self.begin(output, 0xd0, 0);
    }

    pub(crate) fn disconnect(self, output: &mut Vec<u8>, cause: &Fault) {
        if self.version == Version::Five {
            self.explained(output, 0xe0, &[cause.reason().0], Some(cause.detail()), &[]);
        }
    }
}
