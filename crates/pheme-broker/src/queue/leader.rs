//! Reaching the leader of one of a queue's shards, on this node or another.

use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::{Group, Term};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::draw::{self, Want};
use super::limits::ASK_AGAIN_AFTER;
use super::state::{Address, Order, Queue};
use super::{QueueCommand, QueueError, QueueReply, courier, dead, handle, private};
use crate::broker::Core;
use crate::group::Groups;
use crate::limits::REMOTE_WAIT_MAX;
use crate::remote::{self, encode};
use crate::shard::{Action, Shard, ShardCommand, ShardReply};
use crate::{Once, Partition, Topic, Unavailable};

/// A queue on one shard.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spot {
    /// The topic's first partition on that shard.
    pub(super) first: Partition,
    pub(super) name: String,
}

/// A topic's first partition on each of its shards, beginning with its home.
pub(super) fn firsts<'a>(core: &Core, topic: &'a Topic) -> impl Iterator<Item = Partition> + use<'a> {
    topic.partitions().take(core.shards.count().into())
}

/// The partitions that share a shard with `first`, and the offsets at which they end.
pub(super) fn ends<'a>(
    core: &Core,
    shard: &'a Shard,
    first: Partition,
) -> impl Iterator<Item = (Partition, i64)> + use<'a> {
    let topic = shard.topic(first.topic_id());
    let indexes = (first.index()..).step_by(core.shards.count().into());
    indexes.map_while(move |index| topic?.partition(index)).map(|partition| {
        (partition, shard.partition(partition).ok().flatten().map_or(0, |state| state.bounds.end.0))
    })
}

/// Reads a shard's state, if this node leads it.
pub(super) fn inspect<T>(
    core: &Core,
    partition: Partition,
    read: impl FnOnce(&Shard, Term) -> Result<T, QueueError>,
) -> Result<T, QueueError> {
    let group = core.shards.of(partition);
    let shard = group.machine();
    let term = group.serving_term().ok_or(Unavailable)?;
    shard.topic(partition.topic_id()).ok_or(QueueError::UnknownTopic)?;
    read(&shard, term)
}

impl Spot {
    pub(super) fn address(&self) -> Address {
        Address { target: self.first.into(), name: self.name.clone() }
    }

    /// Reads the queue, if this node leads its shard.
    pub(super) fn inspect<T>(
        &self,
        core: &Core,
        read: impl FnOnce(&Shard, &Queue, Term) -> T,
    ) -> Result<T, QueueError> {
        inspect(core, self.first, |shard, term| {
            Ok(read(shard, shard.queues.named(self.first.topic_id(), &self.name)?, term))
        })
    }
}

/// Queues a command for a shard's leader. With `only_in`, it fails unless this node still leads in that term.
pub(super) fn propose(
    shard: &Group<Shard>,
    order: Order,
    body: Bytes,
    once: Option<Once>,
    only_in: Option<Term>,
) -> impl Future<Output = QueueReply> + Send + use<> {
    let command = ShardCommand::new(Action::ChangeQueue(QueueCommand { order: Some(order) }), once);
    let reply = shard.propose_with(&command, body, None, only_in);
    async { queue_reply(reply.await?) }
}

pub(super) fn queue_reply(reply: ShardReply) -> QueueReply {
    match reply {
        ShardReply::QueueChanged(reply) => reply,
        ShardReply::Repeated(error) => Err(error.into()),
        _ => Err(crate::OnceError::Mismatch.into()),
    }
}

/// As [`propose`], from any node and without a body.
pub(super) fn order(
    core: &Core,
    partition: Partition,
    order: Order,
    once: Option<Once>,
) -> impl Future<Output = QueueReply> + Send + use<> {
    propose(core.shards.of(partition), order, Bytes::new(), once, None)
}

/// Waits until this node leads a shard.
pub(super) async fn until_leading(core: &Core, shard: &Group<Shard>) -> Term {
    let mut leadership = shard.watch_leadership();
    loop {
        let is_named = leadership.borrow_and_update().leader == Some(core.cluster.node_id());
        if let Some(term) = shard.serving_term() {
            return term;
        }
        // A leader's lease can lapse and come back with no change in who is named.
        if is_named || leadership.changed().await.is_err() {
            sleep(ASK_AGAIN_AFTER).await;
        }
    }
}

/// A call from another node. Each is answered with what the function of the same name returns.
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Look(Spot, usize, Option<Once>),
    Watch(Spot, usize),
    Draw(Spot, Want),
    Statuses(Partition, Option<String>),
    Announce(Partition),
    Find(Spot, dead::Search),
    Bound(Partition, private::Lag),
}

pub(crate) async fn answer(core: &Arc<Core>, _: &Groups, question: Question) -> Option<Bytes> {
    match question {
        Question::Look(spot, max, once) => encode(&draw::look(core, &spot, max, once).await),
        // The bound is what frees a wait whose asker has gone away.
        Question::Watch(spot, max) => {
            encode(&timeout(REMOTE_WAIT_MAX, draw::watch(core, &spot, max)).await.unwrap_or(Ok(0)))
        }
        Question::Draw(spot, want) => encode(&draw::draw(core, &spot, want).await),
        Question::Statuses(first, name) => encode(&handle::statuses(core, first, name.as_deref())),
        Question::Announce(home) => encode(&courier::announce(core, home).await),
        Question::Find(spot, search) => encode(&dead::find(core, &spot, &search)),
        Question::Bound(first, lag) => encode(&private::bound(core, first, lag).await),
    }
}

/// Runs `here` if this node leads the partition's shard, and otherwise asks the one that does.
pub(super) async fn at_leader<T: DeserializeOwned>(
    core: &Core,
    partition: Partition,
    here: impl Future<Output = Result<T, QueueError>>,
    question: impl FnOnce() -> Question,
) -> Result<T, QueueError> {
    let shard = core.shards.of(partition);
    if shard.serving_term().is_some() {
        return here.await;
    }
    Box::pin(core.ask(shard.leadership().leader, remote::Question::Queue(question()))).await?
}
