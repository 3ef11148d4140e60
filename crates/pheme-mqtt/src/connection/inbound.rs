//! What a client publishes: gathered into batches, and acknowledged in order as those become durable.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pheme_broker::access::Action;
use pheme_broker::batch::{Builder, Compression};
use pheme_broker::{Partition, Receipt, Timestamp, Topic};

use super::socket::Output;
use super::{Client, Errand, refusal, settled, unavailable};
use crate::hub::{Question, Ticket, check_permission};
use crate::limits::{ALIASES_MAX, UNSYNCED_MAX_BYTES};
use crate::mapping::Mapping;
use crate::packet::{Ack, Content, Fault, Publish, Reason, Version, violation};
use crate::record::{self, Letter};
use crate::state::{Change, Receive, Reply, State, as_publisher};

/// The most that a record takes beyond its packet, but for its publisher's name.
const RECORD_OVERHEAD_BYTES: usize = 256;
/// What a batch that awaits its sync costs beyond its bytes.
const BATCH_OVERHEAD_BYTES: usize = 256;

pub(super) struct Inbound {
    /// The ids of QoS 2 messages that have been taken and not yet released.
    received: BTreeSet<u16>,
    aliases: Vec<Option<Arc<str>>>,
    gathered: Vec<Gathered>,
    unsynced: VecDeque<Unsynced>,
    unsynced_bytes: usize,
}

/// Packets that came one after another, and become durable together.
#[derive(Default)]
struct Gathered {
    batch: Option<(Arc<Topic>, Partition, Builder)>,
    /// Whether no more may join it.
    is_closed: bool,
    receive: Receive,
    refusal: Option<Fault>,
    acks: Vec<(Ack, u16)>,
    count: u64,
}

struct Unsynced {
    outcome: Outcome,
    acks: Vec<(Ack, u16)>,
    bytes: usize,
}

enum Outcome {
    Appended(Receipt),
    /// With whether the task has left its waker.
    Pooled(Ticket, bool),
    Later(BoxFuture<'static, Result<(), Fault>>),
    Known(Result<(), Fault>),
}

/// What is the same for all the packets of one read.
pub(super) struct Round {
    pub(super) mapping: Arc<Mapping>,
    pub(super) now: Timestamp,
    /// The bytes of the packet in hand and of those after it.
    pub(super) left_bytes: usize,
    pub(super) packet_bytes: usize,
}

impl Inbound {
    pub(super) fn new(received: Vec<u32>) -> Self {
        let received = received.into_iter().map(|id| id as u16).collect();
        Self {
            received,
            aliases: Vec::new(),
            gathered: Vec::new(),
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
        }
    }

    pub(super) fn has_gathered(&self) -> bool {
        !self.gathered.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.unsynced_bytes < UNSYNCED_MAX_BYTES
    }

    /// Has the connection end if `outcome` fails, without holding it up meanwhile.
    pub(super) fn watch(&mut self, outcome: BoxFuture<'static, Result<(), Fault>>) {
        self.push(Outcome::Later(outcome), Vec::new(), 0);
    }

    fn push(&mut self, outcome: Outcome, acks: Vec<(Ack, u16)>, bytes: usize) {
        let bytes = bytes + BATCH_OVERHEAD_BYTES + acks.len() * size_of::<(Ack, u16)>();
        self.unsynced_bytes += bytes;
        self.unsynced.push_back(Unsynced { outcome, acks, bytes });
    }

    /// The last gathering if `fits` accepts it, or a new one.
    #[inline]
    fn gathering(&mut self, fits: impl FnOnce(&Gathered) -> bool) -> &mut Gathered {
        if !self.gathered.last().is_some_and(|last| !last.is_closed && fits(last)) {
            self.gathered.push(Gathered::default());
        }
        self.gathered.last_mut().expect("one was just added")
    }

    fn resolve(&mut self, alias: u16, name: &str) -> Result<Arc<str>, Fault> {
        if !(1..=ALIASES_MAX).contains(&alias) {
            return Err(Reason::INVALID_ALIAS.because(format!("a topic alias is from 1 to {ALIASES_MAX}")));
        }
        let index = usize::from(alias - 1);
        if !name.is_empty() {
            self.aliases.resize(self.aliases.len().max(index + 1), None);
            self.aliases[index] = Some(name.into());
        }
        self.aliases
            .get(index)
            .cloned()
            .flatten()
            .ok_or_else(|| violation("a topic alias is used before it is set"))
    }
}

impl Client {
    #[inline]
    pub(super) fn take_publish(
        &mut self,
        publish: &Publish<'_>,
        round: &Round,
    ) -> Result<Option<Errand>, Fault> {
        let aliased =
            publish.alias.map(|alias| self.inbound.resolve(alias, publish.content.name)).transpose()?;
        let content = Content { name: aliased.as_deref().unwrap_or(publish.content.name), ..publish.content };
        let ack = [None, Some(Ack::Puback), Some(Ack::Pubrec)][usize::from(content.qos)]
            .map(|ack| (ack, publish.packet_id));
        if content.qos == 2 && self.inbound.received.contains(&publish.packet_id) {
            self.inbound.gathering(|last| last.batch.is_none()).acks.extend(ack);
            return Ok(None);
        }
        self.gather(content, ack, round).or_else(|refusal| {
            self.inbound.gathered.push(Gathered {
                refusal: Some(refusal),
                acks: Vec::from_iter(ack),
                is_closed: true,
                ..Gathered::default()
            });
            Ok(None)
        })
    }

    #[inline]
    fn gather(
        &mut self,
        content: Content<'_>,
        ack: Option<(Ack, u16)>,
        round: &Round,
    ) -> Result<Option<Errand>, Fault> {
        let publisher = self.has_no_local.then(|| as_publisher(&self.seat.session));
        let message = record::Inbound::new(content, publisher)?;
        let (name, hub) = (message.content.name, &self.seat.hub);
        let target = round.mapping.target_of(name);
        check_permission(&self.principal, Action::Write, name, target)?;
        if content.is_retained && !content.payload.is_empty() && hub.is_retained_full.load(Ordering::Relaxed)
        {
            return Err(Reason::QUOTA_EXCEEDED
                .because("the cluster holds as many retained messages as it can; remove some"));
        }
        let Some((topic, partition)) = target.partition_of(name) else {
            return Ok(Some(Errand::CreateTopic(name.to_owned())));
        };
        let once_id = ack.filter(|&(ack, _)| ack == Ack::Pubrec).map(|(_, id)| id);
        let stored_id = once_id.filter(|_| self.is_persistent);
        if let Some(packet_id) = stored_id.filter(|_| !hub.layer.is_beside(partition)) {
            return Ok(Some(Errand::Post(
                Box::new((message.to_letter(), topic.clone(), partition)),
                packet_id,
            )));
        }
        // Twice, since an escaped header is longer than its property.
        let most_bytes =
            2 * round.packet_bytes + name.len() + publisher.map_or(0, str::len) + RECORD_OVERHEAD_BYTES;
        let is_timed = message.is_timed();
        let fits = |last: &Gathered| {
            !is_timed
                && last.batch.as_ref().is_some_and(|(_, to, batch)| {
                    *to == partition && batch.bytes() + most_bytes <= topic.config.max_batch_bytes()
                })
        };
        let is_first = self.inbound.gathered.is_empty() && !is_timed;
        // A topic with a delay or a lifetime could refuse one record, and the others with it.
        let is_lone = is_first
            && round.left_bytes == round.packet_bytes
            && stored_id.is_none()
            && !topic.config.is_timed();
        let push = |batch: &mut Builder| message.push_to(batch, round.now);
        if is_lone && let Some(ticket) = hub.pool.add(topic, partition, most_bytes, push) {
            hub.metrics.received.inc();
            self.inbound.received.extend(once_id);
            self.inbound.push(Outcome::Pooled(ticket, false), Vec::from_iter(ack), round.packet_bytes);
            return Ok(None);
        }
        let gathered = self.inbound.gathering(fits);
        let (_, _, batch) = gathered.batch.get_or_insert_with(|| {
            let expected_bytes =
                if is_first { round.left_bytes + round.left_bytes / 3 } else { round.packet_bytes };
            (topic.clone(), partition, Builder::with_capacity(Compression::None, expected_bytes + 32))
        });
        message.push_to(batch, round.now);
        (gathered.is_closed, gathered.count) = (is_timed, gathered.count + 1);
        gathered.acks.extend(ack);
        gathered.receive.received.extend(stored_id.map(u32::from));
        self.inbound.received.extend(once_id);
        Ok(None)
    }

    /// The id may be used again after PUBCOMP, so it is forgotten durably first. An unknown one was released before
    /// a connection was lost, and a client that heard of a failure would publish its message again.
    pub(super) fn take_release(&mut self, packet_id: u16) {
        let was_received = self.inbound.received.remove(&packet_id);
        let gathered = self.inbound.gathering(|last| last.batch.is_none());
        gathered.receive.released.extend((was_received && self.is_tracked).then_some(u32::from(packet_id)));
        gathered.acks.push((Ack::Pubcomp, packet_id));
    }

    /// Queues what was gathered. It waits only while the disk is behind.
    pub(super) async fn submit(&mut self) {
        // They must not overtake what this connection has in the pool.
        let pooled = |unsynced: &Unsynced| {
            if let Outcome::Pooled(ticket, _) = &unsynced.outcome { Some(ticket.clone()) } else { None }
        };
        for ticket in self.inbound.unsynced.iter().filter_map(pooled).collect::<Vec<_>>() {
            std::future::poll_fn(|task| ticket.poll_queued(task)).await;
        }
        for Gathered { batch, receive, refusal: refused, acks, count, .. } in
            std::mem::take(&mut self.inbound.gathered)
        {
            let (hub, bytes) = (&self.seat.hub, batch.as_ref().map_or(0, |(_, _, batch)| batch.bytes()));
            hub.metrics.received.inc_by(count);
            let is_noted = !(receive.received.is_empty() && receive.released.is_empty());
            let command = is_noted.then(|| self.seat.command(Change::Receive(receive)));
            let later = |outcome: pheme_broker::layer::Outcome<State>| {
                Outcome::Later(outcome.map(|reply| settled(reply).map(drop)).boxed())
            };
            let outcome = match (batch, command) {
                (None, None) => Ok(Outcome::Known(refused.map_or(Ok(()), Err))),
                (None, Some(command)) => Ok(later(hub.layer.propose(&command))),
                (Some((topic, partition, batch)), None) => {
                    hub.broker.publish(&topic, partition, batch.finish()).await.map(Outcome::Appended)
                }
                (Some((topic, partition, batch)), Some(command)) => {
                    Box::pin(hub.layer.propose_appending(&command, &topic, partition, batch.finish()))
                        .await
                        .map(later)
                }
            };
            self.inbound.push(
                outcome.unwrap_or_else(|error| Outcome::Known(Err(refusal(&error)))),
                acks,
                bytes,
            );
        }
    }

    /// Takes a QoS 2 message for another shard: its id and a letter are stored in one step, and the keeper delivers that.
    pub(super) async fn post(&mut self, letter: Letter, topic: &Topic, partition: Partition, packet_id: u16) {
        let hub = &self.seat.hub;
        let posting = async {
            hub.layer
                .check(topic, partition, letter.to_batch(hub.now()))
                .await
                .map_err(|error| refusal(&error))?;
            let receive =
                Receive { received: vec![packet_id.into()], released: Vec::new(), letter: Some(letter) };
            let Reply::Posted(number) = settled(self.seat.propose(Change::Receive(receive)).await)? else {
                return Err(unavailable());
            };
            // The client's next message must not overtake it.
            hub.ask_keeper(Question::Posted(number)).await.map_err(|_| unavailable())
        };
        let outcome = posting.await;
        hub.metrics.received.inc();
        self.inbound.received.insert(packet_id);
        self.inbound.push(Outcome::Known(outcome), vec![(Ack::Pubrec, packet_id)], 0);
    }

    /// Acknowledges what has become durable. Ready once nothing is left, or the connection must end.
    pub(super) fn poll_drained(
        &mut self,
        task: &mut Context<'_>,
        output: &mut Output,
    ) -> Poll<Result<(), Fault>> {
        while let Some(first) = self.inbound.unsynced.front_mut() {
            let outcome = match &mut first.outcome {
                Outcome::Appended(receipt) => {
                    ready!(receipt.poll_unpin(task)).map(drop).map_err(|error| refusal(&error))
                }
                Outcome::Pooled(ticket, is_waiting) => {
                    ready!(ticket.poll_outcome(task, is_waiting)).map_err(|error| refusal(&error))
                }
                Outcome::Later(outcome) => ready!(outcome.poll_unpin(task)),
                Outcome::Known(outcome) => outcome.clone(),
            };
            let Unsynced { acks, bytes, .. } =
                self.inbound.unsynced.pop_front().expect("it was just looked at");
            self.inbound.unsynced_bytes -= bytes;
            if let Err(refusal) = &outcome
                && let Err(fault) = self.bear(refusal, &acks)
            {
                // Acknowledgements go in order, so none may follow the one that is missing.
                self.inbound.unsynced.iter_mut().for_each(|later| later.acks.clear());
                return Poll::Ready(Err(fault));
            }
            output.reply(|output| {
                acks.iter().for_each(|&(ack, id)| self.dialect.ack(output, ack, id, outcome.as_ref().err()))
            });
        }
        self.inbound.unsynced = VecDeque::new();
        Poll::Ready(Ok(()))
    }

    /// Fails if the client can be told of a refusal only by closing its connection.
    fn bear(&mut self, refusal: &Fault, acks: &[(Ack, u16)]) -> Result<(), Fault> {
        self.seat.hub.metrics.refusals.inc();
        match refusal.reason() {
            // At most once.
            Reason::BUSY if acks.is_empty() => return Ok(()),
            // The outcome is not known, so the client must send them again.
            Reason::BUSY | Reason::TAKEN_OVER => return Err(refusal.clone()),
            _ if acks.is_empty() || self.dialect.version == Version::Three => return Err(refusal.clone()),
            _ => {}
        }
        for (_, packet_id) in acks.iter().filter(|(ack, _)| *ack == Ack::Pubrec) {
            self.inbound.received.remove(packet_id);
        }
        Ok(())
    }
}
