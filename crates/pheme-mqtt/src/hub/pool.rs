//! Putting the lone messages of many connections in one batch.
//!
//! A device sends one small message at a time. A batch for each would cost more than the message, on disk too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use pheme_broker::batch::{Builder, Compression};
use pheme_broker::{Partition, PublishError, Topic};
use tokio::sync::Notify;

use super::Hub;
use crate::limits::POOLED_BATCH_MAX_BYTES;

#[derive(Default)]
pub(crate) struct Pool {
    open: Mutex<BTreeMap<Partition, Open>>,
    bell: Notify,
}

struct Open {
    topic: Arc<Topic>,
    batch: Builder,
    ticket: Ticket,
}

/// How a pooled batch fares. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Ticket(Arc<Mutex<Fate>>);

#[derive(Default)]
struct Fate {
    is_queued: bool,
    outcome: Option<Result<(), PublishError>>,
    awaiting_queue: Vec<Waker>,
    awaiting_outcome: Vec<Waker>,
}

impl Ticket {
    /// Ready once a later publish cannot overtake the batch.
    pub(crate) fn poll_queued(&self, task: &Context<'_>) -> Poll<()> {
        let mut fate = self.0.lock();
        if fate.is_queued {
            return Poll::Ready(());
        }
        fate.awaiting_queue.push(task.waker().clone());
        Poll::Pending
    }

    /// A task's waker does not change, so it is left only once, which `is_waiting` notes.
    pub(crate) fn poll_outcome(
        &self,
        task: &Context<'_>,
        is_waiting: &mut bool,
    ) -> Poll<Result<(), PublishError>> {
        let mut fate = self.0.lock();
        if fate.outcome.is_none() && !std::mem::replace(is_waiting, true) {
            fate.awaiting_outcome.push(task.waker().clone());
        }
        fate.outcome.clone().map_or(Poll::Pending, Poll::Ready)
    }

    fn note_queued(&self) {
        let mut fate = self.0.lock();
        fate.is_queued = true;
        fate.awaiting_queue.drain(..).for_each(Waker::wake);
    }

    fn settle(&self, outcome: Result<(), PublishError>) {
        let mut fate = self.0.lock();
        fate.outcome = Some(outcome);
        fate.awaiting_outcome.drain(..).for_each(Waker::wake);
    }
}

impl Pool {
    /// Has `push` add a record of at most `bytes` to the partition's next batch, unless that is full.
    #[inline]
    pub(crate) fn add(
        &self,
        topic: &Arc<Topic>,
        partition: Partition,
        bytes: usize,
        push: impl FnOnce(&mut Builder),
    ) -> Option<Ticket> {
        let max_bytes = POOLED_BATCH_MAX_BYTES
            .min(topic.config.max_batch_bytes())
            .checked_sub(bytes)
            .filter(|&left| left >= bytes)?;
        let mut open = self.open.lock();
        let Open { batch, ticket, .. } = open.entry(partition).or_insert_with(|| {
            self.bell.notify_one();
            Open {
                topic: topic.clone(),
                batch: Builder::with_capacity(Compression::None, bytes),
                ticket: Ticket::default(),
            }
        });
        if batch.bytes() > max_bytes {
            return None;
        }
        push(batch);
        Some(ticket.clone())
    }
}

/// It runs after the connections that were ready with the first to add, so there is no timer.
pub(super) async fn keep_publishing(hub: Arc<Hub>) {
    let mut unsynced = FuturesUnordered::new();
    loop {
        while_settling(&mut unsynced, hub.pool.bell.notified()).await;
        let open = std::mem::take(&mut *hub.pool.open.lock());
        for (partition, Open { topic, batch, ticket }) in open {
            let publishing = hub.broker.publish(&topic, partition, batch.finish());
            let queued = while_settling(&mut unsynced, publishing).await;
            ticket.note_queued();
            unsynced.push(async move { ticket.settle(async { queued?.await.map(drop) }.await) });
        }
    }
}

/// Batches that are synced are acknowledged even while another waits for room.
async fn while_settling<T>(unsynced: &mut FuturesUnordered<impl Future>, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            biased;
            Some(_) = unsynced.next() => {}
            outcome = &mut work => return outcome,
        }
    }
}
