//! CONNECT.

use super::properties::Properties;
use super::publish::message_properties;
use super::{Content, Fault, Frame, Reason, Version, malformed, property, violation};
use crate::limits::CONNECT_MAX_BYTES;

/// The protocol's name and level, with which a CONNECT begins.
const PROTOCOL_MAX_BYTES: usize = 9;

mod flag {
    pub(super) const RESERVED: u8 = 1;
    pub(super) const CLEAN: u8 = 1 << 1;
    pub(super) const WILL: u8 = 1 << 2;
    pub(super) const WILL_QOS: u8 = 0b11 << 3;
    pub(super) const WILL_RETAIN: u8 = 1 << 5;
    pub(super) const PASSWORD: u8 = 1 << 6;
    pub(super) const USER_NAME: u8 = 1 << 7;
}

pub(crate) struct Connect<'a> {
    pub(crate) client_id: &'a str,
    pub(crate) is_clean: bool,
    pub(crate) keep_alive_seconds: u16,
    /// How long its state outlives the connection. `u32::MAX` is for good.
    pub(crate) expiry_seconds: u32,
    pub(crate) will: Option<Content<'a>>,
    pub(crate) user_name: Option<&'a str>,
    pub(crate) password: Option<&'a [u8]>,
    pub(crate) properties: Properties<'a>,
}

impl<'a> Connect<'a> {
    /// `None` until all of it has come, or enough of one that is too large to tell its version.
    pub(crate) fn frame(input: &[u8]) -> Result<Option<Frame>, Fault> {
        if input.first().is_some_and(|&byte| byte != 0x10) {
            return Err(violation("the first packet is no CONNECT"));
        }
        let has_come = |frame: &Frame| match frame.bytes {
            bytes @ ..=CONNECT_MAX_BYTES => bytes <= input.len(),
            _ => frame.header_bytes + PROTOCOL_MAX_BYTES <= input.len(),
        };
        Ok(Frame::read(input, usize::MAX)?.filter(has_come))
    }

    /// Sets `version` as soon as that is known, so that a refusal can be sent in the right form.
    pub(crate) fn read(frame: Frame, input: &'a [u8], version: &mut Version) -> Result<Self, Fault> {
        let mut body = Frame { bytes: frame.bytes.min(input.len()), ..frame }.body(input);
        // Mosquitto's bridges set the top bit of the level.
        *version = match (body.binary()?, body.byte()? & 0x7f) {
            (b"MQTT", 4) | (b"MQIsdp", 3) => Version::Three,
            (b"MQTT", 5) => Version::Five,
            (b"MQTT" | b"MQIsdp", _) => {
                return Err(Reason::UNSUPPORTED_VERSION.because("only MQTT 3.1, 3.1.1 and 5 are served"));
            }
            _ => return Err(malformed("the protocol is not MQTT")),
        };
        Frame::read(input, CONNECT_MAX_BYTES)?;
        let (is_five, flags) = (*version == Version::Five, body.byte()?);
        let has = |flag| flags & flag != 0;
        if has(flag::RESERVED)
            || flags & flag::WILL_QOS == flag::WILL_QOS
            || (!has(flag::WILL) && has(flag::WILL_QOS | flag::WILL_RETAIN))
            || (!is_five && has(flag::PASSWORD) && !has(flag::USER_NAME))
        {
            return Err(malformed("the flags of CONNECT contradict each other"));
        }
        let keep_alive_seconds = body.number(2)? as u16;
        let allowed = {
            use property::*;
            [
                SESSION_EXPIRY,
                RECEIVE_MAX,
                PACKET_MAX,
                ALIAS_MAX,
                WANTS_RESPONSE_INFORMATION,
                WANTS_PROBLEMS,
                USER,
                AUTHENTICATION_METHOD,
                AUTHENTICATION_DATA,
            ]
        };
        let properties = if is_five { body.properties(&allowed)? } else { Properties::default() };
        let client_id = body.text()?;
        let mut will = None;
        if has(flag::WILL) {
            let allowed = message_properties(property::WILL_DELAY);
            let properties = if is_five { body.properties(&allowed)? } else { Properties::default() };
            let (qos, is_retained) = ((flags & flag::WILL_QOS) >> 3, has(flag::WILL_RETAIN));
            will.insert(Content {
                name: body.text()?,
                payload: body.binary()?,
                qos,
                is_retained,
                properties,
            })
            .check(false)?;
        }
        let user_name = has(flag::USER_NAME).then(|| body.text()).transpose()?;
        let password = has(flag::PASSWORD).then(|| body.binary()).transpose()?;
        body.finish()?;
        if properties.bytes(property::AUTHENTICATION_METHOD).is_some() {
            return Err(Reason::BAD_AUTHENTICATION_METHOD
                .because("log in with a user name and password, or a certificate"));
        }
        if properties.bytes(property::AUTHENTICATION_DATA).is_some() {
            return Err(violation("there is authentication data and no method"));
        }
        let is_clean = has(flag::CLEAN);
        let lasting = if is_five || is_clean { 0 } else { u32::MAX };
        let expiry_seconds = properties.number(property::SESSION_EXPIRY).unwrap_or(lasting);
        Ok(Self {
            client_id,
            is_clean,
            keep_alive_seconds,
            expiry_seconds,
            will,
            user_name,
            password,
            properties,
        })
    }
}
