//! Just enough of a Kafka client to store something and find it again, always in partition 0.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, MetadataRequest, MetadataResponse, OffsetCommitRequest, OffsetFetchRequest, ProduceRequest,
    RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use pheme_broker::batch::{Builder, Compression};
use pheme_storage::Timestamp;

use super::server::DEADLINE;

pub(crate) struct Kafka(TcpStream);

fn name<Name: From<StrBytes>>(text: &str) -> Name {
    StrBytes::from_string(text.to_owned()).into()
}

impl Kafka {
    pub(crate) fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(stream)
    }

    /// Asks for the topic, which creates it if the server allows that.
    pub(crate) fn metadata(&mut self, topic: &str) -> MetadataResponse {
        let topic = MetadataRequestTopic::default().with_name(Some(name(topic)));
        self.call(&MetadataRequest::default().with_topics(Some(vec![topic])), 4).unwrap()
    }

    pub(crate) fn partition_count(&mut self, topic: &str) -> usize {
        self.metadata(topic).topics[0].partitions.len()
    }

    /// The record's offset, if it was acknowledged.
    pub(crate) fn produce(&mut self, topic: &str, key: &str, value: &str) -> Option<i64> {
        let mut batch = Builder::new(Compression::None);
        batch.push(Timestamp(1), Some(key.as_bytes()), Some(value.as_bytes()), &[]);
        let partition = PartitionProduceData::default().with_records(Some(batch.finish()));
        let topic = TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![partition]);
        let request =
            ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic]);
        let response = self.call(&request, 7).ok()?;
        let outcome = &response.responses[0].partition_responses[0];
        (outcome.error_code == 0).then_some(outcome.base_offset)
    }

    /// The batches from `offset` on, as they are on the wire.
    pub(crate) fn fetch(&mut self, topic: &str, offset: i64) -> Bytes {
        let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]);
        let response = self.call(&FetchRequest::default().with_topics(vec![topic]), 11).unwrap();
        response.responses[0].partitions[0].records.clone().unwrap_or_default()
    }

    pub(crate) fn commit(&mut self, group: &str, topic: &str, offset: i64) {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(name(topic)).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(name(group)).with_topics(vec![topic]);
        assert_eq!(self.call(&request, 5).unwrap().topics[0].partitions[0].error_code, 0);
    }

    /// The offset of a group that has committed one.
    pub(crate) fn committed(&mut self, group: &str) -> i64 {
        let request = OffsetFetchRequest::default().with_group_id(name(group)).with_topics(None);
        self.call(&request, 5).unwrap().topics[0].partitions[0].committed_offset
    }

    fn call<Call: Request>(&mut self, request: &Call, version: i16) -> io::Result<Call::Response> {
        let header =
            RequestHeader::default().with_request_api_key(Call::KEY).with_request_api_version(version);
        let mut frame = BytesMut::new();
        header.encode(&mut frame, Call::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())?;

        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame)?;
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, Call::Response::header_version(version)).unwrap();
        Ok(Call::Response::decode(&mut frame, version).unwrap())
    }
}
