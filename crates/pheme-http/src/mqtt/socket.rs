//! A WebSocket as a stream of bytes. It holds a buffer only while a write stands still.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::frame::{CloseFrame, Frame, FrameHeader};

use super::frames::{Decoder, HEADER_MAX_BYTES};
use crate::limits::MQTT_FRAME_MAX_BYTES;

/// One task must do both its reading and its writing, since a read answers pings.
pub(super) struct Socket<Inner> {
    inner: Inner,
    decoder: Decoder,
    /// The rest of a frame that has been begun.
    unsent: Bytes,
    /// Whether a pong is on its way, which no write may come to flush.
    is_answering: bool,
    is_shut: bool,
}

impl<Inner: AsyncRead + AsyncWrite + Unpin> Socket<Inner> {
    pub(super) fn new(inner: Inner) -> Self {
        Self { inner, decoder: Decoder::default(), unsent: Bytes::new(), is_answering: false, is_shut: false }
    }

    /// Ready once a new frame may begin.
    fn poll_between_frames(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while !self.unsent.is_empty() {
                match ready!(Pin::new(&mut self.inner).poll_write(task, &self.unsent))? {
                    0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                    bytes => self.unsent.advance(bytes),
                }
            }
            self.unsent = Bytes::new();
            let Some(ping) = self.decoder.ping.take() else { return Poll::Ready(Ok(())) };
            self.unsent = encode(Frame::pong(ping));
        }
    }
}

fn encode(frame: Frame) -> Bytes {
    let mut bytes = Vec::new();
    frame.format(&mut bytes).expect("a vector takes any frame");
    bytes.into()
}

impl<Inner: AsyncRead + AsyncWrite + Unpin> AsyncRead for Socket<Inner> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        loop {
            if self.is_answering {
                // If the client has gone, what it sent before is still to be read.
                self.is_answering = self.as_mut().poll_flush(task).is_pending();
            }
            if buffer.filled().len() > start || (self.decoder.end.is_some() && !self.is_shut) {
                return Poll::Ready(Ok(()));
            }
            ready!(Pin::new(&mut self.inner).poll_read(task, buffer))?;
            if buffer.filled().len() == start {
                return Poll::Ready(Ok(()));
            }
            // After the close, input is read only to be dropped.
            let kept = if self.is_shut { 0 } else { self.decoder.decode(&mut buffer.filled_mut()[start..]) };
            buffer.set_filled(start + kept);
            self.is_answering |= self.decoder.ping.is_some();
        }
    }
}

impl<Inner: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Socket<Inner> {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_between_frames(task))?;
        let payload = &bytes[..bytes.len().min(MQTT_FRAME_MAX_BYTES)];
        let (mut room, length) = ([0; HEADER_MAX_BYTES], payload.len() as u64);
        let header = FrameHeader { opcode: OpCode::Data(Data::Binary), ..FrameHeader::default() };
        header.format(length, &mut &mut room[..]).expect("there is room for any header");
        let header = &room[..header.len(length)];

        let parts = [IoSlice::new(header), IoSlice::new(payload)];
        let written = ready!(Pin::new(&mut self.inner).poll_write_vectored(task, &parts))?;
        let mut rest = header.chain(payload);
        rest.advance(written);
        if rest.has_remaining() {
            self.unsent = rest.copy_to_bytes(rest.remaining());
        }
        Poll::Ready(Ok(payload.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_between_frames(task))?;
        Pin::new(&mut self.inner).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_shut {
            ready!(self.poll_between_frames(task))?;
            let code = self.decoder.end.unwrap_or(CloseCode::Normal);
            let reason = if code == CloseCode::Unsupported { "MQTT goes in binary frames" } else { "" };
            self.unsent = encode(Frame::close(Some(CloseFrame { code, reason: reason.into() })));
            self.is_shut = true;
        }
        ready!(self.as_mut().poll_flush(task))?;
        Pin::new(&mut self.inner).poll_shutdown(task)
    }
}
