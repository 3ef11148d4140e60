//! Where each protocol's reply ends, and whether it is a refusal.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use memchr::memchr;

use crate::note::read_digits;

/// Finds the reply that some bytes start with, if it is all there.
pub(crate) type Framing = fn(&[u8]) -> Result<Option<Frame>>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) bytes: usize,
    pub(crate) content: Range<usize>,
}

impl Frame {
    /// Content of `length` bytes at `start`, with `trailer` more after it.
    fn within(received: &[u8], start: usize, length: usize, trailer: usize) -> Option<Self> {
        let end = start.saturating_add(length);
        (end.saturating_add(trailer) <= received.len())
            .then(|| Self { bytes: end + trailer, content: start..end })
    }
}

/// The line at `start` without its end, and where the next begins.
fn line(received: &[u8], start: usize) -> Option<(&[u8], usize)> {
    let end = start + memchr(b'\n', received.get(start..)?)?;
    Some((received[start..end].trim_ascii_end(), end + 1))
}

/// An HTTP response's body. A chunked response counts as empty, and [`http_chunk`] finds what follows.
pub(crate) fn http(received: &[u8]) -> Result<Option<Frame>> {
    const LENGTH: &[u8] = b"content-length:";
    let Some((status, mut start)) = line(received, 0) else { return Ok(None) };
    let mut length = 0;
    loop {
        let Some((header, next)) = line(received, start) else { return Ok(None) };
        start = next;
        match header.split_at_checked(LENGTH.len()) {
            Some((name, value)) if name.eq_ignore_ascii_case(LENGTH) => {
                length = read_digits(value.trim_ascii()).context("a reply's length is no number")? as usize;
            }
            _ if header.is_empty() => break,
            _ => {}
        }
    }
    let Some(frame) = Frame::within(received, start, length, 0) else { return Ok(None) };
    let text = String::from_utf8_lossy;
    ensure!(
        status.starts_with(b"HTTP/1.1 2"),
        "the server answered {:?}: {:?}",
        text(status),
        text(&received[frame.content])
    );
    Ok(Some(frame))
}

pub(crate) fn http_chunk(received: &[u8]) -> Result<Option<Frame>> {
    let Some((size, start)) = line(received, 0) else { return Ok(None) };
    let length = usize::from_str_radix(str::from_utf8(size)?, 16).context("a chunk's size is no number")?;
    ensure!(length > 0, "the server ended the stream");
    Ok(Frame::within(received, start, length, 2))
}

pub(crate) fn kafka(received: &[u8]) -> Result<Option<Frame>> {
    let length = received.first_chunk().map(|&length| u32::from_be_bytes(length) as usize);
    Ok(length.and_then(|length| Frame::within(received, 4, length, 0)))
}

/// A Redis reply: the text of a string or a number, or an array's elements, which are framed in turn.
pub(crate) fn redis(received: &[u8]) -> Result<Option<Frame>> {
    let Some((head, start)) = line(received, 0) else { return Ok(None) };
    let count = |digits| read_digits(digits).context("Redis answered nil, or with no length");
    match head {
        [b'+' | b':', ..] => Ok(Some(Frame { bytes: start, content: 1..head.len() })),
        [b'$', length @ ..] => Ok(Frame::within(received, start, count(length)? as usize, 2)),
        [b'*', elements @ ..] => {
            let mut end = start;
            for _ in 0..count(elements)? {
                let Some(element) = redis(&received[end..])? else { return Ok(None) };
                end += element.bytes;
            }
            Ok(Some(Frame { bytes: end, content: start..end }))
        }
        _ => bail!("Redis answered {:?}", String::from_utf8_lossy(head)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_found_once_it_is_all_there() {
        let cases: [(Framing, &str, &str); 7] = [
            (http, "HTTP/1.1 200 OK\r\nContent-Length: 3\r\nvary: x\r\n\r\na\nb", "a\nb"),
            (http, "HTTP/1.1 204 No Content\r\n\r\n", ""),
            (http_chunk, "a\r\n0123456789\r\n", "0123456789"),
            (kafka, "\0\0\0\x02ab", "ab"),
            (redis, ":64\r\n", "64"),
            (redis, "$3\r\na\nb\r\n", "a\nb"),
            (redis, "*2\r\n$1\r\na\r\n:1\r\n", "$1\r\na\r\n:1\r\n"),
        ];
        for (framing, reply, content) in cases {
            assert!(
                (0..reply.len()).all(|end| framing(&reply.as_bytes()[..end]).unwrap().is_none()),
                "{reply:?}"
            );
            let frame = framing(reply.repeat(2).as_bytes()).unwrap().unwrap();
            assert_eq!((frame.bytes, &reply[frame.content]), (reply.len(), content));
        }
    }

    #[test]
    fn a_refusal_is_an_error_with_its_reason() {
        let refusal = http(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 4\r\n\r\nbusy");
        assert!(refusal.unwrap_err().to_string().contains("busy"));
        assert!(redis(b"-LOADING wait\r\n").unwrap_err().to_string().contains("LOADING"));
    }
}
