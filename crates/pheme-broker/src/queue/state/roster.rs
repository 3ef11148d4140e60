//! Which queues a topic has. Its home shard decides, and the others adopt what that announces.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Address, Announcement, Answer, Define, Definition, Lane, Queue, QueueReply, QueueStore};
use crate::queue::limits::{SHARD_MAX_QUEUES, TOPIC_MAX_LANES, TOPIC_MAX_QUEUES};
use crate::queue::{QueueError, Settings};
use crate::shard::{Shard, Target};
use crate::{Bounds, Partition, TopicId};

impl QueueStore {
    fn version(&self, topic: TopicId) -> u64 {
        self.rosters.get(&topic).map_or(0, |roster| roster.version)
    }

    fn set_version(&mut self, topic: TopicId, version: u64) {
        Arc::make_mut(self.rosters.entry(topic).or_default()).version = version;
        // The change may be one to announce, or may have given dead messages somewhere to go.
        self.alarms.courier.notify_one();
    }

    /// What the topic's other shards have yet to hear, if anything.
    pub(crate) fn announcement(&self, home: Partition) -> Option<Announcement> {
        let topic = home.topic_id();
        self.unannounced.contains(&topic).then(|| Announcement {
            target: home.into(),
            version: self.version(topic),
            definitions: self.of_topic(topic).map(|queue| queue.definition.clone()).collect(),
        })
    }

    pub(super) fn note_announced(&mut self, announcement: &Announcement) -> Answer {
        let topic = announcement.target.topic_id();
        if announcement.version == self.version(topic) {
            self.unannounced.remove(&topic);
        }
        Answer::Done
    }

    /// Adds a queue, given the bounds of this shard's partitions that have been written to.
    pub(super) fn add(&mut self, topic: TopicId, definition: Definition, written: &[(i32, Bounds)]) {
        self.last_number += 1;
        let number = self.last_number;
        let lane = |&(partition, bounds): &(i32, Bounds)| {
            let chosen =
                definition.selection.as_ref().and_then(|it| it.starts.get(partition as usize).copied());
            let next = if definition.starts_at_end { bounds.end.0 } else { chosen.unwrap_or(0) };
            (partition, Arc::new(Lane::new((number, partition), next.clamp(bounds.start.0, bounds.end.0))))
        };
        let lanes = written.iter().map(lane).collect();
        self.enrol(Queue { number, topic, definition, lanes, desk: Arc::default() });
    }

    pub(super) fn enrol(&mut self, queue: Queue) {
        let roster = Arc::make_mut(self.rosters.entry(queue.topic).or_default());
        roster.numbers.insert(queue.definition.name.clone(), queue.number);
        self.queues.insert(queue.number, Arc::new(queue));
    }

    fn remove(&mut self, number: u64) {
        let Some(queue) = self.queues.remove(&number) else { return };
        Arc::make_mut(self.rosters.entry(queue.topic).or_default()).numbers.remove(&queue.definition.name);
        queue.lanes.values().for_each(|lane| lane.withdraw(&mut self.tally));
        self.outgoing.retain(|_, shipment| shipment.queue != number);
        queue.desk.news.notify_one();
    }

    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
        let numbers: Vec<_> = self.of_topic(topic).map(|queue| queue.number).collect();
        numbers.into_iter().for_each(|number| self.remove(number));
        self.rosters.remove(&topic);
        self.unannounced.remove(&topic);
    }
}

impl Shard {
    /// The bounds of the partitions that are on the same shard as `target` and have been written to.
    fn written(&self, target: &Target) -> Result<Vec<(i32, Bounds)>, QueueError> {
        let topic = self.topic(target.topic_id()).ok_or(QueueError::UnknownTopic)?;
        let bounds =
            |partition: Partition| Some((partition.index(), self.partition(partition).ok()??.bounds));
        Ok(topic.partitions().filter_map(bounds).collect())
    }

    /// Starts a new version of a topic's roster, at its home.
    fn revise(&mut self, topic: TopicId) {
        self.queues.set_version(topic, self.queues.version(topic) + 1);
        if self.topic(topic).is_some_and(|topic| topic.partition_count() > 1) {
            self.queues.unannounced.insert(topic);
        }
    }

    pub(super) fn define_queue(&mut self, define: Define) -> QueueReply {
        let Define { address, change, only_if_new, selection } = define;
        let topic = address.target.topic_id();
        let partitions = self.topic(topic).ok_or(QueueError::UnknownTopic)?.partition_count() as usize;
        if let Ok(number) = self.queues.number_at(&address) {
            let settings = &mut self.queues.queue_mut(number)?.0.definition.settings;
            if !only_if_new {
                *settings = settings.with(change);
            }
            let settings = settings.clone();
            if !only_if_new {
                self.revise(topic);
            }
            return Ok(Answer::Defined(settings));
        }
        // Private queues are bounded by their maker.
        let count = self.queues.of_topic(topic).filter(|queue| !queue.selects()).count() + 1;
        let is_full = count > TOPIC_MAX_QUEUES
            || count * partitions > TOPIC_MAX_LANES
            || self.queues.queues.len() >= SHARD_MAX_QUEUES;
        if is_full && selection.is_none() {
            return Err(QueueError::TooManyQueues);
        }
        let written = self.written(&address.target)?;
        self.revise(topic);
        let (since, starts_at_end) = (self.queues.version(topic), change.starts_at_end);
        let settings = Settings::initial(&change).with(change);
        let definition =
            Definition { name: address.name, since, settings: settings.clone(), starts_at_end, selection };
        self.queues.add(topic, definition, &written);
        Ok(Answer::Defined(settings))
    }

    pub(super) fn delete_queue(&mut self, address: &Address) -> QueueReply {
        self.queues.remove(self.queues.number_at(address)?);
        self.revise(address.target.topic_id());
        Ok(Answer::Done)
    }

    pub(super) fn adopt_queues(&mut self, announcement: Announcement) -> QueueReply {
        let written = self.written(&announcement.target)?;
        let (topic, store) = (announcement.target.topic_id(), &mut self.queues);
        if announcement.version <= store.version(topic) {
            return Ok(Answer::Done);
        }
        let mut wanted: BTreeMap<_, _> =
            announcement.definitions.into_iter().map(|definition| (definition.since, definition)).collect();
        let known: Vec<_> =
            store.of_topic(topic).map(|queue| (queue.number, queue.definition.since)).collect();
        for (number, since) in known {
            match wanted.remove(&since) {
                Some(definition) => store.queue_mut(number)?.0.definition = definition,
                None => store.remove(number),
            }
        }
        wanted.into_values().for_each(|definition| store.add(topic, definition, &written));
        store.set_version(topic, announcement.version);
        Ok(Answer::Done)
    }
}
