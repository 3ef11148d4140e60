//! What a worker shows to settle a message.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::QueueError;
use crate::Offset;

const BYTES: usize = 21;
const TEXT_BYTES: usize = BYTES / 3 * 4;
/// The first byte. It also keeps the text from beginning with `-`, as a command's flags do.
const FORMAT: u8 = 1;

/// One lease of one message. It is worth nothing in another queue, or once that lease has ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message, Serialize, Deserialize)]
pub struct Receipt {
    #[prost(int32, tag = 1)]
    pub(super) partition: i32,
    /// Drawn at random for each call that leases.
    #[prost(fixed64, tag = 2)]
    pub(super) token: u64,
    #[prost(int64, tag = 3)]
    pub(super) offset: i64,
}

impl Receipt {
    /// The partition that the message is in.
    pub fn partition(self) -> i32 {
        self.partition
    }

    /// The message's offset there.
    pub fn offset(self) -> Offset {
        Offset(self.offset)
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut bytes, mut text) = ([FORMAT; BYTES], [0; TEXT_BYTES]);
        bytes[1..9].copy_from_slice(&self.token.to_be_bytes());
        bytes[9..13].copy_from_slice(&self.partition.to_be_bytes());
        bytes[13..].copy_from_slice(&self.offset.to_be_bytes());
        BASE64_URL_SAFE_NO_PAD.encode_slice(bytes, &mut text).map_err(|_| fmt::Error)?;
        formatter.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Receipt {
    type Err = QueueError;

    fn from_str(text: &str) -> Result<Self, QueueError> {
        let read = || {
            let mut bytes = [0; BYTES];
            BASE64_URL_SAFE_NO_PAD.decode_slice(text, &mut bytes).ok().filter(|&length| length == BYTES)?;
            let (token, rest) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk()?;
            let (partition, offset) = rest.split_first_chunk()?;
            Some(Self {
                token: u64::from_be_bytes(*token),
                partition: i32::from_be_bytes(*partition),
                offset: Some(i64::from_be_bytes(*offset.first_chunk()?))
                    .filter(|offset| (0..i64::MAX).contains(offset))?,
            })
        };
        read().ok_or_else(|| QueueError::Invalid("a receipt must be sent as a lease gave it".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_survives_as_text_and_other_text_is_refused() {
        let receipt = Receipt { partition: 99_999, token: u64::MAX, offset: 1 << 60 };
        let text = receipt.to_string();
        assert_eq!(text.parse(), Ok(receipt));

        let endless = Receipt { offset: i64::MAX, ..receipt }.to_string();
        for wrong in
            ["", &text[1..], &text[..24], &text.repeat(2), &text.replacen('A', "B", 1), "é", &endless]
        {
            assert!(wrong.parse::<Receipt>().is_err(), "{wrong}");
        }
    }
}
