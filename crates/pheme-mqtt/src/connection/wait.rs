//! What a connection does while it waits: writing, reading and keeping time.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep};

use super::socket::Socket;
use super::{Client, End, Times, settled};
use crate::limits::{REPLIES_MAX_BYTES, SAVE_INTERVAL, WRITE_BYTES};
use crate::packet::Reason;
use crate::state::Change;

impl Client {
    /// Acknowledges, writes and reads as far as it can, and says whether that leaves more to do.
    pub(super) fn poll_socket<S: AsyncRead + AsyncWrite + Unpin>(
        &mut self,
        task: &mut Context<'_>,
        socket: &mut Socket<S>,
        times: &mut Times,
    ) -> Result<bool, End> {
        if let Poll::Ready(drained) = self.poll_drained(task, &mut socket.output) {
            drained?;
        }
        let was_full = socket.output.bytes.len() >= WRITE_BYTES;
        let written = if socket.output.is_idle() { Poll::Pending } else { socket.poll_write(task) };
        let has_room = was_full && socket.output.bytes.is_empty();
        if !self.inbound.has_room() {
            times.last_heard = Instant::now();
        }
        // A client that has gone may have left packets to read, a DISCONNECT among them.
        let is_broken = matches!(written, Poll::Ready(Err(_)));
        let may_read =
            is_broken || (self.inbound.has_room() && socket.output.reply_bytes < REPLIES_MAX_BYTES);
        match if may_read { socket.poll_read(task) } else { Poll::Pending } {
            Poll::Ready(Ok(())) => {
                times.last_heard = Instant::now();
                Ok(true)
            }
            Poll::Pending if !is_broken => Ok(has_room),
            _ => Err(End::Lost),
        }
    }

    /// Does what has fallen due, sets the timer for the rest, and says whether a fetch may be tried again.
    pub(super) fn poll_timer(
        &mut self,
        task: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
        times: &mut Times,
    ) -> Result<bool, End> {
        if self.outbound.is_dirty && times.save_at.is_none() {
            times.save_at = Some(Instant::now() + SAVE_INTERVAL);
        }
        let silent_at = (!self.keep_alive.is_zero()).then(|| times.last_heard + self.keep_alive);
        let late_at = times.large_packet.as_ref().map(|large| large.1);
        let retry_at = self.outbound.errands.as_ref().and_then(|errands| errands.retry_at);
        let Some(next) = [silent_at, late_at, times.save_at, retry_at].into_iter().flatten().min() else {
            return Ok(false);
        };
        // A timer that rings early costs less than one that is moved with every packet.
        if next < timer.deadline() || timer.is_elapsed() {
            timer.as_mut().reset(next);
        }
        if timer.poll(task).is_pending() {
            return Ok(false);
        }
        let has_come = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        if has_come(silent_at) {
            return Err(Reason::KEEP_ALIVE_TIMEOUT
                .because("nothing came for one and a half times the keep-alive")
                .into());
        }
        if has_come(late_at) {
            return Err(Reason::QUOTA_EXCEEDED.because("a large packet took too long to arrive").into());
        }
        if has_come(times.save_at) {
            times.save_at = None;
            let saving = self.seat.propose(Change::Save(self.outbound.progress(self.is_persistent)));
            self.inbound.watch(saving.map(|reply| settled(reply).map(drop)).boxed());
        }
        if let Some(errands) = self.outbound.errands.as_mut().filter(|_| has_come(retry_at)) {
            errands.retry_at = None;
        }
        Ok(true)
    }
}
