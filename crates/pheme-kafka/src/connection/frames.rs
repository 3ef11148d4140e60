//! Cuts the bytes of a socket into request frames.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use pheme_net::ReadHalf;
use tokio::io::AsyncReadExt;

use super::Login;
use super::pace::Pace;
use crate::api::{self, Api};
use crate::budget::Charge;
use crate::fault::Fault;
use crate::limits::{
    LOGIN_FRAME_MAX_BYTES, PACE_INTERVAL, PRODUCE_REQUEST_MAX_BYTES, UNCHARGED_MAX_BYTES,
    USUAL_FRAME_MAX_BYTES,
};
use crate::server::Node;

const LENGTH_BYTES: usize = 4;
/// The API key, the version and the correlation id, with which every request begins.
const PREFIX_BYTES: usize = 8;

/// One whole request, without its length.
pub(crate) struct Frame<'a> {
    pub(crate) api: &'static Api,
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
    /// Fills an allocation of its own.
    pub(crate) bytes: Bytes,
    pub(crate) charge: Charge<'a>,
}

pub(super) struct Frames<'a> {
    socket: ReadHalf<'a>,
    node: &'a Node,
    /// What has been read ahead. It has no spare capacity while the socket is silent.
    buffer: Vec<u8>,
    consumed_bytes: usize,
}

impl<'a> Frames<'a> {
    pub(super) fn new(socket: ReadHalf<'a>, node: &'a Node) -> Self {
        Self { socket, node, buffer: Vec::new(), consumed_bytes: 0 }
    }

    /// The next frame, or `None` if the client has closed its side. Not cancel-safe.
    pub(super) async fn next(&mut self, login: &Login) -> Result<Option<Frame<'a>>, Fault> {
        let Some(length) = self.take_length(PREFIX_BYTES).await? else { return Ok(None) };
        let mut prefix = self.peek(PREFIX_BYTES).await?;
        let (key, version, correlation_id) = (prefix.get_i16(), prefix.get_i16(), prefix.get_i32());
        let (position, api) = api::admit(key, version, length, login)?;

        // Nothing is allocated or charged for an announcement alone.
        let mut bytes = self.take(length.min(UNCHARGED_MAX_BYTES)).await?;
        let node = self.node;
        let budget = if length <= USUAL_FRAME_MAX_BYTES { &node.requests } else { &node.huge_requests };
        let mut charge = budget.charge();
        while bytes.len() < length {
            reserve(&mut charge, bytes.len(), length).await;
            self.extend(&mut bytes, &charge).await?;
        }

        self.node.metrics.count_request(position);
        self.node.metrics.received_bytes.inc_by((LENGTH_BYTES + length) as u64);
        Ok(Some(Frame { api, version, correlation_id, bytes: bytes.into(), charge }))
    }

    /// Like [`next`](Self::next), for a SASL token that comes without a header.
    pub(super) async fn next_token(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        match self.take_length(0).await? {
            Some(length) if length > LOGIN_FRAME_MAX_BYTES => Err(Fault::OversizedLogin(length)),
            Some(length) => self.take(length).await.map(Some),
            None => Ok(None),
        }
    }

    /// Resolves when the client has closed its side. What it sends meanwhile is kept for `next`.
    pub(super) async fn client_gone(&mut self) {
        while self.unread().len() < UNCHARGED_MAX_BYTES {
            if !matches!(poll_fn(|task| self.poll_read_ahead(task)).await, Ok(1..)) {
                return;
            }
        }
        // The socket now stays readable, so its closing is no event that can be waited for.
        while !self.socket.is_closed() {
            tokio::time::sleep(PACE_INTERVAL).await;
        }
    }

    /// Reads from the socket straight into `frame` until that is as long as has been charged for.
    async fn extend(&mut self, frame: &mut Vec<u8>, charge: &Charge<'_>) -> Result<(), Fault> {
        let length = charge.bytes();
        frame.reserve_exact(length - frame.len());
        let mut pace = Pace::default();
        poll_fn(|task| {
            while frame.len() < length {
                match poll_read(&mut self.socket, task, frame, length) {
                    Poll::Ready(Ok(bytes @ 1..)) => pace.moved(bytes),
                    Poll::Ready(_) => return Poll::Ready(Err(Fault::Truncated)),
                    Poll::Pending => {
                        ready!(pace.poll_too_slow(task, charge));
                        return Poll::Ready(Err(Fault::SlowRequest));
                    }
                }
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    async fn take_length(&mut self, min_bytes: usize) -> Result<Option<usize>, Fault> {
        if self.unread().is_empty() && poll_fn(|task| self.poll_read_ahead(task)).await? == 0 {
            return Ok(None);
        }
        let announced = self.peek(LENGTH_BYTES).await?.get_i32();
        let length = usize::try_from(announced)
            .ok()
            .filter(|length| (min_bytes..=PRODUCE_REQUEST_MAX_BYTES).contains(length))
            .ok_or(Fault::NotKafka(announced))?;
        self.consumed_bytes += LENGTH_BYTES;
        Ok(Some(length))
    }

    /// Like [`peek`](Self::peek), but consumes them.
    async fn take(&mut self, bytes: usize) -> Result<Vec<u8>, Fault> {
        let taken = self.peek(bytes).await?.to_vec();
        self.consumed_bytes += bytes;
        if self.unread().is_empty() {
            (self.buffer, self.consumed_bytes) = (Vec::new(), 0);
        }
        Ok(taken)
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed_bytes..]
    }

    /// The next `bytes` of a frame that has begun, of which there may be as many as are read ahead.
    async fn peek(&mut self, bytes: usize) -> Result<&[u8], Fault> {
        while self.unread().len() < bytes {
            if !matches!(poll_fn(|task| self.poll_read_ahead(task)).await, Ok(1..)) {
                return Err(Fault::Truncated);
            }
        }
        Ok(&self.unread()[..bytes])
    }

    fn poll_read_ahead(&mut self, task: &mut Context) -> Poll<io::Result<usize>> {
        self.buffer.drain(..std::mem::take(&mut self.consumed_bytes));
        if self.socket.poll_read_ready(task)?.is_ready() {
            self.buffer.reserve_exact(UNCHARGED_MAX_BYTES - self.buffer.len());
            let read = poll_read(&mut self.socket, task, &mut self.buffer, UNCHARGED_MAX_BYTES);
            if read.is_ready() {
                return read;
            }
        }
        self.buffer.shrink_to_fit();
        Poll::Pending
    }
}

/// Grows `charge` for the next stretch of a frame of `length`, in one of three ways.
///
/// - While half the budget is free, a usual frame is taken at its word, and so is never copied.
/// - Otherwise it gets twice what has arrived, so that an announcement costs others little.
/// - The last quarter goes only to whole frames. If all frames could grow by steps, they would fill the
///   budget while waiting for each other, and stalled ones would be found out only one at a time.
async fn reserve(charge: &mut Charge<'_>, arrived_bytes: usize, length: usize) {
    let (free_bytes, limit_bytes) = (charge.budget().free_bytes(), charge.budget().limit_bytes());
    let is_trusted = length <= USUAL_FRAME_MAX_BYTES && free_bytes >= limit_bytes / 2;
    let doubled = length.min(2 * arrived_bytes);
    let may_double = !is_trusted && free_bytes >= limit_bytes / 4 + doubled;
    if !(may_double && charge.try_grow_to(doubled)) {
        charge.grow_to(length).await;
    }
}

/// One read into the spare capacity of `buffer`, up to a length of `limit`. Unlike `try_read`, this
/// takes a short read to mean that the socket is dry, which saves the `recv` that would find out.
fn poll_read(
    socket: &mut ReadHalf<'_>,
    task: &mut Context,
    buffer: &mut Vec<u8>,
    limit: usize,
) -> Poll<io::Result<usize>> {
    let room_bytes = limit - buffer.len();
    pin!(socket.read_buf(&mut buffer.limit(room_bytes))).poll(task)
}
