use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pheme_broker::batch::{self, Builder, Compression, Producer};
use pheme_broker::{
    Appended, Broker, BrokerOptions, Clock, Fetched, NewTopic, Offset, OpenError, Partition, PublishError,
    ReadError, ReadLimit, Timestamp, Topic, TopicConfig,
};
use pheme_storage::{Disk, StoreOptions, StoreSetup, TestDisk};
use tokio::time::Instant;

/// A record as read back: offset, key and value.
pub(crate) type Row = (i64, String, Option<String>);

/// A time of day that follows the runtime's virtual time, and so goes on across restarts.
fn clock() -> Clock {
    thread_local!(static ORIGIN: Instant = Instant::now());
    let elapsed = ORIGIN.with(Instant::elapsed);
    Clock::starting_at(Timestamp(1_700_000_000_000 + elapsed.as_millis() as i64))
}

pub(crate) fn tiny(disk: &TestDisk) -> StoreSetup {
    StoreSetup { options: StoreOptions::tiny(), ..StoreSetup::in_memory(disk) }
}

pub(crate) async fn try_open(setup: StoreSetup) -> Result<Broker, OpenError> {
    Broker::open(setup, BrokerOptions { shards: 2, clock: clock(), ..BrokerOptions::default() }).await
}

pub(crate) async fn open(disk: &TestDisk) -> Broker {
    try_open(tiny(disk)).await.unwrap()
}

pub(crate) fn new_topic(name: &str, partitions: u32, settings: &[(&str, &str)]) -> NewTopic {
    let config = TopicConfig::parse(settings.iter().copied()).unwrap();
    NewTopic { partitions: Some(partitions), config, ..NewTopic::named(name) }
}

/// One partition, and the calls that tests make on it.
pub(crate) struct Stream {
    pub(crate) broker: Broker,
    pub(crate) topic: Arc<Topic>,
    pub(crate) partition: Partition,
}

impl Stream {
    pub(crate) async fn create(broker: &Broker, name: &str, settings: &[(&str, &str)]) -> Self {
        broker.create_topic(new_topic(name, 1, settings)).await.unwrap();
        Self::of(broker, name, 0)
    }

    pub(crate) fn of(broker: &Broker, name: &str, index: i32) -> Self {
        let topic = broker.topic(name).unwrap();
        Self { broker: broker.clone(), partition: topic.partition(index).unwrap(), topic }
    }

    pub(crate) async fn send(&self, batch: Bytes) -> Result<Appended, PublishError> {
        self.broker.publish(&self.topic, self.partition, batch).await?.await
    }

    pub(crate) async fn put(&self, key: &str, value: Option<&str>) -> i64 {
        self.send(batch_of(Compression::None, None, &[(0, key, value)])).await.unwrap().base_offset.0
    }

    pub(crate) fn bounds(&self) -> (i64, i64) {
        let bounds = self.broker.bounds(self.partition).unwrap();
        (bounds.start.0, bounds.end.0)
    }

    /// Reads from `from` to the end in fetches of `max_bytes`, as a consumer would.
    pub(crate) async fn try_read(&self, mut from: i64, max_bytes: usize) -> Result<Vec<Row>, ReadError> {
        let mut rows = Vec::new();
        while from < self.bounds().1 {
            let fetched = self
                .broker
                .fetch(self.partition, Offset(from), ReadLimit { max_bytes, at_least_one: true })
                .await?;
            let bytes: usize = fetched.batches.iter().map(|batch| batch.len()).sum();
            assert!(bytes <= max_bytes || fetched.batches.len() == 1);
            let before = rows.len();
            rows.extend(rows_of(&fetched).into_iter().filter(|row| row.0 >= from));
            assert!(rows.len() > before, "a fetch at {from}, before the end, gave no record");
            from = rows.last().unwrap().0 + 1;
        }
        Ok(rows)
    }

    pub(crate) async fn read_all(&self) -> Vec<Row> {
        self.try_read(self.bounds().0, 3000).await.unwrap()
    }

    pub(crate) async fn offsets(&self) -> Vec<i64> {
        self.read_all().await.into_iter().map(|(offset, ..)| offset).collect()
    }
}

pub(crate) fn rows_of(fetched: &Fetched) -> Vec<Row> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let mut rows = Vec::new();
    for stored in &fetched.batches {
        let each = |record: batch::Record<'_>| {
            let offset = stored.base_offset().0 + i64::from(record.offset_delta);
            rows.push((offset, text(record.key.unwrap()), record.value.map(text)));
            ControlFlow::Continue(())
        };
        batch::for_each_record(&stored.to_vec(), each).unwrap();
    }
    rows
}

/// A batch of (timestamp, key, value).
pub(crate) fn batch_of(
    codec: Compression,
    producer: Option<Producer>,
    records: &[(i64, &str, Option<&str>)],
) -> Bytes {
    let mut builder = producer.into_iter().fold(Builder::new(codec), Builder::producer);
    for &(timestamp, key, value) in records {
        builder.push(Timestamp(timestamp), Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    builder.finish()
}

/// Lets virtual time pass, with the broker's background work.
pub(crate) async fn pass_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn files(disk: &TestDisk, prefix: &str) -> Vec<(String, u64)> {
    disk.list().unwrap().into_iter().filter(|(name, _)| name.starts_with(prefix)).collect()
}

pub(crate) fn segment_bytes(disk: &TestDisk) -> u64 {
    files(disk, "segment-").iter().map(|(_, size)| size).sum()
}

/// One by default. `PHEME_TEST_SEEDS=100` runs a hundred.
pub(crate) fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PHEME_TEST_SEEDS").map_or(1, |count| count.parse().unwrap())
}
