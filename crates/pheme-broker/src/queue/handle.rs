//! The handle on one queue, and the calls that make, change, count and delete queues.

use std::iter::Sum;
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::error::require;
use super::leader::{Question, Spot, at_leader, ends, firsts, inspect, order};
use super::limits::{ANNOUNCEMENT_WAIT, NAME_MAX_BYTES};
use super::state::{Answer, Define, Order, Queue};
use super::{Change, DeadLetterTopic, QueueError, Settings, courier, private};
use crate::broker::Core;
use crate::{Broker, Once, OnceError, Partition, Topic, check_topic_name};

/// How many messages a queue has at each stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Those that can be leased now. Expired ones count until a lease has skipped them.
    pub ready: u64,
    /// Those that workers have.
    pub leased: u64,
    /// Those that wait for another attempt.
    pub waiting: u64,
    /// Those that are out of attempts, and have been neither sent back nor discarded.
    pub dead: u64,
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            ready: sum.ready + one.ready,
            leased: sum.leased + one.leased,
            waiting: sum.waiting + one.waiting,
            dead: sum.dead + one.dead,
        })
    }
}

/// A queue at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStatus {
    /// Its name.
    pub name: String,
    /// Its settings.
    pub settings: Settings,
    /// Its messages.
    pub counts: Counts,
}

/// A queue, which need not exist yet. Every call works on any node, and none checks permissions.
#[derive(Clone)]
pub struct WorkQueue {
    pub(super) broker: Broker,
    pub(super) topic: Arc<Topic>,
    pub(super) name: String,
}

impl Broker {
    /// The handle on a topic's queue of this name.
    pub fn queue(&self, topic: Arc<Topic>, name: &str) -> Result<WorkQueue, QueueError> {
        let is_allowed = (1..=NAME_MAX_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        require(
            is_allowed,
            format_args!("a queue's name has 1 to {NAME_MAX_BYTES} bytes and no control characters"),
        )?;
        Ok(WorkQueue { broker: self.clone(), topic, name: name.to_owned() })
    }

    /// A topic's queues, in order of name.
    pub async fn queues(&self, topic: &Topic) -> Result<Vec<QueueStatus>, QueueError> {
        gather(&self.core, topic, None).await
    }
}

/// One shard's share of each of a topic's queues, or of the one named.
pub(super) fn statuses(
    core: &Core,
    first: Partition,
    name: Option<&str>,
) -> Result<Vec<QueueStatus>, QueueError> {
    inspect(core, first, |shard, _| {
        let status = |queue: &Queue| {
            let mut counts = queue.unfinished();
            let unleased =
                ends(core, shard, first).map(|(partition, end)| end - queue.next(partition.index()));
            counts.ready += unleased.sum::<i64>() as u64;
            counts.dead += queue.lanes.values().map(|lane| lane.letter_count()).sum::<u64>();
            QueueStatus {
                name: queue.definition.name.clone(),
                settings: queue.definition.settings.clone(),
                counts,
            }
        };
        let is_meant = |queue: &&Queue| match name {
            Some(name) => name == queue.definition.name,
            None => private::number_of(&queue.definition.name).is_none(),
        };
        Ok(shard.queues.of_topic(first.topic_id()).filter(is_meant).map(status).collect())
    })
}

async fn gather(core: &Core, topic: &Topic, name: Option<&str>) -> Result<Vec<QueueStatus>, QueueError> {
    let ask = |first| {
        let question = move || Question::Statuses(first, name.map(str::to_owned));
        at_leader(core, first, async move { statuses(core, first, name) }, question)
    };
    let mut shares = try_join_all(firsts(core, topic).map(ask)).await?.into_iter();
    let mut queues = shares.next().unwrap_or_default();
    for share in shares.flatten() {
        if let Ok(index) = queues.binary_search_by(|queue| queue.name.cmp(&share.name)) {
            queues[index].counts = [queues[index].counts, share.counts].into_iter().sum();
        }
    }
    Ok(queues)
}

impl WorkQueue {
    pub(super) fn core(&self) -> &Core {
        &self.broker.core
    }

    /// The queue on each of its shards, beginning with the topic's home.
    pub(super) fn spots(&self) -> Vec<Spot> {
        firsts(self.core(), &self.topic).map(|first| Spot { first, name: self.name.clone() }).collect()
    }

    pub(super) fn home(&self) -> Spot {
        self.spots().swap_remove(0)
    }

    /// Its settings and counts.
    pub async fn status(&self) -> Result<QueueStatus, QueueError> {
        gather(self.core(), &self.topic, Some(&self.name)).await?.pop().ok_or(QueueError::UnknownQueue)
    }

    /// The usual name for its dead-letter topic, if a topic can have that name.
    pub fn usual_dead_letter_topic(&self) -> Option<String> {
        Some(format!("{}.{}.dead", self.topic.name, self.name)).filter(|name| check_topic_name(name).is_ok())
    }

    /// Changes its settings, making it first if need be. Leases that have begun keep their time.
    pub async fn set(&self, change: Change, once: Option<Once>) -> Result<Settings, QueueError> {
        let settings = self.define(change, false, once).await?;
        self.announce().await?;
        Ok(settings)
    }

    /// Makes it unless it exists. A shard that is away hears of it later.
    pub(super) async fn make(&self, change: Change) -> Result<(), QueueError> {
        self.define(change, true, None).await?;
        let _ = timeout(ANNOUNCEMENT_WAIT, self.announce()).await;
        Ok(())
    }

    /// Deletes it with its progress. The topic and the dead-letter topic keep their messages.
    pub async fn delete(&self, once: Option<Once>) -> Result<(), QueueError> {
        let home = self.home();
        order(self.core(), home.first, Order::Delete(home.address()), once).await?;
        self.announce().await
    }

    async fn define(
        &self,
        change: Change,
        only_if_new: bool,
        once: Option<Once>,
    ) -> Result<Settings, QueueError> {
        change.check()?;
        if let Some(topic) = change.dead_letter_topic.as_ref().filter(|topic| !topic.name.is_empty()) {
            self.check_dead_letter_topic(topic)?;
        }
        let home = self.home();
        let define = Define { address: home.address(), change, only_if_new, selection: None };
        match order(self.core(), home.first, Order::Define(define), once).await? {
            Answer::Defined(settings) => Ok(settings),
            _ => Err(OnceError::Mismatch.into()),
        }
    }

    fn check_dead_letter_topic(
        &self,
        DeadLetterTopic { name, may_create }: &DeadLetterTopic,
    ) -> Result<(), QueueError> {
        check_topic_name(name).map_err(|error| QueueError::Invalid(format!("dead_letter_topic: {error}")))?;
        require(
            *name != self.topic.name,
            format_args!("the dead-letter topic cannot be the queue's own topic"),
        )?;
        match self.broker.topic(name) {
            Some(topic) => require(
                !topic.config.compacts(),
                format_args!("the dead-letter topic cannot be compacted, since that would drop dead letters"),
            ),
            None => require(
                *may_create,
                format_args!("the dead-letter topic {name} does not exist; create it first"),
            ),
        }
    }

    pub(super) async fn announce(&self) -> Result<(), QueueError> {
        let (core, home) = (self.core(), self.home().first);
        at_leader(core, home, courier::announce(core, home), || Question::Announce(home)).await
    }
}
