//! The one client for HTTP, Redis and bare Kafka requests, so that each server meets the same small load on
//! the cores that it shares with the client: one thread, and a write and a read for each request.

pub(crate) mod framing;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use self::framing::Framing;
use crate::interrupt;
use crate::limits::{PATIENCE, REPLY_MAX_BYTES};
use crate::measure::Extent;

const FIRST_BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Connection {
    stream: TcpStream,
    pub(crate) framing: Framing,
    buffer: Vec<u8>,
    /// What has been received, and not yet handed over.
    unread: Range<usize>,
}

impl Connection {
    pub(crate) fn open(address: &str, framing: Framing) -> Result<Self> {
        let stream = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, framing, buffer: vec![0; FIRST_BUFFER_BYTES], unread: 0..0 })
    }

    /// Sends `request`, and waits for the content of its reply.
    pub(crate) fn call(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.stream.write_all(request)?;
        self.receive()
    }

    pub(crate) fn receive(&mut self) -> Result<&[u8]> {
        loop {
            interrupt::check()?;
            match self.take_reply()? {
                Some(content) => return Ok(&self.buffer[content]),
                None => self.read_some()?,
            }
        }
    }

    fn read_some(&mut self) -> Result<()> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end == self.buffer.len() {
            ensure!(self.buffer.len() < REPLY_MAX_BYTES, "a reply is over {REPLY_MAX_BYTES} bytes long");
            self.buffer.resize(2 * self.buffer.len(), 0);
        }
        let count =
            self.stream.read(&mut self.buffer[self.unread.end..]).context("the server sent nothing")?;
        ensure!(count > 0, "the server closed the connection");
        self.unread.end += count;
        Ok(())
    }

    fn take_reply(&mut self) -> Result<Option<Range<usize>>> {
        let start = self.unread.start;
        let Some(frame) = (self.framing)(&self.buffer[self.unread.clone()])? else { return Ok(None) };
        self.unread.start += frame.bytes;
        Ok(Some(start + frame.content.start..start + frame.content.end))
    }
}

/// Keeps one request in flight on each connection, until `next` has none for any of them.
///
/// `next` is given a connection's index and, except at first, the content of its reply. It writes the
/// following request, or nothing if that connection is done.
pub(crate) fn converse(
    connections: &mut [Connection],
    mut next: impl FnMut(usize, Option<&[u8]>, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut request = Vec::new();
    let mut go_on = |index, connection: &mut Connection, content: Option<Range<usize>>| -> Result<bool> {
        request.clear();
        next(index, content.map(|content| &connection.buffer[content]), &mut request)?;
        connection.stream.write_all(&request)?;
        Ok(!request.is_empty())
    };
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let mut in_flight = 0;
    for (index, connection) in connections.iter_mut().enumerate() {
        epoll.add(&connection.stream, EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?;
        in_flight += usize::from(go_on(index, connection, None)?);
    }
    let mut events = vec![EpollEvent::empty(); connections.len()];
    while in_flight > 0 {
        interrupt::check()?;
        let ready = match epoll.wait(&mut events, EpollTimeout::try_from(PATIENCE)?) {
            Err(Errno::EINTR) => continue,
            ready => ready?,
        };
        ensure!(ready > 0, "the server has not answered for {PATIENCE:?}");
        for index in events[..ready].iter().map(|event| event.data() as usize) {
            let connection = &mut connections[index];
            connection.read_some()?;
            if let Some(content) = connection.take_reply()? {
                in_flight -= usize::from(!go_on(index, connection, Some(content))?);
            }
        }
    }
    Ok(())
}

/// What [`drive`] achieved.
pub(crate) struct Driven {
    pub(crate) messages: u64,
    /// One for each request.
    pub(crate) latencies: Vec<Duration>,
}

/// Sends requests of up to `batch` messages until `extent` is over. `write` makes a request of so many
/// messages, and `check` judges the reply to one.
pub(crate) fn drive(
    connections: &mut [Connection],
    extent: Extent,
    batch: u64,
    mut write: impl FnMut(u64, &mut Vec<u8>),
    mut check: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<Driven> {
    let (started, mut driven) = (Instant::now(), Driven { messages: 0, latencies: Vec::new() });
    let mut in_flight = vec![(started, 0); connections.len()];
    converse(connections, |index, reply, request| {
        let now = Instant::now();
        if let Some(reply) = reply {
            let (sent_at, count) = in_flight[index];
            driven.latencies.push(now - sent_at);
            check(count, reply)?;
        }
        if !extent.is_over(started, driven.messages) {
            let count = batch.min(extent.remaining(driven.messages));
            write(count, request);
            in_flight[index] = (now, count);
            driven.messages += count;
        }
        Ok(())
    })?;
    Ok(driven)
}
