//! Listing a queue's dead messages, and sending them back or discarding them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::error::require;
use super::leader::{Question, Spot, at_leader, order};
use super::letter::{self, Envelope};
use super::limits::{CALL_MAX_BYTES, CALL_MAX_MESSAGES, SHIPMENT_MAX_BYTES, SHIPMENT_MAX_MESSAGES};
use super::state::{Answer, Failure, Lane, Letter, Order, Revival, Revive, Run, Stage};
use super::window::Window;
use super::{Position, QueueError, WorkQueue};
use crate::broker::Core;
use crate::{Message, Offset, Once, OnceError, Partition, Take, Topic};

/// A dead message.
#[derive(Clone, Debug)]
pub struct Dead {
    /// Its partition in the queue's topic.
    pub partition: i32,
    /// The message, at its offset there, with its history in headers.
    pub message: Message,
    /// Its place in a dead-letter topic, once it has one.
    pub letter: Option<LetterPlace>,
}

/// Where a dead letter is.
#[derive(Clone, Debug)]
pub struct LetterPlace {
    /// The dead-letter topic.
    pub topic: Arc<Topic>,
    /// The partition.
    pub partition: i32,
    /// The offset.
    pub offset: Offset,
}

/// Some of a queue's dead messages, in order of position.
#[derive(Clone, Debug)]
pub struct DeadPage {
    /// Those that can still be read.
    pub messages: Vec<Dead>,
    /// Where the next page starts, if there is one.
    pub next: Option<Position>,
}

/// What to do with dead messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// They become ready again in this queue alone, with all their attempts.
    Retry,
    /// The queue forgets them.
    Discard,
}

/// Which of a shard's dead messages are wanted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Search {
    from: Position,
    max: usize,
    /// In order.
    only: Option<Vec<Position>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Grave {
    InQueue { attempts: u32, history: Vec<Failure>, body: Option<Bytes> },
    InTopic(Letter),
}

impl From<&Run> for Grave {
    fn from(run: &Run) -> Self {
        Self::InQueue { attempts: run.attempts, history: run.history.to_vec(), body: run.body.clone() }
    }
}

fn grave_at(lane: &Lane, offset: i64) -> Option<Grave> {
    let letter = lane.letters_from(offset).next().filter(|letter| letter.origin == offset);
    letter
        .map(Grave::InTopic)
        .or_else(|| lane.run_at(offset).filter(|run| run.stage == Stage::Dead).map(Grave::from))
}

/// A shard's first dead messages that match, in order.
pub(super) fn find(core: &Core, spot: &Spot, search: &Search) -> Result<Vec<(Position, Grave)>, QueueError> {
    let &Search { from, max, ref only } = search;
    spot.inspect(core, |_, queue, _| {
        if let Some(only) = only {
            let grave = |&at: &Position| Some((at, grave_at(queue.lanes.get(&at.partition)?, at.offset)?));
            return only.iter().filter(|&&at| at >= from).filter_map(grave).take(max).collect();
        }
        let mut found = Vec::new();
        for (&partition, lane) in queue.lanes.range(from.partition..) {
            let (start, wanted) =
                (if partition == from.partition { from.offset } else { 0 }, max - found.len());
            let in_queue = lane.dead_from(start).take(wanted).map(|(offset, run)| (offset, run.into()));
            let in_topic =
                lane.letters_from(start).take(wanted).map(|letter| (letter.origin, Grave::InTopic(letter)));
            let both: BTreeMap<_, _> = in_queue.chain(in_topic).collect();
            found.extend(
                both.into_iter().take(wanted).map(|(offset, grave)| (Position { partition, offset }, grave)),
            );
        }
        found
    })
}

/// Reads dead messages, which mostly lie next to each other, from their two possible places.
struct Reader<'a> {
    queue: &'a WorkQueue,
    original: (Option<Partition>, Window),
    letter: (Option<Partition>, Window),
}

async fn read(
    core: &Core,
    (current, window): &mut (Option<Partition>, Window),
    partition: Option<Partition>,
    offset: i64,
    body: Option<&Bytes>,
) -> Result<Option<Message>, QueueError> {
    if *current != partition {
        (*current, *window) = (partition, Window::default());
    }
    let Some(partition) = partition else { return Ok(None) };
    window.get(core, partition, offset, body).await
}

impl<'a> Reader<'a> {
    fn new(queue: &'a WorkQueue) -> Self {
        Self { queue, original: Default::default(), letter: Default::default() }
    }

    async fn original(&mut self, at: Position, body: Option<&Bytes>) -> Result<Option<Message>, QueueError> {
        let partition = self.queue.topic.partition(at.partition);
        read(self.queue.core(), &mut self.original, partition, at.offset, body).await
    }

    async fn letter(&mut self, letter: Letter) -> Result<Option<(Message, LetterPlace)>, QueueError> {
        let Some(topic) = self.queue.broker.topic_by_id(letter.topic) else { return Ok(None) };
        let partition = topic.partition(letter.partition);
        let message = read(self.queue.core(), &mut self.letter, partition, letter.offset, None).await?;
        let place = LetterPlace { topic, partition: letter.partition, offset: Offset(letter.offset) };
        Ok(message.map(|message| (message, place)))
    }

    async fn dead(&mut self, at: Position, grave: Grave) -> Result<Option<Dead>, QueueError> {
        let (message, letter) = match grave {
            Grave::InTopic(letter) => match self.letter(letter).await? {
                Some((message, place)) => (Some(message), Some(place)),
                None => (self.original(at, None).await?, None),
            },
            Grave::InQueue { attempts, history, body } => {
                let WorkQueue { topic, name, .. } = self.queue;
                let envelope = Envelope::new(&topic.name, name, at.partition, at.offset, attempts, &history);
                let message = self.original(at, body.as_ref()).await?;
                (
                    message
                        .and_then(|message| letter::unpack(&letter::pack_letters(&[(message, envelope)]), 0)),
                    None,
                )
            }
        };
        Ok(message.map(|mut message| {
            message.offset = Offset(at.offset);
            Dead { partition: at.partition, message, letter }
        }))
    }

    /// What sends a message back, unless no copy of it is left.
    async fn revival(&mut self, position: Position, grave: Grave) -> Result<Option<Revival>, QueueError> {
        let (body, letter) = match grave {
            Grave::InQueue { body, .. } => (body, None),
            Grave::InTopic(letter) => (None, Some(letter)),
        };
        if body.is_some() {
            return Ok(Some(Revival { position, body }));
        }
        let will_stay = |message: &Message| message.expires.is_none() && !self.queue.topic.config.compacts();
        let copy = match (self.original(position, None).await?, letter) {
            (Some(original), _) if will_stay(&original) => return Ok(Some(Revival { position, body: None })),
            (None, Some(letter)) => self.letter(letter).await?.map(|(message, _)| message),
            (original, _) => original,
        };
        Ok(copy.map(|message| Revival { position, body: Some(letter::pack_plain(&message)) }))
    }
}

impl WorkQueue {
    async fn find(&self, spot: &Spot, search: &Search) -> Result<Vec<(Position, Grave)>, QueueError> {
        let (core, question) = (self.core(), || Question::Find(spot.clone(), search.clone()));
        at_leader(core, spot.first, async { find(core, spot, search) }, question).await
    }

    /// Dead messages from a position on.
    pub async fn dead(&self, from: Position, take: Take) -> Result<DeadPage, QueueError> {
        let max = take.max_messages;
        require(
            (1..=CALL_MAX_MESSAGES).contains(&max),
            format_args!("the limit is from 1 to {CALL_MAX_MESSAGES} messages"),
        )?;
        let (spots, search) = (self.spots(), Search { from, max: max + 1, only: None });
        let found = try_join_all(spots.iter().map(|spot| self.find(spot, &search))).await?;
        let found: BTreeMap<_, _> = found.into_iter().flatten().collect();
        let (mut reader, mut messages, mut bytes) = (Reader::new(self), Vec::new(), 0);
        for (count, (position, grave)) in found.into_iter().enumerate() {
            if count == max || bytes >= take.max_bytes.clamp(1, CALL_MAX_BYTES) {
                return Ok(DeadPage { messages, next: Some(position) });
            }
            if let Some(dead) = reader.dead(position, grave).await? {
                bytes += dead.message.bytes();
                messages.push(dead);
            }
        }
        Ok(DeadPage { messages, next: None })
    }

    /// Sends back or discards the dead messages at these positions, or all, and says how many there were. A
    /// message that is not dead is left alone, so none is sent back twice.
    pub async fn resolve_dead(
        &self,
        fate: Fate,
        mut only: Option<Vec<Position>>,
        once: Option<Once>,
    ) -> Result<u64, QueueError> {
        if let Some(only) = &mut only {
            require(
                only.len() <= CALL_MAX_MESSAGES,
                format_args!("a call names at most {CALL_MAX_MESSAGES} messages"),
            )?;
            only.sort_unstable();
        }
        let mut search = Search { from: Position::default(), max: SHIPMENT_MAX_MESSAGES + 1, only };
        let mut total = 0;
        for spot in self.spots() {
            search.from = Position::default();
            for step in 0.. {
                let revive = self.plan(&spot, &search, fate).await?;
                let once = once.map(|once| once.part(spot.first.shard().into()).part(step));
                let Answer::Revived { count, next } =
                    order(self.core(), spot.first, Order::Revive(revive), once).await?
                else {
                    return Err(OnceError::Mismatch.into());
                };
                total += count;
                let Some(next) = next else { break };
                search.from = next;
            }
        }
        Ok(total)
    }

    async fn plan(&self, spot: &Spot, search: &Search, fate: Fate) -> Result<Revive, QueueError> {
        let (mut revive, mut reader) =
            (Revive { address: spot.address(), ..Revive::default() }, Reader::new(self));
        let mut bytes = 0;
        for (count, (position, grave)) in self.find(spot, search).await?.into_iter().enumerate() {
            if count == SHIPMENT_MAX_MESSAGES || bytes >= SHIPMENT_MAX_BYTES {
                revive.next = Some(position);
                break;
            }
            if fate == Fate::Discard {
                revive.discarded.push(position);
            } else if let Some(revival) = reader.revival(position, grave).await? {
                bytes += revival.body.as_ref().map_or(0, Bytes::len);
                revive.revivals.push(revival);
            } else {
                revive.gone.push(position);
            }
        }
        Ok(revive)
    }
}
