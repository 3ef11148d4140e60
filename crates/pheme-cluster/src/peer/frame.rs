//! Frames: a length, a call number and a message.
//!
//! A request's message begins with the lengths of its commands' bodies, which follow the frame as they
//! are. So a body goes from its own buffer into TLS, and out of TLS into a buffer of just its size.

use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::{Answer, Request};
use crate::limits::MESSAGE_MAX_BYTES;

const LENGTH_BYTES: usize = 4;
const NUMBER_BYTES: usize = 8;
/// The most pieces in one write, each of which TLS looks at for every record.
const WRITE_PIECES_MAX: usize = 1024;

pub(super) struct Frame {
    head: Vec<u8>,
    bodies: Vec<Bytes>,
}

impl Frame {
    pub(super) fn new(number: u64, message: &impl Serialize) -> Self {
        let encode = || {
            let bytes = NUMBER_BYTES + postcard::experimental::serialized_size(message)?;
            let mut head = Vec::with_capacity(LENGTH_BYTES + bytes);
            head.put_u32(bytes as u32);
            head.put_u64(number);
            postcard::to_io(message, head)
        };
        Self { head: encode().expect("messages can be encoded"), bodies: Vec::new() }
    }

    pub(super) fn of_request(number: u64, request: &Request) -> Self {
        let bodies = request.bodies();
        let lengths: Vec<_> = bodies.iter().map(Bytes::len).collect();
        Self { head: Self::new(number, &(lengths, request)).head, bodies }
    }

    fn pieces(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let bodies = self.bodies.iter().filter(|body| !body.is_empty()).map(|body| IoSlice::new(body));
        std::iter::once(IoSlice::new(&self.head)).chain(bodies)
    }
}

pub(super) fn decode<T: Answer>(message: &[u8]) -> io::Result<T> {
    postcard::from_bytes(message).map_err(io::Error::other)
}

/// A read that is cancelled leaves it in the middle of a frame.
pub(super) struct Reader<R>(pub(super) R);

impl<R: AsyncRead + Unpin> Reader<R> {
    /// The next frame's number and message.
    pub(super) async fn next(&mut self) -> io::Result<(u64, Bytes)> {
        let bytes = self.0.read_u32().await?;
        let mut frame = self.take(bytes as usize).await?;
        Ok((frame.try_get_u64()?, frame))
    }

    pub(super) async fn next_request(&mut self) -> io::Result<(u64, Request)> {
        let (number, message) = self.next().await?;
        let (lengths, mut request): (Vec<usize>, Request) = decode(&message)?;
        let mut commands = request.commands_mut();
        if commands.len() != lengths.len() {
            return Err(io::Error::other("a request's bodies do not match its commands"));
        }
        for (command, bytes) in commands.iter_mut().zip(lengths) {
            command.body = self.take(bytes).await?;
        }
        Ok((number, request))
    }

    async fn take(&mut self, bytes: usize) -> io::Result<Bytes> {
        if bytes > MESSAGE_MAX_BYTES {
            return Err(io::Error::other("a message is too large"));
        }
        let mut buffer = Vec::with_capacity(bytes).limit(bytes);
        while buffer.has_remaining_mut() {
            if self.0.read_buf(&mut buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(buffer.into_inner().into())
    }
}

pub(super) struct Writer<W>(pub(super) W);

impl<W: AsyncWrite + Unpin> Writer<W> {
    /// Sends frames as they come, those that come together in one write.
    pub(super) async fn send_all(mut self, mut frames: mpsc::UnboundedReceiver<Frame>) -> io::Result<()> {
        let mut gathered = Vec::new();
        while frames.recv_many(&mut gathered, WRITE_PIECES_MAX).await > 0 {
            self.send(&gathered).await?;
            gathered.clear();
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, frames: &[Frame]) -> io::Result<()> {
        let mut pieces: Vec<_> = frames.iter().flat_map(Frame::pieces).collect();
        let mut unsent = &mut pieces[..];
        while !unsent.is_empty() {
            match self.0.write_vectored(&unsent[..unsent.len().min(WRITE_PIECES_MAX)]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                bytes => IoSlice::advance_slices(&mut unsent, bytes),
            }
        }
        self.0.flush().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::Command;

    fn proposal(sizes: impl Iterator<Item = usize>) -> Request {
        let command = |bytes| Command { head: "head".into(), body: vec![bytes as u8; bytes].into() };
        Request::Propose { group: 1, commands: sizes.map(command).collect() }
    }

    #[tokio::test]
    async fn bodies_arrive_whole_and_each_in_a_buffer_of_its_own_size() {
        let requests =
            [proposal([0, 300_000, 1, 0].into_iter()), Request::Ask(Bytes::new()), proposal(0..1500)];
        let frames: Vec<_> =
            (0..).zip(&requests).map(|(number, sent)| Frame::of_request(number, sent)).collect();
        assert!(frames[0].head.len() < 100, "a body was copied into the message");
        let (near, far) = tokio::io::duplex(1000);
        tokio::spawn(async move { Writer(near).send(&frames).await });

        let mut reader = Reader(far);
        for (number, sent) in (0..).zip(&requests) {
            let (found_number, found) = reader.next_request().await.unwrap();
            let bodies = found.bodies();
            drop(found);
            assert!(found_number == number && bodies == sent.bodies());
            for body in bodies.into_iter().filter(|body| !body.is_empty()) {
                assert_eq!(body.len(), body.try_into_mut().unwrap().capacity());
            }
        }
    }

    #[tokio::test]
    async fn a_request_that_ends_within_a_body_is_an_error() {
        let mut sent = Vec::new();
        Writer(&mut sent).send(&[Frame::of_request(1, &proposal(9..10))]).await.unwrap();

        assert!(Reader(&sent[..]).next_request().await.is_ok());
        assert!(Reader(&sent[..sent.len() - 1]).next_request().await.is_err());
    }
}
