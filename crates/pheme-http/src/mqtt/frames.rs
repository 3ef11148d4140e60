//! Takes a WebSocket client's frames apart as their bytes arrive, in the buffer that they were read into.
//!
//! The WebSocket library gathers whole messages, and keeps the room of the largest for as long as it is connected.

use std::io::Cursor;

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

pub(super) const HEADER_MAX_BYTES: usize = 14;
const CONTROL_MAX_BYTES: u64 = 125;

#[derive(Default)]
pub(super) struct Decoder {
    header: [u8; HEADER_MAX_BYTES],
    header_bytes: usize,
    /// What is still to come of the present frame's payload.
    left_bytes: u64,
    /// Turned so that its first byte is for the next of the payload.
    mask: [u8; 4],
    /// The present frame with its payload so far, if it is no data.
    control: Option<(Control, Vec<u8>)>,
    is_within_message: bool,
    /// The last ping that has not been answered. The protocol lets earlier ones go.
    pub(super) ping: Option<Vec<u8>>,
    /// What to close with, once the client has closed or has broken a rule.
    pub(super) end: Option<CloseCode>,
}

impl Decoder {
    /// Moves the data among `bytes` to their front, and returns its length.
    pub(super) fn decode(&mut self, bytes: &mut [u8]) -> usize {
        let (mut read, mut kept) = (0, 0);
        while read < bytes.len() && self.end.is_none() {
            if self.left_bytes == 0 {
                read += self.take_header(&bytes[read..]);
            }
            let length = self.left_bytes.min((bytes.len() - read) as u64) as usize;
            let payload = read..read + length;
            self.unmask(&mut bytes[payload.clone()]);
            (read, self.left_bytes) = (payload.end, self.left_bytes - length as u64);
            match &mut self.control {
                Some((_, gathered)) => gathered.extend_from_slice(&bytes[payload]),
                None => {
                    bytes.copy_within(payload, kept);
                    kept += length;
                }
            }
            match self.control.take_if(|_| self.left_bytes == 0) {
                Some((Control::Ping, payload)) => self.ping = Some(payload),
                Some((Control::Close, _)) => self.end = Some(CloseCode::Normal),
                _ => {}
            }
        }
        kept
    }

    /// Returns how many of `bytes` belong to the header.
    fn take_header(&mut self, bytes: &[u8]) -> usize {
        let (before, added) = (self.header_bytes, bytes.len().min(HEADER_MAX_BYTES - self.header_bytes));
        self.header[before..before + added].copy_from_slice(&bytes[..added]);
        let mut cursor = Cursor::new(&self.header[..before + added]);
        let (parsed, length) = (FrameHeader::parse(&mut cursor), cursor.position() as usize);
        match parsed {
            Ok(None) => self.header_bytes += added,
            Ok(Some((header, payload_bytes))) => {
                (self.header_bytes, self.end) = (0, self.begin(&header, payload_bytes).err());
                return length - before;
            }
            Err(_) => self.end = Some(CloseCode::Protocol),
        }
        added
    }

    fn begin(&mut self, header: &FrameHeader, payload_bytes: u64) -> Result<(), CloseCode> {
        let is_extended = header.rsv1 || header.rsv2 || header.rsv3;
        self.mask = header.mask.filter(|_| !is_extended).ok_or(CloseCode::Protocol)?;
        match (header.opcode, self.is_within_message) {
            (OpCode::Data(Data::Text), _) => return Err(CloseCode::Unsupported),
            (OpCode::Data(Data::Binary), false) | (OpCode::Data(Data::Continue), true) => {
                self.is_within_message = !header.is_final;
            }
            (OpCode::Control(kind), _) if header.is_final && payload_bytes <= CONTROL_MAX_BYTES => {
                self.control = Some((kind, Vec::new()));
            }
            _ => return Err(CloseCode::Protocol),
        }
        self.left_bytes = payload_bytes;
        Ok(())
    }

    fn unmask(&mut self, payload: &mut [u8]) {
        let (words, rest) = payload.as_chunks_mut::<4>();
        let mask = u32::from_ne_bytes(self.mask);
        words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes());
        rest.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        self.mask.rotate_left(rest.len());
    }
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::frame::Frame;

    use super::*;

    fn masked(frames: impl IntoIterator<Item = Frame>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for mut frame in frames {
            frame.header_mut().mask = Some([1, 20, 3, 240]);
            frame.format(&mut bytes).unwrap();
        }
        bytes
    }

    fn data(payload: &[u8], kind: Data, is_final: bool) -> Frame {
        Frame::message(payload.to_vec(), OpCode::Data(kind), is_final)
    }

    #[test]
    fn data_comes_out_whole_wherever_reads_end() {
        let payload: Vec<_> = (0..70_301_u32).map(|number| (number % 251) as u8).collect();
        let wire = masked([
            data(&payload[..1], Data::Binary, false),
            Frame::ping(&b"there?"[..]),
            data(&[], Data::Continue, false),
            data(&payload[1..300], Data::Continue, true),
            data(&payload[300..], Data::Binary, true),
            Frame::close(None),
            data(b"too late", Data::Binary, true),
        ]);
        for read_bytes in (1..20).chain([1000, wire.len()]) {
            let (mut decoder, mut found) = (Decoder::default(), Vec::new());
            for read in wire.clone().chunks_mut(read_bytes) {
                let kept = decoder.decode(read);
                found.extend_from_slice(&read[..kept]);
            }
            assert!(found == payload, "{read_bytes}");
            assert_eq!((decoder.ping.unwrap(), decoder.end), (b"there?".to_vec(), Some(CloseCode::Normal)));
        }
    }

    #[test]
    fn a_frame_that_breaks_a_rule_gives_no_data() {
        for (mut wire, code) in [
            (masked([data(b"a", Data::Text, true)]), CloseCode::Unsupported),
            (masked([data(b"a", Data::Continue, true)]), CloseCode::Protocol),
            (masked([data(b"", Data::Binary, false), data(b"a", Data::Binary, true)]), CloseCode::Protocol),
            (masked([data(b"a", Data::Reserved(3), true)]), CloseCode::Protocol),
            (masked([Frame::ping(vec![0; 126])]), CloseCode::Protocol),
            (vec![0x82, 1, b'a'], CloseCode::Protocol),
            (vec![0xc2, 0x81, 0, 0, 0, 0, b'a'], CloseCode::Protocol),
        ] {
            let mut decoder = Decoder::default();
            assert_eq!((decoder.decode(&mut wire), decoder.end), (0, Some(code)));
        }
    }
}
