//! The properties of version 5.

use super::{Fault, Reader, malformed, violation};

/// The identifiers.
pub(crate) mod property {
    pub(crate) const PAYLOAD_FORMAT: u8 = 1;
    pub(crate) const MESSAGE_EXPIRY: u8 = 2;
    pub(crate) const CONTENT_TYPE: u8 = 3;
    pub(crate) const RESPONSE_TOPIC: u8 = 8;
    pub(crate) const CORRELATION_DATA: u8 = 9;
    pub(crate) const SUBSCRIPTION_ID: u8 = 11;
    pub(crate) const SESSION_EXPIRY: u8 = 17;
    pub(crate) const ASSIGNED_CLIENT_ID: u8 = 18;
    pub(crate) const SERVER_KEEP_ALIVE: u8 = 19;
    pub(crate) const AUTHENTICATION_METHOD: u8 = 21;
    pub(crate) const AUTHENTICATION_DATA: u8 = 22;
    pub(crate) const WANTS_PROBLEMS: u8 = 23;
    pub(crate) const WILL_DELAY: u8 = 24;
    pub(crate) const WANTS_RESPONSE_INFORMATION: u8 = 25;
    pub(crate) const SERVER_REFERENCE: u8 = 28;
    pub(crate) const REASON: u8 = 31;
    pub(crate) const RECEIVE_MAX: u8 = 33;
    pub(crate) const ALIAS_MAX: u8 = 34;
    pub(crate) const ALIAS: u8 = 35;
    pub(crate) const USER: u8 = 38;
    pub(crate) const PACKET_MAX: u8 = 39;
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Number(u32),
    Bytes(&'a [u8]),
    Pair(&'a str, &'a str),
}

/// A packet's properties, which have been checked.
#[derive(Clone, Copy, Default)]
pub(crate) struct Properties<'a>(Reader<'a>);

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn properties(&mut self, allowed: &[u8]) -> Result<Properties<'a>, Fault> {
        let bytes = self.varint()? as usize;
        let all = Reader(self.take(bytes)?);
        let (mut left, mut seen) = (all, 0_u64);
        while !left.0.is_empty() {
            let id = left.byte()?;
            if !allowed.contains(&id) {
                // PUBLISH, the one packet with an alias, does have this property when a server sends it.
                if id == property::SUBSCRIPTION_ID && allowed.contains(&property::ALIAS) {
                    return Err(violation("a client's PUBLISH has a subscription identifier"));
                }
                return Err(malformed("a property is unknown, or is not for this packet"));
            }
            if seen & 1 << id != 0 && id != property::USER {
                return Err(violation("a property is given twice"));
            }
            seen |= 1 << id;
            left.value(id)?;
        }
        Ok(Properties(all))
    }

    fn value(&mut self, id: u8) -> Result<Value<'a>, Fault> {
        use property::*;
        let (number, allowed) = match id {
            USER => return Ok(Value::Pair(self.text()?, self.text()?)),
            CORRELATION_DATA | AUTHENTICATION_DATA => return self.binary().map(Value::Bytes),
            PAYLOAD_FORMAT | WANTS_PROBLEMS | WANTS_RESPONSE_INFORMATION => (self.number(1)?, 0..=1),
            RECEIVE_MAX => (self.number(2)?, 1..=u32::MAX),
            ALIAS | ALIAS_MAX => (self.number(2)?, 0..=u32::MAX),
            PACKET_MAX => (self.number(4)?, 1..=u32::MAX),
            MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY => (self.number(4)?, 0..=u32::MAX),
            SUBSCRIPTION_ID => (self.varint()?, 1..=u32::MAX),
            _ => return self.text().map(|text| Value::Bytes(text.as_bytes())),
        };
        allowed
            .contains(&number)
            .then_some(Value::Number(number))
            .ok_or_else(|| violation("a property's value is out of range"))
    }
}

impl<'a> Properties<'a> {
    pub(crate) fn is_empty(self) -> bool {
        self.0.0.is_empty()
    }

    pub(crate) fn iter(mut self) -> impl Iterator<Item = (u8, Value<'a>)> + Clone {
        std::iter::from_fn(move || {
            let id = *self.0.0.split_off_first()?;
            Some((id, self.0.value(id).ok()?))
        })
    }

    pub(crate) fn number(self, wanted: u8) -> Option<u32> {
        self.iter().find_map(|found| {
            if let (id, Value::Number(number)) = found
                && id == wanted
            {
                Some(number)
            } else {
                None
            }
        })
    }

    pub(crate) fn bytes(self, wanted: u8) -> Option<&'a [u8]> {
        self.iter().find_map(|found| {
            if let (id, Value::Bytes(bytes)) = found
                && id == wanted
            {
                Some(bytes)
            } else {
                None
            }
        })
    }

    pub(crate) fn pairs(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        self.iter().filter_map(
            |(_, value)| if let Value::Pair(name, value) = value { Some((name, value)) } else { None },
        )
    }
}
