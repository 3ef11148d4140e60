//! How a crate above reads and changes its layer.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use pheme_cluster::{Group, Leadership, NodeId, Term, Unavailable};
use pheme_storage::{Log, ReadLimit};
use prost::Message as _;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::{Layer, LayerCommand};
use crate::broker::Core;
use crate::remote::Question;
use crate::schedule::TopicTiming;
use crate::shard::{Action, Append, Pin, Shard, ShardReply};
use crate::{Broker, Message, Offset, Partition, PublishError, ReadError, Take, Topic, message};

type Answerer = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Option<Bytes>> + Send + Sync>;

/// What answers other nodes' questions to each layer.
#[derive(Default)]
pub(crate) struct Answerers(RwLock<BTreeMap<u16, Answerer>>);

impl Answerers {
    pub(crate) async fn answer(&self, layer: u16, question: Bytes) -> Option<Bytes> {
        let answerer = self.0.read().get(&layer)?.clone();
        crate::remote::encode(&answerer(question).await?)
    }
}

/// A command's reply, once it is durable. If a batch that the layer went on to append was refused, that is the error.
pub type Outcome<L> = BoxFuture<'static, Result<<L as Layer>::Reply, PublishError>>;

/// One shard's layer `L`, through any node.
pub struct LayerHandle<L> {
    core: Arc<Core>,
    shard: u16,
    layer: PhantomData<fn() -> L>,
}

impl Broker {
    /// The layer on the shard that this name hashes to, which has the first partition of a topic of that name.
    pub fn layer<L: Layer>(&self, name: &str) -> LayerHandle<L> {
        LayerHandle {
            core: self.core.clone(),
            shard: self.core.shards.index_for_name(name),
            layer: PhantomData,
        }
    }

    /// The layer on a partition's shard.
    pub fn layer_beside<L: Layer>(&self, partition: Partition) -> LayerHandle<L> {
        LayerHandle { core: self.core.clone(), shard: partition.shard(), layer: PhantomData }
    }

    /// Keeps retention and compaction from passing this offset, or with `None` lets them. A partition has one pin.
    pub async fn pin(&self, partition: Partition, offset: Option<Offset>) -> Result<(), Unavailable> {
        let pin = Pin { target: partition.into(), offset: offset.map(|offset| offset.0) };
        self.core.shards.of(partition).propose(&Action::Pin(pin).into()).await.map(drop)
    }
}

impl<L: Layer> LayerHandle<L> {
    fn group(&self) -> &Group<Shard> {
        self.core.shards.at(self.shard)
    }

    /// The number of its shard.
    pub fn shard(&self) -> u16 {
        self.shard
    }

    /// Whether one command can change this layer and append to that partition.
    pub fn is_beside(&self, partition: Partition) -> bool {
        partition.shard() == self.shard
    }

    /// Follows who leads the shard.
    pub fn watch_leadership(&self) -> watch::Receiver<Leadership> {
        self.group().watch_leadership()
    }

    /// The node that leads the shard, as this one last heard.
    pub fn leader(&self) -> Option<NodeId> {
        self.is_led_here().then(|| self.core.cluster.node_id()).or_else(|| self.group().leadership().leader)
    }

    /// Whether this node leads the shard at this instant.
    pub fn is_led_here(&self) -> bool {
        self.group().serving_term().is_some()
    }

    /// Reads the state, with every acknowledged command in it, if this node leads the shard. Commands wait meanwhile.
    pub fn read<T>(&self, read: impl FnOnce(&L) -> T) -> Result<T, Unavailable> {
        let machine = self.group().machine();
        self.group().serving_term().ok_or(Unavailable)?;
        let layer: &dyn Any =
            machine.layers.get(&L::NUMBER).and_then(|slot| slot.layer.as_deref()).ok_or(Unavailable)?;
        layer.downcast_ref().map(read).ok_or(Unavailable)
    }

    /// Queues a command. Commands and publishes to one shard are applied in the order of their calls.
    pub fn propose(&self, command: &L::Command) -> Outcome<L> {
        self.enqueue(command, None, Bytes::new(), None, None)
    }

    /// Queues a command with a batch that it can [append](super::Turn::append) to a partition [beside](Self::is_beside)
    /// it. The batch is checked, and waits for room, as in [`Broker::publish`].
    pub async fn propose_appending(
        &self,
        command: &L::Command,
        topic: &Topic,
        partition: Partition,
        batch: Bytes,
    ) -> Result<Outcome<L>, PublishError> {
        assert!(self.is_beside(partition), "a command changes one shard");
        self.core.check_room(topic, partition)?;
        let queued = self.core.prepare(topic, partition, batch).await?;
        self.core.count_put(topic, partition, &queued);
        Ok(self.enqueue(command, Some(queued.append), queued.batch, Some(queued.budget), None))
    }

    /// Applies a command with a batch that it can [store](super::Turn::store), if this node leads the shard.
    /// On a node that is alone it may use half of the disk's reserve, since it is what lets retention go on.
    pub async fn apply_storing(&self, command: &L::Command, batch: Bytes) -> Result<L::Reply, PublishError> {
        let term = self.group().serving_term().ok_or(Unavailable)?;
        // Full followers would decline it, and every later command would wait behind it.
        let is_alone = self.group().leadership().voters.len() == 1;
        let has_room =
            if is_alone { self.core.cluster.store().has_reserve() } else { self.core.has_room(self.group()) };
        if !batch.is_empty() && !has_room {
            return Err(PublishError::DiskFull);
        }
        let budget = self.core.wait_for_room(batch.len()).await?;
        self.enqueue(command, None, batch, Some(budget), Some(term)).await
    }

    /// Says whether a batch would pass the checks of a publish now.
    pub async fn check(&self, topic: &Topic, partition: Partition, batch: Bytes) -> Result<(), PublishError> {
        self.core.check_room(topic, partition)?;
        self.core.prepare(topic, partition, batch).await.map(drop)
    }

    fn enqueue(
        &self,
        command: &L::Command,
        append: Option<Append>,
        body: Bytes,
        budget: Option<OwnedSemaphorePermit>,
        term: Option<Term>,
    ) -> Outcome<L> {
        let command =
            LayerCommand { layer: L::NUMBER.into(), command: command.encode_to_vec().into(), append };
        let reply = self.group().propose_with(&Action::ChangeLayer(command).into(), body, budget, term);
        Box::pin(async move {
            match reply.await? {
                ShardReply::LayerChanged(_, Some(refusal)) => Err(refusal.into()),
                ShardReply::LayerChanged(reply, None) => {
                    Ok(postcard::from_bytes(&reply).map_err(|_| Unavailable)?)
                }
                _ => unreachable!("a layer's command is answered as one"),
            }
        })
    }

    /// The stored records at the first of these offsets, which ascend, until they have `max_bytes`, if this node leads the
    /// shard. One that the layer has since let go may be `None`.
    pub async fn stored(
        &self,
        offsets: Vec<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<Option<Message>>, ReadError> {
        let term = self.group().serving_term().ok_or(Unavailable)?;
        let log = self.group().machine().layers.get(&L::NUMBER).and_then(|slot| slot.log.clone());
        let Some(log) = log.filter(|_| !offsets.is_empty()) else { return Ok(vec![None; offsets.len()]) };
        let found = log.on_disk(move |log| pick(log, &offsets, max_bytes)).await;
        // A copy that was dropped meanwhile seems empty.
        self.group().serving_term().filter(|&now| now == term).ok_or(Unavailable)?;
        Ok(found.inspect_err(|error| self.core.cluster.note_read_failure(error))?)
    }

    /// Sets what answers [`LayerHandle::ask`] on this node. It must not keep the broker alive.
    pub fn answer_with(
        &self,
        answer: impl Fn(Bytes) -> BoxFuture<'static, Option<Bytes>> + Send + Sync + 'static,
    ) {
        self.core.answerers.0.write().insert(L::NUMBER, Arc::new(answer));
    }

    /// Asks another node. It waits for as long as that node is up.
    pub async fn ask(&self, node: NodeId, question: Bytes) -> Result<Bytes, Unavailable> {
        self.core.ask(Some(node), Question::Layer(L::NUMBER, question)).await
    }
}

/// Blocks.
fn pick(
    log: &Log,
    offsets: &[Offset],
    max_bytes: usize,
) -> Result<Vec<Option<Message>>, pheme_storage::StorageError> {
    /// A read of the disk costs as much as passing over this many records.
    const NEAR: i64 = 256;
    let (mut found, mut bytes) = (Vec::new(), 0);
    while let Some(&from) = offsets.get(found.len()).filter(|_| bytes < max_bytes) {
        let wanted = &offsets[found.len()..];
        let near = wanted
            .windows(2)
            .take_while(|pair| pair[1].0 - pair[0].0 <= NEAR)
            .last()
            .map_or(from, |pair| pair[1]);
        let take = Take { max_messages: (near.0 - from.0) as usize + 1, max_bytes };
        let limit = ReadLimit { max_bytes: max_bytes.min(take.max_messages << 10), at_least_one: true };
        let (messages, next) =
            message::decode(&log.read_blocking(from, limit)?, from, take, TopicTiming::default(), true)?;
        for &offset in wanted.iter().take_while(|&&offset| offset < next.max(from.next())) {
            let message = messages
                .binary_search_by_key(&offset, |message| message.offset)
                .ok()
                .map(|at| messages[at].clone());
            bytes += message.as_ref().map_or(0, Message::bytes);
            found.push(message);
        }
    }
    Ok(found)
}
