//! Readers waiting for a partition to grow. They are this node's own, and no part of a snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use crate::{Partition, TopicId};

/// One reader's place among a partition's waiters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) Partition, u64);

#[derive(Default)]
pub(crate) struct Waiters {
    waiting: BTreeMap<Ticket, Arc<Notify>>,
    issued: u64,
}

impl Waiters {
    pub(crate) fn add(&mut self, partition: Partition, reader: Arc<Notify>) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(partition, self.issued);
        self.waiting.insert(ticket, reader);
        ticket
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    pub(crate) fn wake(&self, partition: Partition) {
        let waiting = self.waiting.range(Ticket(partition, 0)..=Ticket(partition, u64::MAX));
        waiting.for_each(|(_, reader)| reader.notify_one());
    }

    pub(crate) fn wake_all(&self) {
        self.waiting.values().for_each(|reader| reader.notify_one());
    }

    pub(crate) fn wake_topic(&self, topic: TopicId) {
        let waiting = self.waiting.iter().filter(|(ticket, _)| ticket.0.topic_id() == topic);
        waiting.for_each(|(_, reader)| reader.notify_one());
    }
}
