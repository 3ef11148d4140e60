//! Queues that a layer keeps for its own ends. They are not listed, and no name that a user can give reaches one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use pheme_storage::Log;
use serde::{Deserialize, Serialize};

use super::leader::{Question, at_leader, ends, firsts, inspect, order};
use super::state::{Define, Order, Selection, Shed};
use super::{Change, QueueError, WorkQueue};
use crate::broker::Core;
use crate::cleanup::retention;
use crate::{Bounds, Broker, Offset, Partition, ReadError, Topic};

/// Begins the name of a private queue. Other names have no control characters.
const MARK: char = '\0';

/// The number of the private queue with this name, if it is one.
pub(super) fn number_of(name: &str) -> Option<u64> {
    name.strip_prefix(MARK)?.parse().ok()
}

/// How far behind the end of a partition a private queue may be.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lag {
    /// In the partition's bytes, whether the queue wants those messages or not.
    pub max_bytes: u64,
    /// In time since the append.
    pub max_age: Duration,
}

/// What [`Broker::bound_private_queues`] found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PrivateQueues {
    /// The numbers of all of them, in order.
    pub all: Vec<u64>,
    /// Those that lagged too far, in order.
    pub shed: Vec<u64>,
}

impl Broker {
    /// The handle on a topic's private queue with this number.
    pub fn private_queue(&self, topic: Arc<Topic>, number: u64) -> WorkQueue {
        WorkQueue { broker: self.clone(), topic, name: format!("{MARK}{number}") }
    }

    /// Lists a topic's private queues, and has each give up the messages that are further back than `lag`.
    pub async fn bound_private_queues(&self, topic: &Topic, lag: Lag) -> Result<PrivateQueues, QueueError> {
        let core = &*self.core;
        let ask =
            |first| at_leader(core, first, bound(core, first, lag), move || Question::Bound(first, lag));
        let mut found = PrivateQueues::default();
        for share in try_join_all(firsts(core, topic).map(ask).collect::<Vec<_>>()).await? {
            found.all.extend(share.all);
            found.shed.extend(share.shed);
        }
        for numbers in [&mut found.all, &mut found.shed] {
            numbers.sort_unstable();
            numbers.dedup();
        }
        Ok(found)
    }
}

impl WorkQueue {
    /// Makes a private queue unless it exists, and returns once it holds back retention on every shard.
    pub async fn make_private(&self, change: Change, selection: Selection) -> Result<(), QueueError> {
        let home = self.home();
        let define =
            Define { address: home.address(), change, only_if_new: true, selection: Some(selection) };
        order(self.core(), home.first, Order::Define(define), None).await?;
        self.announce().await
    }
}

/// One shard's part of [`Broker::bound_private_queues`].
pub(super) async fn bound(core: &Core, first: Partition, lag: Lag) -> Result<PrivateQueues, QueueError> {
    let topic = first.topic_id();
    let (all, behind) = inspect(core, first, |shard, _| {
        let behind = |(partition, end): (Partition, i64)| {
            let state = shard.partition(partition).ok()??;
            let owed =
                shard.queues.private(topic).map(|(_, queue)| queue.first_owed(partition.index())).min()?;
            let bounds = Bounds { start: Offset(owed).max(state.bounds.start), end: Offset(end) };
            (bounds.start < bounds.end).then(|| (partition, bounds, state.log.clone()))
        };
        let all = shard.queues.private(topic).map(|(number, _)| number).collect();
        Ok((all, ends(core, shard, first).filter_map(behind).collect::<Vec<_>>()))
    })?;
    let mut shed = Vec::new();
    for (partition, bounds, log) in behind {
        let before = first_within(core, &log, bounds, lag).await?.0;
        if before > bounds.start.0 {
            inspect(core, first, |shard, _| {
                let lagging = shard
                    .queues
                    .private(topic)
                    .filter(|(_, queue)| queue.first_owed(partition.index()) < before);
                shed.extend(lagging.map(|(number, _)| number));
                Ok(())
            })?;
            order(core, first, Order::Shed(Shed { target: partition.into(), before }), None).await?;
        }
    }
    Ok(PrivateQueues { all, shed })
}

/// The first offset in `bounds` that is not further back than `lag`.
async fn first_within(core: &Core, log: &Log, bounds: Bounds, lag: Lag) -> Result<Offset, ReadError> {
    let now = core.options.clock.now();
    let find = move |log: &Log| retention::check((Some(lag.max_age), Some(lag.max_bytes)), log, bounds, now);
    Ok(log.on_disk(find).await?.start)
}
