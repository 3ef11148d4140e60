//! The fields that packets are made of.

use super::{Fault, malformed};

/// What is left of a packet.
#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn take(&mut self, bytes: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..bytes).ok_or_else(|| malformed("a field runs past the end of its packet"))
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8, Fault> {
        Ok(self.take(1)?[0])
    }

    #[inline]
    pub(super) fn number(&mut self, bytes: usize) -> Result<u32, Fault> {
        Ok(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    }

    #[inline]
    pub(super) fn packet_id(&mut self) -> Result<u16, Fault> {
        Some(self.number(2)? as u16).filter(|&id| id != 0).ok_or_else(|| malformed("a packet id is 0"))
    }

    #[inline]
    pub(super) fn varint(&mut self) -> Result<u32, Fault> {
        let mut number = 0;
        for index in 0..4 {
            let byte = self.byte()?;
            number |= u32::from(byte & 0x7f) << (7 * index);
            match byte {
                0 if index > 0 => return Err(malformed("a length is not in its shortest form")),
                ..0x80 => return Ok(number),
                _ => {}
            }
        }
        Err(malformed("a length has more than four bytes"))
    }

    #[inline]
    pub(super) fn binary(&mut self) -> Result<&'a [u8], Fault> {
        let bytes = self.number(2)?;
        self.take(bytes as usize)
    }

    #[inline]
    pub(super) fn text(&mut self) -> Result<&'a str, Fault> {
        as_text(self.binary()?).ok_or_else(|| malformed("a string is not UTF-8, or has a NUL in it"))
    }

    pub(super) fn finish(self) -> Result<(), Fault> {
        if self.0.is_empty() { Ok(()) } else { Err(malformed("bytes follow the end of a packet")) }
    }
}

/// These bytes, if MQTT allows them as a string.
#[inline]
pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|_| bytes.len() <= u16::MAX.into() && !bytes.contains(&0))
}
