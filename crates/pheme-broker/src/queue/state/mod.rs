//! The part of a shard's replicated state that holds its work queues.

mod command;
mod dead;
mod lane;
mod leases;
mod roster;
mod saved;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::Step;
use tokio::sync::Notify;

pub(crate) use self::command::*;
pub use self::command::{Position, Selection};
pub(crate) use self::lane::{Failure, Lane, LaneId, Letter, Run, Stage, Tally};
pub(crate) use self::saved::QueueSnapshot;
use super::claims::Desk;
use super::limits::{QUEUE_MAX_UNFINISHED, UNFINISHED_MAX_BYTES};
use super::{Counts, QueueError, private};
use crate::shard::Shard;
use crate::{Offset, TopicId};

/// One queue's share of a shard.
#[derive(Clone)]
pub(crate) struct Queue {
    /// The shard never gives this to another queue.
    pub(crate) number: u64,
    pub(crate) topic: TopicId,
    pub(crate) definition: Definition,
    /// A partition without one is at offset 0. Shared with a checkpoint in progress, and copied only if
    /// changed meanwhile.
    pub(crate) lanes: BTreeMap<i32, Arc<Lane>>,
    /// This node's own, and no part of a snapshot.
    pub(crate) desk: Arc<Desk>,
}

impl Queue {
    pub(crate) fn next(&self, partition: i32) -> i64 {
        self.lanes.get(&partition).map_or(0, |lane| lane.next)
    }

    /// The first offset of a partition that it has not finished with.
    pub(crate) fn first_owed(&self, partition: i32) -> i64 {
        self.lanes.get(&partition).map_or(0, |lane| lane.first_owed())
    }

    /// Whether it is for only some of the topic's messages.
    pub(crate) fn selects(&self) -> bool {
        self.definition.selection.is_some()
    }

    pub(crate) fn key_filter(&self) -> Option<Arc<str>> {
        self.definition.selection.as_ref().map(|selection| selection.key_filter.as_str().into())
    }

    /// The queue's own copy of a message, if it has one.
    pub(crate) fn body(&self, partition: i32, offset: i64) -> Option<Bytes> {
        self.lanes.get(&partition)?.run_at(offset)?.body.clone()
    }

    /// The messages in runs.
    pub(crate) fn unfinished(&self) -> Counts {
        self.lanes.values().map(|lane| lane.counts).sum()
    }

    /// A partition's lane, which is made if the queue has none there yet.
    fn open_lane(&mut self, partition: i32) -> &mut Lane {
        let unopened = || Arc::new(Lane::new((self.number, partition), 0));
        Arc::make_mut(self.lanes.entry(partition).or_insert_with(unopened))
    }

    fn lane_mut(&mut self, partition: i32) -> Option<&mut Lane> {
        self.lanes.get_mut(&partition).map(Arc::make_mut)
    }
}

/// A topic's queues.
#[derive(Clone, Default)]
struct Roster {
    version: u64,
    numbers: BTreeMap<String, u64>,
}

/// Wakes this node's background tasks for the shard.
#[derive(Default)]
pub(crate) struct Alarms {
    /// The first deadline is earlier than it was.
    pub(crate) timer: Notify,
    /// There may be something to take to another shard.
    pub(crate) courier: Notify,
}

#[derive(Clone, Default)]
pub(crate) struct QueueStore {
    rosters: BTreeMap<TopicId, Arc<Roster>>,
    /// The topics at home here whose other shards may not have the latest roster.
    pub(crate) unannounced: BTreeSet<TopicId>,
    queues: BTreeMap<u64, Arc<Queue>>,
    /// Numbers queues and shipments.
    last_number: u64,
    /// At most one for each destination shard, which therefore need remember only the last.
    pub(crate) outgoing: BTreeMap<u32, Shipment>,
    /// The last from each origin shard.
    incoming: BTreeMap<u32, Delivery>,
    pub(crate) tally: Tally,
    pub(crate) alarms: Arc<Alarms>,
}

impl QueueStore {
    /// A topic's queues, in order of name.
    pub(crate) fn of_topic(&self, topic: TopicId) -> impl Iterator<Item = &Queue> {
        let numbers = self.rosters.get(&topic).into_iter().flat_map(|roster| roster.numbers.values());
        numbers.map(|number| &*self.queues[number])
    }

    /// A topic's private queues, each with the number that its maker gave it.
    pub(crate) fn private(&self, topic: TopicId) -> impl Iterator<Item = (u64, &Queue)> {
        self.of_topic(topic).filter_map(|queue| Some((private::number_of(&queue.definition.name)?, queue)))
    }

    pub(crate) fn named(&self, topic: TopicId, name: &str) -> Result<&Queue, QueueError> {
        let number = self.rosters.get(&topic).and_then(|roster| roster.numbers.get(name));
        self.numbered(*number.ok_or(QueueError::UnknownQueue)?)
    }

    pub(crate) fn numbered(&self, number: u64) -> Result<&Queue, QueueError> {
        self.queues.get(&number).map(|queue| &**queue).ok_or(QueueError::UnknownQueue)
    }

    fn number_at(&self, address: &Address) -> Result<u64, QueueError> {
        self.named(address.target.topic_id(), &address.name).map(|queue| queue.number)
    }

    fn queue_mut(&mut self, number: u64) -> Result<(&mut Queue, &mut Tally), QueueError> {
        let queue = self.queues.get_mut(&number).ok_or(QueueError::UnknownQueue)?;
        Ok((Arc::make_mut(queue), &mut self.tally))
    }

    /// Whether a queue may take on more messages.
    pub(crate) fn has_room(&self, queue: &Queue) -> bool {
        let Counts { ready, leased, waiting, dead } = queue.unfinished();
        ready + leased + waiting + dead < QUEUE_MAX_UNFINISHED && self.tally.bytes < UNFINISHED_MAX_BYTES
    }

    /// The first offset of a partition that some queue has not finished with.
    pub(crate) fn first_owed(&self, topic: TopicId, partition: i32) -> Option<Offset> {
        self.of_topic(topic).map(|queue| queue.first_owed(partition)).min().map(Offset)
    }
}

impl Shard {
    pub(crate) fn change_queue(&mut self, step: Step, command: QueueCommand, body: Bytes) -> QueueReply {
        let first_deadline = self.queues.tally.deadlines.next_due();
        let dying_lanes = self.queues.tally.dying.len();
        let now = step.now.0;
        let reply = match command.order.expect("the store's format version covers its commands") {
            Order::Define(define) => self.define_queue(define),
            Order::Delete(address) => self.delete_queue(&address),
            Order::Adopt(announcement) => self.adopt_queues(announcement),
            Order::Announced(announcement) => Ok(self.queues.note_announced(&announcement)),
            Order::Lease(lease) => self.queues.lease(lease, now).map(Answer::Granted),
            Order::Settle(settle) => self.queues.settle(settle, now).map(Answer::Lost),
            Order::Tick(()) => Ok(self.queues.tick(now)),
            Order::Ship(shipment) => Ok(self.queues.ship(shipment)),
            Order::Deliver(deliver) => Ok(self.deliver_letters(step, deliver, body)),
            Order::Shipped(shipped) => Ok(self.queues.note_shipped(shipped)),
            Order::Revive(revive) => self.revive(revive),
            Order::Shed(shed) => self.queues.shed(&shed),
        };
        let QueueStore { tally, alarms, .. } = &self.queues;
        if tally.deadlines.next_due().is_some_and(|next| first_deadline.is_none_or(|first| next < first)) {
            alarms.timer.notify_one();
        }
        if tally.dying.len() > dying_lanes {
            alarms.courier.notify_one();
        }
        reply
    }
}
