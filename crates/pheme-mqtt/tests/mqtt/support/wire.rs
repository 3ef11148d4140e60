//! Packets as a client writes and reads them. Reading panics at what a server must not send.

use bytes::{Buf, BufMut};

/// The protocol levels of 3.1.1 and 5.
pub(crate) const VERSIONS: [u8; 2] = [4, 5];

pub(crate) const PUBACK: u8 = 0x40;
pub(crate) const PUBREC: u8 = 0x50;
pub(crate) const PUBREL: u8 = 0x62;
pub(crate) const PUBCOMP: u8 = 0x70;

/// Options of a subscription, to be added to its QoS.
pub(crate) const NO_LOCAL: u8 = 1 << 2;
pub(crate) const RETAIN_AS_PUBLISHED: u8 = 1 << 3;
pub(crate) const RETAINED_IF_NEW: u8 = 1 << 4;
pub(crate) const RETAINED_NEVER: u8 = 2 << 4;

pub(crate) mod id {
    pub(crate) const PAYLOAD_FORMAT: u8 = 0x01;
    pub(crate) const MESSAGE_EXPIRY: u8 = 0x02;
    pub(crate) const CONTENT_TYPE: u8 = 0x03;
    pub(crate) const RESPONSE_TOPIC: u8 = 0x08;
    pub(crate) const CORRELATION_DATA: u8 = 0x09;
    pub(crate) const SUBSCRIPTION_ID: u8 = 0x0b;
    pub(crate) const SESSION_EXPIRY: u8 = 0x11;
    pub(crate) const ASSIGNED_CLIENT_ID: u8 = 0x12;
    pub(crate) const SERVER_KEEP_ALIVE: u8 = 0x13;
    pub(crate) const WILL_DELAY: u8 = 0x18;
    pub(crate) const RECEIVE_MAX: u8 = 0x21;
    pub(crate) const ALIAS_MAX: u8 = 0x22;
    pub(crate) const ALIAS: u8 = 0x23;
    pub(crate) const USER: u8 = 0x26;
    pub(crate) const PACKET_MAX: u8 = 0x27;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Property {
    Number(u8, u32),
    Text(u8, String),
    User(String, String),
}

pub(crate) fn user(name: &str, value: &str) -> Property {
    Property::User(name.into(), value.into())
}

/// The width of a property that is a number of fixed size.
fn width(id: u8) -> Option<usize> {
    match id {
        0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2a => Some(1),
        0x13 | 0x21..=0x23 => Some(2),
        0x02 | 0x11 | 0x18 | 0x27 => Some(4),
        _ => None,
    }
}

pub(crate) fn numbers(properties: &[Property], wanted: u8) -> Vec<u32> {
    let pick = |property: &Property| match *property {
        Property::Number(id, number) if id == wanted => Some(number),
        _ => None,
    };
    properties.iter().filter_map(pick).collect()
}

pub(crate) fn varint(number: usize) -> Vec<u8> {
    let low = (number % 128) as u8;
    if number < 128 { vec![low] } else { [vec![low + 128], varint(number / 128)].concat() }
}

pub(crate) fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&u16::try_from(bytes.as_ref().len()).unwrap().to_be_bytes(), bytes.as_ref()].concat()
}

pub(crate) fn frame(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[first_byte][..], &varint(body.len()), &body].concat()
}

pub(crate) fn property_bytes(version: u8, properties: &[Property]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for property in properties {
        match property {
            Property::Number(id, number) => {
                bytes.push(*id);
                match width(*id) {
                    Some(width) => bytes.put_uint((*number).into(), width),
                    None => bytes.extend(varint(*number as usize)),
                }
            }
            Property::Text(id, text) => bytes.extend([vec![*id], string(text)].concat()),
            Property::User(name, value) => {
                bytes.extend([vec![id::USER], string(name), string(value)].concat())
            }
        }
    }
    if version == 5 { [varint(bytes.len()), bytes].concat() } else { Vec::new() }
}

/// A PUBLISH in either direction, or a will.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) topic: String,
    pub(crate) payload: Vec<u8>,
    pub(crate) qos: u8,
    pub(crate) is_retained: bool,
    pub(crate) is_repeat: bool,
    pub(crate) packet_id: u16,
    pub(crate) properties: Vec<Property>,
}

pub(crate) fn message(topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Message {
    Message { topic: topic.into(), payload: payload.as_ref().into(), qos, ..Message::default() }
}

impl Message {
    pub(crate) fn retained(self) -> Self {
        Self { is_retained: true, ..self }
    }

    pub(crate) fn with(mut self, property: Property) -> Self {
        self.properties.push(property);
        self
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.payload).unwrap()
    }

    pub(crate) fn to_bytes(&self, version: u8) -> Vec<u8> {
        let flags = 8 * u8::from(self.is_repeat) + 2 * self.qos + u8::from(self.is_retained);
        let packet_id = &self.packet_id.to_be_bytes()[..if self.qos > 0 { 2 } else { 0 }];
        let properties = property_bytes(version, &self.properties);
        frame(0x30 + flags, &[&string(&self.topic), packet_id, &properties, &self.payload])
    }
}

/// A CONNECT.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hello {
    pub(crate) version: u8,
    pub(crate) client_id: String,
    pub(crate) is_clean: bool,
    pub(crate) keep_alive_seconds: u16,
    pub(crate) properties: Vec<Property>,
    pub(crate) will: Option<Message>,
    pub(crate) login: Option<(String, String)>,
}

/// A client with no state before or after its connection.
pub(crate) fn clean(version: u8, client_id: &str) -> Hello {
    Hello { version, client_id: client_id.into(), is_clean: true, ..Hello::default() }
}

/// A client that resumes its state, and keeps it for good.
pub(crate) fn lasting(version: u8, client_id: &str) -> Hello {
    expiring(client_id, u32::MAX).in_version(version)
}

pub(crate) fn expiring(client_id: &str, seconds: u32) -> Hello {
    Hello { is_clean: false, ..clean(5, client_id) }.with(Property::Number(id::SESSION_EXPIRY, seconds))
}

impl Hello {
    fn in_version(self, version: u8) -> Self {
        Self { version, ..self }
    }

    pub(crate) fn with(mut self, property: Property) -> Self {
        self.properties.push(property);
        self
    }

    pub(crate) fn will(self, will: Message) -> Self {
        Self { will: Some(will), ..self }
    }

    pub(crate) fn login(self, login: &(String, String)) -> Self {
        Self { login: Some(login.clone()), ..self }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let (mut flags, mut payload) = (2 * u8::from(self.is_clean), string(&self.client_id));
        if let Some(will) = &self.will {
            flags += 4 + 8 * will.qos + 32 * u8::from(will.is_retained);
            payload.extend(property_bytes(self.version, &will.properties));
            payload.extend([string(&will.topic), string(&will.payload)].concat());
        }
        if let Some((name, password)) = &self.login {
            flags += 0xc0;
            payload.extend([string(name), string(password)].concat());
        }
        let (keep_alive, properties) =
            (self.keep_alive_seconds.to_be_bytes(), property_bytes(self.version, &self.properties));
        frame(0x10, &[&string("MQTT"), &[self.version, flags], &keep_alive, &properties, &payload])
    }
}

/// What a server sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    Connack {
        is_resumed: bool,
        code: u8,
        properties: Vec<Property>,
    },
    Publish(Message),
    /// Its first byte, packet id and reason.
    Ack(u8, u16, u8),
    Suback(Vec<u8>),
    Unsuback(Vec<u8>),
    Pong,
    Disconnect(u8),
}

fn take_varint(input: &mut &[u8]) -> Option<usize> {
    let byte = usize::from(input.try_get_u8().ok()?);
    Some(if byte < 128 { byte } else { byte - 128 + 128 * take_varint(input)? })
}

fn take_text(input: &mut &[u8]) -> String {
    let length = input.get_u16().into();
    String::from_utf8(input.copy_to_bytes(length).into()).unwrap()
}

fn take_properties(version: u8, input: &mut &[u8]) -> Vec<Property> {
    let length = if version == 5 { take_varint(input).unwrap() } else { 0 };
    let (mut left, mut properties) = (input.split_off(..length).unwrap(), Vec::new());
    while let Ok(id) = left.try_get_u8() {
        properties.push(match (id, width(id)) {
            (_, Some(width)) => Property::Number(id, left.get_uint(width) as u32),
            (id::SUBSCRIPTION_ID, _) => Property::Number(id, take_varint(&mut left).unwrap() as u32),
            (id::USER, _) => Property::User(take_text(&mut left), take_text(&mut left)),
            _ => Property::Text(id, take_text(&mut left)),
        });
    }
    properties
}

impl Packet {
    /// The first packet and its size, if all of it has come.
    pub(super) fn read(version: u8, input: &[u8]) -> Option<(Self, usize)> {
        let (&first_byte, mut rest) = input.split_first()?;
        let length = take_varint(&mut rest)?;
        let body = &mut rest.split_off(..length)?;
        let reason = |body: &mut &[u8]| {
            let reason = if version == 5 { body.try_get_u8().unwrap_or(0) } else { 0 };
            (!body.is_empty()).then(|| take_properties(version, body));
            reason
        };
        let packet = match first_byte {
            0x20 => {
                let (is_resumed, code) = (body.get_u8() == 1, body.get_u8());
                // A refusal can come before the server knows the version.
                let properties = if body.is_empty() { Vec::new() } else { take_properties(version, body) };
                Self::Connack { is_resumed, code, properties }
            }
            0x30..=0x3f => {
                let (topic, qos) = (take_text(body), first_byte / 2 % 4);
                let packet_id = if qos > 0 { body.get_u16() } else { 0 };
                assert_eq!(qos == 0, packet_id == 0);
                let (is_retained, is_repeat) = (first_byte & 1 != 0, first_byte & 8 != 0);
                let (properties, payload) = (take_properties(version, body), std::mem::take(body).to_vec());
                Self::Publish(Message { topic, payload, qos, is_retained, is_repeat, packet_id, properties })
            }
            PUBACK | PUBREC | PUBREL | PUBCOMP => Self::Ack(first_byte, body.get_u16(), reason(body)),
            0x90 | 0xb0 => {
                body.advance(2);
                take_properties(version, body);
                let codes = std::mem::take(body).to_vec();
                if first_byte == 0x90 { Self::Suback(codes) } else { Self::Unsuback(codes) }
            }
            0xd0 => Self::Pong,
            0xe0 if version == 5 => Self::Disconnect(reason(body)),
            _ => panic!("a server sent a packet that starts with {first_byte:#x}"),
        };
        assert!(body.is_empty(), "bytes follow {packet:?}");
        Some((packet, input.len() - rest.len()))
    }
}
