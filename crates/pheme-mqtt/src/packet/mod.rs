//! The packets of both versions. Reading borrows from the input and refuses all that the specifications do.

mod connect;
mod properties;
mod publish;
mod reader;
mod subscribe;
pub(crate) mod write;

pub(crate) use connect::Connect;
pub(crate) use properties::property;
pub(crate) use publish::{Content, Publish, is_name};
use reader::Reader;
pub(crate) use subscribe::{RetainHandling, Subscribe, Unsubscribe, Wish};

/// 3.1 is served as 3.1.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Three,
    Five,
}

/// A reason code of version 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reason(pub(crate) u8);

impl Reason {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const NO_SUBSCRIPTION: Self = Self(0x11);
    pub(crate) const UNSPECIFIED: Self = Self(0x80);
    pub(crate) const MALFORMED: Self = Self(0x81);
    pub(crate) const PROTOCOL_ERROR: Self = Self(0x82);
    pub(crate) const NOT_ACCEPTED: Self = Self(0x83);
    pub(crate) const UNSUPPORTED_VERSION: Self = Self(0x84);
    pub(crate) const INVALID_CLIENT_ID: Self = Self(0x85);
    pub(crate) const BAD_LOGIN: Self = Self(0x86);
    pub(crate) const NOT_AUTHORIZED: Self = Self(0x87);
    pub(crate) const UNAVAILABLE: Self = Self(0x88);
    pub(crate) const BUSY: Self = Self(0x89);
    pub(crate) const SHUTTING_DOWN: Self = Self(0x8b);
    pub(crate) const BAD_AUTHENTICATION_METHOD: Self = Self(0x8c);
    pub(crate) const KEEP_ALIVE_TIMEOUT: Self = Self(0x8d);
    pub(crate) const TAKEN_OVER: Self = Self(0x8e);
    pub(crate) const INVALID_FILTER: Self = Self(0x8f);
    pub(crate) const INVALID_NAME: Self = Self(0x90);
    pub(crate) const UNKNOWN_PACKET_ID: Self = Self(0x92);
    pub(crate) const INVALID_ALIAS: Self = Self(0x94);
    pub(crate) const TOO_LARGE: Self = Self(0x95);
    pub(crate) const QUOTA_EXCEEDED: Self = Self(0x97);
    pub(crate) const CONNECTING_TOO_OFTEN: Self = Self(0x9f);

    pub(crate) fn is_failure(self) -> bool {
        self.0 >= 0x80
    }

    pub(crate) fn because(self, detail: impl Into<std::borrow::Cow<'static, str>>) -> Fault {
        Fault(Box::new((self, detail.into())))
    }
}

/// Why a packet or a connection is refused. It is small, since every read of a field can give one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault(Box<(Reason, std::borrow::Cow<'static, str>)>);

impl Fault {
    pub(crate) fn reason(&self) -> Reason {
        self.0.0
    }

    pub(crate) fn detail(&self) -> &str {
        &self.0.1
    }
}

#[cold]
fn malformed(detail: &'static str) -> Fault {
    Reason::MALFORMED.because(detail)
}

#[cold]
pub(crate) fn violation(detail: &'static str) -> Fault {
    Reason::PROTOCOL_ERROR.because(detail)
}

/// The steps of a delivery after its PUBLISH. The numbers are the packets' first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ack {
    Puback = 0x40,
    Pubrec = 0x50,
    Pubrel = 0x62,
    Pubcomp = 0x70,
}

/// What a client sends after its CONNECT.
pub(crate) enum Packet<'a> {
    Publish(Publish<'a>),
    Ack(Ack, u16, Reason),
    Subscribe(Subscribe),
    Unsubscribe(Unsubscribe),
    Ping,
    Disconnect { keeps_will: bool, expiry_seconds: Option<u32> },
}

/// The fixed header of a packet.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    first_byte: u8,
    header_bytes: usize,
    pub(crate) bytes: usize,
}

impl Frame {
    /// `None` until all of the fixed header has come.
    #[inline]
    pub(crate) fn read(input: &[u8], max_bytes: usize) -> Result<Option<Self>, Fault> {
        let [first_byte, length @ ..] = input else { return Ok(None) };
        if length.len() < 4 && length.iter().all(|&byte| byte >= 0x80) {
            return Ok(None);
        }
        let mut reader = Reader(length);
        let body_bytes = reader.varint()? as usize;
        let header_bytes = input.len() - reader.0.len();
        let bytes = header_bytes + body_bytes;
        if bytes > max_bytes {
            return Err(Reason::TOO_LARGE
                .because(format!("the packet has {bytes} bytes, and the limit is {max_bytes}")));
        }
        Ok(Some(Self { first_byte: *first_byte, header_bytes, bytes }))
    }

    fn body(self, input: &[u8]) -> Reader<'_> {
        Reader(&input[self.header_bytes..self.bytes])
    }

    /// `input` begins with the whole packet.
    #[inline]
    pub(crate) fn packet(self, input: &[u8], version: Version) -> Result<Packet<'_>, Fault> {
        let mut body = self.body(input);
        let packet = match self.first_byte {
            0x30..=0x3f => return Publish::read(self.first_byte, body, version).map(Packet::Publish),
            0x40 => read_ack(Ack::Puback, &mut body, version)?,
            0x50 => read_ack(Ack::Pubrec, &mut body, version)?,
            0x62 => read_ack(Ack::Pubrel, &mut body, version)?,
            0x70 => read_ack(Ack::Pubcomp, &mut body, version)?,
            0x82 => Packet::Subscribe(Subscribe::read(&mut body, version)?),
            0xa2 => Packet::Unsubscribe(Unsubscribe::read(&mut body, version)?),
            0xc0 => Packet::Ping,
            0xe0 => read_disconnect(&mut body, version)?,
            0x10 => return Err(violation("a second CONNECT")),
            0x20 | 0x90 | 0xb0 | 0xd0 => return Err(violation("a packet that only a server sends")),
            0xf0 => return Err(violation("AUTH, though no authentication method was agreed")),
            _ => return Err(malformed("the packet's type or flags are reserved")),
        };
        body.finish().map(|()| packet)
    }
}

#[inline]
fn read_ack(ack: Ack, body: &mut Reader<'_>, version: Version) -> Result<Packet<'static>, Fault> {
    let packet_id = body.packet_id()?;
    let reason = if version == Version::Five && !body.0.is_empty() { body.byte()? } else { 0 };
    if version == Version::Five && !body.0.is_empty() {
        body.properties(&[property::REASON, property::USER])?;
    }
    Ok(Packet::Ack(ack, packet_id, Reason(reason)))
}

fn read_disconnect(body: &mut Reader<'_>, version: Version) -> Result<Packet<'static>, Fault> {
    let reason = if version == Version::Five && !body.0.is_empty() { body.byte()? } else { 0 };
    let mut expiry_seconds = None;
    if version == Version::Five && !body.0.is_empty() {
        let allowed =
            [property::SESSION_EXPIRY, property::REASON, property::USER, property::SERVER_REFERENCE];
        expiry_seconds = body.properties(&allowed)?.number(property::SESSION_EXPIRY);
    }
    Ok(Packet::Disconnect { keeps_will: reason != 0, expiry_seconds })
}
