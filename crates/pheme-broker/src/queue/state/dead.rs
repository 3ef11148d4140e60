//! Dead messages: their way to a dead-letter topic, and back.

use bytes::Bytes;
use pheme_cluster::Step;

use super::{
    Answer, Deliver, Delivery, Lane, LaneId, Letter, Position, QueueReply, QueueStore, Revival, Revive, Run,
    Shipment, Shipped, Span, Stage, Tally,
};
use crate::queue::QueueError;
use crate::shard::{Append, Shard};

fn is_dead(stage: Stage) -> bool {
    stage == Stage::Dead
}

impl QueueStore {
    /// Whether a lane may start a shipment. With two under way, a message could be in both.
    pub(crate) fn can_ship(&self, lane: LaneId, destination_shard: u32) -> bool {
        self.tally.dying.contains(&lane)
            && !self.outgoing.contains_key(&destination_shard)
            && self.outgoing.values().all(|shipment| (shipment.queue, shipment.partition) != lane)
    }

    pub(super) fn ship(&mut self, shipment: Shipment) -> Answer {
        if self.can_ship((shipment.queue, shipment.partition), shipment.destination_shard) {
            self.last_number += 1;
            self.outgoing
                .insert(shipment.destination_shard, Shipment { sequence: self.last_number, ..shipment });
        }
        Answer::Done
    }

    pub(super) fn note_shipped(&mut self, Shipped { destination_shard, delivery, gone }: Shipped) -> Answer {
        let is_meant = |_: &u32, shipment: &mut Shipment| shipment.sequence == delivery.sequence;
        let shipment = self.outgoing.extract_if(destination_shard..=destination_shard, is_meant).next();
        if let Some((_, Shipment { queue, partition, destination, .. })) = shipment
            && let Ok((queue, tally)) = self.queue_mut(queue)
            && let Some(lane) = queue.lane_mut(partition)
        {
            let (topic, partition) = (destination.topic_id(), destination.index);
            let mut first_letter = delivery.first_letter;
            for span in delivery.appended {
                // One that was sent back or discarded meanwhile is no longer dead.
                for origin in lane.cut(span, is_dead, tally).into_iter().flat_map(|run| run.span.offsets()) {
                    let offset = first_letter + origin - span.start;
                    lane.put_letter(Letter { origin, topic, partition, offset }, tally);
                }
                first_letter += span.end - span.start;
            }
            gone.into_iter().for_each(|span| drop(lane.cut(span, is_dead, tally)));
        }
        Answer::Done
    }

    /// Returns how many were sent back or discarded. `start_of` gives a partition's first offset.
    pub(super) fn revive(
        &mut self,
        revive: Revive,
        start_of: impl Fn(i32) -> i64,
    ) -> Result<u64, QueueError> {
        let number = self.number_at(&revive.address)?;
        let has_room = self.has_room(self.numbered(number)?);
        let (queue, tally) = self.queue_mut(number)?;
        let needs_room = |Revival { position, body }: &Revival| {
            let run = queue.lanes.get(&position.partition).and_then(|lane| lane.run_at(position.offset));
            run.is_none_or(|run| run.body.is_none() && body.is_some())
        };
        if !has_room && revive.revivals.iter().any(needs_room) {
            return Err(QueueError::Full);
        }
        let mut count = 0;
        for revival in revive.revivals {
            let Position { partition, offset } = revival.position;
            let Some(lane) = queue.lane_mut(partition) else { continue };
            // Retention may have taken the message since the caller looked. It stays dead, for the next call.
            let can_be_read = revival.body.is_some() || offset >= start_of(partition);
            let body = match lane.cut(Span::of(offset), is_dead, tally).pop() {
                Some(run) => run.body.or(revival.body),
                None if can_be_read && lane.take_letter(offset, tally) => revival.body,
                None => continue,
            };
            lane.put(Run { body, ..Run::ready(Span::of(offset)) }, tally);
            count += 1;
        }
        let mut forget = |Position { partition, offset }| {
            queue.lane_mut(partition).is_some_and(|lane| forget(lane, offset, tally))
        };
        count += revive.discarded.into_iter().filter(|&position| forget(position)).count() as u64;
        revive.gone.into_iter().for_each(|position| _ = forget(position));
        queue.desk.news.notify_one();
        Ok(count)
    }
}

fn forget(lane: &mut Lane, offset: i64, tally: &mut Tally) -> bool {
    lane.take_letter(offset, tally) || !lane.cut(Span::of(offset), is_dead, tally).is_empty()
}

impl Shard {
    pub(super) fn deliver_letters(&mut self, step: Step, deliver: Deliver, batch: Bytes) -> Answer {
        let Deliver { origin_shard, destination, mut delivery } = deliver;
        if let Some(last) = self.queues.incoming.get(&origin_shard)
            && last.sequence >= delivery.sequence
        {
            return Answer::Delivered(last.clone());
        }
        let partition =
            self.topic(destination.topic_id()).and_then(|topic| topic.partition(destination.index));
        let appended = partition
            .filter(|_| !batch.is_empty())
            .and_then(|partition| self.append(step, &Append::to(partition), batch).ok());
        match appended {
            Some(appended) => delivery.first_letter = appended.base_offset.0,
            // If the topic has been deleted, the messages stay dead and go with a later shipment.
            None => delivery = Delivery { sequence: delivery.sequence, ..Delivery::default() },
        }
        self.queues.incoming.insert(origin_shard, delivery.clone());
        Answer::Delivered(delivery)
    }

    pub(super) fn revive(&mut self, revive: Revive) -> QueueReply {
        let topic = self.topic(revive.address.target.topic_id()).ok_or(QueueError::UnknownTopic)?;
        let start_of = |index| Some((index, self.partition(topic.partition(index)?).ok()??.bounds.start.0));
        let starts: std::collections::BTreeMap<_, _> =
            revive.revivals.iter().filter_map(|revival| start_of(revival.position.partition)).collect();
        let next = revive.next;
        let count = self.queues.revive(revive, |index| starts.get(&index).copied().unwrap_or(0))?;
        Ok(Answer::Revived { count, next })
    }
}
