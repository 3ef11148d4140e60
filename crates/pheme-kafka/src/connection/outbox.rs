//! Encoded replies on their way to the socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use pheme_net::WriteHalf;
use tokio::io::AsyncWrite;

use super::pace::Pace;
use super::replies::release_if_grown;
use crate::api::Reply;
use crate::budget::Charge;
use crate::fault::Fault;
use crate::limits::{UNCHARGED_MAX_BYTES, WRITE_MAX_SLICES};
use crate::server::Node;

pub(super) struct Outbox<'a> {
    socket: WriteHalf<'a>,
    node: &'a Node,
    pieces: VecDeque<Bytes>,
    unsent_bytes: usize,
    /// False while TLS may still hold some of what was written.
    is_flushed: bool,
    /// Came with a fetch reply that is among the pieces.
    fetch_charge: Option<Charge<'a>>,
    /// For other replies, taken only once the socket has refused them.
    backlog_charge: Charge<'a>,
    pace: Pace,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(socket: WriteHalf<'a>, node: &'a Node) -> Self {
        Self {
            socket,
            node,
            pieces: VecDeque::new(),
            unsent_bytes: 0,
            is_flushed: true,
            fetch_charge: None,
            backlog_charge: node.replies.charge(),
            pace: Pace::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.is_flushed
    }

    /// Whether it holds so little that the client may ask for more.
    pub(super) fn has_room(&self) -> bool {
        self.unsent_bytes <= UNCHARGED_MAX_BYTES && self.fetch_charge.is_none()
    }

    pub(super) fn push(&mut self, reply: Reply<'a>) {
        let Reply { mut encoded, insertions, charge, .. } = reply;
        let mut taken_bytes = 0;
        for (position, insertion) in insertions {
            self.push_piece(encoded.split_to(position - taken_bytes));
            self.push_piece(insertion);
            taken_bytes = position;
        }
        self.push_piece(encoded);
        if charge.is_some() {
            self.fetch_charge = charge;
        }
    }

    fn push_piece(&mut self, piece: Bytes) {
        if !piece.is_empty() {
            self.unsent_bytes += piece.len();
            self.pieces.push_back(piece);
        }
    }

    /// Writes as much as the socket takes, and has the task woken when it would take more.
    pub(super) fn send(&mut self, task: &mut Context) -> Result<(), Fault> {
        if self.is_empty() {
            return Ok(());
        }
        self.is_flushed = false;
        while !self.pieces.is_empty() {
            match self.poll_write(task)? {
                Poll::Ready(bytes) => self.advance(bytes),
                Poll::Pending => return self.hold(task),
            }
        }
        if Pin::new(&mut self.socket).poll_flush(task)?.is_pending() {
            return self.hold(task);
        }
        self.is_flushed = true;
        release_if_grown(&mut self.pieces);
        self.fetch_charge = None;
        self.backlog_charge.set(0);
        self.pace = Pace::default();
        Ok(())
    }

    fn poll_write(&mut self, task: &mut Context) -> Poll<io::Result<usize>> {
        let socket = Pin::new(&mut self.socket);
        let written = if self.pieces.len() == 1 {
            socket.poll_write(task, &self.pieces[0])
        } else {
            let slices: Vec<_> = self.pieces.iter().take(WRITE_MAX_SLICES).map(|p| IoSlice::new(p)).collect();
            socket.poll_write_vectored(task, &slices)
        };
        Poll::Ready(match ready!(written)? {
            0 => Err(io::ErrorKind::WriteZero.into()),
            bytes => Ok(bytes),
        })
    }

    fn advance(&mut self, mut bytes: usize) {
        self.unsent_bytes -= bytes;
        self.pace.moved(bytes);
        self.node.metrics.sent_bytes.inc_by(bytes as u64);
        while let Some(written) = self.pieces.pop_front_if(|piece| piece.len() <= bytes) {
            bytes -= written.len();
        }
        if let Some(piece) = self.pieces.front_mut() {
            piece.advance(bytes);
        }
    }

    /// Decides whether what the socket would not take may be kept.
    fn hold(&mut self, task: &mut Context) -> Result<(), Fault> {
        // These bytes exist already, so waiting for room would save nothing.
        let needs_more = self.unsent_bytes > self.backlog_charge.bytes().max(UNCHARGED_MAX_BYTES);
        if self.fetch_charge.is_none() && needs_more && !self.backlog_charge.try_grow_to(self.unsent_bytes) {
            return Err(Fault::SlowReply);
        }
        match self.pace.poll_too_slow(task, self.fetch_charge.as_ref().unwrap_or(&self.backlog_charge)) {
            Poll::Ready(()) => Err(Fault::SlowReply),
            Poll::Pending => Ok(()),
        }
    }
}
