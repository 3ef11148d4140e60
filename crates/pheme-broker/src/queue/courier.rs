//! What a shard's leader takes to other shards: its topics' rosters of queues, and dead messages.
//!
//! A dead message reaches its dead-letter topic once. The origin first records a shipment with a sequence
//! number. The destination checks that number in the step that appends, and keeps the outcome for a repeat.
//! Only then does the origin let go of the message.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use pheme_cluster::{Group, Term};
use tokio::time::sleep;

use super::leader::{firsts, inspect, order, propose, until_leading};
use super::letter::Envelope;
use super::limits::{DELIVER_AGAIN_AFTER, SHIPMENT_MAX_BYTES, SHIPMENT_MAX_MESSAGES};
use super::state::{Announcement, Answer, Deliver, Delivery, LaneId, Order, Run, Shipment, Shipped, Span};
use super::window::Window;
use super::{DeadLetterTopic, QueueError, letter};
use crate::broker::Core;
use crate::shard::Shard;
use crate::{Broker, CreateTopicError, NewTopic, Partition, Topic, Unavailable};

/// Brings a topic's other shards up to date with its queues, if this node leads its home.
pub(super) async fn announce(core: &Core, home: Partition) -> Result<(), QueueError> {
    let pending = inspect(core, home, |shard, _| {
        Ok(shard.queues.announcement(home).zip(shard.topic(home.topic_id()).cloned()))
    });
    let Some((announcement, topic)) = pending? else { return Ok(()) };
    let adopt = |first: Partition| {
        order(core, first, Order::Adopt(Announcement { target: first.into(), ..announcement.clone() }), None)
    };
    try_join_all(firsts(core, &topic).skip(1).map(adopt).collect::<Vec<_>>()).await?;
    order(core, home, Order::Announced(Announcement { definitions: Vec::new(), ..announcement }), None)
        .await
        .map(drop)
}

/// What a shard has for others.
#[derive(Default)]
struct Errands {
    homes: Vec<Partition>,
    shipments: Vec<Shipment>,
    /// Lanes with dead messages that have somewhere to go.
    lanes: Vec<(LaneId, DeadLetterTopic)>,
}

impl Errands {
    fn of(shard: &Shard) -> Option<Self> {
        let store = &shard.queues;
        let homes: Vec<_> =
            store.unannounced.iter().filter_map(|&id| shard.topic(id)?.partition(0)).collect();
        let with_topic = |&lane: &LaneId| {
            Some((lane, store.numbered(lane.0).ok()?.definition.settings.dead_letter_topic.clone()?))
        };
        let lanes: Vec<_> = store.tally.dying.iter().filter_map(with_topic).collect();
        let shipments: Vec<_> = store.outgoing.values().cloned().collect();
        (homes.len() + lanes.len() + shipments.len() > 0).then_some(Self { homes, shipments, lanes })
    }
}

pub(super) async fn keep_delivering(broker: Broker, index: u16) {
    let shard = broker.core.shards.at(index);
    let alarms = shard.machine().queues.alarms.clone();
    let mut last_error = None;
    loop {
        let term = until_leading(&broker.core, shard).await;
        let errands = Errands::of(&shard.machine());
        let Some(errands) = errands else {
            // Any leader's commands ring this, so it also wakes a node that has lost the lead and may regain it.
            alarms.courier.notified().await;
            continue;
        };
        let outcomes = Courier { broker: &broker, shard, index, term }.run(errands).await;
        let has_failed_wholly = outcomes.iter().all(Result::is_err);
        let error = outcomes.into_iter().find_map(Result::err);
        if let Some(error) = error.as_ref().filter(|&error| Some(error) != last_error.as_ref()) {
            tracing::warn!(shard = index, %error, "a work queue's settings or dead letters wait to be delivered");
        }
        last_error = error;
        if has_failed_wholly {
            sleep(DELIVER_AGAIN_AFTER).await;
        }
    }
}

struct Courier<'a> {
    broker: &'a Broker,
    shard: &'a Group<Shard>,
    index: u16,
    term: Term,
}

impl Courier<'_> {
    async fn run(&self, mut errands: Errands) -> Vec<Result<(), QueueError>> {
        let mut outcomes =
            join_all(errands.homes.iter().map(|&home| announce(&self.broker.core, home))).await;
        outcomes.extend(join_all(errands.shipments.iter().map(|shipment| self.deliver(shipment))).await);
        // So that one with an endless supply does not always take the way to its destination.
        fastrand::shuffle(&mut errands.lanes);
        for (lane, topic) in errands.lanes {
            outcomes.extend(self.ship(lane, &topic).await.transpose());
        }
        outcomes
    }

    async fn propose(&self, order: Order) -> Result<(), QueueError> {
        propose(self.shard, order, Bytes::new(), None, Some(self.term)).await.map(drop)
    }

    async fn destination(
        &self,
        DeadLetterTopic { name, may_create }: &DeadLetterTopic,
    ) -> Result<Arc<Topic>, QueueError> {
        let unusable =
            |why: &dyn std::fmt::Display| QueueError::Invalid(format!("the dead-letter topic {name} {why}"));
        let topic = match self.broker.topic(name) {
            Some(topic) => topic,
            None if *may_create => match self
                .broker
                .create_topic(NewTopic { partitions: Some(1), ..NewTopic::named(name) })
                .await
            {
                Err(CreateTopicError::AlreadyExists) => self.broker.topic(name).ok_or(Unavailable)?,
                created => created.map_err(|error| unusable(&format_args!("cannot be created: {error}")))?,
            },
            None => return Err(unusable(&"does not exist")),
        };
        if topic.config.compacts() { Err(unusable(&"is compacted")) } else { Ok(topic) }
    }

    /// Letters wait for whatever a publish would be refused for: a full disk, or too few copies.
    fn check_room(&self, topic: &Topic, partition: Partition) -> Result<(), QueueError> {
        let refusal = |error| format!("the dead-letter topic {} takes nothing now: {error}", topic.name);
        self.broker.core.check_room(topic, partition).map_err(|error| QueueError::Invalid(refusal(error)))
    }

    /// Records a shipment for a lane, unless that must wait for another.
    async fn ship(
        &self,
        (queue, partition): LaneId,
        topic: &DeadLetterTopic,
    ) -> Result<Option<()>, QueueError> {
        let topic = self.destination(topic).await?;
        let destination = topic.partition(partition % topic.partition_count() as i32).ok_or(Unavailable)?;
        // A shipment that cannot be delivered would be in the way of other queues' letters.
        self.check_room(&topic, destination)?;
        let destination_shard = destination.shard().into();
        if !self.shard.machine().queues.can_ship((queue, partition), destination_shard) {
            return Ok(None);
        }
        let shipment =
            Shipment { sequence: 0, queue, partition, destination: destination.into(), destination_shard };
        self.propose(Order::Ship(shipment)).await.map(Some)
    }

    async fn deliver(&self, shipment: &Shipment) -> Result<(), QueueError> {
        let (core, &Shipment { sequence, destination, destination_shard, .. }) =
            (&*self.broker.core, shipment);
        if let Some(topic) = self.broker.topic_by_id(destination.topic_id())
            && let Some(partition) = topic.partition(destination.index)
        {
            self.check_room(&topic, partition)?;
        }
        let (batch, appended, gone) = self.pack(shipment).await?;
        let _room = core.wait_for_room(batch.len()).await?;
        let delivery = Delivery { sequence, appended, first_letter: 0 };
        let deliver = Order::Deliver(Deliver { origin_shard: self.index.into(), destination, delivery });
        match propose(core.shards.at(destination_shard as u16), deliver, batch, None, None).await? {
            Answer::Delivered(delivery) if delivery.sequence == sequence => {
                self.propose(Order::Shipped(Shipped { destination_shard, delivery, gone })).await
            }
            // A later leader has gone further.
            _ => Err(Unavailable.into()),
        }
    }

    /// The letters for a lane's first dead messages, which those are, and which others have expired or gone.
    async fn pack(&self, shipment: &Shipment) -> Result<(Bytes, Vec<Span>, Vec<Span>), QueueError> {
        let (topic, name, dead) = {
            let shard = self.shard.machine();
            let queue = shard.queues.numbered(shipment.queue)?;
            let lane = queue.lanes.get(&shipment.partition).into_iter();
            let dead = lane.flat_map(|lane| lane.dead_from(0)).take(SHIPMENT_MAX_MESSAGES);
            let dead: Vec<(i64, Run)> = dead.map(|(offset, run)| (offset, run.clone())).collect();
            (
                shard.topic(queue.topic).cloned().ok_or(QueueError::UnknownTopic)?,
                queue.definition.name.clone(),
                dead,
            )
        };
        let partition = topic.partition(shipment.partition).ok_or(QueueError::UnknownTopic)?;
        let (mut letters, mut appended, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        let (mut window, mut bytes) = (Window::default(), 0);
        let destination = self.broker.topic_by_id(shipment.destination.topic_id());
        let limit_bytes = destination.map_or(SHIPMENT_MAX_BYTES, |topic| topic.config.max_batch_bytes);
        for (offset, run) in dead {
            let Some(message) = window.get(&self.broker.core, partition, offset, run.body.as_ref()).await?
            else {
                Span::push(&mut gone, offset);
                continue;
            };
            let envelope =
                Envelope::new(&topic.name, &name, shipment.partition, offset, run.attempts, &run.history);
            bytes += message.bytes() + envelope.bytes();
            if bytes > limit_bytes.min(SHIPMENT_MAX_BYTES) && !letters.is_empty() {
                break;
            }
            Span::push(&mut appended, offset);
            letters.push((message, envelope));
        }
        Ok((letter::pack_letters(&letters), appended, gone))
    }
}
