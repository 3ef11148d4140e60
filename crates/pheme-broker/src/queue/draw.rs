//! A lease's work at one shard's leader: saying whether there is any, and choosing the messages.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::leader::{Spot, ends, propose, queue_reply};
use super::limits::LEASE_MAX_READS;
use super::sift::sift;
use super::state::{Answer, Draw, Granted, Lease, Order, Queue, Span};
use super::window::Window;
use super::{Leased, QueueError, QueueReply, Receipt};
use crate::broker::Core;
use crate::shard::Shard;
use crate::{Message, Offset, Once, Partition, Timestamp, Topic};

/// What a call asks of one shard.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Want {
    pub(super) max_messages: usize,
    pub(super) max_bytes: usize,
    pub(super) lease_ms: Option<u64>,
    pub(super) once: Option<Once>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outlook {
    /// At most this many can be leased. Some may turn out to have expired.
    Ready(usize),
    /// The call is a repeat of one that leased from this shard.
    Remembered,
}

fn count_ready(core: &Core, shard: &Shard, queue: &Queue, spot: &Spot, max: usize) -> usize {
    let mut count = 0;
    for (partition, end) in ends(core, shard, spot.first) {
        count += ((end - queue.unclaimed_from(partition.index())) as usize).min(max - count);
        count += queue.unclaimed_retries(partition.index(), max - count).len();
        if count == max {
            break;
        }
    }
    count
}

fn recall(core: &Core, shard: &Shard, once: Option<Once>) -> Option<QueueReply> {
    let reply = shard.replies.find(once?, core.options.clock.now())?;
    Some(reply.map_err(QueueError::from).and_then(queue_reply))
}

pub(super) async fn look(
    core: &Core,
    spot: &Spot,
    max: usize,
    once: Option<Once>,
) -> Result<Outlook, QueueError> {
    let (outlook, selects) = spot.inspect(core, |shard, queue, _| match recall(core, shard, once) {
        Some(reply) => (reply.map(|_| Outlook::Remembered), false),
        None => (Ok(Outlook::Ready(count_ready(core, shard, queue, spot, max))), queue.selects()),
    })?;
    if selects { Ok(Outlook::Ready(Box::pin(sift(core, spot, max)).await?.0)) } else { outlook }
}

/// Waits until messages are ready, and says how many, up to `max`. It changes nothing, so it can be dropped.
pub(super) async fn watch(core: &Core, spot: &Spot, max: usize) -> Result<usize, QueueError> {
    let (desk, selects) = spot.inspect(core, |_, queue, _| (queue.desk.clone(), queue.selects()))?;
    let _turn = desk.listening.lock().await;
    loop {
        let (count, is_same_queue, positions) = spot.inspect(core, |shard, queue, _| {
            let positions: Vec<_> =
                ends(core, shard, spot.first).map(|(partition, end)| (partition, Offset(end))).collect();
            (count_ready(core, shard, queue, spot, max), Arc::ptr_eq(&desk, &queue.desk), positions)
        })?;
        let (count, record_at) =
            if selects && count > 0 { Box::pin(sift(core, spot, max)).await? } else { (count, None) };
        if count > 0 || !is_same_queue {
            return Ok(count);
        }
        tokio::select! {
            biased;
            () = desk.news.notified() => {}
            () = core.wait_for_records(&positions) => {}
            () = sleep_until(record_at.unwrap_or_else(Instant::now)), if record_at.is_some() => {}
        }
    }
}

/// What a partition has to offer.
pub(super) struct Prospect {
    pub(super) partition: Partition,
    /// Each with the queue's own copy of it, if that has one.
    pub(super) retries: Vec<(i64, Option<Bytes>)>,
    pub(super) fresh: Span,
    /// Those of `fresh` before this are known not to be for the queue.
    pub(super) unsifted: i64,
}

pub(super) fn prospects(
    core: &Core,
    shard: &Shard,
    queue: &Queue,
    spot: &Spot,
    mut max_retries: usize,
) -> Vec<Prospect> {
    let prospect = |(partition, end): (Partition, i64)| {
        let retries = queue.unclaimed_retries(partition.index(), max_retries);
        max_retries -= retries.len();
        let retries =
            retries.into_iter().map(|offset| (offset, queue.body(partition.index(), offset))).collect();
        let start = queue.unclaimed_from(partition.index());
        let unsifted = queue.unsifted_from(partition.index(), start);
        Prospect { partition, retries, fresh: Span { start, end }, unsifted }
    };
    let has_any = |prospect: &Prospect| !prospect.retries.is_empty() || prospect.fresh.count() > 0;
    ends(core, shard, spot.first).map(prospect).filter(has_any).collect()
}

/// The messages that a lease has chosen so far.
struct Basket<'a> {
    core: &'a Core,
    queue: u64,
    key_filter: Option<Arc<str>>,
    want: Want,
    draws: Vec<Draw>,
    /// In the order of `draws`.
    messages: Vec<(i32, Message)>,
    bytes: usize,
    reads: usize,
}

impl Basket<'_> {
    fn is_full(&self) -> bool {
        self.messages.len() >= self.want.max_messages
            || self.bytes >= self.want.max_bytes
            || self.reads >= LEASE_MAX_READS + self.messages.len()
    }

    fn add(&mut self, partition: Partition, message: Message) {
        self.bytes += message.bytes();
        self.messages.push((partition.index(), message));
    }

    async fn add_retries(
        &mut self,
        Prospect { partition, retries, .. }: &Prospect,
    ) -> Result<(), QueueError> {
        if retries.is_empty() || self.is_full() {
            return Ok(());
        }
        let (core, id) = (self.core, (*partition, self.queue, true));
        let mut window = core.queues.read_ahead.take(id);
        let mut draw = Draw { partition: partition.index(), ..Draw::default() };
        for (offset, body) in retries {
            self.reads += usize::from(!window.covers(*offset));
            match window.get(core, *partition, *offset, body.as_ref()).await? {
                Some(message) => {
                    Span::push(&mut draw.again, *offset);
                    self.add(*partition, message);
                }
                None => Span::push(&mut draw.gone, *offset),
            }
            if self.is_full() {
                break;
            }
        }
        core.queues.read_ahead.keep(id, window);
        self.draws.push(draw);
        Ok(())
    }

    /// Returns whether the partition's turn goes on, which it does until it would need another read.
    async fn add_fresh(
        &mut self,
        &Prospect { partition, fresh, unsifted, .. }: &Prospect,
    ) -> Result<bool, QueueError> {
        let (core, id) = (self.core, (partition, self.queue, false));
        let mut window = core.queues.read_ahead.take(id).selecting(self.key_filter.clone());
        let was_covered = window.covers(unsifted);
        let (mut next, mut taken, mut reads) = (unsifted, Vec::new(), 0);
        while next < fresh.end && !self.is_full() {
            if !window.covers(next) {
                (reads, self.reads) = (reads + 1, self.reads + 1);
            }
            let live = window.seek(core, partition, next).await?;
            if live > next {
                next = live.min(fresh.end);
            } else if let Some(message) = window.pop() {
                Span::push(&mut taken, next);
                self.add(partition, message);
                next += 1;
            }
        }
        let goes_on = window.covers(next) && reads <= usize::from(!was_covered);
        core.queues.read_ahead.keep(id, window);
        let passed = Span { start: fresh.start, end: next };
        self.draws.push(Draw { partition: partition.index(), passed, fresh: taken, ..Draw::default() });
        Ok(goes_on)
    }

    /// Takes retries before new messages, and new ones from partition `turn` on.
    async fn fill(
        &mut self,
        prospects: &[Prospect],
        has_room: bool,
        turn: &mut i32,
    ) -> Result<(), QueueError> {
        for prospect in prospects {
            self.add_retries(prospect).await?;
        }
        let (last, first) = prospects.split_at(prospects.partition_point(|it| it.partition.index() < *turn));
        for prospect in first.iter().chain(last).filter(|prospect| prospect.fresh.count() > 0) {
            match has_room {
                false if self.draws.is_empty() => return Err(QueueError::Full),
                true if !self.is_full() => {
                    *turn = prospect.partition.index() + i32::from(!self.add_fresh(prospect).await?);
                }
                _ => break,
            }
        }
        Ok(())
    }
}

/// Leases what is ready, without waiting for more.
pub(super) async fn draw(core: &Core, spot: &Spot, want: Want) -> Result<Vec<Leased>, QueueError> {
    let desk = spot.inspect(core, |_, queue, _| queue.desk.clone())?;
    let mut turn = desk.choosing.lock().await;
    let ((queue, key_filter), term, recalled, prospects, has_room) =
        spot.inspect(core, |shard, queue, term| {
            let prospects = prospects(core, shard, queue, spot, want.max_messages);
            (
                (queue.number, queue.key_filter()),
                term,
                recall(core, shard, want.once),
                prospects,
                shard.queues.has_room(queue),
            )
        })?;
    if let Some(reply) = recalled {
        drop(turn);
        return read_again(core, spot, granted(reply)?).await;
    }
    let mut basket =
        Basket { core, queue, key_filter, want, draws: Vec::new(), messages: Vec::new(), bytes: 0, reads: 0 };
    basket.fill(&prospects, has_room, &mut turn).await?;
    let Basket { draws, messages, .. } = basket;
    if draws.is_empty() {
        return Ok(Vec::new());
    }
    // A token only has to differ from the others: whoever may settle a queue's messages may lease them too.
    let token = fastrand::u64(..);
    let claim = desk.claim(token, &draws);
    // A command that only skips must not become the call's remembered answer.
    let once = want.once.filter(|_| !messages.is_empty());
    let lease = Order::Lease(Lease { queue, token, lease_ms: want.lease_ms, draws });
    let reply = propose(core.shards.of(spot.first), lease, Bytes::new(), once, Some(term));
    // Commands are applied in the order proposed, so the next lease need not wait for this one's sync.
    drop(turn);
    let granted = granted(reply.await)?;
    drop(claim);
    if granted.token != token {
        return read_again(core, spot, granted).await;
    }
    let mut leased = Vec::with_capacity(messages.len());
    let mut chosen = messages.into_iter();
    for (receipt, attempt) in granted.each() {
        let found =
            chosen.find(|(index, message)| (*index, message.offset.0) == (receipt.partition, receipt.offset));
        leased.extend(found.map(|(_, message)| granted.leased(message, receipt, attempt)));
    }
    Ok(leased)
}

fn granted(reply: QueueReply) -> Result<Granted, QueueError> {
    match reply? {
        Answer::Granted(granted) => Ok(granted),
        _ => Err(crate::OnceError::Mismatch.into()),
    }
}

impl Granted {
    fn leased(&self, message: Message, receipt: Receipt, attempt: u32) -> Leased {
        Leased { message, receipt, attempt, until: Timestamp(self.until), lease_ms: self.lease_ms }
    }

    /// Each message's receipt and attempt.
    fn each(&self) -> impl Iterator<Item = (Receipt, u32)> {
        self.grants.iter().flat_map(|grant| {
            let receipt = |offset| Receipt { partition: grant.partition, token: self.token, offset };
            grant.span.offsets().map(move |offset| (receipt(offset), grant.attempt))
        })
    }
}

/// The messages of an earlier lease, as far as they are still there.
async fn read_again(core: &Core, spot: &Spot, granted: Granted) -> Result<Vec<Leased>, QueueError> {
    let (topic, wanted): (Option<Arc<Topic>>, Vec<_>) = spot.inspect(core, |shard, queue, _| {
        let with_body = |(receipt, attempt): (Receipt, _)| {
            (receipt, attempt, queue.body(receipt.partition, receipt.offset))
        };
        (shard.topic(queue.topic).cloned(), granted.each().map(with_body).collect())
    })?;
    let mut leased = Vec::new();
    for same in wanted.chunk_by(|one, other| one.0.partition == other.0.partition) {
        let partition = topic.as_ref().and_then(|topic| topic.partition(same[0].0.partition));
        let (partition, mut window) = (partition.ok_or(QueueError::UnknownTopic)?, Window::default());
        for &(receipt, attempt, ref body) in same {
            let message = window.get(core, partition, receipt.offset, body.as_ref()).await?;
            leased.extend(message.map(|message| granted.leased(message, receipt, attempt)));
        }
    }
    Ok(leased)
}
