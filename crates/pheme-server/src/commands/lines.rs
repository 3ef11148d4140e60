//! Input, a line at a time.

use std::io::{self, BufRead, BufReader, Read};

use super::limits::{LINE_MAX_BYTES, READ_BYTES};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Lines<R> {
    input: BufReader<R>,
    line: Vec<u8>,
    /// The number of the last line that was asked for, from 1.
    pub(super) number: u64,
    pub(super) read_bytes: u64,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input: BufReader::with_capacity(READ_BYTES, input),
            line: Vec::new(),
            number: 0,
            read_bytes: 0,
        }
    }

    /// The next line, without its LF or CRLF.
    pub(super) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.read(|input, line| input.read_until(b'\n', line))?;
        let mut line = &self.line[..];
        if self.number == 1 {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        let text = line.strip_suffix(b"\n").map_or(line, |text| text.strip_suffix(b"\r").unwrap_or(text));
        Ok((!line.is_empty()).then_some(text))
    }

    /// All of the input as if it were one line, with every byte kept.
    pub(super) fn whole(&mut self) -> io::Result<Option<&[u8]>> {
        if self.number > 0 {
            return Ok(None);
        }
        self.read(|input, line| input.read_to_end(line))?;
        Ok(Some(&self.line))
    }

    /// Whether the next line can be had without waiting for input.
    pub(super) fn is_ready(&self) -> bool {
        self.input.buffer().contains(&b'\n')
    }

    fn read(
        &mut self,
        read: impl Fn(&mut io::Take<&mut BufReader<R>>, &mut Vec<u8>) -> io::Result<usize>,
    ) -> io::Result<()> {
        self.line.clear();
        self.number += 1;
        self.read_bytes +=
            read(&mut self.input.by_ref().take(LINE_MAX_BYTES as u64 + 1), &mut self.line)? as u64;
        match self.line.len() {
            ..=LINE_MAX_BYTES => Ok(()),
            _ => Err(io::Error::other(format!("it is longer than {} MiB", LINE_MAX_BYTES >> 20))),
        }
    }
}
