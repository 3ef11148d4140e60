//! The few packets of MQTT 5 that the client sends and is sent.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{MqttMessage, Qos};
use crate::Error;
use crate::limits::MQTT_PACKET_MAX_BYTES;

pub(super) const CONNACK: u8 = 2;
pub(super) const PUBLISH: u8 = 3;
pub(super) const PUBACK: u8 = 4;
pub(super) const PUBREC: u8 = 5;
pub(super) const PUBCOMP: u8 = 7;
pub(super) const SUBACK: u8 = 9;
pub(super) const UNSUBACK: u8 = 11;
pub(super) const DISCONNECT: u8 = 14;

const SESSION_EXPIRY: u8 = 0x11;
const REASON_STRING: u8 = 0x1f;
const USER_PROPERTY: u8 = 0x26;
const PACKET_MAX: u8 = 0x27;

/// The client has one request under way at a time, so each has this packet id.
const ID: u8 = 1;

pub(super) const PING: &[u8] = &[0xc0, 0];
pub(super) const RELEASE: &[u8] = &[0x62, 2, 0, ID];
/// Unsubscribes from nothing. The answer comes after any refusal of what was published before.
pub(super) const BARRIER: &[u8] = &[0xa2, 6, 0, ID, 0, 0, 1, b'-'];
/// Disconnects, and has the server forget the client.
pub(super) const GOODBYE: &[u8] = &[0xe0, 7, 0, 5, SESSION_EXPIRY, 0, 0, 0, 0];

/// The user name and the password of a CONNECT.
pub(super) type Login = [Option<String>; 2];

pub(super) fn connect(id: &str, is_clean: bool, expiry_seconds: u32, login: &Login) -> Result<Bytes, Error> {
    let flags =
        u8::from(login[0].is_some()) << 7 | u8::from(login[1].is_some()) << 6 | u8::from(is_clean) << 1;
    let mut body = b"\0\x04MQTT\x05".to_vec();
    // No keep-alive, since a caller may take any time over a message.
    body.extend([flags, 0, 0, 5, SESSION_EXPIRY]);
    body.put_u32(expiry_seconds);
    put_text(&mut body, id)?;
    login.iter().flatten().try_for_each(|text| put_text(&mut body, text))?;
    Ok(frame(0x10, &[&body]))
}

pub(super) fn publish(message: &MqttMessage, qos: Qos, is_repeat: bool) -> Result<Bytes, Error> {
    let (mut head, mut properties) = (Vec::new(), Vec::new());
    put_text(&mut head, &message.topic)?;
    if qos != Qos::AtMostOnce {
        head.extend([0, ID]);
    }
    for (name, value) in &message.properties {
        properties.push(USER_PROPERTY);
        put_text(&mut properties, name)?;
        put_text(&mut properties, value)?;
    }
    put_length(&mut head, properties.len());
    let flags = u8::from(is_repeat) << 3 | (qos as u8) << 1 | u8::from(message.is_retained);
    Ok(frame(PUBLISH << 4 | flags, &[&head, &properties, &message.payload]))
}

/// At QoS 1.
pub(super) fn subscribe(filters: &[String], wants_retained: bool) -> Result<Bytes, Error> {
    let mut body = vec![0, ID, 0];
    for filter in filters {
        put_text(&mut body, filter)?;
        body.push(if wants_retained { 0x01 } else { 0x21 });
    }
    Ok(frame(0x82, &[&body]))
}

pub(super) fn put_acknowledgement(output: &mut Vec<u8>, packet_id: u16) {
    output.extend([PUBACK << 4, 2]);
    output.put_u16(packet_id);
}

fn frame(first_byte: u8, parts: &[&[u8]]) -> Bytes {
    let mut packet = vec![first_byte];
    put_length(&mut packet, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| packet.extend_from_slice(part));
    packet.into()
}

fn put_length(output: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        output.push(length as u8 | 0x80);
        length >>= 7;
    }
    output.push(length as u8);
}

fn put_text(output: &mut Vec<u8>, text: &str) -> Result<(), Error> {
    let too_long = |_| Error::Invalid("an MQTT topic, filter or property has at most 65535 bytes".to_owned());
    output.put_u16(text.len().try_into().map_err(too_long)?);
    output.extend_from_slice(text.as_bytes());
    Ok(())
}

/// A packet from the server, with the fields that its kind has.
#[derive(Default)]
pub(super) struct Packet {
    pub(super) kind: u8,
    pub(super) id: Option<u16>,
    /// One for each filter of a SUBACK, and otherwise at most one.
    pub(super) reasons: Bytes,
    pub(super) explanation: Option<String>,
    pub(super) is_resumed: bool,
    pub(super) packet_max_bytes: Option<u32>,
    pub(super) message: MqttMessage,
}

pub(super) struct Malformed;

impl Packet {
    /// Takes the first packet off `input`, if all of it is there.
    pub(super) fn take(input: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        let Some((&first_byte, mut rest)) = input.split_first() else { return Ok(None) };
        match length(&mut rest) {
            None if input.len() < 5 => Ok(None),
            Some(bytes @ ..=MQTT_PACKET_MAX_BYTES) if bytes > rest.len() => Ok(None),
            Some(bytes @ ..=MQTT_PACKET_MAX_BYTES) => {
                input.advance(input.len() - rest.len());
                Self::read(first_byte, input.split_to(bytes).freeze()).map(Some).ok_or(Malformed)
            }
            _ => Err(Malformed),
        }
    }

    fn read(first_byte: u8, mut body: Bytes) -> Option<Self> {
        let mut packet = Self { kind: first_byte >> 4, ..Self::default() };
        match packet.kind {
            CONNACK => packet.is_resumed = body.try_get_u8().ok()? == 1,
            PUBLISH => {
                (packet.message.topic, packet.message.is_retained) = (text(&mut body)?, first_byte & 1 == 1)
            }
            _ => {}
        }
        if matches!(packet.kind, PUBACK..=UNSUBACK) || (packet.kind == PUBLISH && first_byte & 6 != 0) {
            packet.id = Some(body.try_get_u16().ok()?);
        }
        if !matches!(packet.kind, PUBLISH | SUBACK | UNSUBACK) {
            packet.reasons = body.split_to(body.len().min(1));
        }
        if !body.is_empty() {
            let bytes = length(&mut body)?;
            packet.read_properties(part(&mut body, bytes)?)?;
        }
        match packet.kind {
            PUBLISH => packet.message.payload = body,
            SUBACK => packet.reasons = body,
            _ => {}
        }
        Some(packet)
    }

    fn read_properties(&mut self, mut properties: Bytes) -> Option<()> {
        let rest = &mut properties;
        while let Ok(id) = rest.try_get_u8() {
            match id {
                USER_PROPERTY => self.message.properties.push((text(rest)?, text(rest)?)),
                REASON_STRING => self.explanation = Some(text(rest)?),
                PACKET_MAX => self.packet_max_bytes = Some(rest.try_get_u32().ok()?),
                // The others are passed over, by the size of their type.
                0x01 | 0x24 | 0x25 | 0x28..=0x2a => drop(part(rest, 1)?),
                0x13 | 0x21..=0x23 => drop(part(rest, 2)?),
                0x02 | SESSION_EXPIRY => drop(part(rest, 4)?),
                0x03 | 0x08 | 0x09 | 0x12 | 0x15 | 0x16 | 0x1a | 0x1c => drop(binary(rest)?),
                _ => return None,
            }
        }
        Some(())
    }
}

fn length(input: &mut impl Buf) -> Option<usize> {
    let mut length = 0;
    for shift in [0, 7, 14, 21] {
        let byte = input.try_get_u8().ok()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(length);
        }
    }
    None
}

fn part(input: &mut Bytes, bytes: usize) -> Option<Bytes> {
    (bytes <= input.len()).then(|| input.split_to(bytes))
}

fn binary(input: &mut Bytes) -> Option<Bytes> {
    let bytes = input.try_get_u16().ok()?;
    part(input, bytes.into())
}

fn text(input: &mut Bytes) -> Option<String> {
    String::from_utf8(binary(input)?.into()).ok()
}
