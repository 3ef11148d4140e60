//! A connection's bytes in both directions. An idle one holds no buffer.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limits::READ_BYTES;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

pub(super) struct Socket<S> {
    stream: S,
    pub(super) input: Input,
    pub(super) output: Output,
}

#[derive(Default)]
pub(super) struct Input {
    bytes: Vec<u8>,
    consumed: usize,
}

#[derive(Default)]
pub(super) struct Output {
    pub(super) bytes: Vec<u8>,
    written: usize,
    /// The size of the replies among `bytes`, as against messages.
    pub(super) reply_bytes: usize,
    needs_flush: bool,
}

impl Input {
    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub(super) fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
        if self.consumed == self.bytes.len() {
            *self = Self::default();
        }
    }
}

impl Output {
    /// Adds a reply.
    #[inline]
    pub(super) fn reply(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.bytes.len();
        write(&mut self.bytes);
        self.reply_bytes += self.bytes.len() - before;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.bytes.is_empty() && !self.needs_flush
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream, input: Input::default(), output: Output::default() }
    }

    /// Reads once. The end of the stream is an error.
    pub(super) fn poll_read(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.stream).poll_read(task, &mut buffer))?;
            let Input { bytes, consumed } = &mut self.input;
            if *consumed > 0 {
                *bytes = [&bytes[std::mem::take(consumed)..], buffer.filled()].concat();
            } else {
                bytes.extend_from_slice(buffer.filled());
            }
            Poll::Ready(if buffer.filled().is_empty() {
                Err(io::ErrorKind::UnexpectedEof.into())
            } else {
                Ok(())
            })
        })
    }

    /// Ready once all has gone out.
    pub(super) fn poll_write(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let output = &mut self.output;
        while output.written < output.bytes.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(task, &output.bytes[output.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => output.written += bytes,
            }
        }
        *output = Output { needs_flush: true, ..Output::default() };
        ready!(Pin::new(&mut self.stream).poll_flush(task))?;
        output.needs_flush = false;
        Poll::Ready(Ok(()))
    }

    /// Sends what is left and closes. What the client still sends is read and dropped, since closing over unread
    /// bytes resets the connection and can take the last packet with it.
    pub(super) async fn finish(&mut self) -> io::Result<()> {
        std::future::poll_fn(|task| self.poll_write(task)).await?;
        std::future::poll_fn(|task| Pin::new(&mut self.stream).poll_shutdown(task)).await?;
        loop {
            self.input = Input::default();
            std::future::poll_fn(|task| self.poll_read(task)).await?;
        }
    }
}
