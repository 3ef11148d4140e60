use std::ops::ControlFlow;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest, TopicName,
};
use pheme_broker::batch::{Builder, Compression, for_each_record};
use pheme_broker::{Timestamp, Topic};

use super::Client;

pub(crate) const LATEST: i64 = -1;
pub(crate) const EARLIEST: i64 = -2;
/// A long poll that no test could sit out.
pub(crate) const FOR_EVER_MS: i32 = 3_600_000;

pub(crate) fn name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub(crate) fn batch(values: &[&str]) -> Bytes {
    fill(Builder::new(Compression::None), values)
}

pub(crate) fn fill(mut builder: Builder, values: &[&str]) -> Bytes {
    for value in values {
        builder.push(Timestamp(1000), None, Some(value.as_bytes()), &[]);
    }
    builder.finish()
}

/// One record whose value has this many bytes.
pub(crate) fn batch_of_size(bytes: usize) -> Bytes {
    batch(&[&"x".repeat(bytes)])
}

pub(crate) const BATCH_HEADER_BYTES: usize = 61;

/// `batch`'s header on other records, with the length and checksum made to fit.
pub(crate) fn with_records(batch: &[u8], compression: Compression, records: &[u8]) -> Bytes {
    let mut batch = [&batch[..BATCH_HEADER_BYTES], records].concat();
    batch[22] = compression as u8;
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch.into()
}

pub(crate) fn batches_in(partition: &PartitionData) -> Vec<Bytes> {
    let mut rest = partition.records.clone().expect("records are never null");
    let mut batches = Vec::new();
    while !rest.is_empty() {
        batches.push(rest.split_to(12 + (&rest[8..]).get_u32() as usize));
    }
    batches
}

/// Each record's offset and value.
pub(crate) fn records_in(partition: &PartitionData) -> Vec<(i64, String)> {
    let mut records = Vec::new();
    for batch in batches_in(partition) {
        let base_offset = (&batch[..]).get_i64();
        for_each_record(&batch, |record| {
            let value = String::from_utf8_lossy(record.value.unwrap_or_default());
            records.push((base_offset + i64::from(record.offset_delta), value.into_owned()));
            ControlFlow::Continue(())
        })
        .unwrap();
    }
    records
}

pub(crate) fn values_in(partition: &PartitionData) -> Vec<String> {
    records_in(partition).into_iter().map(|(_, value)| value).collect()
}

/// A batch for each partition, from the first on. Like `fetch_request`, it suits every version.
pub(crate) fn produce_request(topic: &Topic, batches: impl IntoIterator<Item = Bytes>) -> ProduceRequest {
    let partitions = (0..)
        .zip(batches)
        .map(|(index, batch)| PartitionProduceData::default().with_index(index).with_records(Some(batch)));
    let topic = TopicProduceData::default()
        .with_name(name(&topic.name))
        .with_topic_id(topic.id.0)
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// For every partition from `offset` on, with no waiting.
pub(crate) fn fetch_request(topic: &Topic, offset: i64) -> FetchRequest {
    let partitions = topic.partitions().map(|partition| {
        FetchPartition::default()
            .with_partition(partition.index())
            .with_fetch_offset(offset)
            .with_partition_max_bytes(i32::MAX)
    });
    let topic = FetchTopic::default()
        .with_topic(name(&topic.name))
        .with_topic_id(topic.id.0)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

pub(crate) fn list_offsets_request(topic: &Topic, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(name(&topic.name)).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

pub(crate) fn metadata_request(names: impl IntoIterator<Item: AsRef<str>>) -> MetadataRequest {
    let topics =
        names.into_iter().map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic.as_ref()))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// Calls about a topic's first partition, in a recent version.
impl Client {
    pub(crate) async fn produce(&mut self, topic: &Topic, batch: Bytes) -> PartitionProduceResponse {
        self.call(9, &produce_request(topic, [batch])).await.responses.remove(0).partition_responses.remove(0)
    }

    pub(crate) async fn fetch(&mut self, topic: &Topic, offset: i64) -> PartitionData {
        self.call(12, &fetch_request(topic, offset)).await.responses.remove(0).partitions.remove(0)
    }

    pub(crate) async fn list_offset(
        &mut self,
        topic: &Topic,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        self.call(7, &list_offsets_request(topic, timestamp)).await.topics.remove(0).partitions.remove(0)
    }
}
