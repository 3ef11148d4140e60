//! The replies that a connection owes, in request order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use pheme_net::WriteHalf;

use super::outbox::Outbox;
use crate::api::{Queued, Reply};
use crate::fault::Fault;
use crate::limits::{PIPELINE_MAX_BYTES, PIPELINE_MAX_REQUESTS};
use crate::server::Node;

pub(super) struct Replies<'a> {
    /// Writes that await their sync. They come after everything in the outbox.
    pipeline: VecDeque<Queued<'a>>,
    pipeline_bytes: usize,
    outbox: Outbox<'a>,
}

impl<'a> Replies<'a> {
    pub(super) fn new(socket: WriteHalf<'a>, node: &'a Node) -> Self {
        Self { pipeline: VecDeque::new(), pipeline_bytes: 0, outbox: Outbox::new(socket, node) }
    }

    pub(super) fn push_queued(&mut self, queued: Queued<'a>) {
        self.pipeline_bytes += queued.weight_bytes;
        self.pipeline.push_back(queued);
    }

    pub(super) fn push(&mut self, reply: Reply<'a>) {
        debug_assert!(self.pipeline.is_empty(), "a reply would overtake earlier ones");
        self.outbox.push(reply);
    }

    /// Runs `work`, and sends replies whenever that has to wait.
    pub(super) async fn send_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let mut work = pin!(work);
        poll_fn(|task| {
            let outcome = work.as_mut().poll(task);
            if outcome.is_pending() {
                self.collect(task)?;
                self.outbox.send(task)?;
            }
            outcome.map(Ok)
        })
        .await
    }

    /// Sends what can be sent without waiting.
    pub(super) async fn send_ready(&mut self) -> Result<(), Fault> {
        poll_fn(|task| Poll::Ready(self.collect(task).and_then(|()| self.outbox.send(task)))).await
    }

    /// Waits until so little is owed that another request may be read.
    pub(super) async fn wait_for_room(&mut self) -> Result<(), Fault> {
        self.send_until(|replies| {
            replies.pipeline.len() < PIPELINE_MAX_REQUESTS
                && replies.pipeline_bytes < PIPELINE_MAX_BYTES
                && replies.outbox.has_room()
        })
        .await
    }

    /// Waits until the connection's writes have taken effect, so that its next request sees them.
    pub(super) async fn wait_for_earlier_writes(&mut self) -> Result<(), Fault> {
        self.send_until(|replies| replies.pipeline.is_empty()).await
    }

    /// Sends everything that is owed.
    pub(super) async fn finish(&mut self) -> Result<(), Fault> {
        self.send_until(|replies| replies.pipeline.is_empty() && replies.outbox.is_empty()).await
    }

    /// Does no more than `is_done` needs, so that replies gather into fewer writes.
    async fn send_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Fault> {
        poll_fn(|task| {
            if !is_done(self) {
                self.collect(task)?;
            }
            if !is_done(self) {
                self.outbox.send(task)?;
            }
            if is_done(self) { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Moves finished writes to the outbox, up to the first that is not finished.
    fn collect(&mut self, task: &mut Context) -> Result<(), Fault> {
        while let Some(first) = self.pipeline.front_mut() {
            let Poll::Ready(reply) = first.reply.as_mut().poll(task) else { return Ok(()) };
            self.pipeline_bytes -= first.weight_bytes;
            self.pipeline.pop_front();
            match reply {
                Ok(reply) => self.outbox.push(reply),
                Err(fault) => {
                    // The connection ends here: no later reply may take this one's place.
                    self.pipeline.clear();
                    self.pipeline_bytes = 0;
                    return Err(fault);
                }
            }
        }
        release_if_grown(&mut self.pipeline);
        Ok(())
    }
}

/// Keeps one burst from costing an idle connection memory for good.
pub(super) fn release_if_grown<T>(empty_queue: &mut VecDeque<T>) {
    if empty_queue.capacity() > 32 {
        *empty_queue = VecDeque::new();
    }
}
