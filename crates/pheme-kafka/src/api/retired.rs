//! Versions that Kafka 4 and `kafka_protocol` have dropped, and that some clients send whatever a broker
//! advertises. Each is translated to and from the current types, so handlers know nothing of them.

use anyhow::{Result, anyhow, ensure};
use bytes::BufMut;
use futures_util::FutureExt;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse, GroupId, ListOffsetsRequest, ListOffsetsResponse,
    OffsetCommitRequest, OffsetCommitResponse, TopicName,
};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, StrBytes, VersionRange};

use super::describe_configs::DEFAULT;
use super::reply::{Envelope, IntoReply, Reply};
use super::{Context, Queued, Request, Work};
use crate::fault::Fault;

/// A request that can also be read in the version before its oldest.
pub(super) trait RetiredRequest: Message + Decodable + HeaderVersion {
    fn decode_retired(source: &mut impl ByteBuf) -> Result<Self>;
}

/// A response that can also be written in the version before its oldest.
pub(super) trait RetiredResponse: Message + Encodable + HeaderVersion {
    fn encode_retired(&self, frame: &mut Vec<u8>);
}

/// librdkafka up to 1.6 asks for the earliest and latest offsets in version 0.
impl RetiredRequest for ListOffsetsRequest {
    fn decode_retired(source: &mut impl ByteBuf) -> Result<Self> {
        let replica_id = source.try_get_i32()?;
        let topics = get_array(source, |source| {
            let name = TopicName(get_string(source)?);
            let partitions = get_array(source, |source| {
                let partition = ListOffsetsPartition::decode(source, 1)?;
                let _max_offsets = source.try_get_i32()?;
                Ok(partition)
            })?;
            Ok(ListOffsetsTopic::default().with_name(name).with_partitions(partitions))
        })?;
        Ok(Self::default().with_replica_id(replica_id.into()).with_topics(topics))
    }
}

impl RetiredResponse for ListOffsetsResponse {
    fn encode_retired(&self, frame: &mut Vec<u8>) {
        put_array(frame, &self.topics, |frame, topic| {
            put_topic(frame, &topic.name, &topic.partitions, |frame, partition| {
                put_outcome(frame, partition.partition_index, partition.error_code);
                let found = (partition.offset >= 0).then_some(partition.offset);
                put_array(frame, found.as_slice(), |frame, offset| frame.put_i64(*offset));
            });
        });
    }
}

/// Sarama sends version 0 when it takes the broker for Kafka 1.0, which was long its default.
impl RetiredRequest for DescribeConfigsRequest {
    fn decode_retired(source: &mut impl ByteBuf) -> Result<Self> {
        let resources = get_array(source, |source| DescribeConfigsResource::decode(source, 1))?;
        Ok(Self::default().with_resources(resources))
    }
}

impl RetiredResponse for DescribeConfigsResponse {
    fn encode_retired(&self, frame: &mut Vec<u8>) {
        frame.put_i32(self.throttle_time_ms);
        put_array(frame, &self.results, |frame, result| {
            frame.put_i16(result.error_code);
            put_string(frame, result.error_message.as_ref());
            frame.put_i8(result.resource_type);
            put_string(frame, Some(&result.resource_name));
            put_array(frame, &result.configs, |frame, setting| {
                put_string(frame, Some(&setting.name));
                put_string(frame, setting.value.as_ref());
                frame.put_u8(setting.read_only.into());
                frame.put_u8((setting.config_source == DEFAULT).into());
                frame.put_u8(setting.is_sensitive.into());
            });
        });
    }
}

/// Older Sarama commits in version 1 unless it is given a retention time.
impl RetiredRequest for OffsetCommitRequest {
    fn decode_retired(source: &mut impl ByteBuf) -> Result<Self> {
        let request = Self::default()
            .with_group_id(GroupId(get_string(source)?))
            .with_generation_id_or_member_epoch(source.try_get_i32()?)
            .with_member_id(get_string(source)?);
        let topics = get_array(source, |source| {
            let name = TopicName(get_string(source)?);
            let partitions = get_array(source, |source| {
                let partition = OffsetCommitRequestPartition::default()
                    .with_partition_index(source.try_get_i32()?)
                    .with_committed_offset(source.try_get_i64()?);
                let _commit_time = source.try_get_i64()?;
                Ok(partition.with_committed_metadata(get_nullable_string(source)?))
            })?;
            Ok(OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions))
        })?;
        Ok(request.with_topics(topics))
    }
}

impl RetiredResponse for OffsetCommitResponse {
    fn encode_retired(&self, frame: &mut Vec<u8>) {
        put_array(frame, &self.topics, |frame, topic| {
            put_topic(frame, &topic.name, &topic.partitions, |frame, partition| {
                put_outcome(frame, partition.partition_index, partition.error_code);
            });
        });
    }
}

impl<'a> Request<'a> {
    /// Like [`answer`](Self::answer), for a call that is also served in a retired version.
    pub(super) fn answer_retired<Body, Answering>(
        self,
        handler: impl FnOnce(Context<'a>, Body) -> Answering + Send + 'a,
    ) -> Work<'a, Reply<'a>>
    where
        Body: RetiredRequest + Send,
        Answering: Future<Output: RetiredResponse> + Send,
    {
        self.answer(|context, OrRetired(body)| handler(context, body).map(OrRetired))
    }

    /// Like [`queue`](Self::queue), for a call that is also served in a retired version.
    pub(super) fn queue_retired<Body, Queueing, Answering>(
        self,
        handler: impl FnOnce(Context<'a>, Body) -> Queueing + Send + 'a,
    ) -> Work<'a, Queued<'a>>
    where
        Body: RetiredRequest + Send,
        Queueing: Future<Output = Answering> + Send,
        Answering: Future<Output: RetiredResponse> + Send + 'a,
    {
        self.queue(|context, OrRetired(body)| {
            handler(context, body).map(|answering| answering.map(OrRetired))
        })
    }
}

/// A message in any of its current versions, or in the one before.
struct OrRetired<T>(T);

impl<T: Message> Message for OrRetired<T> {
    const VERSIONS: VersionRange = VersionRange { min: T::VERSIONS.min - 1, max: T::VERSIONS.max };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl<T: HeaderVersion> HeaderVersion for OrRetired<T> {
    fn header_version(version: i16) -> i16 {
        T::header_version(version)
    }
}

impl<T: RetiredRequest> Decodable for OrRetired<T> {
    fn decode<B: ByteBuf>(source: &mut B, version: i16) -> Result<Self> {
        if version < T::VERSIONS.min { T::decode_retired(source) } else { T::decode(source, version) }
            .map(Self)
    }
}

impl<'a, T: RetiredResponse> IntoReply<'a> for OrRetired<T> {
    fn into_reply(self, envelope: Envelope) -> Result<Reply<'a>, Fault> {
        if envelope.version >= T::VERSIONS.min {
            return self.0.into_reply(envelope);
        }
        let mut frame = envelope.begin(false, 0);
        self.0.encode_retired(&mut frame);
        Ok(Reply::finish(frame, Vec::new()))
    }
}

fn get_array<B: ByteBuf, T>(source: &mut B, get: impl Fn(&mut B) -> Result<T>) -> Result<Vec<T>> {
    let count = usize::try_from(source.try_get_i32()?)?;
    ensure!(count <= source.remaining(), "an array of {count} elements is too long");
    (0..count).map(|_| get(source)).collect()
}

fn get_string(source: &mut impl ByteBuf) -> Result<StrBytes> {
    get_nullable_string(source)?.ok_or_else(|| anyhow!("a string is null"))
}

fn get_nullable_string(source: &mut impl ByteBuf) -> Result<Option<StrBytes>> {
    match source.try_get_i16()? {
        -1 => Ok(None),
        length => Ok(Some(StrBytes::from_utf8(source.try_get_bytes(length.try_into()?)?)?)),
    }
}

fn put_topic<T>(frame: &mut Vec<u8>, name: &TopicName, partitions: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    put_string(frame, Some(name));
    put_array(frame, partitions, put);
}

fn put_outcome(frame: &mut Vec<u8>, partition_index: i32, error_code: i16) {
    frame.put_i32(partition_index);
    frame.put_i16(error_code);
}

fn put_array<T>(frame: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    frame.put_i32(items.len() as i32);
    items.iter().for_each(|item| put(frame, item));
}

fn put_string(frame: &mut Vec<u8>, text: Option<&StrBytes>) {
    frame.put_i16(text.map_or(-1, |text| text.len() as i16));
    frame.put_slice(text.map_or(&[], |text| text.as_bytes()));
}
