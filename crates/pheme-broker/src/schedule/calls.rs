//! The broker's calls on a topic's held messages. They work through any node.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use pheme_delay::{LoadHistory, Millis};
use pheme_storage::{Log, ReadLimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::command::{Amend, Change};
use super::limits::{LOAD_HORIZON, PAGE_BYTES, PAGE_MAX_MESSAGES};
use super::{HeldReply, Id, Key, TimingError, millis, terms};
use crate::broker::Core;
use crate::message::{self, Take};
use crate::once::digest;
use crate::shard::{Shard, ShardCommand, ShardReply};
use crate::{
    Broker, Message, Offset, Once, OnceError, Partition, ReadError, Timestamp, Topic, Unavailable, remote,
};

/// A message that is waiting to fall due.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldMessage {
    /// The partition that it will go to.
    pub partition: i32,
    /// When.
    pub due: Timestamp,
    /// The message as it was sent. Its offset only orders it among those due with it.
    pub message: Message,
}

impl HeldMessage {
    /// Its `pheme-id`.
    pub fn id(&self) -> Option<&[u8]> {
        terms::id_among(self.message.headers())
    }

    fn cursor(&self) -> HeldCursor {
        HeldCursor { due: self.due, partition: self.partition, place: self.message.offset }
    }
}

/// A place in the order of a topic's held messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are those of the last message listed")]
pub struct HeldCursor {
    pub due: Timestamp,
    pub partition: i32,
    pub place: Offset,
}

/// Some of a topic's held messages, in due order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldPage {
    /// The messages.
    pub messages: Vec<HeldMessage>,
    /// Where to go on, if there may be more.
    pub next: Option<HeldCursor>,
}

impl HeldPage {
    /// Ends the page at the message that brings it to this size.
    pub fn cut_to(&mut self, max_bytes: usize) {
        let mut bytes = 0;
        let fills = |held: &HeldMessage| {
            bytes += held.message.bytes();
            bytes >= max_bytes
        };
        if let Some(last) = self.messages.iter().position(fills).filter(|last| last + 1 < self.messages.len())
        {
            self.next = Some(self.messages[last].cursor());
            self.messages.truncate(last + 1);
        }
    }
}

/// A topic's counts of held messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldStats {
    /// How many are held now.
    pub held: u64,
    /// How many ever were.
    pub total: u64,
    /// When the next falls due.
    pub next_due: Option<Timestamp>,
    /// The most that were held or released in any window of the length asked for, within [`LOAD_HORIZON`].
    pub peak_load: u64,
}

/// When a held message is to fall due instead.
#[derive(Clone, Copy, Debug)]
pub enum NewDue<'a> {
    /// This long from now.
    After(Duration),
    /// At this time, written as in a `pheme-deliver-at` header.
    At(&'a str),
}

/// Why a held message was not cancelled or moved.
#[derive(Clone, Debug, thiserror::Error)]
pub enum HeldError {
    /// It was never sent, or has been released or cancelled.
    #[error("the topic holds no message with this id; it may have fallen due already")]
    UnknownId,
    /// It stays as it was.
    #[error(transparent)]
    Timing(#[from] TimingError),
    /// It stays as it was.
    #[error(transparent)]
    Once(#[from] OnceError),
    /// It may or may not have been changed.
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// For the leader of the shard that this partition is on, about all of the topic's partitions there.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Question {
    Stats(Partition),
    List(Partition, Option<HeldCursor>, usize),
    Find(Partition, Id),
}

pub(crate) async fn answer(core: &Core, question: Question) -> Option<Bytes> {
    match question {
        Question::Stats(at) => remote::encode(&core.held_stats(at)),
        Question::List(at, after, count) => remote::encode(&core.list_held(at, after, count).await),
        Question::Find(at, id) => remote::encode(&core.find_held(at, id).await),
    }
}

impl Broker {
    /// Counts a topic's held messages, and gives its peak load in any closed window of this length.
    pub async fn held_stats(&self, topic: &Topic, window: Duration) -> Result<HeldStats, ReadError> {
        let core = &*self.core;
        let parts = core.ask_each(topic, Question::Stats, async |at| core.held_stats(at)).await?;
        let now = millis(core.options.clock.now());
        let merge = move || {
            let mut loads: Vec<_> =
                parts.iter().filter_map(|(_, load)| LoadHistory::from_bytes(load).ok()).collect();
            loads.iter_mut().for_each(|load| load.record(now, 0));
            let stats = parts.iter().map(|(stats, _)| stats);
            HeldStats {
                held: stats.clone().map(|stats| stats.held).sum(),
                total: stats.clone().map(|stats| stats.total).sum(),
                next_due: stats.filter_map(|stats| stats.next_due).min(),
                peak_load: LoadHistory::peak_of(&loads, window.min(LOAD_HORIZON)),
            }
        };
        Ok(core.elsewhere(merge).await?)
    }

    /// Up to `count` of a topic's held messages, from after `after`. There may be fewer if they are large.
    pub async fn list_held(
        &self,
        topic: &Topic,
        after: Option<HeldCursor>,
        count: usize,
    ) -> Result<HeldPage, ReadError> {
        let (core, count) = (&*self.core, count.clamp(1, PAGE_MAX_MESSAGES));
        let list = async |at| core.list_held(at, after, count).await;
        let pages = core.ask_each(topic, |at| Question::List(at, after, count), list).await?;
        // Past the end of a page that was cut short, that shard's messages would be missed.
        let mut next = pages.iter().filter_map(|page| page.next).min();
        let mut messages: Vec<_> = pages.into_iter().flat_map(|page| page.messages).collect();
        messages.retain(|message| next.is_none_or(|next| message.cursor() <= next));
        messages.sort_unstable_by_key(HeldMessage::cursor);
        if messages.len() > count {
            messages.truncate(count);
            next = messages.last().map(HeldMessage::cursor);
        }
        Ok(HeldPage { messages, next })
    }

    /// The held messages with this `pheme-id`: at most one in each partition.
    pub async fn find_held(&self, topic: &Topic, id: &[u8]) -> Result<Vec<HeldMessage>, ReadError> {
        let (core, id) = (&*self.core, digest(&[id]));
        let found =
            core.ask_each(topic, |at| Question::Find(at, id), async |at| core.find_held(at, id).await);
        Ok(found.await?.into_iter().flat_map(|page| page.messages).collect())
    }

    /// Cancels the held messages with this `pheme-id`, and gives the partition and due time of each.
    pub async fn cancel_held(
        &self,
        topic: &Topic,
        id: &[u8],
        once: Option<Once>,
    ) -> Result<Vec<(i32, Timestamp)>, HeldError> {
        self.amend_held(topic, id, None, once).await
    }

    /// Gives the held messages with this `pheme-id` another due time, and gives the partition and that time of each.
    pub async fn reschedule_held(
        &self,
        topic: &Topic,
        id: &[u8],
        due: NewDue<'_>,
        once: Option<Once>,
    ) -> Result<Vec<(i32, Timestamp)>, HeldError> {
        let now = self.core.options.clock.now();
        let Millis(due) = match due {
            NewDue::After(delay) => terms::after_delay(now, delay),
            NewDue::At(time) => terms::time(Some(time.as_bytes()))?,
        };
        let expires = self.find_held(topic, id).await?.iter().filter_map(|held| held.message.expires).min();
        terms::check_due(Timestamp(due), expires, now)?;
        self.amend_held(topic, id, Some(due), once).await
    }

    async fn amend_held(
        &self,
        topic: &Topic,
        id: &[u8],
        new_due: Option<i64>,
        once: Option<Once>,
    ) -> Result<Vec<(i32, Timestamp)>, HeldError> {
        let amend = Amend { topic: topic.id.to_bytes(), id: digest(&[id]).into(), new_due };
        let command = ShardCommand::new(Change::Amend(amend).into(), once);
        let replies =
            try_join_all(topic.one_partition_a_shard().map(|at| self.core.shards.of(at).propose(&command)));
        let mut amended = Vec::new();
        for reply in replies.await.map_err(ReadError::from)? {
            match reply {
                ShardReply::HeldChanged(HeldReply::Amended(some)) => amended.extend(some),
                ShardReply::Repeated(error) => return Err(error.into()),
                _ => unreachable!("an amendment is answered as one"),
            }
        }
        if amended.is_empty() { Err(HeldError::UnknownId) } else { Ok(amended) }
    }
}

type Place = (Partition, Key, Log);

impl Core {
    async fn ask_each<T: DeserializeOwned, F: Future<Output = Result<T, ReadError>>>(
        &self,
        topic: &Topic,
        question: impl Fn(Partition) -> Question,
        here: impl Fn(Partition) -> F,
    ) -> Result<Vec<T>, ReadError> {
        let mut answers = Vec::new();
        for at in topic.one_partition_a_shard().collect::<Vec<_>>() {
            let here = here(at).await;
            answers.push(self.or_ask_leader(here, at, remote::Question::Held(question(at))).await?);
        }
        Ok(answers)
    }

    fn read_shard<T>(&self, at: Partition, read: impl FnOnce(&Shard) -> T) -> Result<T, ReadError> {
        let shard = self.shards.of(at);
        let machine = shard.machine();
        shard.serving_term().ok_or(Unavailable)?;
        machine.partition(at).map(|_| read(&machine))
    }

    /// The counts, and the load history in its stored form.
    fn held_stats(&self, at: Partition) -> Result<(HeldStats, Bytes), ReadError> {
        let (stats, load) = self.read_shard(at, |shard| {
            let all = || shard.held_in(at.topic_id()).map(|(_, held)| held);
            let stats = HeldStats {
                held: all().map(|held| held.due.len() as u64).sum(),
                total: all().map(|held| held.counts.ever_held).sum(),
                next_due: all().filter_map(|held| held.due.next_due()).min().map(|due| Timestamp(due.0)),
                peak_load: 0,
            };
            (stats, shard.topics.get(&at.topic_id()).and_then(|known| known.load.clone()))
        })?;
        Ok((stats, load.unwrap_or_default().to_bytes().into()))
    }

    async fn list_held(
        &self,
        at: Partition,
        after: Option<HeldCursor>,
        count: usize,
    ) -> Result<HeldPage, ReadError> {
        let places = self.read_shard(at, |shard| {
            let mut places = std::collections::BTreeMap::new();
            for (partition, held) in shard.held_in(at.topic_id()) {
                let (due, offset) = after.map_or((Millis::MIN, Offset(0)), |after| {
                    let first_offset = match partition.index().cmp(&after.partition) {
                        std::cmp::Ordering::Less => Offset(i64::MAX),
                        std::cmp::Ordering::Equal => Offset(after.place.0.saturating_add(1)),
                        std::cmp::Ordering::Greater => Offset(0),
                    };
                    (millis(after.due), first_offset)
                });
                for key in held.due.iter_from(due, offset) {
                    let cursor = cursor(partition, key);
                    places.insert(cursor, (partition, key, held.log.clone()));
                    // One more than asked for shows that there are more.
                    if places.len() > count + 1 && places.pop_last().is_some_and(|(last, _)| last == cursor) {
                        break;
                    }
                }
            }
            places.into_values().collect()
        })?;
        self.read_held(at, places, count).await
    }

    async fn find_held(&self, at: Partition, id: Id) -> Result<HeldPage, ReadError> {
        let places = self.read_shard(at, |shard| {
            let place =
                |(partition, held): (_, &super::Held)| Some((partition, held.find(id)?, held.log.clone()));
            shard.held_in(at.topic_id()).filter_map(place).collect()
        })?;
        self.read_held(at, places, PAGE_MAX_MESSAGES).await
    }

    async fn read_held(
        &self,
        at: Partition,
        places: Vec<Place>,
        count: usize,
    ) -> Result<HeldPage, ReadError> {
        let topic = self
            .read_shard(at, |shard| shard.topic(at.topic_id()).cloned())?
            .ok_or(ReadError::UnknownTopic)?;
        let (mut page, mut bytes, mut last) = (HeldPage { messages: Vec::new(), next: None }, 0, None);
        for (index, (partition, key, log)) in places.into_iter().enumerate() {
            if index == count || bytes >= PAGE_BYTES {
                page.next = last;
                break;
            }
            last = Some(cursor(partition, key));
            let timing = topic.config.timing;
            let read = move |log: &Log| {
                let items = log.read_blocking(key.1, ReadLimit { max_bytes: 0, at_least_one: true })?;
                message::decode(&items, key.1, Take { max_messages: 1, max_bytes: 1 }, timing, true)
            };
            // One that was cancelled and swept meanwhile is not there.
            let (found, _) = log.on_disk(read).await?;
            for message in found.into_iter().filter(|message| message.offset == key.1) {
                bytes += message.bytes();
                page.messages.push(HeldMessage {
                    partition: partition.index(),
                    due: Timestamp(key.0.0),
                    message,
                });
            }
        }
        Ok(page)
    }
}

fn cursor(partition: Partition, (due, place): Key) -> HeldCursor {
    HeldCursor { due: Timestamp(due.0), partition: partition.index(), place }
}
