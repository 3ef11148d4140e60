//! The topic `jobs` and its queue `work`, and the calls that tests make on them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pheme_broker::queue::{Change, DeadLetterTopic, LeaseRequest, Leased, Receipt, Verdict, WorkQueue};
use pheme_broker::{Broker, Draft, Message, Take, Topic};

use crate::support::new_topic;

pub(crate) const ALL: Take = Take { max_messages: 10_000, max_bytes: 16 << 20 };
/// Returns messages for another attempt without a pause.
pub(crate) const FAIL: Verdict<'static> = Verdict::Return { delay_ms: Some(0), reason: Some("no luck") };

#[derive(Clone)]
pub(crate) struct Jobs {
    pub(crate) broker: Broker,
    pub(crate) topic: Arc<Topic>,
    pub(crate) queue: WorkQueue,
}

/// Settings with which a message goes to the topic `failed` after this many attempts.
pub(crate) fn dying_after(attempts: u32) -> Change {
    let topic = DeadLetterTopic { name: "failed".to_owned(), may_create: true };
    Change { max_attempts: Some(attempts), dead_letter_topic: Some(topic), ..Change::default() }
}

pub(crate) fn draft(value: impl Into<Bytes>, headers: &[(&'static str, &'static str)]) -> Draft {
    let headers = headers.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect();
    Draft { key: Some("key".into()), value: Some(value.into()), headers, ..Draft::default() }
}

pub(crate) fn asking(max_messages: usize, wait_ms: u64) -> LeaseRequest {
    LeaseRequest { max_messages, wait: Duration::from_millis(wait_ms), ..LeaseRequest::default() }
}

pub(crate) fn receipts(leased: &[Leased]) -> Vec<Receipt> {
    leased.iter().map(|leased| leased.receipt).collect()
}

pub(crate) fn offsets(leased: &[Leased]) -> Vec<i64> {
    leased.iter().map(|leased| leased.message.offset.0).collect()
}

/// The number that [`Jobs::add`] gave a message.
pub(crate) fn number(message: &Message) -> usize {
    str::from_utf8(message.value.as_ref().unwrap()).unwrap().parse().unwrap()
}

pub(crate) fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let found = message.headers().find(|header| header.name == name.as_bytes())?;
    str::from_utf8(found.value?).ok()
}

impl Jobs {
    pub(crate) async fn create(broker: &Broker, partitions: u32, settings: &[(&str, &str)]) -> Self {
        broker.create_topic(new_topic("jobs", partitions, settings)).await.unwrap();
        Self::of(broker)
    }

    pub(crate) fn of(broker: &Broker) -> Self {
        let topic = broker.topic("jobs").unwrap();
        Self { broker: broker.clone(), queue: broker.queue(topic.clone(), "work").unwrap(), topic }
    }

    /// Another queue of the same topic.
    pub(crate) fn beside(&self, name: &str) -> Self {
        Self { queue: self.broker.queue(self.topic.clone(), name).unwrap(), ..self.clone() }
    }

    pub(crate) async fn set(&self, change: Change) {
        self.queue.set(change, None).await.unwrap();
    }

    pub(crate) async fn send(&self, drafts: impl IntoIterator<Item = Draft>) {
        self.broker.send(&self.topic, drafts.into_iter().collect(), None).await.unwrap();
    }

    /// Sends these numbers as values, each to the partition that it leaves as a remainder.
    pub(crate) async fn add(&self, numbers: impl IntoIterator<Item = usize>) {
        let partition = |number| Some((number % self.topic.partition_count() as usize) as i32);
        let numbered =
            |number: usize| Draft { partition: partition(number), ..draft(number.to_string(), &[]) };
        self.send(numbers.into_iter().map(numbered)).await;
    }

    pub(crate) async fn lease(&self, max_messages: usize) -> Vec<Leased> {
        self.queue.lease(&asking(max_messages, 0), None).await.unwrap()
    }

    /// Returns how many of the leases had ended.
    pub(crate) async fn settle(&self, leased: &[Leased], verdict: Verdict<'_>) -> usize {
        self.queue.settle(receipts(leased), verdict, None).await.unwrap().len()
    }

    /// Leases what is ready and fails it.
    pub(crate) async fn fail_all(&self) {
        assert_eq!(self.settle(&self.lease(ALL.max_messages).await, FAIL).await, 0);
    }

    /// Ready, leased, waiting and dead.
    pub(crate) async fn counts(&self) -> [u64; 4] {
        let counts = self.queue.status().await.unwrap().counts;
        [counts.ready, counts.leased, counts.waiting, counts.dead]
    }

    /// All that the topic `failed` holds.
    pub(crate) async fn letters(&self) -> Vec<Message> {
        let mut letters = Vec::new();
        for partition in
            Vec::from_iter(self.broker.topic("failed").iter().flat_map(|topic| topic.partitions()))
        {
            let bounds = self.broker.bounds_at_leader(partition).await.unwrap();
            let mut next = bounds.start;
            while next < bounds.end {
                let page = self.broker.read(partition, next, ALL).await.unwrap();
                next = page.next;
                letters.extend(page.messages);
            }
        }
        letters
    }
}
